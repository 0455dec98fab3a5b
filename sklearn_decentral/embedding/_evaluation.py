"""Scores on the usual files of word similarities and analogies."""

import csv
import math
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.stats import pearsonr, spearmanr

from .._files import reading
from ._search import answer, to_unit
from ._tokenize import normalize


class SimilarityScore(NamedTuple):
    """How cosines correlate with people's ratings, and the share of pairs with known words."""

    spearman: float
    pearson: float
    coverage: float


class AnalogyScore(NamedTuple):
    """The share of right answers, also by section, and the share of questions with known words."""

    accuracy: float
    sections: dict[str, float]
    coverage: float


def score_similarities(path: Path, words: list[str], vectors: np.ndarray) -> SimilarityScore:
    """Correlate cosines with a file's ratings."""
    rows, ratings = _ignoring_case(words), list(_read_ratings(path))
    known = [(rows[a], rows[b], rating) for a, b, rating in ratings if a in rows and b in rows]
    if len(known) < 2:
        raise ValueError(
            f"The vocabulary has both words of {len(known)} pairs in {path}; 2 are needed."
        )
    first, second, expected = map(list, zip(*known, strict=True))
    cosines = np.sum(to_unit(vectors[first]) * to_unit(vectors[second]), axis=1)
    correlations = (float(test(cosines, expected).statistic) for test in (spearmanr, pearsonr))
    return SimilarityScore(next(correlations), next(correlations), len(known) / len(ratings))


def score_analogies(
    path: Path, words: list[str], vectors: np.ndarray, method: str, n_threads: int
) -> AnalogyScore:
    """Answer a file's questions from among the words."""
    rows, questions = _ignoring_case(words), list(_read_questions(path))
    known = [(name, four) for name, four in questions if all(word in rows for word in four)]
    if not known:
        raise ValueError(f"The vocabulary has all four words of no question in {path}.")
    places = dict(zip(rows, range(len(rows)), strict=True))
    asked = np.array([[places[word] for word in four] for _, four in known])
    right = answer(vectors[list(rows.values())], asked, method, n_threads) == asked[:, 3]
    names = np.array([name for name, _ in known])
    sections = {name: float(right[names == name].mean()) for name in dict.fromkeys(names.tolist())}
    return AnalogyScore(float(right.mean()), sections, len(known) / len(questions))


def _ignoring_case(words: list[str]) -> dict[str, int]:
    """Let the most frequent spelling stand for a word."""
    rows: dict[str, int] = {}
    for row, word in enumerate(words):
        rows.setdefault(normalize(word), row)
    return rows


def _read_lines(path: Path) -> Iterator[tuple[int, str]]:
    with reading(path) as file:
        for number, line in enumerate(file, 1):
            if line.strip(" \t\n,;") and not line.lstrip().startswith("#"):
                yield number, line.strip()


def _read_ratings(path: Path) -> Iterator[tuple[str, str, float]]:
    column = 2
    for position, (number, line) in enumerate(_read_lines(path)):
        separator = next((mark for mark in "\t;," if mark in line), " ")
        (fields,) = csv.reader([normalize(line)], delimiter=separator, skipinitialspace=True)
        rating = _as_number(fields[column]) if len(fields) > column else math.nan
        if math.isfinite(rating):
            yield fields[0].strip(), fields[1].strip(), rating
        elif (
            position == 0 and len(fields) > column and not fields[column][:1].isdigit()
        ):  # A header.
            column = fields.index("simlex999") if "simlex999" in fields else column
        else:
            raise ValueError(
                f"Line {number} of {path} is not two words and a rating: {line[:80]!r}."
            )


def _as_number(field: str) -> float:
    try:
        return float(field.replace(",", "."))
    except ValueError:
        return math.nan


def _read_questions(path: Path) -> Iterator[tuple[str, list[str]]]:
    section = ""
    for number, line in _read_lines(path):
        if line.startswith(":"):
            section = line[1:].strip()
        elif len(four := normalize(line).split()) == 4:
            yield section, four
        else:
            raise ValueError(
                f"Line {number} of {path} is not four words with spaces between: {line[:80]!r}."
            )
