"""Soft constraints. They see a factor with the weights in it, so no rescaling escapes them."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from numpy import ndarray
from scipy.linalg.lapack import dpbsv

from ..utils._checks import check_integer, check_real
from ..utils._labels import Labels
from ._base import Constraint

_STIFFEST = 1e13  # Beyond this, rounding would hide the data from the penalty.


@dataclass
class Sparse(Constraint):
    """The lasso's penalty, ``alpha * abs(factor * weights).sum()``, which gives exact zeros.

    Parameters
    ----------
    alpha : float, default=1.0
        In the data's units. A loading below about half of it becomes 0.
    """

    alpha: float = 1.0

    by_column = by_row = scalable = symmetric = _steps_by_row = True

    def prox(self, factor: ndarray, step: Any) -> ndarray:
        limit = self.alpha * step
        return factor - np.minimum(np.maximum(factor, -limit), limit)

    def penalty(self, factor: ndarray) -> ndarray:
        return self.alpha * np.abs(factor).sum(axis=0)

    def _nonnegative_prox(self, factor: ndarray, step: Any) -> ndarray:
        return np.maximum(factor - self.alpha * step, 0)

    def _bind(self, shape: tuple[int, int], labels: Labels) -> Constraint:
        check_real("Sparse's alpha", self.alpha)
        return self


@dataclass
class Smooth(Constraint):
    """The penalty ``alpha * (np.diff(factor * weights, order, axis=0) ** 2).sum()``.

    Parameters
    ----------
    alpha : float, default=1.0
        Free of units. It smooths over about ``alpha ** (0.5 / order)`` indices to either side.
    order : int, default=2
        2 penalizes bends and leaves slopes alone; 1 penalizes slopes.
    """

    alpha: float = 1.0
    order: int = 2

    by_column = scalable = symmetric = _steps_by_row = _turns = True
    degree = 2

    def prox(self, factor: ndarray, step: Any) -> ndarray:
        stiffness = np.minimum(2 * self.alpha * np.ravel(step), _STIFFEST)
        if len(factor) <= self.order or not stiffness.all():
            return factor
        bands = _roughness(len(factor), self.order).copy(order="F")
        bands[0] += 1 / stiffness
        return dpbsv(bands, factor / stiffness[:, None], lower=True, overwrite_ab=True)[1]

    def penalty(self, factor: ndarray) -> ndarray:
        bends = np.diff(factor, self.order, axis=0)
        return self.alpha * np.einsum("ir,ir->r", bends, bends)

    @property
    def _curvature(self) -> float:  # type: ignore[override]
        return 2 * self.alpha * 4**self.order

    def _gradient(self, factor: ndarray) -> ndarray:
        order, bends = self.order, np.zeros((len(factor) + self.order, factor.shape[1]))
        bends[order:-order] = np.diff(factor, order, axis=0)
        return 2 * self.alpha * (-1) ** order * np.diff(bends, order, axis=0)

    def _bind(self, shape: tuple[int, int], labels: Labels) -> Constraint:
        check_real("Smooth's alpha", self.alpha)
        check_integer("Smooth's order", self.order)
        return self


@lru_cache(8)
def _roughness(length: int, order: int) -> ndarray:
    """Return the lower bands of D.T @ D, where D takes the differences."""
    stencil, bands = np.diff(np.eye(order + 1), order)[:, 0], np.zeros((order + 1, length))
    for i, j in zip(*np.tril_indices(order + 1), strict=True):
        bands[i - j, j : length - order + j] += stencil[i] * stencil[j]
    return bands
