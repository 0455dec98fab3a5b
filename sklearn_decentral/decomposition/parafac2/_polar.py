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


@kernel
def solve_polar(grams: ndarray, C: ndarray, H: ndarray, flattest: float, out: ndarray) -> None:
    """Find E such that Z[k] @ E[k] is the orthonormal factor of Z[k] @ diag(C[k]) @ H.T.

    ``grams`` are those of Z. A direction counts as absent if its squared singular value is under
    the share ``flattest`` of the largest. All other arrays have a last axis of slices.
    """
    rank, peaks = len(H), np.abs(H).sum(axis=0)
    work = np.zeros((5, rank, rank, _WIDTH))
    lower, mixing, columns, left, right = work[0], work[1], work[2], work[3], work[4]
    for first in range(0, len(out), _WIDTH):
        for lane in range(_WIDTH):
            k, size = min(first + lane, len(out) - 1), 1e-150  # It keeps fourth powers in range.
            for r in range(rank):
                size = max(size, math.sqrt(grams[k, r, r]) * abs(C[k, r]) * peaks[r])
            for r in range(rank):
                for j in range(rank):
                    lower[r, j, lane], mixing[r, j, lane] = grams[k, r, j], C[k, r] / size * H[j, r]
        _factor(lower)
        # The columns of mixing.T @ lower turn into the right singular vectors, times their values.
        _multiply(lower.transpose(1, 0, 2), mixing, columns)
        _rotate(columns.reshape(-1, _WIDTH), rank)
        _divide_by_cubes(columns, flattest, left)
        _multiply(mixing, left, right)  # In this order, rounding stays in the weak directions.
        _multiply(right, columns, left)
        for lane in range(min(_WIDTH, len(out) - first)):
            for r in range(rank):
                for j in range(rank):
                    out[first + lane, r, j] = left[r, j, lane]


@kernel
def _multiply(left: ndarray, right: ndarray, out: ndarray) -> None:
    rank, flat, flat_out = len(out), right.reshape(-1, _WIDTH), out.reshape(-1, _WIDTH)
    for i in range(rank):
        row = left[i]
        for j in range(rank):
            total = broadcast(0, out, _LANES)
            for k in range(rank):
                total += load(row, k, _LANES) * load(flat, k * rank + j, _LANES)
            store(flat_out, i * rank + j, total)


@kernel
def _factor(matrix: ndarray) -> None:
    """Leave Cholesky's factor, with zeros for a column that depends on those before it."""
    rank, flat, inverse = len(matrix), matrix.reshape(-1, _WIDTH), np.empty((1, _WIDTH))
    for j in range(rank):
        for i in range(j, rank):
            known = broadcast(0, flat, _LANES)
            for r in range(j):
                known += load(flat, i * rank + r, _LANES) * load(flat, j * rank + r, _LANES)
            rest = load(flat, i * rank + j, _LANES) + known * -1.0
            if i == j:
                store(inverse, 0, rest)
                for lane in range(_WIDTH):
                    is_new = inverse[0, lane] > 1e-13 * matrix[j, j, lane]
                    inverse[0, lane] = 1 / math.sqrt(inverse[0, lane]) if is_new else 0.0
            store(flat, j * rank + i, broadcast(0, flat, _LANES))
            store(flat, i * rank + j, rest * load(inverse, 0, _LANES))


@kernel
def _divide_by_cubes(columns: ndarray, flattest: float, out: ndarray) -> None:
    """Return the matrix of the columns, each divided by the cube of its length."""
    rank, squares = len(out), np.zeros((len(out), _WIDTH))
    for lane in range(_WIDTH):
        for j in range(rank):
            for i in range(rank):
                squares[j, lane] += columns[j, i, lane] ** 2
        least = max(flattest * squares[:, lane].max(), 1e-200)
        for j in range(rank):
            square = squares[j, lane]
            inverse = 1 / (square * math.sqrt(square)) if square > least else 0.0
            for i in range(rank):
                out[i, j, lane] = columns[j, i, lane] * inverse


@kernel
def _rotate(columns: ndarray, rank: int) -> None:
    """Make the columns orthogonal."""
    flat = np.empty(3 * _WIDTH)  # At fixed places in one array, the lanes vectorize.
    sums = flat.reshape(3, _WIDTH)
    for _ in range(_MOST_SWEEPS):
        n_skew = 0.0
        for p in range(0, len(columns), rank):
            for q in range(p + rank, len(columns), rank):
                pp = qq = pq = broadcast(0, columns, _LANES)
                for i in range(rank):
                    a, b = load(columns, p + i, _LANES), load(columns, q + i, _LANES)
                    pp, qq, pq = pp + a * a, qq + b * b, pq + a * b
                store(sums, 0, pp)
                store(sums, 1, qq)
                store(sums, 2, pq)
                n_skew += _find_turns(flat)
                c, s = load(sums, 0, _LANES), load(sums, 1, _LANES)
                minus = s * -1.0
                for i in range(rank):
                    a, b = load(columns, p + i, _LANES), load(columns, q + i, _LANES)
                    store(columns, p + i, a * c + b * minus)
                    store(columns, q + i, a * s + b * c)
        if n_skew == 0:
            return


@summing_kernel
def _find_turns(sums: ndarray) -> float:
    """Replace two columns' squares and product by a cosine and sine. Count those that matter."""
    n_skew = 0.0
    for lane in range(_WIDTH):
        pp, qq, pq = sums[lane], sums[_WIDTH + lane], sums[2 * _WIDTH + lane]
        half = (qq - pp) / 2
        # This sweep squares a smaller cosine. A column of mere rounding can have any.
        n_skew += 1.0 if pq * pq > 1e-16 * pp * qq + 1e-30 * half * half else 0.0
        side = abs(half) + math.sqrt(half * half + pq * pq) + 1e-150
        inverse = 1 / math.sqrt(side * side + pq * pq)
        sums[lane], sums[_WIDTH + lane] = side * inverse, (pq if half >= 0 else -pq) * inverse
    return n_skew
