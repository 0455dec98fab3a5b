"""The two ways to train a linear model, which know when to stop in the same way.

In the default one, an epoch starts from a pass that gives the exact objective and gradient at the
nodes' average. The nodes then minimize the objective's quadratic model there, by variance-reduced
steps and gossip, preconditioned by a sampled Hessian. Their new average is kept if it lowers the
objective, and else shortened. The fit ends when the model promises less than ``tol``.
"""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy import ndarray
from sklearn.utils import assert_all_finite

from ...base._migrations import upgrade_training
from ...compute._threads import run_each
from ...distributed import Snapshot
from .._base import diverged
from .._solver import Descent, GossipSolver, squared_distances
from .._trainer import Problem
from ._curvature import Curvature, measure_curvature
from ._losses import LOG, N_SUMS, SQUARED_ERROR, SQUARED_HINGE
from ._objective import Objective, Point
from ._quadratic import Quadratic, Refinement
from ._sampling import Sampler, draw_rows

HUBER_SIGMAS = 1.345
_MEMORY, _PATIENCE = 20, 100  # Epochs.
_STEPS_A_JUDGEMENT = 400  # Plain steps are too cheap to measure the curvature more often.


class LinearSolver(GossipSolver):
    """Estimates the gap to the optimum by the Newton decrement."""

    read_released: Callable[[Snapshot], ndarray]  # Finds the model in a checkpoint of 0.1.0.

    def watch(self, objective: Objective, tol: float, adapts_epsilon: bool) -> None:
        self.objective, self._tol, self._adapts = objective, tol, adapts_epsilon
        self._comm, self._sampler = objective.nodes.comm, Sampler(objective)
        self._memory: list[Any] = []  # Steps, and the changes of the gradient.
        self._promises: list[Any] = []  # Values and decrements.
        self.quadratic: Any = None

    def step(self) -> bool:
        if self.n_epochs == 0:
            self._take_first_pass()
        return super().step()

    def _take_first_pass(self) -> None:
        objective = self.objective
        self.point = point = objective.evaluate(self.average)
        self._at_start, self._floor = point.objective, 1e-12 * min(point.scale, objective.loss.cap)
        if not (math.isfinite(point.value) and np.isfinite(point.gradient).all()):
            with self._comm.together():
                assert_all_finite(objective.X, input_name="X")
            self._comm.refuse(ValueError("The loss overflows. Scale y, X or the weights down."))

    def state(self) -> Snapshot:
        loss, own = self.objective.loss, {"memory": self._memory, "promises": self._promises}
        own |= {"corner": [loss.epsilon, loss.width], "sampler": self._sampler.state()}
        return super().state() | own

    def restore(self, state: Snapshot) -> None:
        self._take_first_pass()
        if "runs" in state:
            self.average = self.read_released(state).ravel()
            super().restore(upgrade_training(state) | {"average": None, "nodes": []})
            self.point = self.objective.evaluate(self.average)
            self._judge(self.n_epochs, may_end="average" in state["runs"][-1])
            return
        super().restore(state)
        self._memory = [[s.fetch(), y.fetch()] for s, y in state["memory"]]
        self._promises = state["promises"]
        self._set_corner(*state["corner"])
        self.point = self.objective.evaluate(self.average)
        self._sampler.restore(state["sampler"])

    def _set_corner(self, epsilon: float, width: float) -> None:
        cap = 10 * epsilon * width if self._adapts else self.objective.loss.cap
        self.objective.loss = self.objective.loss._replace(epsilon=epsilon, width=width, cap=cap)

    def _model(self, epoch: int) -> None:
        objective, point = self.objective, self.point
        self._sampler.follow(point)
        curvature = measure_curvature(objective, self._sampler, point, epoch)
        if not np.isfinite(curvature.matrices).all():
            self._comm.refuse(ValueError("The squares of X overflow. Scale X down."))
        curvature = objective.past.add_to(curvature) if objective.past else curvature
        self._memory = [] if curvature.is_exact else self._memory
        self.quadratic = Quadratic(objective, point, curvature, self._memory)

    def _judge(self, epoch: int, may_end: bool) -> None:
        before = self.quadratic and self.quadratic.curvature
        self._model(epoch)
        point, gap = self.point, self._estimate_gap()
        self._promises = [*self._promises[-_PATIENCE:], [point.value, self.quadratic.decrement]]
        goal = self._tol * point.scale + self._floor
        if self._sharpen(gap):
            self._memory, self._promises, self._sampler.is_stale = [], [], True
            self.point = self.objective.evaluate(point.theta)
            self._model(epoch)
        elif self._tol and point.objective <= self._floor:  # No loss is below 0.
            self.converged = self.has_ended = True
        elif self._tol and gap + point.slack <= goal:
            is_still = len(self._promises) > _PATIENCE and self._promises[0][0] - point.value < goal
            is_sure = may_end and self._walls_stand(before) and self._bound_hidden_gap() <= goal
            self.converged = self.has_ended = is_sure or is_still

    def _bound_hidden_gap(self) -> float:
        """With more features than rows, some directions have only the penalty's curvature."""
        objective, gradient = self.objective, self.quadratic.gradient[:-1]
        if self.quadratic.curvature.is_exact or objective.n_features < objective.batches.n_rows:
            return 0.0
        by_ridge = np.vdot(gradient, gradient) / (2 * objective.l2) if objective.l2 else math.inf
        by_size = np.abs(gradient * self.point.theta[:-1]).sum()
        return self._comm.follow_first(float(min(by_ridge, by_size)))

    def _estimate_gap(self) -> float:
        """A decrement that has lately fallen short of the real gain is taken to do so again."""
        value, promises = self.point.value, self._promises
        shortfalls = [(then - value) / promise for then, promise in promises[-20:] if promise]
        gap = self.quadratic.decrement * max([1, *shortfalls])
        if not self.quadratic.curvature.is_exact and (quarter := len(promises) // 4):
            gap = max(gap, promises[-quarter][0] - value)  # Slow progress goes on for long.
        if self.objective.loss.kind == SQUARED_HINGE:  # The last step may have let rows go.
            gap = max(gap, promises[-1][1] if promises else math.inf)
        return gap

    def _walls_stand(self, before: Curvature | None) -> bool:
        """A wall can fade for one class while it stands for another, which an exact block shows."""
        sampler, now = self._sampler, self.quadratic.curvature
        is_shown = now.is_exact and self.point.theta.shape[1] > 1 and len(sampler.walls)
        if is_shown and before and before.is_exact and not sampler.has_fading_walls:
            old, new = before.diagonal_of(sampler.walls), now.diagonal_of(sampler.walls)
            return self._comm.follow_first(np.allclose(new, old, 0.4, 0))
        return not sampler.has_fading_walls

    def _sharpen(self, gap: float) -> bool:
        """Round the loss's corners less once that is what keeps the model from the optimum."""
        loss, point = self.objective.loss, self.point
        if self._adapts and gap < 0.1 * point.scale:
            epsilon = HUBER_SIGMAS * self.objective.measure_residuals(point.theta)
            if 40 * self._floor**0.5 < epsilon < 0.8 * loss.epsilon:
                self._set_corner(epsilon, epsilon)
                return True
        if point.slack > max(3 * gap, max(self._tol, 1e-6) * point.scale / 2):
            self._set_corner(loss.epsilon, max(loss.epsilon, loss.width / 3))
            return True
        return False


class NewtonGossip(LinearSolver):
    """The default. ``step_size`` is a share of the longest step that a batch's noise allows."""

    usual_step: float
    n_steps: int  # In an epoch.

    def run_epoch(self) -> tuple[float, float]:
        if not self.quadratic:
            self._model(self.n_epochs)
        before, shape = (self.point, (self.n_steps, self.trainer.batches.size))
        drawn = self._sampler.sample(
            before, draw_rows, shape, -1 - self.n_epochs, len(self.quadratic.target)
        )
        whitened, distances = self._refine(drawn)
        direction = self._choose_direction(whitened, drawn)
        point, is_whole = self._move(direction, distances)
        self._memory = [
            *self._memory[1 - _MEMORY :],
            [point.theta - before.theta, point.gradient - before.gradient],
        ]
        self.point, self.average, self._sampler.is_stale = point, point.theta.ravel(), not is_whole
        self._judge(self.n_epochs + 1, may_end=is_whole)
        return self.point.objective, point.squared_distance

    def _move(self, direction: ndarray, distances: ndarray) -> tuple[Point, bool]:
        """Return a point along a direction that is no worse, and whether it is the whole step."""
        objective, before = self.objective, self.point

        def attempts() -> Iterator[ndarray]:
            if objective.l1 and not self.quadratic.curvature.is_exact:
                yield from (self.quadratic.land(before.theta, direction / 3**n) for n in range(6))
            else:
                yield before.theta + direction
            for leeway in (0.01, 0.0):  # A sloppy search is quicker, but can end too high.
                yield before.theta + objective.search(before.theta, direction, leeway) * direction

        for n_failed, theta in enumerate(attempts()):  # noqa: B007
            point = objective.evaluate(self._comm.follow_first(theta), distances)
            if point.value <= before.value + 1e-7 * before.scale + 1e-14 * abs(before.value):
                break
        return point, n_failed == 0

    def _refine(self, drawn: ndarray) -> tuple[ndarray, ndarray]:
        """Run the nodes from the preconditioner's own step. Return their average and distances."""
        trainer, target, size = self.trainer, self.quadratic.target, self.trainer.batches.size
        length = np.linalg.norm(target) or 1.0  # The problem is linear; this keeps it in range.
        start, slots = target / length, drawn.reshape(-1, drawn.shape[2])
        trainer.place(self._comm.follow_first(start.astype(self.objective.X.dtype).ravel()))
        first = self.step_size / (1 + len(target) / size)
        sizes = trainer.step_sizes(first, range(self.n_steps), self.n_steps)
        bounds = size * np.add.outer(
            np.arange(self.n_steps + 1), self.n_steps * np.arange(len(drawn))
        )
        problem = Refinement(
            self.objective, self.quadratic, start, slots[:, 2:] * trainer.nodes.count
        )
        trainer.run(problem, slots[:, 0].astype(int), bounds, sizes)
        average = trainer.average()
        if np.linalg.norm(average) < 4 * self.n_steps:
            distances = squared_distances(trainer.x, average) * length**2
            return length * average.astype(float).reshape(target.shape), distances
        if self.step_size > 4 * self.usual_step:
            self._comm.refuse(diverged(self.step_size))
        return target, np.zeros(len(drawn))  # A wall has thrown the nodes off.

    def _choose_direction(self, whitened: ndarray, drawn: ndarray) -> ndarray:
        objective, quadratic, kind = self.objective, self.quadratic, self.objective.loss.kind
        direction = quadratic.direction(whitened)
        if not self._comm.follow_first(bool(np.vdot(direction, quadratic.gradient) < 0)):
            direction = quadratic.direction(quadratic.target)
        if kind == LOG and direction.shape[1] > 1:  # The softmax ignores a shift of all classes.
            shifted = direction[-1:] if objective.l1 else direction
            shifted -= shifted.mean(axis=1, keepdims=True)
        is_far = quadratic.decrement > 0.03 * self.point.scale and kind != SQUARED_ERROR
        if is_far and not (objective.l1 or objective.past):
            rows, weights = drawn[..., 0].astype(int), drawn[..., 1] / self.n_steps
            direction *= objective.guess_length(self.point, direction, rows, weights)
        return direction


class PlainGradients(Problem):
    """Each batch's own gradient, and a proximal step for the L1 penalty."""

    def __init__(self, objective: Objective) -> None:
        self._objective = objective

    def gradients(
        self, x: ndarray, order: ndarray, starts: ndarray, ends: ndarray, out: ndarray
    ) -> Any:
        objective, sums = self._objective, np.empty((len(x), N_SUMS + x.shape[1]))
        n_outputs = x.shape[1] // (objective.n_features + 1)
        thetas = x.astype(float, copy=False).reshape(len(x), objective.n_features + 1, n_outputs)
        run_each(
            lambda i: objective.sum_batches(
                (order, starts[i], ends[i]), thetas[i], sums[i], np.empty((0, 1))
            ),
            objective.parts,
        )
        np.divide(sums[:, N_SUMS:], objective.batches.mean_size, out=out, casting="same_kind")
        out[:, :-n_outputs] += objective.l2 * x[:, :-n_outputs]
        out[:, -n_outputs:] *= objective.fit_intercept
        return np.zeros(len(x)), out

    def after_step(self, x: ndarray, step_size: float | ndarray) -> ndarray:
        if self._objective.l1:
            limit = step_size * self._objective.l1
            coefficients = x[:, : -x.shape[1] // (self._objective.n_features + 1)]
            coefficients -= coefficients.clip(-limit, limit)
        return x


class PlainDescent(LinearSolver, Descent):
    """For ``precondition=False``: the textbook's steps, on the loss with its corners."""

    def run_epoch(self) -> tuple[float, float]:
        objective, rounded, epoch = self.objective, self.objective.loss, self.n_epochs + 1
        self._set_corner(rounded.epsilon, rounded.epsilon)
        _, distance = super().run_epoch()
        objective.loss, is_last = rounded, epoch == self.most_steps
        self.point = objective.evaluate(self.average)
        if not self.point.objective <= self._at_start * (10 if is_last else 1000) + 1e-30:
            self._comm.refuse(diverged(self.step_size))
        is_due = is_last or epoch % -(-_STEPS_A_JUDGEMENT // self.trainer.batches.n_steps) == 0
        if is_due and (self._tol or self._adapts):
            self.quadratic = None
            self._judge(epoch, may_end=True)
        return self.point.objective, distance
