"""Gradients of linear models, in float64.

Parameters are a matrix with one row a feature, and a last row for the intercept.
"""

from typing import Any, no_type_check

import numpy as np
from numba import types
from numba.extending import overload
from numpy import ndarray

from ...compute._simd import kernel, summing_kernel
from ...compute.products._batch import (
    add_product,
    add_rows,
    add_transposed_product,
    multiply_rows,
    usual_chunk,
)
from ._losses import N_SUMS, differentiate
from ._rows import entry, extent

_CHUNK = 512  # Rows that stay in the cache between two uses.
_BLOCK = 128


def add_gradient(model: Any, rows: Any, theta: Any, out: Any) -> Any:
    """For ``model = X, scales, loss``, add to ``out = gradient, bends, sums``; see the loss."""


@overload(add_gradient)
@no_type_check
def _choose_kernel(model, rows, theta, out):
    if not isinstance(model[0], types.Array):
        return lambda model, rows, theta, out: _add_sparse(model, rows, theta, out)
    return lambda model, rows, theta, out: (
        _add_one_output(model, rows, theta, out)
        if theta.shape[1] == 1
        else _add_dense(model, rows, theta, out)
    )


@kernel
def sum_nodes(model: Any, batches: Any, thetas: ndarray, out: ndarray, bends: ndarray) -> None:
    """Put each node's sums, and then its gradient, into its row of ``out``, if that has columns.

    There is one matrix in ``thetas`` for each node, or one for all. Unless it is empty, ``bends``
    gets the rows', in the places that they have in ``order``.
    """
    (order, starts, ends), spare = batches, np.empty((_CHUNK, 1))
    for node in range(len(out)):
        theta, own = thetas[min(node, len(thetas) - 1)], out[node]
        own[:], n_sums = 0, max(len(own) - theta.size, 0)
        sums = own[:n_sums] if n_sums else np.zeros(N_SUMS)
        gradient = own[n_sums:].reshape(-1, theta.shape[1])
        for start in range(starts[node], ends[node], _CHUNK):
            stop = min(start + _CHUNK, ends[node])
            own_bends = bends[start:stop] if len(bends) else spare
            add_gradient(model, order[start:stop], theta, (gradient, own_bends, sums))


@kernel
def _add_one_output(model: Any, rows: ndarray, theta: ndarray, out: Any) -> None:
    (X, scales, loss), (gradient, bends, sums) = model, out
    size, w, flat_out = usual_chunk(X), theta.reshape(-1), gradient.reshape(-1)
    all_scores = np.empty((len(rows), 1))
    for start in range(0, len(rows), size):
        chunk, scores = rows[start : start + size], all_scores[start : start + size]
        batch, flat = (X, chunk, scales.centre), scores.reshape(-1)
        multiply_rows(batch, w, False, flat)
        flat += w[-1]
        differentiate(loss, chunk, scores, bends[start:], sums)
        if len(gradient):
            add_rows(batch, flat, False, flat_out)
            flat_out[-1] += flat.sum()


@kernel
def _add_dense(model: Any, rows: ndarray, theta: ndarray, out: Any) -> None:
    (X, scales, loss), (gradient, bends, sums) = model, out
    centre, centred = scales.centre, np.empty((min(_BLOCK, len(rows)), len(theta)))
    for start in range(0, len(rows), _BLOCK):
        chunk = rows[start : start + len(centred)]
        block, scores = centred[: len(chunk)], np.zeros((len(chunk), theta.shape[1]))
        for i, row in enumerate(chunk.view(np.uint64)):
            for j in range(len(centre)):
                block[i, j] = X[row, j] - centre[j]
            block[i, -1] = 1
        add_product(block, theta, scores)
        differentiate(loss, chunk, scores, bends[start:], sums)
        if len(gradient):
            add_transposed_product(block, scores, gradient)


@summing_kernel
def _add_sparse(model: Any, rows: ndarray, theta: ndarray, out: Any) -> None:
    """The centre is applied to the sums, so that the rows stay sparse."""
    (X, scales, loss), (gradient, bends, sums) = model, out
    n_outputs, offset, totals = theta.shape[1], theta[-1].copy(), np.zeros(theta.shape[1])
    for j in scales.centred:
        for k in range(n_outputs):
            offset[k] -= scales.centre[j] * theta[j, k]
    scores, flat, flat_out = (
        np.empty((len(rows), n_outputs)),
        theta.reshape(-1),
        gradient.reshape(-1),
    )
    for i, row in enumerate(rows.view(np.uint64)):
        for k in range(n_outputs):
            scores[i, k] = offset[k]
        score = 0.0
        for n in extent(X, row):
            j, value = entry(X, row, n)
            if n_outputs == 1:
                score += value * flat[j]
            else:
                for k in range(n_outputs):
                    scores[i, k] += value * theta[j, k]
        scores[i, 0] += score
    differentiate(loss, rows, scores, bends, sums)
    if not len(gradient):
        return
    for i, row in enumerate(rows.view(np.uint64)):
        slope = scores[i, 0]
        for n in extent(X, row):
            j, value = entry(X, row, n)
            if n_outputs == 1:
                flat_out[j] += value * slope
            else:
                for k in range(n_outputs):
                    gradient[j, k] += value * scores[i, k]
        for k in range(n_outputs):
            totals[k] += scores[i, k]
    for k in range(n_outputs):
        gradient[-1, k] += totals[k]
        for j in scales.centred:
            gradient[j, k] -= scales.centre[j] * totals[k]
