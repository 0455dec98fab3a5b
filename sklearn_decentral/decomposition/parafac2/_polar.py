"""The orthonormal factors of many thin matrices, eight at a time in the lanes of a vector.

One-sided Jacobi rotations of a Cholesky factor keep twice the digits of an eigendecomposition,
which a component a thousand times weaker than another needs.
"""

import math

import numpy as np
from numpy import ndarray

from ...compute._simd import broadcast, kernel, load, make_lanes, store, summing_kernel

_WIDTH, _MOST_SWEEPS = 8, 30
_LANES = make_lanes(_WIDTH)


@summing_kernel
def solve_polar(grams: ndarray, C: ndarray, H: ndarray, flattest: float, out: ndarray) -> None:
    """Find E such that Z[k] @ E[k] is the orthonormal factor of Z[k] @ diag(C[k]) @ H.T.

    ``grams`` are those of Z. A direction counts as absent if its squared singular value is under
    the share ``flattest`` of the largest.
    """
    rank, sizes, peaks = len(H), np.empty(_WIDTH), np.abs(H).sum(axis=0)
    # For each column, its entries and then its rotations, with one lane a slice.
    columns, lower = np.zeros((rank, 2 * rank, _WIDTH)), np.zeros((rank, rank))
    squares, turned, scaled = np.empty(rank), np.empty((rank, rank)), np.empty((rank, rank))
    for first in range(0, len(out), _WIDTH):
        columns[:] = 0
        for k in range(first, min(first + _WIDTH, len(out))):
            _factor(grams[k], lower)
            size = 0.0  # Dividing by it keeps fourth powers in range.
            for r in range(rank):
                size = max(size, math.sqrt(grams[k, r, r]) * abs(C[k, r]) * peaks[r])
            sizes[k - first] = size = size or 1.0
            for j in range(rank):
                columns[j, rank + j, k - first] = 1
                for i in range(rank):
                    total = 0.0
                    for r in range(i, rank):
                        total += lower[r, i] * C[k, r] * H[j, r]
                    columns[j, i, k - first] = total / size
        _rotate(columns.reshape(-1, _WIDTH), rank)
        for k in range(first, min(first + _WIDTH, len(out))):
            for j in range(rank):
                squares[j] = 0
                for i in range(rank):
                    squares[j] += columns[j, i, k - first] ** 2
                    turned[j, i] = columns[j, rank + i, k - first]
            least = flattest * squares.max()
            for j in range(rank):
                inverse = (
                    1 / (math.sqrt(squares[j]) * sizes[k - first]) if squares[j] > least else 0.0
                )
                for r in range(rank):
                    total = 0.0
                    for i in range(rank):
                        total += H[i, r] * turned[j, i]
                    scaled[r, j] = total * C[k, r] * inverse
            for r in range(rank):
                for i in range(rank):
                    total = 0.0
                    for j in range(rank):
                        total += scaled[r, j] * turned[j, i]
                    out[k, r, i] = total


@summing_kernel
def _factor(gram: ndarray, lower: ndarray) -> None:
    """Cholesky's factor, with zeros for a column that depends on those before it."""
    for j in range(len(gram)):
        inverse = 0.0
        for i in range(j, len(gram)):
            rest = gram[i, j]
            for r in range(j):
                rest -= lower[i, r] * lower[j, r]
            if i == j and rest > 1e-13 * gram[j, j]:
                inverse = 1 / math.sqrt(rest)
            lower[i, j] = rest * inverse


@kernel
def _rotate(columns: ndarray, rank: int) -> None:
    """Make the columns orthogonal."""
    sums, turn = np.empty((3, _WIDTH)), np.empty((3, _WIDTH))
    for _ in range(_MOST_SWEEPS):
        n_skew = 0
        for p in range(0, len(columns), 2 * rank):
            for q in range(p + 2 * rank, len(columns), 2 * rank):
                pp = qq = pq = broadcast(0, columns, _LANES)
                for i in range(rank):
                    a, b = load(columns, p + i, _LANES), load(columns, q + i, _LANES)
                    pp, qq, pq = pp + a * a, qq + b * b, pq + a * b
                store(sums, 0, pp)
                store(sums, 1, qq)
                store(sums, 2, pq)
                for lane in range(sums.shape[1]):
                    half, cross = (sums[1, lane] - sums[0, lane]) / 2, sums[2, lane]
                    # This sweep squares so small a cosine. A column of mere rounding has any.
                    limit = 1e-16 * sums[0, lane] * sums[1, lane] + 1e-30 * half * half
                    n_skew += cross * cross > limit
                    radius = math.sqrt(half * half + cross * cross) + 1e-300
                    tangent = cross / (half + math.copysign(radius, half))
                    turn[0, lane] = cosine = 1 / math.sqrt(1 + tangent * tangent)
                    turn[1, lane], turn[2, lane] = cosine * tangent, -cosine * tangent
                c, s, minus = load(turn, 0, _LANES), load(turn, 1, _LANES), load(turn, 2, _LANES)
                for i in range(2 * rank):
                    a, b = load(columns, p + i, _LANES), load(columns, q + i, _LANES)
                    store(columns, p + i, a * c + b * minus)
                    store(columns, q + i, a * s + b * c)
        if n_skew == 0:
            return
