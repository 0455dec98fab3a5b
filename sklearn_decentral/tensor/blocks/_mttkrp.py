"""Kernels for the matricized tensor times Khatri-Rao product (MTTKRP) of a sparse tensor.

Each nonzero adds its value, times one row of every other mode's factor, to a row of the result.
There is one kernel for each role that the result's mode can have (see ``_layout``). In all of them
the nonzeros of root row ``i`` are ``starts[i]:starts[i + 1]``, ``fibers`` holds their indices in
the fiber mode, and ``leaves`` holds one array of indices for each matrix in ``leaf_factors``.
A short row is taken one nonzero at a time; a long one fiber by fiber, which shares work.
"""

from typing import Any, no_type_check

import numpy as np
from numba.extending import overload
from numpy import ndarray

from ...compute._simd import Lanes, broadcast, inlined, kernel, load, prefetch, store, sum_lanes
from .._layout import SHORT_ROW

Arrays = tuple[ndarray, ...]
Nonzeros = tuple[ndarray, ndarray, ndarray, Arrays]  # starts, values, fibers, leaves

# Positions are unsigned, which spares Numba's test for negative indices.
ONE = np.uint64(1)
AHEAD = np.uint64(256)


def times_rows(vector: Any, factors: Arrays, indices: Arrays, n: Any, lanes: Lanes) -> Any:
    """Multiply a vector by nonzero ``n``'s row of each factor. Only kernels can call this."""


@overload(times_rows)
@no_type_check
def _times_rows(vector, factors, indices, n, lanes):
    def multiply(vector, factors, indices, n, lanes):
        for mode in range(len(factors)):
            prefetch(indices[mode], n + AHEAD)
            vector *= load(factors[mode], indices[mode][n], lanes)
        return vector

    # Numba cannot compile a loop over an empty tuple.
    return multiply if len(factors) else lambda vector, factors, indices, n, lanes: vector


@inlined
def sum_fiber(
    n: Any,
    end: Any,
    values: ndarray,
    fibers: ndarray,
    leaves: Arrays,
    leaf_factors: Arrays,
    like: ndarray,
    lanes: Lanes,
) -> tuple[Any, Any]:
    """Sum value times leaf rows over the fiber that starts at ``n``; also return where it ends."""
    prefetch(values, n + AHEAD)
    prefetch(fibers, n + AHEAD)
    fiber = fibers[n]
    total = times_rows(broadcast(values[n], like, lanes), leaf_factors, leaves, n, lanes)
    n += ONE
    while n < end and fibers[n] == fiber:
        total += times_rows(broadcast(values[n], like, lanes), leaf_factors, leaves, n, lanes)
        n += ONE
    return total, n


@kernel
def mttkrp_for_root(
    nonzeros: Nonzeros, fiber_factor: ndarray, leaf_factors: Arrays, out: ndarray, lanes: Lanes
) -> None:
    """Overwrite ``out`` with the root mode's product."""
    starts, values, fibers, leaves = nonzeros
    for row in range(len(starts) - 1):
        total = broadcast(0, out, lanes)
        n, end = starts[row], starts[row + 1]
        while end - starts[row] < SHORT_ROW and n < end:
            term = times_rows(broadcast(values[n], out, lanes), leaf_factors, leaves, n, lanes)
            total += term * load(fiber_factor, fibers[n], lanes)
            n += ONE
        while n < end:
            fiber = fibers[n]
            fiber_sum, n = sum_fiber(n, end, values, fibers, leaves, leaf_factors, out, lanes)
            total += fiber_sum * load(fiber_factor, fiber, lanes)
        store(out, row, total)


@kernel
def mttkrp_for_fibers(
    nonzeros: Nonzeros, root_factor: ndarray, leaf_factors: Arrays, out: ndarray, lanes: Lanes
) -> None:
    """Add the fiber mode's product to ``out``."""
    starts, values, fibers, leaves = nonzeros
    for row in range(len(starts) - 1):
        root_row = load(root_factor, row, lanes)
        n, end = starts[row], starts[row + 1]
        while end - starts[row] < SHORT_ROW and n < end:
            term = times_rows(broadcast(values[n], out, lanes), leaf_factors, leaves, n, lanes)
            store(out, fibers[n], load(out, fibers[n], lanes) + term * root_row)
            n += ONE
        while n < end:
            fiber = fibers[n]
            fiber_sum, n = sum_fiber(n, end, values, fibers, leaves, leaf_factors, out, lanes)
            store(out, fiber, load(out, fiber, lanes) + fiber_sum * root_row)


@kernel
def mttkrp_for_leaf(
    nonzeros: Nonzeros,
    root_factor: ndarray,
    leaf_factors: Arrays,
    out: ndarray,
    lanes: Lanes,
    fiber_factor: ndarray,
    targets: ndarray,
) -> None:
    """Add to ``out`` the product of the leaf with the indices ``targets``; ``leaves`` lacks it."""
    starts, values, fibers, leaves = nonzeros
    for row in range(len(starts) - 1):
        root_row = load(root_factor, row, lanes)
        n, end = starts[row], starts[row + 1]
        while end - starts[row] < SHORT_ROW and n < end:
            shared = root_row * load(fiber_factor, fibers[n], lanes)
            term = times_rows(shared, leaf_factors, leaves, n, lanes) * values[n]
            store(out, targets[n], load(out, targets[n], lanes) + term)
            n += ONE
        while n < end:
            prefetch(values, n + AHEAD)
            prefetch(fibers, n + AHEAD)
            prefetch(targets, n + AHEAD)
            fiber = fibers[n]
            shared = root_row * load(fiber_factor, fiber, lanes)
            while n < end and fibers[n] == fiber:
                term = times_rows(shared, leaf_factors, leaves, n, lanes) * values[n]
                store(out, targets[n], load(out, targets[n], lanes) + term)
                n += ONE


@kernel
def add_model_values(
    starts: ndarray,
    indices: Arrays,
    root_factor: ndarray,
    factors: Arrays,
    out: ndarray,
    lanes: Lanes,
) -> None:
    """Add to ``out`` the sum of each nonzero's product of rows."""
    for row in range(len(starts) - 1):
        root_row = load(root_factor, row, lanes)
        for n in range(starts[row], starts[row + 1]):
            out[n] += sum_lanes(times_rows(root_row, factors, indices, np.uint64(n), lanes))
