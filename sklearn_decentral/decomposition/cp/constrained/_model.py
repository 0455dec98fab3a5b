"""A CP model whose new samples obey the constraints of mode 0."""

from dataclasses import dataclass, replace

import numpy as np
from numpy import ndarray

from ....constraints import Constraint
from ....losses import Loss
from ....tensor import SparseTensor
from ....tensor._convert import Tensor
from ....utils._labels import Labels
from ...constrained._descent import BlockDescent, Components
from ...constrained._misfit import Misfit
from ...constrained._rules import Rules, is_hard
from ...data._data import Data
from .._model import CPModel
from ._deviance import misfit_for

_MOST_STEPS = 1000


@dataclass
class ConstrainedModel(CPModel):
    """If the samples' factor cannot be rescaled, their loadings leave the weights out."""

    free: CPModel  # The same model without constraints.
    criterion: Loss
    constraints: list[Constraint]
    labels: Labels
    ridges: ndarray  # What the other modes' penalties add to the loadings' Gram matrix.

    def __post_init__(self) -> None:
        self.ties_samples = not all(constraint.by_row for constraint in self.constraints)
        self._is_scalable = all(constraint.scalable for constraint in self.constraints)
        self.is_linear = False

    def evaluate(self, coords: ndarray) -> ndarray:
        return self.free.evaluate(coords)

    def can_turn(self) -> bool:
        return False

    def loss_function(self) -> Loss:
        return self.criterion

    def unlisted_deviances(self, X: SparseTensor, mode: int) -> ndarray:
        return self.free.unlisted_deviances(X, mode)

    def for_samples(self, data: Data) -> CPModel:
        first = self._fit_samples(data)[1].factors[0]
        return replace(self.free, factors=[first, *self.factors[1:]])

    def rebuild(self, loadings: ndarray) -> ndarray:
        return self.free.rebuild(loadings if self._is_scalable else loadings * self.weights)

    def fold_in(self, data: Data) -> ndarray:
        misfit, model = self._fit_samples(data)
        if not self._is_scalable:
            return model.factors[0].astype(data.dtype)
        return np.ldexp(model.weighted()[0], misfit.data.exponent).astype(data.dtype)

    def explain(self, data: Data) -> float:
        misfit, model = self._fit_samples(data)
        return data.sum_of_squares - misfit.squared_error(model.weighted())

    def check_room(self, samples: Tensor) -> None:
        self.free.check_room(samples)

    def _misfit(self, data: Data) -> Misfit:
        has_units = self.ridges.any() or not all(map(is_hard, self.constraints))
        return misfit_for(data, self.criterion, has_units=bool(has_units))

    def _fit_samples(self, data: Data) -> tuple[Misfit, Components]:
        misfit = self._misfit(data)
        shape, exponent = (data.block.shape[0], len(self.weights)), misfit.data.exponent
        rules = Rules.bind((0,), self.constraints, shape, self.labels).in_units(exponent)
        weights = np.ldexp(self.weights.astype(float), -exponent)
        start = np.ldexp(self.free.fold_in(data).astype(float), -exponent)
        shared = [factor.astype(float) * (weights > 0) for factor in self.factors[1:]]
        descent = BlockDescent(misfit, [rules], pinned=self.ridges)
        model = descent.project(
            Components(weights, [start / np.where(weights, weights, 1), *shared])
        )
        misfit.follow(model.weighted())
        for _ in range(_MOST_STEPS):
            old, model = model.factors[0], descent.update(model, rules)
            if np.abs(model.factors[0] - old).max() <= 1e-10 * np.abs(old).max():
                break
        return misfit, Components(weights, [rules.settle(model.factors[0]), *shared])
