"""Hiding random cells of a tensor from a fit, and measuring a model on them."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy import ndarray

from ...losses import Loss, SquaredError
from ...tensor import SparseTensor
from ...tensor._convert import Tensor
from .._contracts import Model
from ..analysis._residuals import cell_deviances
from ._unobserved import Masks, is_unobserved

_LEAST_RATE = 0.01  # Of the mean.
_FEW_CELLS, _CELLS_AN_ENTRY = 200_000, 10


@dataclass(frozen=True)
class HoldOut:
    """What to fit, and the cells that were hidden from it.

    Where a sparse tensor's unlisted cells are zeros, hidden cells become zeros too. A fit then
    finds the model times the share that is left, which is scaled back; and it sees hidden zeros
    like all others, so the error on those follows from the model's norm without listing them.
    """

    training: Any
    coords: ndarray
    values: ndarray
    share: float
    zeroed: SparseTensor | None  # The whole tensor, if hidden cells became zeros.
    for_cores: Tensor  # What the fits are models of: with the hidden cells, unless those are zeros.

    def deviances(self, model: Model, unobserved: Masks, loss: Loss) -> ndarray:
        """Return each hidden cell's, relative to that of no model. The zeros' is spread."""
        known = ~is_unobserved(unobserved, self.coords)  # The same for every candidate.
        if not known.any():
            raise ValueError("No hidden cell can be predicted: too few cells share their indices.")
        values, predicted = self.values[known], model.evaluate(self.coords).astype(float)[known]
        scale = 1 if self.zeroed is None else 1 / (1 - self.share)
        if type(loss) is not SquaredError:
            return self._in_loss(model, loss, values, scale * predicted)
        norm = float(np.abs(values).max()) or 1.0
        errors, total = (
            ((values - scale * predicted) / norm) ** 2,
            np.sum((values / norm) ** 2) or 1,
        )
        if self.zeroed is not None:
            listed = np.sum((scale / norm * model.evaluate(self.zeroed.coords).astype(float)) ** 2)
            errors += self.share * max(model.sum_of_squares(scale / norm) - listed, 0) / len(errors)
        return errors / total

    def _in_loss(self, model: Model, loss: Loss, values: ndarray, means: ndarray) -> ndarray:
        X, n_zeros, of_zeros = self.zeroed, 0.0, 0.0
        if X is not None:
            n_zeros = self.share * (math.prod(X.shape) - X.nnz)
            of_zeros = self.share / (1 - self.share) * model.unlisted_deviances(X, 0).sum()
        mean = values.sum() / (len(values) + n_zeros)
        null = cell_deviances(loss, values, np.full_like(values, mean)).sum()
        if n_zeros:
            null += n_zeros * cell_deviances(loss, np.zeros(1), np.array([mean]))[0]
        # A few cells where a model expects nothing at all must not outweigh the rest.
        means = np.maximum(means, _LEAST_RATE * mean) if loss.nonnegative else means
        return (cell_deviances(loss, values, means) + of_zeros / len(values)) / (null or 1)


def hide_cells(
    tensor: Tensor, share: float, generator: np.random.Generator, only_listed: bool = False
) -> HoldOut:
    """Hide about this share of the observed cells. The others keep their places."""
    if isinstance(tensor, SparseTensor) and not only_listed and _is_compact(tensor):
        tensor = tensor.toarray()
    training: Tensor
    values = tensor.ravel() if isinstance(tensor, ndarray) else tensor.values
    observed = np.flatnonzero(~np.isnan(values))
    if len(observed) < 2:
        raise ValueError(f"X has {len(observed)} entries, too few to hold any out.")
    n_hidden = min(max(round(share * len(observed)), 1), len(observed) - 1)
    hidden, zeroed = np.sort(generator.choice(observed, n_hidden, replace=False)), None
    if isinstance(tensor, ndarray):
        training, coords = tensor.copy(), np.array(np.unravel_index(hidden, tensor.shape))
        training.flat[hidden] = np.nan
    else:
        kept = np.delete(tensor.coords, hidden, axis=1), np.delete(values, hidden)
        training, coords = SparseTensor(*kept, tensor.shape), tensor.coords[:, hidden]
        zeroed = None if only_listed else tensor
    return HoldOut(
        training,
        coords,
        values[hidden].astype(float),
        n_hidden / len(observed),
        zeroed,
        tensor if zeroed is None else training,
    )


def _is_compact(X: SparseTensor) -> bool:
    """Tell whether listing all cells is cheap. Zeros in hidden cells can drown weak parts."""
    return math.prod(X.shape) <= max(_FEW_CELLS, _CELLS_AN_ENTRY * X.nnz)
