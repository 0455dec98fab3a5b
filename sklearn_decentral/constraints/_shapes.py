"""Hard constraints on the sign and the course of a column."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy import ndarray

from ..compute._simd import kernel
from ..utils._checks import check_flag
from ..utils._labels import Labels
from ._base import Constraint


@dataclass
class Nonnegative(Constraint):
    """No entry is below 0."""

    by_column = by_row = scalable = _steps_by_row = True

    def prox(self, factor: ndarray, step: Any) -> ndarray:
        return np.maximum(factor, 0)


@dataclass
class Simplex(Constraint):
    """Nonnegative entries that sum to 1.

    Parameters
    ----------
    axis : {0, 1}, default=0
        0 makes each column a distribution over the mode, as a topic is over words. 1 makes each
        row one over the components, as the shares in a mixture are.
    """

    axis: int = 0

    def __post_init__(self) -> None:
        if self.axis not in (0, 1):
            raise ValueError(f"Simplex's axis must be 0 or 1, got {self.axis!r}.")
        self.by_column = self.scalable = self.axis == 0
        self.by_row = self._steps_by_row = self.axis == 1

    def prox(self, factor: ndarray, step: Any) -> ndarray:
        rows = factor if self.axis else factor.T
        rows = rows - rows.max(axis=1, keepdims=True)
        excess = np.sort(rows)[:, ::-1].cumsum(axis=1) - 1
        level = (excess / np.arange(1, rows.shape[1] + 1)).max(axis=1, keepdims=True)
        return np.maximum(rows - level if self.axis else (rows - level).T, 0)

    def _nonnegative_prox(self, factor: ndarray, step: Any) -> ndarray:
        return self.prox(factor, step)

    def _knows_columns(self) -> bool:
        return False

    def _scales(self, factor: ndarray) -> ndarray | None:
        if self.axis == 0:
            return None
        even = np.where(factor.sum(axis=0) < 0, -1, 1) / (np.abs(factor).sum(axis=1).mean() or 1)
        closing = np.linalg.lstsq(factor * even, np.ones(len(factor)), rcond=1e-6)[0]
        return even * closing.clip(0.05)


@dataclass
class Monotone(Constraint):
    """Each column never falls, or never rises.

    Parameters
    ----------
    increasing : bool, default=True
    """

    increasing: bool = True

    by_column = scalable = _steps_by_row = True

    def prox(self, factor: ndarray, step: Any) -> ndarray:
        return _fit_columns(factor, step, -np.inf, len(factor) if self.increasing else 0)

    def _nonnegative_prox(self, factor: ndarray, step: Any) -> ndarray:
        return np.maximum(self.prox(factor, step), 0)

    def _bind(self, shape: tuple[int, int], labels: Labels) -> Constraint:
        check_flag("Monotone's increasing", self.increasing)
        return self


@dataclass
class Unimodal(Constraint):
    """Each column rises to one peak and then falls. For a peak above 0, add ``Nonnegative``."""

    by_column = scalable = _steps_by_row = True

    def prox(self, factor: ndarray, step: Any) -> ndarray:
        return _fit_columns(factor, step, -np.inf, -1)

    def _nonnegative_prox(self, factor: ndarray, step: Any) -> ndarray:
        return _fit_columns(factor, step, 0.0, -1)


def _fit_columns(factor: ndarray, step: Any, floor: float, n_rising: int) -> ndarray:
    weights = 1 / step.ravel() if isinstance(step, ndarray) else np.ones(len(factor))
    columns = np.array(factor.T, np.float64, order="C")
    _rise_and_fall(columns, weights, floor, n_rising)
    return columns.T


@kernel
def _rise_and_fall(columns: ndarray, weights: ndarray, floor: float, n_rising: int) -> None:
    """Overwrite each column by its best fit that turns there, or for -1 anywhere (Stout, 2008)."""
    n = len(weights)
    up, down, backwards = np.empty((4, n + 1)), np.empty((4, n + 1)), weights[::-1].copy()
    for column in columns:
        turn = n_rising
        if turn != 0:
            _pool(column, weights, floor, up)
        if turn != n:
            _pool(column[::-1].copy(), backwards, floor, down)
        if turn < 0:
            turn = 0
            for i in range(n + 1):
                if up[3, i] + down[3, n - i] > up[3, turn] + down[3, n - turn]:
                    turn = i
        _spread(up, turn, floor, column, 0, 1)
        _spread(down, n - turn, floor, column, n - 1, -1)


@kernel
def _pool(values: ndarray, weights: ndarray, floor: float, out: ndarray) -> None:
    """Fit a rising sequence to every prefix, by pooling adjacent violators.

    Under each length, ``out`` gets its last pool's start, sum and weight, and what it explains.
    """
    out[3, 0] = 0
    for end in range(1, len(values) + 1):
        start, total, mass = end - 1, weights[end - 1] * values[end - 1], weights[end - 1]
        while start > 0 and out[1, start] * mass >= total * out[2, start]:
            total, mass, start = total + out[1, start], mass + out[2, start], int(out[0, start])
        out[0, end], out[1, end], out[2, end] = start, total, mass
        out[3, end] = out[3, start] + max(total / mass, floor) * total


@kernel
def _spread(pools: ndarray, end: int, floor: float, out: ndarray, first: int, way: int) -> None:
    level = np.inf
    while end > 0:
        start, level = int(pools[0, end]), min(max(pools[1, end] / pools[2, end], floor), level)
        for i in range(start, end):
            out[first + way * i] = level
        end = start
