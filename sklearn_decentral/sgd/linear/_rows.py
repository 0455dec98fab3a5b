"""Dense and CSR rows as kernels read them, and the features' scales, which outliers do not set."""

import math
from typing import Any, NamedTuple, no_type_check

import numpy as np
from numba import types
from numba.extending import overload
from numpy import ndarray

from ...compute._simd import kernel, read_only, summing_kernel
from ...compute.products._batch import add_rows, multiply_rows, usual_chunk

_SAMPLE_SIZE = 256
GOLDEN = (5**0.5 - 1) / 2


class SparseRows(NamedTuple):
    """The arrays of a CSR matrix, with unsigned indices."""

    starts: ndarray
    columns: ndarray
    values: ndarray


class Scales(NamedTuple):
    """The model is ``(row - centre) @ coefficients + intercept``."""

    centre: ndarray
    centred: ndarray  # The features whose centre is not 0.
    sizes: ndarray  # The geometric mean of a feature's deviations, where it has any.
    spreads: ndarray  # A usual mean square plus the ridge, and 1 for the intercept.
    seen: ndarray  # The features with deviations. Their number is about a row's usual norm.


class Block(NamedTuple):
    """Some features, by number and with each feature's place among them, or else -1."""

    features: ndarray
    places: ndarray


def for_kernels(X: Any) -> ndarray | SparseRows:
    """View an array or a CSR matrix as the kernels take it."""
    if isinstance(X, ndarray):
        return read_only(X)
    # Unsigned indices spare Numba's test for negative ones.
    starts, columns = (array.view(f"u{array.itemsize}") for array in (X.indptr, X.indices))
    return SparseRows(*(read_only(np.ascontiguousarray(a)) for a in (starts, columns, X.data)))


def is_valid(X: Any, n_features: int) -> bool:
    """Tell whether kernels, which check no bounds, can read a matrix."""
    is_ordered = (X.starts[:-1] <= X.starts[1:]).all() and X.starts[-1] <= len(X.values)
    return bool(is_ordered and X.columns.max(initial=0) < n_features)


def sample_rows(weights: ndarray, n_rows: int, size: int = _SAMPLE_SIZE) -> ndarray:
    """Return rows that count, spread evenly but in step with no pattern."""
    counted = np.flatnonzero(weights) if len(weights) else np.arange(n_rows)
    if len(counted) <= size:
        return counted
    return counted[(np.arange(size) * GOLDEN % 1 * len(counted)).astype(int)]


