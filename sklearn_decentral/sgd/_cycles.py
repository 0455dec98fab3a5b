"""Minimizing a linear model's objective without knowing how long that will take.

A step that falls to zero needs its horizon in advance. So training runs in cycles, each twice as
long as the last and with the curvature measured afresh, until one gains less than ``tol``.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy import ndarray

from ._curvature import Curvature
from ._linear_problem import LinearProblem
from ._loop import Trainer

_STEPS_IN_FIRST_CYCLE = 100
_SWIFT_FALL = 0.1
_RETREAT = 0.3  # What an automatic step is multiplied by after a cycle that did harm.


@dataclass(frozen=True)
class Solution:
    parameters: ndarray
    first_step: float
    converged: bool


def diverged(step_size: float) -> ValueError:
    """Return the error for a step that makes the loss grow."""
    return ValueError(f"Training diverged with step_size={step_size:.3g}. Lower step_size.")


def cycle_lengths(steps_per_epoch: int, max_iter: int) -> Iterator[int]:
    """Yield doubling numbers of epochs, the last stretched so that they add up to ``max_iter``."""
    length, left = -(-_STEPS_IN_FIRST_CYCLE // steps_per_epoch), max_iter
    while left >= 5 * length:
        yield length
        length, left = 2 * length, left - length
    yield left


def minimize(
    trainer: Trainer, problem: LinearProblem, curvature: Curvature, start: ndarray, *,
    step_size: float | None, damping: float, precondition: bool, max_iter: int, tol: float,
) -> Solution:  # fmt: skip
    """Train from ``start``. ``step_size`` None is automatic; ``damping`` multiplies either."""
    team = trainer.nodes.team
    problem.scaling, step = curvature.measure(start, precondition)
    first_step = step_size or step
    boost, at_start = damping * first_step / step, curvature.objective(start)
    best, lowest, caution = start, None, 1.0
    # A constant step has no use for cycles, but to test tol.
    restarts = trainer.schedule == "linear" or tol > 0
    for n_epochs in cycle_lengths(trainer.batches.n_steps, max_iter) if restarts else [max_iter]:
        if lowest is not None and trainer.schedule == "linear":
            problem.scaling, step = curvature.measure(best, precondition, caution)
        new = trainer.run(problem, best, boost * step, n_epochs)
        if problem.l1 and precondition:
            new = problem.sparsify(new, step)
        blew_up = team.any(
            not np.isfinite(new).all() or not curvature.objective(new) <= 3 * at_start + 1e-9
        )
        if blew_up and step_size:
            team.refuse(diverged(step_size))
        is_last = trainer.interrupted or trainer.n_epochs == max_iter
        if is_last and lowest is None and not blew_up:  # Spares a pass over the data.
            return Solution(new, first_step, converged=False)

        if lowest is None:
            lowest = problem.objective(best) if blew_up or damping < 1 else np.inf
        objective = np.inf if blew_up else team.follow_first(problem.objective(new))
        change = objective - lowest
        if (
            change < -_SWIFT_FALL * objective
            and max(trainer.history["loss"][-n_epochs:]) < 1.5 * lowest < np.inf
        ):
            caution /= 2  # Far from the end, and noise was not what held the cycle back.
        if change <= 0:
            best, lowest = new, objective
        elif not step_size or change <= lowest:
            boost *= _RETREAT
        else:
            team.refuse(diverged(step_size))
        if tol and abs(change) <= tol * max(lowest, 1e-6 * at_start):
            return Solution(best, first_step, converged=True)
        if trainer.interrupted:
            break
    if best is start and blew_up:
        team.refuse(diverged(first_step))
    return Solution(best, first_step, converged=False)
