"""A fitted CP model."""

from dataclasses import dataclass, replace

import numpy as np
from numpy import ndarray

from ...tensor._convert import Tensor
from .._contracts import Model
from .._kruskal import squared_distance, squared_norm, unfold
from ..data._cells import cp_entries
from ..data._data import Data
from ._solver import choose_method
from ._start import check_size, check_size_with_gaps


@dataclass
class CPModel(Model):
    weights: ndarray
    factors: list[ndarray]
    loss: str
    alpha: float
    nonnegative: frozenset[int]
    only_listed: bool

    zeroes_unobserved = True

    def evaluate(self, coords: ndarray) -> ndarray:
        first, second, *others = self.factors
        return cp_entries([first, second * self.weights, *others], coords)

    def fold_in(self, data: Data) -> ndarray:
        return np.ldexp(self._solve(data)[0], data.exponent)

    def explain(self, data: Data) -> float:
        return data.sum_of_squares - squared_distance(data, self._solve(data))

    def rebuild(self, loadings: ndarray) -> ndarray:
        left, right = unfold([loadings, *(f.astype(loadings.dtype) for f in self.factors[1:])])
        return left @ right.T

    def sum_of_squares(self, scale: float) -> float:
        return squared_norm(scale * self.weights.astype(float), self.factors)

    def component_weights(self) -> ndarray:
        return self.weights

    def check_room(self, samples: Tensor) -> None:
        check_size(samples.dtype, samples.shape, len(self.weights))
        if self.loss == "squared_error":
            check_size_with_gaps(samples, self.only_listed, sum(samples.shape), len(self.weights))

    def _solve(self, data: Data) -> list[ndarray]:
        """Return the factors of new samples' best model."""
        method = choose_method(replace(data, nonnegative=self.nonnegative), self.loss, self.alpha)
        used = self.weights > 0
        state = [
            (f if used.all() else f * used).astype(data.dtype, copy=False) for f in self.factors[1:]
        ]
        return [method.solve_samples(state, self.weights), *state]