def find_centre(X: Any, rows: ndarray, n_features: int) -> ndarray:
    """Return the features' medians over some rows."""
    centre, logs = np.zeros(n_features), np.zeros((2, n_features))
    add_log_sizes(X, rows, centre, logs)
    block = make_block(np.flatnonzero(2 * logs[0] > len(rows)), n_features)
    if len(block.features):
        centre[block.features] = np.sort(gather(X, rows, block, centre).T)[:-1, len(rows) // 2]
    return centre


def make_scales(centre: ndarray, logs: ndarray, n_sampled: float, ridge: float) -> Scales:
    """A feature without deviations takes its centre's size, or else the others'."""
    seen, centred = np.flatnonzero(logs[0]), np.flatnonzero(centre)
    sizes = np.full(len(centre), np.exp(logs[1].sum() / max(logs[0].sum(), 1)))
    sizes[centred] = np.abs(centre[centred])
    sizes[seen] = np.exp(logs[1, seen] / logs[0, seen])
    spreads = sizes**2 * (np.maximum(logs[0], 1) / max(n_sampled, 1)) + (ridge + 1e-307)
    return Scales(centre, centred, sizes, np.append(spreads, 1), seen)


def make_block(features: ndarray, n_features: int) -> Block:
    places = np.full(n_features, -1, np.int32)
    places[features] = np.arange(len(features))
    return Block(features, places)


def extent(X: Any, row: Any) -> Any:
    """Return the range of a row's entries. Only kernels can call this, and the next."""


def entry(X: Any, row: Any, n: Any) -> Any:
    """Return an entry's feature and value."""


@overload(extent)
@no_type_check
def _extent(X, row):
    if isinstance(X, types.Array):
        return lambda X, row: range(np.uint64(X.shape[1]))
    return lambda X, row: range(np.uint64(X.starts[row]), np.uint64(X.starts[row + 1]))


@overload(entry)
@no_type_check
def _entry(X, row, n):
    if isinstance(X, types.Array):
        return lambda X, row, n: (n, np.float64(X[row, n]))
    return lambda X, row, n: (X.columns[n], np.float64(X.values[n]))


@kernel
def gather(X: Any, rows: ndarray, block: Block, centre: ndarray) -> ndarray:
    """Return a block's centred values in some rows, and a last column of ones."""
    out, origin = np.empty((len(rows), len(block.features) + 1)), centre[block.features]
    for i, row in enumerate(rows.view(np.uint64)):
        for place in range(len(origin)):
            out[i, place] = -origin[place]
        out[i, -1] = 1
        for n in extent(X, row):
            j, value = entry(X, row, n)
            if block.places[j] >= 0:
                out[i, np.uint32(block.places[j])] += value
    return out


@kernel
def mark_features(X: Any, n_rows: int, occurs: ndarray) -> None:
    for row in range(np.uint64(n_rows)):
        for n in extent(X, row):
            j, value = entry(X, row, n)
            if value:
                occurs[j] = True


@kernel
def add_log_sizes(X: Any, rows: ndarray, centre: ndarray, out: ndarray) -> None:
    """Count each feature's stored deviations from the centre, and sum their logarithms."""
    for row in rows.view(np.uint64):
        for n in extent(X, row):
            j, value = entry(X, row, n)
            if value != centre[j] and value != 0:
                out[0, j] += 1
                out[1, j] += math.log(abs(value - centre[j]))


def measure_norms(X: Any, rows: ndarray, scales: Scales, factors: ndarray) -> ndarray:
    """Sum each row's squared deviations times the features' factors, with 1 for the intercept."""
    norms = np.empty(len(rows))
    if isinstance(X, ndarray):
        multiply_rows((X, rows, scales.centre), factors, True, norms)
    else:
        _measure_sparse_norms(X, rows, scales, factors, norms)
    return np.fmin(1 + norms, 1e200)


@summing_kernel
def _measure_sparse_norms(
    X: Any, rows: ndarray, scales: Scales, factors: ndarray, out: ndarray
) -> None:
    """A zero that is not stored deviates too."""
    centre, last_centred = (
        scales.centre,
        np.uint64(scales.centred[-1] if len(scales.centred) else 0),
    )
    of_zeros = np.sum(centre[scales.centred] ** 2 * factors[scales.centred])
    for i, row in enumerate(rows.view(np.uint64)):
        total, absent = 0.0, of_zeros
        for n in extent(X, row):
            j, value = entry(X, row, n)
            if j <= last_centred:
                value, absent = value - centre[j], absent - centre[j] ** 2 * factors[j]
            total += value * value * factors[j]
        out[i] = total + (absent if absent > 1e-12 * of_zeros else 0.0)


def add_moments(X: Any, rows: ndarray, weights: ndarray, scales: Scales, out: ndarray) -> None:
    """Add each feature's weighted deviations, and their squares, to the two columns of ``out``."""
    add = _add_dense_moments if isinstance(X, ndarray) else _add_sparse_moments
    add(X, rows, weights, scales, out)


@kernel
def _add_dense_moments(
    X: Any, rows: ndarray, weights: ndarray, scales: Scales, out: ndarray
) -> None:
    sums, size = np.zeros((2, len(out))), usual_chunk(X)
    for start in range(0, len(rows), size):
        for power in range(2):
            add_rows(
                (X, rows[start : start + size], scales.centre),
                weights[start:],
                power == 1,
                sums[power],
            )
    out[:] = sums.T


@kernel
def _add_sparse_moments(
    X: Any, rows: ndarray, weights: ndarray, scales: Scales, out: ndarray
) -> None:
    last_centred = np.uint64(scales.centred[-1] if len(scales.centred) else 0)
    centre, total, stored = scales.centre, weights.sum(), np.zeros(int(last_centred) + 1)
    for i, row in enumerate(rows.view(np.uint64)):
        weight = weights[i]
        for n in extent(X, row):
            j, value = entry(X, row, n)
            if j <= last_centred:
                value -= centre[j]
                stored[j] += weight
            out[j, 0] += weight * value
            out[j, 1] += weight * value * value
    for j in scales.centred:
        absent = total - stored[j]
        if absent > 1e-10 * total:
            out[j, 0] -= absent * centre[j]
            out[j, 1] += absent * centre[j] * centre[j]
