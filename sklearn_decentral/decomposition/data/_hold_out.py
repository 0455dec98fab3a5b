"""Hiding random cells of a tensor from a fit, and measuring a model on them."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy import ndarray

from ...tensor import SparseTensor
from ...tensor._convert import Tensor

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
    nonzeros: ndarray | None  # The coordinates of all of them, if hidden cells became zeros.

    def squared_errors(self, estimator: Any) -> ndarray:
        """Return each hidden cell's, relative to their sum of squares. The zeros' is spread."""
        model, predicted = estimator._as_model(), estimator.predict_entries(self.coords)
        known = ~np.isnan(predicted)  # The same for every candidate.
        if not known.any():
            raise ValueError("No hidden cell can be predicted: too few cells share their indices.")
        values = self.values[known]
        norm = float(np.hypot.reduce(np.abs(values))) or 1.0
        scale = 1 / norm if self.nonzeros is None else 1 / (norm * (1 - self.share))
        errors = (values / norm - scale * predicted[known].astype(float)) ** 2
        if self.nonzeros is None:
            return errors
        listed = np.sum((scale * model.evaluate(self.nonzeros).astype(float)) ** 2)
        return errors + self.share * max(model.sum_of_squares(scale) - listed, 0) / len(errors)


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
    hidden, nonzeros = np.sort(generator.choice(observed, n_hidden, replace=False)), None
    if isinstance(tensor, ndarray):
        training, coords = tensor.copy(), np.array(np.unravel_index(hidden, tensor.shape))
        training.flat[hidden] = np.nan
    else:
        kept = np.delete(tensor.coords, hidden, axis=1), np.delete(values, hidden)
        training, coords = SparseTensor(*kept, tensor.shape), tensor.coords[:, hidden]
        nonzeros = None if only_listed else tensor.coords
    return HoldOut(
        training, coords, values[hidden].astype(float), n_hidden / len(observed), nonzeros
    )


def _is_compact(X: SparseTensor) -> bool:
    """Tell whether listing all cells is cheap. Zeros in hidden cells can drown weak parts."""
    return math.prod(X.shape) <= max(_FEW_CELLS, _CELLS_AN_ENTRY * X.nnz)
