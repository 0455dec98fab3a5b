"""The iteration loop that all decompositions share: restarts, extrapolation and stopping."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._tall import step_beyond

# A smaller fall of the squared error could be rounding, which differs between backends.
_SIGNIFICANT = 1e-12

_FIRST_STEP, _LONGEST_STEP = 0.5, 1.0
_GROWTH, _SHRINKAGE = 1.1, 0.7


@dataclass(frozen=True)
class Iterate:
    """The model after a sweep."""

    state: list[np.ndarray]  # What the next sweep starts from.
    derived: Any  # The rest of the model, which a sweep computes afresh.
    error: float  # Relative, and the same on every rank.

    def improves_on(self, other: "Iterate") -> bool:
        return self.error**2 < other.error**2 - _SIGNIFICANT


@dataclass(frozen=True)
class Run:
    """The outcome of one start."""

    last: Iterate
    n_iter: int
    converged: bool
    interrupted: bool


@dataclass(frozen=True)
class Loop:
    """Repeats ``sweep`` until the error stops falling, or ``report`` returns True."""

    sweep: Callable[[list[np.ndarray]], Iterate]
    report: Callable[[int, Iterate], bool]
    max_iter: int
    tol: float
    extrapolate: bool

    def best_of(self, starts: Iterable[list[np.ndarray]]) -> Run:
        """Run from each start, and keep the first of the best."""
        runs = map(self.run, starts)
        best = latest = next(runs)
        while not latest.interrupted and (following := next(runs, None)):
            latest = following
            if latest.last.improves_on(best.last):
                best = latest
        return best

    def run(self, start: list[np.ndarray]) -> Run:
        """Run from one start.

        With extrapolation a sweep begins further along the last step. If it does not end lower it
        is discarded, and the next begins from the model itself: the error never rises.
        """
        current, behind = self.sweep(start), None
        n_iter, step, converged = 1, _FIRST_STEP, False
        while not (interrupted := self.report(n_iter, current)):
            if converged or n_iter == self.max_iter:
                break
            n_iter += 1
            if behind is None:
                new = self.sweep(current.state)
            else:
                new = self.sweep(_look_ahead(behind.state, current.state, step))
                if not new.improves_on(current):
                    behind, step = None, step * _SHRINKAGE
                    continue
                step = min(step * _GROWTH, _LONGEST_STEP)
            small_gain = current.error - new.error < self.tol
            # Overshooting also gains little, so only a plain sweep can end the run.
            converged = self.tol > 0 and small_gain and behind is None
            keep_going = self.extrapolate and new.improves_on(current)
            behind = current if keep_going and not small_gain else None
            current = new
        return Run(current, n_iter, converged, interrupted)


def _look_ahead(
    behind: list[np.ndarray], current: list[np.ndarray], step: float
) -> list[np.ndarray]:
    return [step_beyond(old, new, step) for old, new in zip(behind, current, strict=True)]
