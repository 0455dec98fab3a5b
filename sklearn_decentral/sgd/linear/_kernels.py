"""Gradients of linear models.

Parameters are a matrix with one row a feature and a last row for the intercept. The model is
``(row - centre) @ coefficients + intercept``, which frees the intercept from the features' means.
"""

from typing import Any, NamedTuple, no_type_check

import numpy as np
from numba import types
from numba.extending import overload
from numpy import ndarray

from ...compute._simd import kernel, prefetch, summing_kernel
from ._losses import Loss, differentiate
from ._products import add_product, add_transposed_product

_CACHED_VALUES = 1 << 15  # Rows are taken in chunks that stay in cache between their two uses.
_ROWS_AHEAD = 8
_VALUES_AHEAD = 128  # Further along a row, the CPU fetches ahead by itself.


class SparseRows(NamedTuple):
    """The arrays of a CSR matrix, with unsigned indices."""

    starts: ndarray
    columns: ndarray
    values: ndarray


class Scaling(NamedTuple):
    """The preconditioner ``(diag(diagonal) - directions.T @ directions) * by_output``."""

    diagonal: ndarray
    directions: ndarray
    by_output: ndarray


def add_gradient(X: Any, centre: Any, loss: Any, rows: Any, theta: Any, out: Any) -> Any:
    """Return the rows' summed loss, and add its gradient to ``out`` unless that is empty."""


@overload(add_gradient)
@no_type_check
def _choose_kernel(X, centre, loss, rows, theta, out):
    chosen = _add_dense if isinstance(X, types.Array) else _add_sparse
    return lambda X, centre, loss, rows, theta, out: chosen(X, centre, loss, rows, theta, out)


@kernel
def sum_loss(
    X: Any, centre: ndarray, loss: Loss, rows: ndarray, theta: ndarray, out: ndarray
) -> float:
    """Call ``add_gradient`` from Python."""
    return add_gradient(X, centre, loss, rows, theta, out)


@kernel
def node_gradients(
    objective: Any, batches: Any, thetas: ndarray, out: ndarray, losses: ndarray
) -> None:
    """Compute each node's loss, and its preconditioned gradient with the L2 penalty's."""
    X, centre, loss, l2, scaling = objective
    batch_size, order, starts, ends = batches
    for node in range(len(thetas)):
        out[node].reshape(-1)[:] = 0
        rows = order[starts[node] : ends[node]]
        losses[node] = add_gradient(X, centre, loss, rows, thetas[node], out[node])
        _precondition(out[node], thetas[node], 1 / batch_size, l2, scaling)


@kernel
def _precondition(
    gradient: ndarray, theta: ndarray, share: float, l2: float, scaling: Scaling
) -> None:
    n_outputs, diagonal = theta.shape[1], scaling.diagonal
    flat, parameters = gradient.reshape(-1), theta.reshape(-1)
    for j in range(len(flat) - n_outputs):
        flat[j] = share * flat[j] + l2 * parameters[j]
    for k in range(n_outputs):
        gradient[-1, k] *= share
    along = np.zeros((len(scaling.directions), n_outputs), theta.dtype)
    add_product(scaling.directions, gradient, along)
    for i in range(len(along)):
        for k in range(n_outputs):
            along[i, k] *= -scaling.by_output[k]
    if n_outputs == 1:
        for j in range(len(flat)):
            flat[j] *= diagonal[j] * scaling.by_output[0]
    else:
        for j in range(len(gradient)):
            for k in range(n_outputs):
                gradient[j, k] *= diagonal[j] * scaling.by_output[k]
    add_transposed_product(scaling.directions, along, gradient)


@kernel
def _add_dense(
    X: ndarray, centre: ndarray, loss: Loss, rows: ndarray, theta: ndarray, out: ndarray
) -> float:
    n_features, total = X.shape[1], 0.0
    # With one output, small chunks let the next rows arrive while these are used.
    chunk_size = 16 if theta.shape[1] == 1 else max(128, _CACHED_VALUES // len(theta))
    centred = np.empty((min(chunk_size, len(rows)), n_features + 1), theta.dtype)
    all_scores = np.empty((len(centred), theta.shape[1]), theta.dtype)
    for start in range(0, len(rows), chunk_size):
        chunk = rows[start : start + chunk_size]
        for i in range(len(chunk)):
            row, ahead = X[chunk[i]], X[rows[min(start + i + _ROWS_AHEAD, len(rows) - 1)]]
            prefetch(loss.targets, chunk[i])
            for j in range(0, min(n_features + 7, _VALUES_AHEAD), 8):
                prefetch(ahead, j)
            for j in range(n_features):
                centred[i, j] = row[j] - centre[j]
            centred[i, n_features] = 1
        block, scores = centred[: len(chunk)], all_scores[: len(chunk)]
        scores[:] = 0
        add_product(block, theta, scores)
        total += differentiate(loss, chunk, scores)
        if len(out):
            add_transposed_product(block, scores, out)
    return total


@summing_kernel
def _add_sparse(
    X: SparseRows, centre: ndarray, loss: Loss, rows: ndarray, theta: ndarray, out: ndarray
) -> float:
    """The centre is applied to the sums, so that the rows stay sparse."""
    n_outputs, total = theta.shape[1], 0.0
    offset, slope_sum = np.zeros((1, n_outputs), theta.dtype), np.zeros((1, n_outputs), theta.dtype)
    centre_row = centre.reshape(1, -1)
    add_product(centre_row, theta[:-1], offset)
    scores, flat_theta, flat_out = np.empty_like(offset), theta.reshape(-1), out.reshape(-1)
    for i in range(len(rows)):
        prefetch(X.starts, rows[min(i + 2 * _ROWS_AHEAD, len(rows) - 1)])
        prefetch(loss.targets, rows[min(i + _ROWS_AHEAD, len(rows) - 1)])
        ahead = rows[min(i + _ROWS_AHEAD, len(rows) - 1)]
        for n in range(X.starts[ahead], X.starts[ahead + 1], 8):
            prefetch(X.values, n)
            prefetch(X.columns, n)
        entries = range(X.starts[rows[i]], X.starts[rows[i] + 1])

        for k in range(n_outputs):
            scores[0, k] = theta[-1, k] - offset[0, k]
        if n_outputs == 1:
            score = scores[0, 0]
            for n in entries:
                score += X.values[n] * flat_theta[X.columns[n]]
            scores[0, 0] = score
        else:
            for n in entries:
                column, value = X.columns[n], X.values[n]
                for k in range(n_outputs):
                    scores[0, k] += value * theta[column, k]
        total += differentiate(loss, rows[i : i + 1], scores)
        if len(out) == 0:
            continue

        for k in range(n_outputs):
            slope_sum[0, k] -= scores[0, k]
        if n_outputs == 1:
            slope = scores[0, 0]
            for n in entries:
                flat_out[X.columns[n]] += X.values[n] * slope
        else:
            for n in entries:
                column, value = X.columns[n], X.values[n]
                for k in range(n_outputs):
                    out[column, k] += value * scores[0, k]
    if len(out):
        add_transposed_product(centre_row, slope_sum, out[:-1])
        for k in range(n_outputs):
            out[-1, k] -= slope_sum[0, k]
    return total
