"""The iteration loop that all decompositions share: restarts, extrapolation, leaps and stopping."""

from collections.abc import Callable
from dataclasses import dataclass

from ..compute.products._factor import step_beyond
from ._contracts import Iterate, State

_FIRST_STEP, _LONGEST_STEP = 0.5, 1.0
_GROWTH, _SHRINKAGE = 1.1, 0.7
N_SPARE_STARTS = 3
_MATURE = 32  # Sweeps.
_SLOW = 16, 200  # The sweeps after which a fit tries to leap.
_WINDOW, _CREEPING = 10, 0.01  # A fit that gains less than this share in so many sweeps is checked.


@dataclass
class Run:
    """The course of one start."""

    origin: State  # A sweep from here gives ``last``.
    last: Iterate
    errors: list[float]  # After each sweep.
    behind: State | None = None  # The state before the last, if the next sweep extrapolates.
    step: float = _FIRST_STEP
    converged: bool = False

    @property
    def n_iter(self) -> int:
        return len(self.errors)


@dataclass
class Loop:
    """Sweeps from numbered starts, each until its error stops falling."""

    start: Callable[[int], State]
    sweep: Callable[[State], Iterate]
    max_iter: int
    tol: float
    n_starts: int = 1
    extrapolate: bool = True
    n_threads: int = 1
    n_fixed: int = 0  # As in SweepSolver, like the next three.
    is_wild: Callable[[Iterate], bool] | None = None
    leap: Callable[[Iterate], State | None] | None = None
    mend: Callable[[Iterate, bool], State | None] | None = None

    number: int = 0  # Of the current start.
    current: Run | None = None
    best: Run | None = None  # Of the earlier starts.

    def step(self) -> bool:
        """Take one sweep, or return False if all starts have ended."""
        if self.current and not (self.current.converged or self.current.n_iter >= self.max_iter):
            self._advance(self.current)
            self._escape(self.current)
            self.current.errors.append(self.current.last.error)
            return True
        if self.current:
            best = self.winner()
            n_spares = N_SPARE_STARTS if self.is_wild and self.is_wild(best.last) else 0
            if self.number + 1 >= self.n_starts + n_spares:
                return False
            self.number, self.current, self.best = self.number + 1, None, best
        first = self.sweep(origin := self.start(self.number))
        self.current = Run(origin, first, [first.error])
        return True

    def winner(self) -> Run:
        """Return the first of the best starts so far."""
        run, best = self.current, self.best
        assert run is not None
        return run if best is None or run.last.improves_on(best.last) else best

    def run(self, goal: float = -1) -> Iterate:
        """Take all steps, or those until the error is under a goal. Return the best iterate."""
        while self.step() and self.winner().last.error > goal:
            pass
        return self.winner().last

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
            if not new.improves_on(current, 1e-9 * self.tol):
                run.step *= _SHRINKAGE
                return
            run.step = min(run.step * _GROWTH, _LONGEST_STEP)
        # While a fit is young, a few more sweeps cost little and may well finish it.
        small_gain = not new.improves_on(current, self.tol * min(run.n_iter / _MATURE, 1) ** 2)
        # Overshooting also gains little, so only a plain sweep can end the run.
        run.converged = bool(self.tol > 0 and small_gain and is_plain and new.is_allowed)
        has_room = self.extrapolate and self.n_fixed < len(origin)
        if has_room and not small_gain:
            run.behind = current.state
        run.origin, run.last = origin, new

    def _escape(self, run: Run) -> None:
        """A small gain can also mean a swamp or a local minimum, so look elsewhere first."""
        number, origin = run.n_iter + 1, None
        if self.leap and (run.converged or number in _SLOW) and (origin := self.leap(run.last)):
            new = self.sweep(origin)
            origin = origin if new.is_allowed and new.improves_on(run.last, 10 * self.tol) else None
        is_due = number % _WINDOW == 0 and number > _SLOW[0]
        is_due = run.converged or (
            is_due and run.last.error > (1 - _CREEPING) * run.errors[1 - _WINDOW]
        )
        if self.mend and is_due and not origin and (origin := self.mend(run.last, run.converged)):
            new = self.sweep(origin)
        if origin:
            run.origin, run.last, run.behind, run.converged = origin, new, None, False

    def _look_ahead(self, behind: State, current: State, step: float) -> State:
        pairs = zip(behind[self.n_fixed :], current[self.n_fixed :], strict=True)
        return [
            *current[: self.n_fixed],
            *(step_beyond(old, new, step, self.n_threads) for old, new in pairs),
        ]


def polish(
    sweep: Callable[[State], Iterate],
    start: State,
    n_sweeps: int,
    goal: float = -1,
    tol: float = 1e-4,
) -> Iterate:
    """Sweep from one start for a while, as part of a larger step."""
    return Loop([start].__getitem__, sweep, n_sweeps, tol).run(goal)
