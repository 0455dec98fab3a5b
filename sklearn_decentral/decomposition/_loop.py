"""The iteration loop that all decompositions share: restarts, extrapolation and stopping."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._tall import step_beyond

# A smaller fall of the squared error could be rounding, which differs between backends.
_SIGNIFICANT = 1e-12

_FIRST_STEP, _LONGEST_STEP = 0.5, 1.0
_GROWTH, _SHRINKAGE = 1.1, 0.7
N_SPARE_STARTS = 3

State = list[np.ndarray]


@dataclass(frozen=True)
class Iterate:
    """The model after a sweep."""

    state: State  # What the next sweep starts from.
    derived: Any  # The rest of the model, which a sweep computes afresh.
    error: float  # Relative, and the same on every rank.

    def improves_on(self, other: "Iterate") -> bool:
        return self.error**2 < other.error**2 - _SIGNIFICANT


@dataclass
class Run:
    """The course of one start."""

    origin: State  # A sweep from here gives ``last``.
    last: Iterate
    errors: list[float]  # After each sweep.
    behind: State | None = None  # The state before the last, if the next sweep extrapolates.
    step: float = _FIRST_STEP
    converged: bool = False
    interrupted: bool = False

    @property
    def n_iter(self) -> int:
        return len(self.errors)


@dataclass
class Search:
    """How far the starts have got."""

    number: int = 0  # Of the current start.
    current: Run | None = None
    best: Run | None = None  # Of the earlier starts.


@dataclass(frozen=True)
class Loop:
    """Repeats ``sweep`` until the error stops falling, or ``report`` returns True."""

    sweep: Callable[[State], Iterate]
    report: Callable[[Run], bool]
    max_iter: int
    tol: float
    extrapolate: bool
    n_fixed: int = 0  # The first arrays of the state that are never extrapolated.
    # Tells a model that is surely a poor local minimum, and so earns a spare start.
    is_wild: Callable[[Iterate], bool] | None = None

    def best_of(
        self, start: Callable[[int], State], n_starts: int = 1, search: Search | None = None
    ) -> Run:
        """Run from numbered starts, or go on with a search, and keep the first of the best."""
        search = search or Search()
        while True:
            if (run := search.current) is None:
                origin = start(search.number)
                first = self.sweep(origin)
                search.current = run = Run(origin, first, [first.error])
                del origin, first
                run.interrupted = self.report(run)
            while not (run.interrupted or run.converged or run.n_iter == self.max_iter):
                self._advance(run)
                run.errors.append(run.last.error)
                run.interrupted = self.report(run)
            best = search.best
            best = run if best is None or run.last.improves_on(best.last) else best
            n_spares = N_SPARE_STARTS if self.is_wild and self.is_wild(best.last) else 0
            if run.interrupted or search.number + 1 >= n_starts + n_spares:
                return best
            search.number, search.current, search.best = search.number + 1, None, best

    def _advance(self, run: Run) -> None:
        """Take one sweep.

        With extrapolation it begins further along the last step. If it does not end lower it is
        discarded, and the next begins from the model itself: the error never rises.
        """
        current, is_plain = run.last, run.behind is None
        origin = current.state
        if run.behind is not None:
            origin, run.behind = self._look_ahead(run.behind, origin, run.step), None
        new = self.sweep(origin)
        if not is_plain:
            if not new.improves_on(current):
                run.step *= _SHRINKAGE
                return
            run.step = min(run.step * _GROWTH, _LONGEST_STEP)
        small_gain = current.error - new.error < self.tol
        # Overshooting also gains little, so only a plain sweep can end the run.
        run.converged = bool(self.tol > 0 and small_gain and is_plain)
        if self.extrapolate and new.improves_on(current) and not small_gain:
            run.behind = current.state
        run.origin, run.last = origin, new

    def _look_ahead(self, behind: State, current: State, step: float) -> State:
        pairs = zip(behind[self.n_fixed :], current[self.n_fixed :], strict=True)
        return [*current[: self.n_fixed], *(step_beyond(old, new, step) for old, new in pairs)]
