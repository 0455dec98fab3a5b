"""Scores on the usual files of word similarities and analogies."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.stats import pearsonr, spearmanr

from ..text._tokenize import normalize
from ._questions import read_questions
from ._ratings import read_ratings
from ._search import answer, to_unit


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
    rows, ratings = _ignoring_case(words), read_ratings(path)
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
    rows = _ignoring_case(words)
    questions = list(read_questions(path, rows))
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
