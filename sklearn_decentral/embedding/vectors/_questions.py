"""Files of analogy questions, such as Google's."""

import re
from collections.abc import Container, Iterator
from itertools import takewhile
from pathlib import Path

from ._rows import N_SAMPLED, Row, read_rows

_PLACES = ["1|one|a", "2|two|b", "3|three|c", "4|four|d"]
_WORD_NAMES = [re.compile(rf"((w|word|term)[ _.-]?)?({place})") for place in _PLACES]
_ANSWER_NAME = re.compile(r"target|answer|expected|b\*")
_SECTION_NAME = re.compile(r"section|category|type|relation")
_INDEX_NAME = re.compile(r"|unnamed: 0|(.*[ _])?(id|index)")


def read_questions(path: Path, known: Container[str]) -> Iterator[tuple[str, list[str]]]:
    """Yield each question's section and four words. ``known`` words tell it from a title."""
    rows = read_rows(path, lambda fields: len(list(filter(None, fields))) >= 4)
    n_above, names = _find_header(rows[:N_SAMPLED], known)
    section = ""
    for row in rows[n_above:]:
        if (name := _section_name(row)) is not None:
            section = name
        elif names:
            cells = dict(zip(reversed(names), reversed(row.fields), strict=False))
            words = [cells.get(name, "") for name in _word_columns(names)]
            if not (all(words) and len(row.fields) - len(names) in (0, row.fields[0].isdecimal())):
                row.refuse(path, "is not four words under the header's columns")
            yield cells.get(next(filter(_SECTION_NAME.fullmatch, names), "?"), section), words
        elif words := _four_words(row):
            yield section, words
        else:
            row.refuse(path, "is not four words")


def _section_name(row: Row) -> str | None:
    found = re.fullmatch(r'\s*"?:(.*)', row.line)
    return found and found[1].rstrip('",;\t').strip()


def _four_words(row: Row) -> list[str]:
    words = list(filter(None, row.fields))
    words = words[1:] if len(words) == 5 and words[0].isdecimal() else words
    return words if len(words) == 4 else []


def _word_columns(names: list[str]) -> list[str]:
    """Return the names of a question's four columns, or none if these are not a header's."""
    numbered = [name for pattern in _WORD_NAMES for name in filter(pattern.fullmatch, names)]
    if len(numbered) == 4:
        return numbered
    rest = [n for n in names if not _INDEX_NAME.fullmatch(n) and not _SECTION_NAME.fullmatch(n)]
    if rest == ["0", "1", "2", "3"]:  # pandas
        return rest
    is_header = len(set(rest)) == len(rest) == 4 and len(numbered) >= 2
    return sorted(rest, key=lambda name: bool(_ANSWER_NAME.fullmatch(name))) if is_header else []


def _find_header(rows: list[Row], known: Container[str]) -> tuple[int, list[str]]:
    """Return the number of rows above the questions, and the columns' names if one has them."""

    def is_known(row: Row) -> bool:
        return bool(words := _four_words(row)) and all(word in known for word in words)

    for position, row in enumerate(takewhile(lambda row: not is_known(row), rows[:4])):
        if _section_name(row) is not None:
            return position, []
        if _word_columns(row.fields):
            return position + 1, row.fields
    titles = list(takewhile(lambda row: not _four_words(row), rows[:3]))
    return len(titles) if len(titles) < len(rows) else 0, []
