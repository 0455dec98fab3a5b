"""Minimizing a linear model's objective without knowing how long that will take.

A step that falls to zero needs its horizon in advance. So training runs in cycles, each twice as
long as the last and with the curvature measured afresh, until one changes less than ``tol``.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy import ndarray

from ._base import diverged
from ._curvature import Curvature
from ._linear_problem import LinearProblem
from ._loop import Trainer
from ._losses import SQUARED_ERROR

_STEPS_IN_FIRST_CYCLE, _STEPS_IN_LAST_CYCLE = 100, 1000
_EPOCHS_IN_FIRST_CYCLE = 15
_BLOW_UP = 10  # A cycle is given up when its loss is this many times what it started from.
_RETREAT, _RECOVERY = 0.4, 1.25  # Factors for the step after a bad and a good cycle.


@dataclass(frozen=True)
class Solution:
    parameters: ndarray
    first_step: float
    converged: bool


def minimize(
    trainer: Trainer, problem: LinearProblem, curvature: Curvature, start: ndarray, *,
    step_size: float | None, damping: float, max_iter: int, tol: float,
) -> Solution:  # fmt: skip
    """Train from ``start``. ``step_size`` None is automatic; ``damping`` multiplies either."""
    team, steps_an_epoch = trainer.nodes.team, trainer.batches.n_steps
    # Few steps an epoch mean large batches, whose noise needs little time to settle.
    length = min(-(-_STEPS_IN_FIRST_CYCLE // steps_an_epoch), _EPOCHS_IN_FIRST_CYCLE)
    has_cycles = trainer.schedule == "linear" and max_iter >= 5 * length
    curvature.ignore_far_rows(has_cycles and problem.loss.kind < SQUARED_ERROR)
    problem.scaling, step = curvature.measure(start)
    first_step = step_size or step
    ratio, trust = damping * first_step / step, 1.0
    at_start = team.follow_first(curvature.objective(start))
    best, lowest = start, math.inf
    # A warm start may fit these rows so well that any step looks like harm.
    without_fit = curvature.objective(problem.without_coefficients(start))
    rounding = np.square(
        10 * float(np.finfo(start.dtype).eps) * float(np.abs(start[-problem.n_outputs :]).max())
    )
    ceiling_of_sample = 3 * max(at_start, without_fit) + rounding
    if not math.isfinite(at_start):
        team.refuse(
            ValueError("The loss overflows before the first step. Scale y or the weights down.")
        )

    def blew_up(parameters: ndarray) -> bool:
        return team.any(not curvature.objective(parameters) <= ceiling_of_sample)

    if trainer.schedule == "constant":

        def has_settled() -> bool:
            return _has_settled(trainer.history["loss"], steps_an_epoch, tol)

        new = trainer.run(problem, start, ratio * step, max_iter, stop=has_settled)
        if blew_up(new):
            team.refuse(diverged(first_step))
        return Solution(new, first_step, has_settled())

    while (left := max_iter - trainer.n_epochs) and not trainer.interrupted:
        # The last cycle does the real work, so take a shorter one only if it leaves enough.
        enough = (
            4 * length if best is start else 2 * length + _STEPS_IN_LAST_CYCLE // steps_an_epoch
        )
        n_epochs = length if left - length >= enough else left
        if best is not start:
            # A longer cycle has more time to let noise settle.
            caution = (_STEPS_IN_FIRST_CYCLE / (n_epochs * steps_an_epoch)) ** 0.4
            problem.scaling, step = curvature.measure(best, np.clip(caution, 0.25, 1))
        # The first cycle has no ceiling: a sample may have missed the rows with most of the loss.
        ceiling = _BLOW_UP * lowest + 1e-9 * at_start + rounding + 1e-300
        new = trainer.run(problem, best, trust * ratio * step, n_epochs, ceiling=ceiling)
        if problem.l1 and curvature.preconditions:
            for _ in range(1 + n_epochs // 4):  # Each costs about an epoch.
                new = problem.sparsify(new, step)
        if blew_up(new):
            if best is start and (step_size or trainer.n_epochs == max_iter):
                team.refuse(diverged(first_step))
            trust *= _RETREAT
            continue
        if best is start and trainer.n_epochs == max_iter:  # Spares a pass over the data.
            return Solution(new, first_step, converged=False)

        curvature.ignore_far_rows(False)
        objective = team.follow_first(problem.objective(new))
        change, length = objective - lowest, 2 * length
        if change <= 0:
            best, lowest, trust = new, objective, min(1, trust * _RECOVERY)
        else:
            trust *= _RETREAT
        if tol and abs(change) <= tol * max(lowest, 1e-6 * at_start) + rounding:
            return Solution(best, first_step, converged=True)
    return Solution(best, first_step, converged=False)


def _has_settled(losses: list[float], steps_an_epoch: int, tol: float) -> bool:
    """Compare the last quarter of a constant step's epochs with the second."""
    quarter = len(losses) // 4
    if not tol or quarter * steps_an_epoch < _STEPS_IN_FIRST_CYCLE:
        return False
    earlier, latest = sum(losses[quarter : 2 * quarter]), sum(losses[-quarter:])
    return earlier - latest <= tol * latest
