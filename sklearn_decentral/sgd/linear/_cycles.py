"""Minimizing a linear model's objective without knowing how long that will take.

A step that falls to zero needs its horizon in advance. So training runs in cycles, each twice as
long as the last and with the curvature measured afresh, until one changes less than ``tol``.
"""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy import ndarray

from .._base import diverged
from .._solver import Outcome
from .._trainer import Epochs, Trainer
from ._curvature import Curvature
from ._losses import SQUARED_ERROR
from ._problem import LinearProblem

_STEPS_IN_FIRST_CYCLE, _STEPS_IN_LAST_CYCLE = 100, 1000
_EPOCHS_IN_FIRST_CYCLE = 15
_BLOW_UP = 10  # A cycle is given up when its loss is this many times what it started from.
_RETREAT, _RECOVERY = 0.4, 1.25  # Factors for the step after a bad and a good cycle.


@dataclass
class Cycles:
    """``step_size`` None is automatic; ``damping`` multiplies either."""

    trainer: Trainer
    problem: LinearProblem
    curvature: Curvature
    step_size: float | None
    damping: float
    max_iter: int
    tol: float

    def minimize(self, start: ndarray) -> Epochs[Outcome]:
        """Train from ``start``."""
        trainer, problem, curvature = self.trainer, self.problem, self.curvature
        comm, steps_an_epoch = trainer.nodes.comm, trainer.batches.n_steps
        # Few steps an epoch mean large batches, whose noise needs little time to settle.
        length = min(-(-_STEPS_IN_FIRST_CYCLE // steps_an_epoch), _EPOCHS_IN_FIRST_CYCLE)
        has_cycles = trainer.schedule == "linear" and self.max_iter >= 5 * length
        curvature.ignore_far_rows(has_cycles and problem.loss.kind < SQUARED_ERROR)
        problem.scaling, step = curvature.measure(start)
        self._first_step = self.step_size or step
        self._at_start = comm.follow_first(curvature.objective(start))
        if not math.isfinite(self._at_start):
            cure = "Scale y or the weights down."
            comm.refuse(ValueError(f"The loss overflows before the first step. {cure}"))
        # A warm start may fit these rows so well that any step looks like harm.
        without_fit = curvature.objective(problem.without_coefficients(start))
        largest = float(np.abs(start[-problem.n_outputs :]).max())
        self._rounding = np.square(10 * float(np.finfo(start.dtype).eps) * largest)
        self._ceiling_of_sample = 3 * max(self._at_start, without_fit) + self._rounding
        ratio = self.damping * self._first_step / step
        if trainer.schedule == "linear":
            return (yield from self._run_cycles(start, step, ratio, length))

        has_settled = partial(_has_settled, trainer.history["loss"], steps_an_epoch, self.tol)
        new = yield from trainer.run(problem, start, ratio * step, self.max_iter, stop=has_settled)
        if self._blew_up(new):
            comm.refuse(diverged(self._first_step))
        return Outcome(new, self._first_step, has_settled())

    def _run_cycles(
        self, start: ndarray, step: float, ratio: float, length: int
    ) -> Epochs[Outcome]:
        trainer, problem, curvature = self.trainer, self.problem, self.curvature
        comm, steps_an_epoch = trainer.nodes.comm, trainer.batches.n_steps
        first_step, at_start, rounding = self._first_step, self._at_start, self._rounding
        best, lowest, trust = start, math.inf, 1.0
        while (left := self.max_iter - trainer.n_epochs) and not trainer.interrupted:
            # The last cycle does the real work, so a shorter one must leave enough for it.
            enough = (
                4 * length if best is start else 2 * length + _STEPS_IN_LAST_CYCLE // steps_an_epoch
            )
            n_epochs = length if left - length >= enough else left
            if best is not start:
                # A longer cycle has more time to let noise settle.
                caution = (_STEPS_IN_FIRST_CYCLE / (n_epochs * steps_an_epoch)) ** 0.4
                problem.scaling, step = curvature.measure(best, np.clip(caution, 0.25, 1))
            # The first cycle has no ceiling: a sample may miss the rows with most of the loss.
            ceiling = _BLOW_UP * lowest + 1e-9 * at_start + rounding + 1e-300
            new = yield from trainer.run(
                problem, best, trust * ratio * step, n_epochs, ceiling=ceiling
            )
            if problem.l1 and curvature.preconditions:
                for _ in range(1 + n_epochs // 4):  # Each costs about an epoch.
                    new = problem.sparsify(new, step)
            if self._blew_up(new):
                if best is start and (self.step_size or trainer.n_epochs == self.max_iter):
                    comm.refuse(diverged(first_step))
                trust *= _RETREAT
                continue
            if best is start and trainer.n_epochs == self.max_iter:  # Spares a pass over the data.
                return Outcome(new, first_step, converged=False)

            curvature.ignore_far_rows(False)
            objective = comm.follow_first(problem.objective(new))
            change, length = objective - lowest, 2 * length
            if change <= 0:
                best, lowest, trust = new, objective, min(1, trust * _RECOVERY)
            else:
                trust *= _RETREAT
            if self.tol and abs(change) <= self.tol * max(lowest, 1e-6 * at_start) + rounding:
                return Outcome(best, first_step, converged=True)
        return Outcome(best, first_step, converged=False)

    def _blew_up(self, parameters: ndarray) -> bool:
        is_low = bool(self.curvature.objective(parameters) <= self._ceiling_of_sample)
        return not self.trainer.nodes.comm.follow_first(is_low)


def _has_settled(losses: list[float], steps_an_epoch: int, tol: float) -> bool:
    """Compare the last quarter of a constant step's epochs with the second."""
    quarter = len(losses) // 4
    if not tol or quarter * steps_an_epoch < _STEPS_IN_FIRST_CYCLE:
        return False
    earlier, latest = sum(losses[quarter : 2 * quarter]), sum(losses[-quarter:])
    return earlier - latest <= tol * latest
