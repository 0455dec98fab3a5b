"""The distance of a CP model from the data, as block descent sees it: one factor at a time.

Here factors are whole and in float64, since a constraint may tie any of their rows together.
"""

import math
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np
from numpy import ndarray

from ...compute._factor_products import gram
from .._kruskal import squared_distance
from .._least_squares import pair_places, pair_products
from ..data._data import Data
from ._quadratic import Quadratic


class Misfit(Protocol):
    """All ranks call each method together."""

    data: Data
    is_quadratic: bool

    def follow(self, parameters: ndarray, factors: list[ndarray]) -> None:
        """Begin a sweep from this model, with the loss's estimated parameters."""
        return

    def approximate(self, factors: list[ndarray], mode: int) -> Quadratic:
        """Return the misfit as a function of one factor, up to a constant."""

    def value(self, factors: list[ndarray]) -> float: ...

    def error(self, value: float) -> float:
        """Return the root of a value, relative to the data's own, and the same on all ranks."""
        return self.data.relative_error(value)

    def hold(self, factors: list[ndarray]) -> list[ndarray]:
        """Return the rows held, in the data's precision."""
        held = self.data.partition.scatter(factors)
        return [np.ascontiguousarray(factor, self.data.dtype) for factor in held]

    def gather(self, rows: ndarray, mode: int) -> ndarray:
        partition, rows = self.data.partition, np.ascontiguousarray(rows, np.float64)
        return partition.comm.concatenate(rows) if mode == partition.mode else rows


class SquaredMisfit(Misfit):
    """The squared error over the observed cells."""

    is_quadratic = True

    def __init__(self, data: Data) -> None:
        self.data = data
        self._known: dict[Any, tuple[ndarray, ndarray]] = {}

    def approximate(self, factors: list[ndarray], mode: int) -> Quadratic:
        data, others = self.data, [m for m in range(len(factors)) if m != mode]
        held = self.hold(factors)
        product = self.gather(data.mttkrp(held, mode), mode)
        if data.observed is None:
            return Quadratic(product, math.prod(self._gram(factors[m], m) for m in others))
        pairs = [f if m == mode else pair_products(f) for m, f in enumerate(held)]
        grams = data.partition.sum_over_entries(mode, data.observed.mttkrp(pairs, mode))
        return Quadratic(product, self.gather(grams, mode)[:, pair_places(product.shape[1])])

    def value(self, factors: list[ndarray]) -> float:
        return self.data.sum_of_squares + self.approximate(factors, 0).value(factors[0])

    def exact_value(self, factors: list[ndarray]) -> float:
        """Return it without the digits that the expanded square loses."""
        return squared_distance(self.data, self.data.partition.scatter(factors))

    def _gram(self, factor: ndarray, mode: int) -> ndarray:
        if mode not in self._known or self._known[mode][0] is not factor:
            self._known[mode] = factor, gram(np.ascontiguousarray(factor), self.data.n_threads)
        return self._known[mode][1]
