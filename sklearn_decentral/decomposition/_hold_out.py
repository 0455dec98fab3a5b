"""Hiding random cells of a tensor from a fit, and measuring a model on them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy import ndarray

from ..tensor import SparseTensor
from ..tensor._convert import Tensor, fold
from ..tensor._labelled import Labelled
from ._base import Decomposition
from ._cp import CPDecomposition
from ._dedicom import DEDICOM
from ._dedicom_als import mix
from ._entities import unite_entities
from ._parafac2 import PARAFAC2
from ._slices import Slices
from ._source import check_listed_once
from ._tucker_error import expand
from ._unobserved import is_unobserved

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

    def squared_errors(self, model: Decomposition) -> ndarray:
        """Return each hidden cell's, relative to their sum of squares. The zeros' is spread."""
        known = ~is_unobserved(model._unobserved, self.coords)  # The same for every candidate.
        if not known.any():
            raise ValueError("No hidden cell can be predicted: too few cells share their indices.")
        coords, values = self.coords[:, known], self.values[known]
        norm = float(np.hypot.reduce(np.abs(values))) or 1.0
        scale = 1 / norm if self.nonzeros is None else 1 / (norm * (1 - self.share))
        errors = (values / norm - scale * model._entries(coords).astype(float)) ** 2
        if self.nonzeros is None:
            return errors
        listed = np.sum((scale * model._entries(self.nonzeros).astype(float)) ** 2)
        return errors + self.share * max(_squared_norm(model, scale) - listed, 0) / len(errors)


def hold_out(
    estimator: Decomposition, X: Any, share: float, generator: np.random.Generator
) -> HoldOut:
    """Hide about this share of the observed cells."""
    bounds, only_listed = None, getattr(estimator, "unlisted", "zero") == "missing"
    if isinstance(estimator, PARAFAC2):
        slices = Slices.read(X)
        tensor, bounds, names = slices.stacked, slices.bounds, slices.names
    else:
        given = estimator._read(X, fitted=False)  # type: ignore[attr-defined]
        if only_listed:
            check_listed_once(given.tensor)
        if isinstance(estimator, DEDICOM):
            given = unite_entities(given, given.shape)
        tensor = fold(given.tensor, getattr(estimator, "sample_shape", None))
        names = given.names if tensor is given.tensor else None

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
        nonzeros = None if only_listed else _unstack(tensor.coords, bounds)
    # The cells keep their places, so labels are not needed, but parameters may name modes.
    unlabelled = (None,) * training.ndim
    return HoldOut(
        Labelled(training, unlabelled, names)
        if bounds is None
        else Slices(training, bounds, (None, *unlabelled), names),
        _unstack(coords, bounds),
        values[hidden].astype(float),
        n_hidden / len(observed),
        nonzeros,
    )


def _is_compact(X: SparseTensor) -> bool:
    """Tell whether listing all cells is cheap. Zeros in hidden cells can drown weak parts."""
    return math.prod(X.shape) <= max(_FEW_CELLS, _CELLS_AN_ENTRY * X.nnz)


def _unstack(coords: ndarray, bounds: ndarray | None) -> ndarray:
    if bounds is None:
        return coords
    slices = bounds.searchsorted(coords[0], side="right") - 1
    return np.vstack([slices, coords[0] - bounds[slices], coords[1:]])


def _squared_norm(model: Any, scale: float) -> float:
    """Return the sum of squares of ``scale`` times the model, over all cells."""
    grams: Sequence[Any] = [
        f.T @ f.astype(float) if isinstance(f, ndarray) else None for f in model.factors_
    ]
    if isinstance(model, CPDecomposition | PARAFAC2):
        weights = scale * model.weights_.astype(float)
        return float(weights @ math.prod(grams) @ weights)
    if isinstance(model, DEDICOM):
        core, grams = (
            mix(scale * model.relations_.astype(float), model.strengths_),
            [None, *grams[-2:]],
        )
    else:
        core = scale * model.core_.astype(float)
    return float(np.vdot(core, expand(core, list(grams))))
