"""Soft constraints. They see a factor with the weights in it, so no rescaling escapes them."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from numpy import ndarray

from ..compute._simd import kernel
from ..utils._checks import check_integer, check_real
from ..utils._labels import Labels
from ._base import Constraint

_BOLD_ATTEMPTS = 100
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
        return self._smooth(factor, step, nonnegative=False)

    def _nonnegative_prox(self, factor: ndarray, step: Any) -> ndarray:
        return np.maximum(self._smooth(factor, step, nonnegative=True), 0)

    def _smooth(self, factor: ndarray, step: Any, *, nonnegative: bool) -> ndarray:
        stiffness = np.minimum(2 * self.alpha * np.ravel(step), _STIFFEST)
        if len(factor) <= self.order or not stiffness.all():
            return factor
        columns, weights = np.array(factor.T, float, order="C"), np.ones(len(factor)) / stiffness
        _smooth_columns(columns, weights, _roughness(len(factor), self.order), nonnegative)
        return columns.T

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


@kernel
def _smooth_columns(columns: ndarray, weights: ndarray, bands: ndarray, nonnegative: bool) -> None:
    """Overwrite each by the x with the least ``weights @ (x - column)**2 + |D @ x|²``.

    Entries that break the bound are held at 0, and let go if they pull upward, all at once. If
    that circles, Lawson and Hanson's method takes over, whose objective always falls.
    """
    n, work = len(weights), np.zeros((len(weights), len(bands)))
    for x in columns:
        target, is_free, allowed = weights * x, np.ones(n, np.bool_), np.zeros(n)
        slack = 1e-12 * np.abs(target).max()
        for attempt in range(_BOLD_ATTEMPTS + 10 * n):
            _solve_banded(bands, weights, target, is_free, work, x)
            if not nonnegative:
                break
            pulls = _pulls(bands, target, is_free, x)
            if x.min() >= 0 and pulls.max() <= slack:
                break
            if attempt < _BOLD_ATTEMPTS:
                for i in range(n):
                    is_free[i], allowed[i] = x[i] > 0 or pulls[i] > slack, max(x[i], 0)
            elif x.min() >= 0:
                is_free[pulls.argmax()], allowed = True, x.copy()
            else:
                shares = np.where(x < 0, allowed / (allowed - x + 1e-300), 1)
                allowed += shares.min() * (x - allowed)
                is_free[shares.argmin()] = False


@kernel
def _pulls(bands: ndarray, target: ndarray, is_free: ndarray, x: ndarray) -> ndarray:
    """Return how strongly each entry that is held at 0 is drawn upward."""
    pulls = np.zeros(len(x))
    for i in range(len(x)):
        if not is_free[i]:
            pulls[i] = target[i]
            for k in range(1, len(bands)):
                pulls[i] -= bands[k, i - k] * x[i - k] if i >= k else 0.0
                pulls[i] -= bands[k, i] * x[i + k] if i + k < len(x) else 0.0
    return pulls


@kernel
def _solve_banded(
    bands: ndarray, extra: ndarray, target: ndarray, is_free: ndarray, work: ndarray, x: ndarray
) -> None:
    """Solve for the free entries by L D L.T. A row of ``work`` is 1 / D, and then that of L D."""
    n, width = work.shape
    for i in range(n):
        pivot, x[i], reach = bands[0, i] + extra[i], target[i], min(i, width - 1)
        for k in range(reach, 0, -1):
            entry = bands[k, i - k]
            for far in range(k + 1, reach + 1):
                entry -= work[i, far] * work[i - k, far - k] * work[i - far, 0]
            work[i, k] = entry
            pivot -= entry * entry * work[i - k, 0]
            x[i] -= entry * x[i - k]
        work[i, 0] = 1 / pivot if is_free[i] else 0.0
        x[i] *= work[i, 0]
    for i in range(n - 1, -1, -1):
        for k in range(1, min(n - i, width)):
            x[i] -= work[i + k, k] * x[i + k] * work[i, 0]
