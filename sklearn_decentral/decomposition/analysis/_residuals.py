"""How far the data is from a model, at each index of a mode."""

import math
from collections.abc import Callable

import numpy as np
from numpy import ndarray

from ...losses import Loss
from ...tensor._convert import Tensor
from .._contracts import Model, sum_by_index

_LARGEST_LINK = 40.0  # Stands for an infinite one, such as the log-odds of a certainty.


def cell_deviances(loss: Loss, x: ndarray, means: ndarray) -> ndarray:
    """Return each cell's deviance, in float64, from what a model expects there."""
    x, means = x.astype(np.float64, copy=False), means.astype(np.float64, copy=False)
    with np.errstate(divide="ignore", invalid="ignore"):
        m = np.nan_to_num(
            loss.link(means), nan=_LARGEST_LINK, posinf=_LARGEST_LINK, neginf=-_LARGEST_LINK
        )
        return loss.deviance(
            x, np.maximum(m, 1e-20 * np.abs(x) + 1e-300) if loss.nonnegative else m
        )


def slab_deviances(model: Model, X: Tensor, mode: int, *, only_listed: bool) -> ndarray:
    """Sum the deviance over the observed cells at each index."""
    loss = model.loss_function()
    if isinstance(X, ndarray):
        return _over_dense(X, mode, lambda rows: cell_deviances(loss, X[rows], model.cells(rows)))
    listed = cell_deviances(loss, X.values, model.evaluate(X.coords))
    sums = np.bincount(X.coords[mode], listed, X.shape[mode]).astype(float)
    return sums if only_listed else sums + model.unlisted_deviances(X, mode)


def _over_dense(X: ndarray, mode: int, terms: Callable[[slice], ndarray]) -> ndarray:
    return sum_by_index(X.shape, mode, lambda rows: np.where(np.isnan(X[rows]), 0, terms(rows)))


def has_error(model: Model, X: Tensor, error: float, *, only_listed: bool) -> bool:
    """Tell whether a model has this relative error on X, as it has on what it was fitted to."""
    if X.shape != model.shape():
        return False
    if isinstance(X, ndarray):
        squares = _over_dense(
            X, 0, lambda rows: (X[rows] - model.cells(rows).astype(float)) ** 2
        ).sum()
        total = _over_dense(X, 0, lambda rows: X[rows].astype(float) ** 2).sum()
    else:
        values, found = X.values.astype(float), model.evaluate(X.coords).astype(float)
        squares, total = np.sum((values - found) ** 2), values @ values
        squares += 0 if only_listed else model.sum_of_squares(1) - found @ found
    rounding = 100 * float(np.finfo(X.dtype).eps)
    return math.isclose(squares, error**2 * total, rel_tol=rounding**0.7, abs_tol=rounding * total)
