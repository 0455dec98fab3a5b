"""The distance of a CP model from the data, as block descent sees it: one factor at a time.

Here factors are whole and in float64, since a constraint may tie any of their rows together.
"""

import operator
from typing import Any, Protocol

import numpy as np
from numpy import ndarray

from ...compute.products._factor import gram
from .._kruskal import hadamard, squared_distance
from .._least_squares import pair_places, pair_products
from ..data._data import Data
from ._quadratic import Quadratic


class Misfit(Protocol):
    """All ranks call each method together."""

    data: Data
    is_quadratic: bool

    def follow(self, factors: list[ndarray]) -> None:
        """Begin a sweep from this model."""
        return

    def approximate(self, factors: list[ndarray], mode: int) -> Quadratic:
        """Return the misfit as a function of one factor, up to a constant."""

    def value(self, factors: list[ndarray]) -> float: ...

    def squared_error(self, factors: list[ndarray]) -> float:
        """Return that of the cells' expected values, to all its digits."""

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
        self._last: tuple[list[Any], Quadratic] | None = None

    def approximate(self, factors: list[ndarray], mode: int) -> Quadratic:
        """It does not depend on the factor itself, so the last one often serves again."""
        others = [None if m == mode else factor for m, factor in enumerate(factors)]
        if self._last is None or not all(map(operator.is_, others, self._last[0])):
            self._last = others, self._normal_equations(factors, mode)
        return self._last[1]

    def _normal_equations(self, factors: list[ndarray], mode: int) -> Quadratic:
        data, held = self.data, self.hold(factors)
        product = self.gather(data.mttkrp(held, mode), mode)
        if data.observed is None:
            others = (self.gram(factor, m) for m, factor in enumerate(factors) if m != mode)
            return Quadratic(product, hadamard(others))
        pairs = [f if m == mode else pair_products(f) for m, f in enumerate(held)]
        grams = data.partition.sum_over_entries(mode, data.observed.mttkrp(pairs, mode))
        return Quadratic(product, self.gather(grams, mode)[:, pair_places(product.shape[1])])

    def value(self, factors: list[ndarray]) -> float:
        return self.data.sum_of_squares + self.approximate(factors, 0).value(factors[0])

    def squared_error(self, factors: list[ndarray]) -> float:
        return squared_distance(self.data, self.data.partition.scatter(factors))

    def gram(self, factor: ndarray, mode: int) -> ndarray:
        if mode not in self._known or self._known[mode][0] is not factor:
            self._known[mode] = factor, gram(np.ascontiguousarray(factor), self.data.n_threads)
        return self._known[mode][1]
