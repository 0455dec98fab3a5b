"""The two forms that most models can be put in, and what follows from each."""

import math
from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy import ndarray

from .._contracts import Model, along
from .._kruskal import squared_norm, unfold
from ..data._cells import tucker_entries
from ..tucker._error import expand
from ..tucker._hooi import unfold as unfold_core


class SumOfComponents(Model):
    """A weighted sum of outer products."""

    @abstractmethod
    def as_components(self) -> tuple[ndarray, list[ndarray]]:
        """Return weights and factors whose sum is the whole model."""

    def sum_of_squares(self, scale: float) -> float:
        weights, factors = self.as_components()
        return squared_norm(scale * weights.astype(float), factors)

    def cells(self, samples: slice) -> ndarray:
        weights, (first, *others) = self.as_components()
        left, right = unfold([first[samples] * weights, *others])
        return self.loss_function().mean((left @ right.T).reshape(-1, *self.shape()[1:]))

    def slab_squares(self, mode: int) -> ndarray:
        return kruskal_slabs(*self.as_components(), mode)

    def scorer(self, mode: int) -> Callable[[ndarray], ndarray]:
        weights, factors = self.as_components()
        columns = np.ascontiguousarray((factors[mode] * weights).T)
        others = [m for m in range(len(factors)) if m != mode]
        return lambda coords: math.prod(factors[m][coords[m]] for m in others) @ columns


def kruskal_slabs(weights: ndarray, factors: Sequence[ndarray], mode: int) -> ndarray:
    """Return the sum of squares at each index of a mode."""
    rows = factors[mode] * weights.astype(float)
    gram = math.prod(f.T @ f.astype(float) for m, f in enumerate(factors) if m != mode)
    return np.einsum("ir,ir->i", rows @ gram, rows)


def kruskal_shares(weights: ndarray, factors: Sequence[ndarray]) -> ndarray:
    """Return each component's inner product with the model, as a share of the model's own."""
    weights = weights.astype(float) / (weights.max() or 1)
    return as_shares(weights * (math.prod(f.T @ f.astype(float) for f in factors) @ weights))


def as_shares(parts: ndarray) -> ndarray:
    return parts / (parts.sum() or 1)


class CoreTimesFactors(Model):
    """A core, multiplied in some modes by a factor."""

    @abstractmethod
    def as_tucker(self) -> tuple[ndarray, list[Any]]:
        """Return the core, and each mode's factor or None."""

    def evaluate(self, coords: ndarray) -> ndarray:
        return tucker_entries(*self.as_tucker(), coords)

    def sum_of_squares(self, scale: float) -> float:
        return float(self._squares(0, scale).sum())

    def slab_squares(self, mode: int) -> ndarray:
        return self._squares(mode, 1)

    def cells(self, samples: slice) -> ndarray:
        core, (first, *others) = self.as_tucker()
        if first is None:
            return expand(core[samples], [None, *others])
        return expand(core, [first[samples], *others])

    def component_shares(self, mode: int) -> ndarray | None:
        core, factors = self.as_tucker()
        rows, weighed = self._unfold(mode, 1 / (float(np.abs(core).max()) or 1))
        return as_shares(np.sum(rows @ weighed.T * (factors[mode].T @ factors[mode]), axis=1))

    def scorer(self, mode: int) -> Callable[[ndarray], ndarray]:
        core, factors = self.as_tucker()
        # With the mode left whole, the cells along it are what its factor multiplies.
        reduced = [None if m == mode else factor for m, factor in enumerate(factors)]

        def score(coords: ndarray) -> ndarray:
            coords = along(coords, mode, core.shape[mode])
            rows = tucker_entries(core, reduced, coords.reshape(len(coords), -1))
            rows = rows.reshape(coords.shape[1:])
            return rows if factors[mode] is None else rows @ factors[mode].T

        return score

    def _squares(self, mode: int, scale: float) -> ndarray:
        (rows, weighed), factor = self._unfold(mode, scale), self.as_tucker()[1][mode]
        if factor is not None:
            rows, weighed = factor @ (rows @ weighed.T), factor
        return np.einsum("ij,ij->i", rows, weighed)

    def _unfold(self, mode: int, scale: float) -> tuple[ndarray, ndarray]:
        """Return the core's unfolding, and that after the other modes' Gram matrices."""
        core, factors = self.as_tucker()
        core = scale * core.astype(float)
        grams = [
            None if m == mode or f is None else f.T @ f.astype(float) for m, f in enumerate(factors)
        ]
        return unfold_core(core, mode), unfold_core(expand(core, grams), mode)
