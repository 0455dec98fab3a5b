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
    """Take four rows at once, which share the loads of ``unit`` and the cost of a short loop."""
    n, apart = len(vectors), (len(vectors) + 3) // 4
    inner, square = np.empty(n, np.float32), np.empty(n, np.float32)
    for a in range(apart):
        b, c, d = min(a + apart, n - 1), min(a + 2 * apart, n - 1), min(a + 3 * apart, n - 1)
        ia = ib = ic = id_ = sa = sb = sc = sd = np.float32(0)
        for j in range(len(unit)):
            xa, xb, xc, xd = vectors[a, j], vectors[b, j], vectors[c, j], vectors[d, j]
            ia, ib, ic, id_ = (
                ia + xa * unit[j],
                ib + xb * unit[j],
                ic + xc * unit[j],
                id_ + xd * unit[j],
            )
            sa, sb, sc, sd = sa + xa * xa, sb + xb * xb, sc + xc * xc, sd + xd * xd
        inner[a], inner[b], inner[c], inner[d] = ia, ib, ic, id_
        square[a], square[b], square[c], square[d] = sa, sb, sc, sd
    for i in range(n):
        inner[i] = inner[i] / np.sqrt(square[i]) if square[i] > 0 else np.float32(0)
    return inner


def to_unit(vectors: ndarray) -> ndarray:
    """Scale rows to length 1."""
    return vectors / lengths(vectors)[..., None]


def score_words(
    vectors: ndarray, norms: ndarray | None, queries: ndarray, n_like: int, method: str
) -> ndarray:
    """Score every word for each query.

    A query is some vectors, of which the first ``n_like`` count for a word and the others against
    it. A single query needs no ``norms``, which it finds in the same pass.
    """

    def cosines(units: ndarray) -> ndarray:
        return _cosines(vectors, units[0])[None] if norms is None else units @ vectors.T / norms

    units = to_unit(queries)
    if method == "3cosadd":
        units[:, n_like:] *= -1
        scores = cosines(to_unit(units.sum(axis=1)))
    else:  # Levy and Goldberg, CoNLL 2014, with cosines moved into [0, 1].
        like, unlike = np.ones((2, len(units), len(vectors)), vectors.dtype)
        for column in range(units.shape[1]):
            product = like if column < n_like else unlike
            product *= cosines(units[:, column]) / 2 + 0.5
        scores = like / (unlike + 1e-6)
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
        rows = questions[start : start + size, [1, 2, 0]]
        scores = score_words(vectors, norms, vectors[rows], 2, method)
        np.put_along_axis(scores, rows, -np.inf, axis=1)
        return scores.argmax(axis=1)

    return np.concatenate(run_all(work, range(0, len(questions), size), n_threads))
