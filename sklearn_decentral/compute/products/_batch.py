"""Products of a batch of rows with a few columns, for kernels. Only X may have any layout."""

from typing import Any

import numpy as np
from numpy import ndarray

from .._simd import HAS_AVX512, inlined, kernel, make_lanes, summing_kernel
from ._factor import multiply_into

# Padding up to this many columns beats BLAS, which would pack the batch first.
_FEW_COLUMNS = 16
_WIDTH = 16 if HAS_AVX512 else 8  # What the registers hold for four rows.
_4_LANES, _8_LANES, _LANES = map(make_lanes, (4, 8, _WIDTH))


@summing_kernel
def add_product(left: ndarray, right: ndarray, out: ndarray) -> None:
    """Add ``left @ right`` to ``out``."""
    if out.shape[1] == 1:
        column = right.reshape(-1)
        for i in range(len(left)):
            total = out[i, 0]
            for j in range(left.shape[1]):
                total += left[i, j] * column[j]
            out[i, 0] = total
    else:
        _add_wide_product(left, right, out)


@summing_kernel
def add_transposed_product(left: ndarray, right: ndarray, out: ndarray) -> None:
    """Add ``left.T @ right`` to ``out``."""
    if out.shape[1] == 1:
        column = out.reshape(-1)
        for i in range(len(left)):
            factor = right[i, 0]
            for j in range(left.shape[1]):
                column[j] += left[i, j] * factor
    else:
        _add_wide_product(left.T, right, out)


@kernel
def _add_wide_product(left: ndarray, right: ndarray, out: ndarray) -> None:
    if out.shape[1] > _FEW_COLUMNS or min(left.shape) < 8:
        if left.size:
            out += np.dot(left, right)
        return
    for first in range(0, out.shape[1], _WIDTH):
        n_columns = min(out.shape[1] - first, _WIDTH)
        width = 4 if n_columns <= 4 else 8 if n_columns <= 8 else _WIDTH
        padded, product = np.zeros((len(right), width)), np.empty((len(out), width))
        _add_columns(right[:, first:], padded, n_columns)
        if width == 4:
            multiply_into(left, padded, product, _4_LANES)
        elif width == 8:
            multiply_into(left, padded, product, _8_LANES)
        else:
            multiply_into(left, padded, product, _LANES)
        _add_columns(product, out[:, first:], n_columns)


@kernel
def _add_columns(addend: ndarray, out: ndarray, n_columns: int) -> None:
    for i in range(len(out)):
        for k in range(n_columns):
            out[i, k] += addend[i, k]


@kernel
def multiply_blocks(matrices: ndarray, theta: ndarray, transposed: bool) -> ndarray:
    """Multiply parameters by one matrix for each class, one for all, or one that ties them."""
    size = matrices.shape[1]
    if len(matrices) == 1:
        columns = theta.reshape(1, size, -1)
    else:
        columns = np.ascontiguousarray(theta.T).reshape(len(matrices), size, 1)
    out = np.zeros_like(columns)
    for k in range(len(matrices)):
        if transposed:
            add_transposed_product(matrices[k], columns[k], out[k])
        else:
            add_product(matrices[k], columns[k], out[k])
    if len(matrices) == 1:
        return out.reshape(theta.shape)
    return np.ascontiguousarray(out.reshape(len(matrices), size).T)


@kernel
def usual_chunk(X: ndarray) -> int:
    """Return how many rows the next two kernels should take in turn, to find them in the cache."""
    return 512 if X.strides[0] < X.strides[1] else max(4, min(512, 32768 // X.shape[1]))


@summing_kernel
def multiply_rows(batch: Any, vector: ndarray, squared: bool, out: ndarray) -> None:
    """For ``batch = X, rows, centre``, put ``(X[rows] - centre) @ vector`` into ``out``.

    The differences may be ``squared`` first.
    """
    X, rows, centre = batch
    if X.strides[0] < X.strides[1]:  # As in a data frame.
        for start, stop in _runs(rows):
            first, own = np.uint64(rows[start]), out[start:stop]
            own[:] = 0
            for j in range(len(centre)):
                origin, factor = centre[j], vector[j]
                for i in range(np.uint64(len(own))):
                    own[i] += _power(X[first + i, j] - origin, squared) * factor
        return
    apart = (len(rows) + 3) // 4
    for i in range(apart):
        r0, r1, r2, r3 = _four(rows, i, apart)
        sum0 = sum1 = sum2 = sum3 = 0.0
        for j in range(len(centre)):
            sum0 += _power(X[r0, j] - centre[j], squared) * vector[j]
            sum1 += _power(X[r1, j] - centre[j], squared) * vector[j]
            sum2 += _power(X[r2, j] - centre[j], squared) * vector[j]
            sum3 += _power(X[r3, j] - centre[j], squared) * vector[j]
        for k, total in enumerate((sum0, sum1, sum2, sum3)):
            if i + k * apart < len(rows):
                out[i + k * apart] = total


@summing_kernel
def add_rows(batch: Any, factors: ndarray, squared: bool, out: ndarray) -> None:
    """Add ``factors @ (X[rows] - centre)`` to ``out``, likewise."""
    X, rows, centre = batch
    if X.strides[0] < X.strides[1]:
        for start, stop in _runs(rows):
            first, own = np.uint64(rows[start]), factors[start:stop]
            for j in range(len(centre)):
                origin, total = centre[j], 0.0
                for i in range(np.uint64(len(own))):
                    total += _power(X[first + i, j] - origin, squared) * own[i]
                out[j] += total
        return
    apart = (len(rows) + 3) // 4
    for i in range(apart):
        (r0, r1, r2, r3), n = _four(rows, i, apart), len(rows) - i
        f0, f1 = factors[i], factors[i + apart] if apart < n else 0.0
        f2 = factors[i + 2 * apart] if 2 * apart < n else 0.0
        f3 = factors[i + 3 * apart] if 3 * apart < n else 0.0
        for j in range(len(centre)):
            out[j] += (
                _power(X[r0, j] - centre[j], squared) * f0
                + _power(X[r1, j] - centre[j], squared) * f1
                + _power(X[r2, j] - centre[j], squared) * f2
                + _power(X[r3, j] - centre[j], squared) * f3
            )


@inlined
def _power(value: float, squared: bool) -> float:
    """A square stays finite, so that a factor of 0 hides it."""
    return (value * value if value * value < 1e307 else 1e307) if squared else value


@inlined
def _four(rows: ndarray, i: int, apart: int) -> tuple[Any, ...]:
    """Return rows that share the loads of a vector, and lie apart so that memory streams them."""
    last = len(rows) - 1
    second, third, fourth = min(i + apart, last), min(i + 2 * apart, last), min(i + 3 * apart, last)
    return (
        np.uint64(rows[i]),
        np.uint64(rows[second]),
        np.uint64(rows[third]),
        np.uint64(rows[fourth]),
    )


@kernel
def _runs(rows: ndarray) -> list[tuple[int, int]]:
    """Return where runs of consecutive rows start and stop."""
    runs, start = [], 0
    for stop in range(1, len(rows) + 1):
        if stop == len(rows) or rows[stop] != rows[stop - 1] + 1:
            runs.append((start, stop))
            start = stop
    return runs
