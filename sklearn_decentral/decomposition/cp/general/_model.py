"""A CP model that was fitted by its deviance."""

import math
from dataclasses import dataclass, replace

import numpy as np
from numpy import ndarray

from ....losses import Loss, Poisson
from ....tensor import SparseTensor
from ....tensor._convert import Tensor
from ...data._data import Data
from ...data._held_tensor import local_data
from .._model import CPModel
from ._newton import BlockNewton, check_size
from ._objective import Objective, Point
from ._solver import newton_for

_MOST_STEPS = 200


@dataclass
class GeneralModel(CPModel):
    """Its values are the cells' means, which the loss's link gives."""

    criterion: Loss

    is_linear = False

    def evaluate(self, coords: ndarray) -> ndarray:
        return self.criterion.mean(super().evaluate(coords))

    def loss_function(self) -> Loss:
        return self.criterion

    def unlisted_deviances(self, X: SparseTensor, mode: int) -> ndarray:
        objective = Objective(local_data(X, 1), self.criterion, may_rescale=False)
        factors = [f.astype(X.dtype) for f in (self.factors[0] * self.weights, *self.factors[1:])]
        objective.follow(factors)
        return objective.row_sums(objective.at(factors).deviances * (objective.x == 0), mode)

    def rebuild(self, loadings: ndarray) -> ndarray:
        return self.criterion.mean(super().rebuild(loadings))

    def fold_in(self, data: Data) -> ndarray:
        newton, point, scales = self._fit_samples(data)
        return np.ldexp(point.factors[0] * scales, newton.data.exponent).astype(data.dtype)

    def check_room(self, samples: Tensor) -> None:
        super().check_room(samples)
        check_size(samples, len(self.weights))

    def _fit_samples(self, data: Data) -> tuple[BlockNewton, Point, ndarray]:
        """Also return what turns the point's first factor into loadings."""
        newton = newton_for(replace(data, nonnegative=self.nonnegative), self.criterion, self.alpha)
        # The ridge saw each weight spread evenly over the modes.
        order = len(self.factors)
        lengths = self.weights.astype(float) ** (1 / order) if self.alpha else self.weights > 0
        shared = [(factor * lengths).astype(data.dtype) for factor in self.factors[1:]]
        return newton, newton.solve_samples(shared, _MOST_STEPS), lengths ** (order - 1.0)


@dataclass
class PoissonModel(CPModel):
    """Its deviance over a sparse tensor's zeros is a plain sum, which needs no sample."""

    def loss_function(self) -> Loss:
        return Poisson()

    def unlisted_deviances(self, X: SparseTensor, mode: int) -> ndarray:
        sums = (f.sum(axis=0, dtype=float) for m, f in enumerate(self.factors) if m != mode)
        listed = np.bincount(X.coords[mode], self.evaluate(X.coords), X.shape[mode])
        return 2 * np.maximum(self.factors[mode] @ math.prod(sums, start=self.weights) - listed, 0)
