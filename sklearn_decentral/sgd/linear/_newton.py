"""Newton's method, which brings in the extreme rows that the nodes have trained without.

Such a row is a wall in the objective: a step that is safe near it is too short for the other rows,
and progress is then so slow that it looks like convergence. Newton's steps follow the wall.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy import ndarray
from scipy.optimize import brentq
from scipy.special import softmax

from ._columns import Columns
from ._losses import HINGE, HUBER, LOG, SQUARED_HINGE, curvatures, differentiate
from ._problem import LinearProblem

_SLACK = 2e-3  # The share of the objective that smoothing, zeros or rounding may each cost.
_MOST_STEPS = 300
_MOST_DIRECTIONS, _MOST_VALUES = 1000, 2**25  # That conjugate gradients remember.


@dataclass
class _Corner:
    """|t|, rounded within ``width`` of 0.

    Its curvature comes from a forecast of the slope, so that a step sees a corner before it.
    """

    width: float
    forecast: Any = 0.0

    def slope(self, t: ndarray) -> ndarray:
        return t / np.maximum(np.abs(t), self.width)

    def curvature(self, t: ndarray) -> ndarray:
        outside = np.sign(t) * (np.abs(t) > self.width)
        return (1 - self.forecast * outside) / np.maximum(np.abs(t), self.width)

    def expect(self, t: ndarray, change: ndarray) -> None:
        limit = 1 - 1e-6  # Leaves a little curvature everywhere.
        self.forecast = np.clip(self.slope(t) + self.curvature(t) * change, -limit, limit)


class Newton:
    """Works on all rows in float64. With shards only sums travel."""

    def __init__(
        self, problem: LinearProblem, columns: Columns, start: ndarray, distance: float
    ) -> None:
        """``columns`` and ``start`` come from the usual rows, ``distance`` from the farthest."""
        self._problem, self._loss = problem, problem.loss
        self._X, self._centre = problem.X.astype(float, copy=False), problem.centre.astype(float)
        self._rows, self._start = np.arange(self._X.shape[0]), start.reshape(problem.shape)
        self._spread = np.append(columns.variance + (columns.mean - self._centre) ** 2, 1)[:, None]
        # A feature that varies only in extreme rows needs a huge coefficient to offset them.
        self._spread[self._spread == 0] = 1 if problem.l1 or problem.l2 else distance**-2
        # Near a wall the predicted gain falls short of the true one by about the distance.
        self._tol = 1e-4 / max(distance, 1e3)
        self._penalized = (np.arange(problem.shape[0]) < len(self._centre))[:, None]
        self._weights = self._loss.weights[:, None] if len(self._loss.weights) else 1.0
        numbers = np.arange(problem.n_outputs) if problem.n_outputs > 1 else 1
        self._signs = np.where(self._loss.targets[:, None] == numbers, 1.0, -1.0)
        # Where the Huber and the hinge loss bend.
        self._bend = self._loss.targets[:, None] if self._loss.kind == HUBER else self._signs
        self._corner, self._l1 = _Corner(self._loss.epsilon), _Corner(np.inf)

    def minimize(self, max_steps: int) -> tuple[ndarray, bool]:
        """Return the parameters, and whether they are optimal."""
        problem = self._problem
        free = np.broadcast_to(self._penalized | problem.fit_intercept, problem.shape)
        theta, converged = self._descend(self._start.astype(float), free, max_steps)
        ceiling = (1 + _SLACK) * self._objective(theta)
        if problem.l1 and converged:
            small = self._penalized & (np.abs(theta) < self._l1.width)
            # A feature with an extreme value may need its tiny coefficient.
            sums = problem.batches.pool(np.asarray(abs(self._X).sum(axis=0)).ravel())
            idle = np.abs(theta) * np.append(sums, 0)[:, None] < _SLACK * problem.batches.n_rows
            for zeros in (small, small & idle):
                sparse, _ = self._descend(theta * ~zeros, free & ~zeros, max_steps)
                if self._objective(sparse) <= ceiling:
                    theta = sparse
                    break
        theta = theta.astype(problem.X.dtype)
        converged &= self._objective(theta.astype(float)) <= (1 + _SLACK) * ceiling
        return theta.ravel(), converged

    def _descend(self, theta: ndarray, free: ndarray, max_steps: int) -> tuple[ndarray, bool]:
        """Move the ``free`` parameters until a step would gain next to nothing."""
        problem = self._problem
        scale, rounding = np.inf, 1e-26 * self._mean(self._loss.targets**2.0) + 1e-100
        for _ in range(min(max_steps, _MOST_STEPS)):
            scores, objective = self._times(theta), self._objective(theta) + rounding
            if not np.isfinite(objective):
                return self._start, False
            if objective < scale / 2:  # Corners that changed at every step would never settle.
                scale = objective
                self._l1.width = _SLACK * scale / (problem.l1 * theta.size or 1)
                if self._loss.kind == HINGE:
                    self._corner.width = _SLACK * min(scale, 1)
            step, gain = self._solve(theta, scores, free, self._tol * objective + rounding)
            if gain <= self._tol * objective + rounding:
                return theta, True
            change = self._times(step)
            length = self._search(theta, step, scores, change)
            if not length:
                break
            self._l1.expect(theta, step)
            if self._loss.kind in (HINGE, HUBER):
                self._corner.expect(scores - self._bend, change)
            theta = theta + length * step
        return theta, False

    def _solve(
        self, theta: ndarray, scores: ndarray, free: ndarray, negligible: float
    ) -> tuple[ndarray, float]:
        """Return Newton's step, by conjugate gradients, and a generous estimate of its gain."""
        problem, kind = self._problem, self._loss.kind
        h = curvatures(self._loss, self._rows, scores)
        usual = self._spread * self._mean(h) / problem.n_outputs
        if kind in (HINGE, HUBER):
            height = self._loss.epsilon if kind == HUBER else 0.5
            h = self._weights * height * self._corner.curvature(scores - self._bend)
        elif kind == SQUARED_HINGE:
            h = self._weights * 2.0 * (self._signs * scores < 1)
        shares = softmax(scores, axis=1) if kind == LOG and problem.n_outputs > 1 else None
        ridge = self._penalized * (problem.l2 + problem.l1 * self._l1.curvature(theta))
        ridge += 1e-8 * usual
        inverse = np.divide(free, usual + ridge, out=np.zeros_like(ridge), where=ridge > 0).ravel()

        def hessian_times(flat: ndarray) -> ndarray:
            vectors = flat.reshape(theta.shape)
            change = self._times(vectors)
            if shares is None:
                change *= h
            else:
                change -= (shares * change).sum(axis=1, keepdims=True)
                change *= self._weights * shares
            return (self._transposed_times(change) + ridge * vectors).ravel()

        gradient = self._transposed_times(self._slopes(scores)) + self._penalty_slopes(theta)
        residual, step, gain = -gradient.ravel(), np.zeros(theta.size), 0.0
        most = min(_MOST_DIRECTIONS, theta.size + 16, max(_MOST_VALUES // theta.size, 16))
        directions, products = np.empty((2, most, theta.size))
        for k in range(most):
            direction = inverse * residual
            left = residual @ direction
            if left <= 0.01 * max(gain, negligible):
                break
            for _ in range(2):  # Rounding would bring the walls' directions back.
                direction -= (products[:k] @ direction) @ directions[:k]
            product = hessian_times(direction)
            if not (norm := np.sqrt(direction @ product)) > 0:
                break
            directions[k], products[k] = direction / norm, product / norm
            length = directions[k] @ residual
            step += length * directions[k]
            residual -= length * products[k]
            gain += length**2
        return step.reshape(theta.shape), gain + left

    def _search(self, theta: ndarray, step: ndarray, scores: ndarray, change: ndarray) -> float:
        """Find the best length by the slope, which keeps more digits than the objective."""

        def slope(length: float) -> float:
            of_penalty = (self._penalty_slopes(theta + length * step) * step).sum()
            return self._mean(self._slopes(scores + length * change) * change) + of_penalty

        if not slope(0) < 0:
            return 0.0
        end = next((end for end in (1.0, 2.0, 8.0) if slope(end) >= 0), None)
        return brentq(slope, 0, end, xtol=1e-30, rtol=1e-12, disp=False) if end else 8.0

    def _slopes(self, scores: ndarray) -> ndarray:
        if self._loss.kind == HINGE:
            return self._weights * (self._corner.slope(scores - self._bend) - self._signs) / 2
        slopes = scores.copy()
        differentiate(self._loss, self._rows, slopes)
        return slopes

    def _penalty_slopes(self, theta: ndarray) -> ndarray:
        problem = self._problem
        return self._penalized * (problem.l2 * theta + problem.l1 * self._l1.slope(theta))

    def _objective(self, theta: ndarray) -> float:
        loss = differentiate(self._loss, self._rows, self._times(theta))
        return self._mean(np.array(loss)) + self._problem.penalty(theta.ravel())

    def _mean(self, values: ndarray) -> float:
        batches = self._problem.batches
        return float(batches.pool(np.array([values.sum()], float))[0]) / batches.n_rows

    def _times(self, theta: ndarray) -> ndarray:
        return self._X @ theta[:-1] + (theta[-1] - self._centre @ theta[:-1])

    def _transposed_times(self, slopes: ndarray) -> ndarray:
        batches, totals = self._problem.batches, slopes.sum(axis=0)
        product = np.vstack([self._X.T @ slopes - np.outer(self._centre, totals), totals])
        return batches.pool(product) / batches.n_rows
