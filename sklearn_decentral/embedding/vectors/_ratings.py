"""Files of word pairs with ratings, such as WS-353 and SimLex-999."""

import math
import re
from itertools import takewhile, zip_longest
from pathlib import Path

from ._rows import N_SAMPLED, Row, later_half, read_rows

_NAME = re.compile(r"[^\W\d](?!.*\d[.,]\d).*|\d")  # Unlike a rating with a slip in it.
_NOT_NUMBERS = "na", "n/a", "nan", "null", "none", "inf"
_WORD_NAME = re.compile(r"(w|word|term|token|concept)[ _.-]?([12ab]|one|two)|(first|second).?word")
_INDEX_NAME = re.compile(r"|unnamed: 0|(.*[ _])?(id|index|idx|no\.?|nr\.?|number)|pair|row")
_SPREAD_NAME = re.compile(r"(?<![a-z])(sd|std|stdev|dev|deviation|var|variance|count|n)(?![a-z])")
_RATING_NAMES = "simlex", "^sim|similarity", "mean|average|avg", "score|rating|human|gold|related"


def read_ratings(path: Path) -> list[tuple[str, str, float]]:
    """Return each pair and its rating."""
    rows = read_rows(path, _could_be_pair)
    if not rows:
        return []
    body = later_half(rows[:N_SAMPLED])
    body = [row for row in body if _could_be_pair(row.fields)] or body
    columns = list(zip_longest(*(row.fields for row in body), fillvalue=""))
    numeric = [i for i, column in enumerate(columns) if _holds_numbers(column)]
    texts = [i for i, column in enumerate(columns) if any(column) and i not in numeric]
    if not numeric or len(numeric) + len(texts) < 3:
        body[0].refuse(path, "is not two words and a rating")
    n_above, names = _find_header(path, rows, numeric, len(columns))
    rows = rows[n_above:]
    first, second = _find_words(path, body[0], names, columns, texts)
    others = [i for i in numeric if i not in (first, second)]
    rating = _find_rating(path, rows, names, others, after=second)

    def read(row: Row) -> tuple[str, str, float]:
        fields = row.fields + [""] * len(columns)
        is_shifted = any(fields[len(columns) :]) and bool(names)
        if is_shifted or not (fields[first] and fields[second] and _is_number(fields[rating])):
            row.refuse(path, "is not two words and a rating")
        return fields[first], fields[second], _as_number(fields[rating])

    return list(map(read, rows))


def _as_number(field: str) -> float:
    try:
        return float(field.replace(",", ".").replace("\N{MINUS SIGN}", "-"))
    except ValueError:
        return math.nan


def _is_number(field: str) -> bool:
    return math.isfinite(_as_number(field))


def _could_be_pair(fields: list[str]) -> bool:
    return len(fields) >= 3 and any(map(_is_number, fields))


def _holds_numbers(column: tuple[str, ...]) -> bool:
    return 2 * sum(map(_is_number, column)) > sum(map(bool, column))


def _find_header(
    path: Path, rows: list[Row], numeric: list[int], width: int
) -> tuple[int, list[str]]:
    """Return the number of rows above the pairs, and the columns' names if one row has them."""

    def is_above(row: Row) -> bool:
        cells = [cell for i, cell in enumerate(row.fields) if i in numeric and cell]
        is_numbered = [*filter(None, row.fields)] == ["0", "1", "2"] and row is rows[0]  # pandas
        is_pair = _could_be_pair(row.fields) and cells and all(map(_is_number, cells))
        return is_numbered or not is_pair

    above = list(takewhile(is_above, rows[:N_SAMPLED]))
    # A title is shorter or longer than the table's rows, or fills only their first cell.
    full = [
        row
        for row in above
        if max(3, width - 1) <= len(row.fields) <= width and sum(map(bool, row.fields)) > 1
    ]
    if not full:
        return len(above), []
    header = next((row for row in full if any(map(_WORD_NAME.fullmatch, row.fields))), full[0])
    names = [""] * (width - len(header.fields)) + header.fields  # R does not name its index.
    if not any(_NAME.fullmatch(names[i]) and names[i] not in _NOT_NUMBERS for i in numeric):
        header.refuse(path, "is not two words and a rating")
    return above.index(header) + 1, names


def _find_words(
    path: Path, row: Row, names: list[str], columns: list[tuple[str, ...]], texts: list[int]
) -> list[int]:
    named = [i for i, name in enumerate(names) if _WORD_NAME.fullmatch(name)]
    if len(named) == 2:
        return named
    if len(texts) < 2:  # The rows of a matrix have numbers for words.
        return [1, 2] if names[:1] == [""] else [0, 1]
    if len(texts) > 2 and texts[:3] != [0, 1, 2] and texts[:2] == [0, 1]:  # Notes after a rating.
        return texts[:2]
    if len(texts) > 2:  # Perhaps one is a tag, such as a part of speech.
        texts = [i for i in texts if max(map(len, columns[i])) > 2]
        texts = [i for i in texts if not (names and _INDEX_NAME.fullmatch(names[i]))]
    if len(texts) < 2 or texts[2:3] == [texts[1] + 1]:
        row.refuse(path, "has several columns of words. Name two word1 and word2 in a header")
    return texts[:2]


def _find_rating(
    path: Path, rows: list[Row], names: list[str], numeric: list[int], after: int
) -> int:
    def is_index(i: int) -> bool:
        if names:
            return bool(_INDEX_NAME.fullmatch(names[i]))
        return i < after and all("".join(row.fields[i : i + 1]).isdecimal() for row in rows)

    found = [i for i in numeric if not is_index(i)]
    if not names:
        found = [i for i in found if i > after][:1] or found
    elif len(found) > 1:
        found = [i for i in found if not _SPREAD_NAME.search(names[i])]
        named = ([i for i in found if re.search(name, names[i])] for name in _RATING_NAMES)
        found = next(filter(None, named), found)
    if len(found) != 1:
        raise ValueError(
            f"Cannot tell which column of {path} holds the ratings. Give it a header in which "
            "just one is named similarity."
        )
    return found[0]
