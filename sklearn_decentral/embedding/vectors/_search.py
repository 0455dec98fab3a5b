"""Nearest words by cosine, and analogies."""

import numpy as np
from numpy import ndarray

from ...compute._simd import summing_kernel
from ...compute._threads import run_all

METHODS = ("3cosadd", "3cosmul")
_SCORES_AT_ONCE = 1 << 22


def lengths(vectors: ndarray) -> ndarray:
    """Return the rows' lengths, which are tiny for a zero row."""
    return np.sqrt(np.vecdot(vectors, vectors) + 1e-36)


@summing_kernel
def _cosines(vectors: ndarray, unit: ndarray) -> ndarray:
    out = np.empty(len(vectors), np.float32)
    for i in range(len(vectors)):
        inner = square = np.float32(0)
        for j in range(len(unit)):
            inner += vectors[i, j] * unit[j]
            square += vectors[i, j] * vectors[i, j]
        out[i] = inner / np.sqrt(square) if square > 0 else 0
    return out


def to_unit(vectors: ndarray) -> ndarray:
    """Scale rows to length 1."""
    return vectors / lengths(vectors)[..., None]


def score_words(
    vectors: ndarray, norms: ndarray | None, positive: ndarray, negative: ndarray, method: str
) -> ndarray:
    """Score every word for each query; its own words get minus infinity.

    ``positive`` and ``negative`` hold rows of ``vectors``, and have a row for each query. A single
    query needs no ``norms``, which it finds in the same pass.
    """

    def cosines(units: ndarray) -> ndarray:
        return _cosines(vectors, units[0])[None] if norms is None else units @ vectors.T / norms

    rows, n_like = np.concatenate([positive, negative], axis=1), positive.shape[1]
    units = to_unit(vectors[rows])
    if method == "3cosadd":
        units[:, n_like:] *= -1
        scores = cosines(to_unit(units.sum(axis=1)))
    else:  # Levy and Goldberg, CoNLL 2014, with cosines moved into [0, 1].
        like, unlike = np.ones((2, len(rows), len(vectors)), vectors.dtype)
        for column in range(rows.shape[1]):
            product = like if column < n_like else unlike
            product *= cosines(units[:, column]) / 2 + 0.5
        scores = like / (unlike + 1e-6)
    scores[np.arange(len(rows))[:, None], rows] = -np.inf
    return scores


def best_of(scores: ndarray, n: int) -> ndarray:
    """Return the places of the ``n`` highest finite scores, the highest first."""
    least = np.partition(scores, -min(n, len(scores)))[-min(n, len(scores))]
    (best,) = (scores >= max(least, -1e38)).nonzero()
    return best[(-scores[best]).argsort(kind="stable")[:n]]


def answer(vectors: ndarray, questions: ndarray, method: str, n_threads: int) -> ndarray:
    """Return, for each row (a, b, c), the word that is to c as b is to a."""
    norms, size = lengths(vectors), max(1, _SCORES_AT_ONCE // len(vectors))

    def work(start: int) -> ndarray:
        part = questions[start : start + size]
        return score_words(vectors, norms, part[:, 1:3], part[:, :1], method).argmax(axis=1)

    return np.concatenate(run_all(work, range(0, len(questions), size), n_threads))
