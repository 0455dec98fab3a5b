"""Rows of vectors, taken a SIMD register's piece at a time.

A row holds a vector, then its bias, then zeros, and last its energy: AdaGrad's sum of squares.
"""

import numpy as np
from numpy import float32, ndarray, uint64

from ...compute._simd import (
    HAS_AVX512,
    broadcast,
    inlined,
    kernel,
    load,
    make_lanes,
    prefetch,
    store,
    sum_lanes,
)
from ...compute.products._factor import multiply_into

ENERGY = -1
WIDTH_STEP = 16  # A cache line. Rows and the number of rivals are multiples of it.
LANES = make_lanes(16 if HAS_AVX512 else 8)
_THREE_PIECES = LANES * 3  # Of four rows, they fill the registers.


@kernel
def multiply(left: ndarray, right: ndarray, out: ndarray, n_columns: int) -> None:
    """Fill the first columns of ``out`` with ``left @ right``, in whole pieces."""
    end = count_pieces(n_columns) * len(LANES)
    rest = end - end % len(_THREE_PIECES)
    for j in range(0, rest, len(_THREE_PIECES)):
        multiply_into(left, right[:, j:], out[:, j:], _THREE_PIECES)
    for j in range(rest, end, len(LANES)):
        multiply_into(left, right[:, j:], out[:, j:], LANES)


@kernel
def transpose(matrix: ndarray, out: ndarray) -> None:
    """Fill ``out`` with the transpose, eight rows at a time."""
    for k in range(0, len(matrix), 8):
        for j in range(matrix.shape[1]):
            for i in range(8):
                out[j, uint64(k + i)] = matrix[uint64(k + i), j]


@kernel
def gather(source: ndarray, rows: ndarray, out: ndarray) -> None:
    """Copy rows without their energies."""
    width = source.shape[1]
    for k in range(len(rows)):
        for line in range(0, width, WIDTH_STEP):
            prefetch(source, rows[min(k + 8, len(rows) - 1)] * width + line)
        for j in range(count_pieces(width)):
            put(out, k, j, piece(source, rows[k], j))
        out[k, ENERGY] = 0


@kernel
def approach(rows: ndarray, targets: ndarray, which: ndarray, share: float, n_columns: int) -> None:
    """Move the first columns of each row a share of the way to its row of ``targets``."""
    for k, target in enumerate(which):
        for j in range(n_columns):
            rows[k, j] += float32(share) * (targets[target, j] - rows[k, j])


@kernel
def aligned(n_rows: int, width: int) -> ndarray:
    """Return zeros that start on a cache line."""
    raw = np.zeros(n_rows * width + 16, float32)
    start = (64 - np.int64(raw.ctypes.data) % 64) // 4
    return raw[start : start + n_rows * width].reshape(n_rows, width)


@inlined
def piece(matrix: ndarray, row: int, j: int) -> ndarray:
    """Load a row's jth piece."""
    return load(matrix, np.int64(row) * (matrix.shape[1] // len(LANES)) + j, LANES)


@inlined
def put(matrix: ndarray, row: int, j: int, values: ndarray) -> None:
    """Store a row's jth piece."""
    store(matrix, np.int64(row) * (matrix.shape[1] // len(LANES)) + j, values)


@inlined
def count_pieces(n_columns: int) -> int:
    """Return how many pieces hold the first columns of a row."""
    return (n_columns + len(LANES) - 1) // len(LANES)


@inlined
def square(matrix: ndarray, row: int, n_pieces: int) -> float:
    """Return the squared length of a row's first pieces."""
    total = broadcast(0, matrix, LANES)
    for j in range(n_pieces):
        total += piece(matrix, row, j) * piece(matrix, row, j)
    return sum_lanes(total)
