"""A preconditioner and a step size, from the objective's curvature on a sample of rows.

Features are scaled by their spread, the steepest directions that remain are flattened, and each
output gets a step of its own. This changes the path, never the objective.
"""

import numpy as np
from numpy import ndarray
from scipy.linalg import eigh, qr

from .._trainer import Trainer
from ..algorithms._compression import mixing_pace
from ._columns import Columns
from ._kernels import Scaling
from ._losses import SQUARED_ERROR, curvatures, differentiate
from ._problem import LinearProblem

_SAMPLE_SIZE = 3000
_MOST_DIRECTIONS = 16
MOST_FOR_ALL_DIRECTIONS = 256
_POWER_ITERATIONS = 4
_LEAST_PULL = 0.03  # A curvature.
_CURVATURE_FLOOR = 0.02  # Of the mean. Noise moves rows out of the loss's flat parts.


class Curvature:
    """Holds the sample. With shards each rank has a part of it, and only sums travel.

    The sample holds all far rows, after the others. ``columns`` describes the others.
    Rows that are ``left_out`` of training are not in it.
    """

    def __init__(
        self,
        problem: LinearProblem,
        columns: Columns,
        trainer: Trainer,
        preconditions: bool,
        more_to_come: bool,
        far_rows: ndarray,
        left_out: ndarray,
    ) -> None:
        self._problem, self._columns, self._trainer = problem, columns, trainer
        self.preconditions = preconditions
        batches = problem.batches
        generator, n_local = np.random.default_rng([batches.seed, 2**31]), batches.n_local_rows
        n_taken = min(n_local, -(-_SAMPLE_SIZE * n_local // batches.n_rows))
        self.rows = np.sort(generator.choice(n_local, n_taken, replace=False))
        self.rows = np.setdiff1d(self.rows, np.append(far_rows, left_out))
        self.size, n_far = batches.pool(np.array([len(self.rows), len(far_rows)])).tolist()
        self._is_everything = self.size + n_far == batches.n_rows and not more_to_come
        # Slow mixing leaves each node more of its own noise, unless an average soon follows.
        self._pace = (
            1 if more_to_come or batches.nodes.count == 1 else mixing_pace(trainer.compression)
        )
        self._has_far_rows, self._far_rows, self._loss = n_far > 0, far_rows, problem.loss
        self._all_rows = np.concatenate([self.rows, far_rows])
        weights = problem.loss.weights
        self._weights = weights[self._all_rows, None] if len(weights) else 1.0
        self._X = problem.X[self._all_rows].astype(np.float64, copy=False)
        self._centre = problem.centre.astype(np.float64)
        if isinstance(self._X, ndarray):
            self._X -= self._centre
            self._centre = np.zeros_like(self._centre)
        self._penalty = np.append(np.full(len(self._centre), problem.l2), 0.0)

    def objective(self, parameters: ndarray) -> float:
        """Estimate the objective."""
        loss = self._problem.batches.pool(
            np.array([self._problem.summed_loss(parameters, self.rows)])
        )
        return float(loss[0]) / self.size + self._problem.penalty(parameters)

    def measure(self, parameters: ndarray, caution: float = 1.0) -> tuple[Scaling, float]:
        """Return a preconditioner for the neighbourhood of a model, and the step that suits it.

        A lower ``caution`` lets the step add more noise, but never makes it unstable.
        """
        problem, pool = self._problem, self._problem.batches.pool
        scores = self._times(parameters.reshape(problem.shape))
        h = curvatures(problem.loss, self._all_rows, scores)
        usual, far = np.split(h, [len(self.rows)])
        mean = np.maximum(pool(usual.sum(axis=0)) / self.size, 1e-12)
        usual += _CURVATURE_FLOOR * mean
        if len(far) and problem.loss.kind < SQUARED_ERROR:
            # The loss is flat far on the wrong side too, but there it pulls hard.
            slopes = scores[len(usual) :].copy()
            differentiate(problem.loss, self._far_rows, slopes)
            np.maximum(far, np.abs(slopes) / (1 + np.abs(scores[len(usual) :])), out=far)
        shares = np.full((len(h), 1), 1 / self.size)
        shares[len(usual) :] = 1 / problem.batches.n_rows
        # A far row's direction is flattened until the one batch that holds it cannot overshoot.
        cautious = np.vstack([usual / self.size, far * 2 / problem.batches.mean_size])
        diagonal, directions = problem.scaling.diagonal.astype(float), problem.scaling.directions
        if self.preconditions:
            diagonal, directions = self._whiten(cautious.mean(axis=1, keepdims=True), mean.mean())
        steps = self._stable_steps(h, shares, diagonal, directions, caution)
        step = float(steps.min())
        by_output = steps / step if self.preconditions else np.ones_like(steps)
        arrays = (
            np.ascontiguousarray(a, problem.X.dtype) for a in (diagonal, directions, by_output)
        )
        return Scaling(*arrays), step

    def ignore_far_rows(self, ignore: bool) -> None:
        """Give them no weight for now: until it is classified, a far row freezes its direction."""
        self._problem.loss = self._loss.without(self._far_rows) if ignore else self._loss

    def _times(self, theta: ndarray) -> ndarray:
        return self._X @ theta[:-1] + (theta[-1] - self._centre @ theta[:-1])

    def _hessian_times(self, h: ndarray, vectors: ndarray) -> ndarray:
        slopes = h * self._times(vectors)
        totals = slopes.sum(axis=0)
        product = np.vstack([self._X.T @ slopes - np.outer(self._centre, totals), totals])
        return self._problem.batches.pool(product) + self._penalty[:, None] * vectors

    def _whiten(self, h: ndarray, mean_h: float) -> tuple[ndarray, ndarray]:
        problem, columns = self._problem, self._columns
        n_parameters, batch_size = problem.shape[0], problem.batches.mean_size
        spread = columns.variance + (columns.mean - problem.centre) ** 2
        # A rare feature must not get so long a step that one row of a batch overshoots.
        damping = np.maximum(columns.reach**2 / max(batch_size, 64) - spread, 0)
        scale = mean_h * np.append(spread + damping, 1) + self._penalty
        diagonal = np.divide(1, scale, out=np.zeros_like(scale), where=scale > 1e-300)
        diagonal[:-1][spread == 0] *= problem.l2 > 0
        diagonal[-1] *= problem.fit_intercept

        # Applying the directions should cost about as much as a batch's gradient.
        work = batch_size * columns.n_stored / columns.n_rows
        affordable = max(
            int(work + 2**16 / problem.n_outputs) // n_parameters, 3 * (not problem.fit_intercept)
        )
        rank = (
            n_parameters
            if n_parameters <= min(2 * affordable, MOST_FOR_ALL_DIRECTIONS)
            else min(affordable, _MOST_DIRECTIONS)
        )
        rank = n_parameters if self._has_far_rows else rank
        if problem.l1 or rank < 3:  # The proximal step needs a diagonal.
            return diagonal, np.empty((0, n_parameters))

        root = np.sqrt(diagonal)[:, None]
        ridge = (mean_h * np.append(damping, 0) * diagonal + (diagonal == 0))[:, None]

        def scaled_hessian_times(vectors: ndarray) -> ndarray:
            return root * self._hessian_times(h, root * vectors) + ridge * vectors

        basis = np.eye(n_parameters, rank)
        if rank < n_parameters:
            basis = np.random.default_rng(0).standard_normal(basis.shape)
            for _ in range(2):
                basis = qr(scaled_hessian_times(basis), mode="economic", check_finite=False)[0]
        eigenvalues, vectors = eigh(basis.T @ scaled_hessian_times(basis), check_finite=False)
        # Neither rounding nor a sample's flattest directions can be trusted.
        eigenvalues = np.maximum(
            eigenvalues, eigenvalues[-1] * np.finfo(problem.X.dtype).eps ** 0.55
        )
        if not self._is_everything:
            eigenvalues += (rank / self.size) ** 2
        directions = root * (basis @ vectors) * np.sqrt(1 - eigenvalues[0] / eigenvalues)
        return diagonal / eigenvalues[0], directions.T[1:] / np.sqrt(eigenvalues[0])

    def _stable_steps(
        self, h: ndarray, shares: ndarray, diagonal: ndarray, directions: ndarray, caution: float
    ) -> ndarray:
        """Bound each output's step by its steepest direction, and by the noise of a batch."""
        problem, batches = self._problem, self._problem.batches
        gradients = np.random.default_rng(0).standard_normal(problem.shape)
        gradients *= np.divide(
            1, np.sqrt(diagonal), out=np.zeros_like(diagonal), where=diagonal > 0
        )[:, None]
        steepest = np.ones(problem.n_outputs)
        for _ in range(_POWER_ITERATIONS + 1):
            vectors = diagonal[:, None] * gradients - directions.T @ (directions @ gradients)
            steepest = np.sqrt(np.maximum((vectors * gradients).sum(axis=0), 1e-300))
            gradients = self._hessian_times(h * shares, vectors / steepest)

        squares = self._X**2 if isinstance(self._X, ndarray) else self._X.power(2)
        weighted_centre = diagonal[:-1] * self._centre
        lengths = squares @ diagonal[:-1] - 2 * (self._X @ weighted_centre)
        lengths += weighted_centre @ self._centre + diagonal[-1]
        lengths = np.maximum(lengths - (self._times(directions.T) ** 2).sum(axis=1), 0)
        noise = batches.pool(lengths @ (shares * h**2)) / batches.pool((shares * h).sum(axis=0))
        if problem.loss.kind < SQUARED_ERROR:
            # A rare class has little curvature, yet each of its rows pulls with full force.
            noise = np.maximum(
                noise, _LEAST_PULL * batches.pool(lengths @ (shares * self._weights))
            )
        # Gossip averages the noise of a few nodes; momentum adds it up over many steps.
        noise /= batches.mean_size * np.sqrt(batches.nodes.count) * (1 - self._trainer.momentum)
        noise /= self._pace
        bound = steepest / (0.75 * self._trainer.stability_limit) + 2 * caution * noise
        return 1 / np.maximum(batches.imbalance * bound, 1e-100)
