"""Nearest words by cosine, and analogies."""

import numpy as np
from numpy import ndarray

from .._threads import run_all

METHODS = ("3cosadd", "3cosmul")
_SCORES_AT_ONCE = 1 << 22


def lengths(vectors: ndarray) -> ndarray:
    """Return the rows' lengths, with 1 for a zero row."""
    squares = np.einsum("...j,...j->...", vectors, vectors)
    return np.sqrt(np.where(squares > 0, squares, 1))


def to_unit(vectors: ndarray) -> ndarray:
    """Scale rows to length 1."""
    return vectors / lengths(vectors)[..., None]


def score_words(
    vectors: ndarray, norms: ndarray, positive: ndarray, negative: ndarray, method: str
) -> ndarray:
    """Score every word for each query; its own words get minus infinity.

    ``positive`` and ``negative`` hold rows of ``vectors``, and have a row for each query.
    """
    if method == "3cosadd":
        like, unlike = (to_unit(vectors[rows]).sum(axis=1) for rows in (positive, negative))
        scores = to_unit(like - unlike) @ vectors.T / norms
    else:  # Levy and Goldberg, CoNLL 2014, with cosines moved into [0, 1].
        like, unlike = np.ones((2, len(positive), len(vectors)), vectors.dtype)
        for product, rows in (like, positive), (unlike, negative):
            for column in rows.T:
                product *= to_unit(vectors[column]) @ vectors.T / (2 * norms) + 0.5
        scores = like / (unlike + 1e-6)
    np.put_along_axis(scores, np.hstack([positive, negative]), -np.inf, axis=1)
    return scores


def best_of(scores: ndarray, n: int) -> ndarray:
    """Return the places of the ``n`` highest finite scores, the highest first."""
    best = np.sort(np.argpartition(-scores, min(n, len(scores)) - 1)[:n])
    best = best[np.argsort(-scores[best], kind="stable")]
    return best[np.isfinite(scores[best])]


def answer(vectors: ndarray, questions: ndarray, method: str, n_threads: int) -> ndarray:
    """Return, for each row (a, b, c), the word that is to c as b is to a."""
    norms, size = lengths(vectors), max(1, _SCORES_AT_ONCE // len(vectors))

    def work(start: int) -> ndarray:
        part = questions[start : start + size]
        return score_words(vectors, norms, part[:, 1:3], part[:, :1], method).argmax(axis=1)

    return np.concatenate(run_all(work, range(0, len(questions), size), n_threads))
