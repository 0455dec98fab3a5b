"""The objective of a linear model: mean loss + l2 |w|² / 2 + l1 |w|₁."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy import ndarray

from ...compute._threads import run_each, split_evenly, worthwhile_threads
from .._batches import Batches
from ._columns import for_kernels
from ._kernels import Scaling, node_gradients, sum_loss
from ._losses import Loss


@dataclass
class LinearProblem:
    """Parameters are a flattened matrix: a row for each feature, then the centred intercept."""

    X: Any
    loss: Loss
    n_outputs: int
    l1: float
    l2: float
    fit_intercept: bool
    centre: ndarray
    batches: Batches
    n_threads: int

    def __post_init__(self) -> None:
        n_features, dtype, n_own = self.X.shape[1], self.X.dtype, len(self.batches.nodes.own)
        self.shape = (n_features + 1, self.n_outputs)
        self.scaling = Scaling(
            np.append(np.ones(n_features), self.fit_intercept).astype(dtype),
            np.empty((0, n_features + 1), dtype),
            np.ones(self.n_outputs, dtype),
        )
        self._rows = for_kernels(self.X)
        self._batch_size = self.batches.mean_size
        per_node = self._batch_size * self.X.size / max(self.X.shape[0], 1) + n_features
        work = int(n_own * per_node * (7 + self.n_outputs))
        self._parts = split_evenly(
            n_own, max(1, min(n_own, worthwhile_threads(work // 2, self.n_threads)))
        )

    def pack(self, coefficients: ndarray, intercept: ndarray) -> ndarray:
        """Make parameters from a model in the user's terms."""
        centred = intercept + coefficients.astype(np.float64) @ self.centre
        return np.vstack([coefficients.T, centred]).astype(self.X.dtype).ravel()

    def unpack(self, parameters: ndarray) -> tuple[ndarray, ndarray]:
        """Return the coefficients, one row an output, and the intercepts."""
        theta = parameters.reshape(self.shape)
        intercept = theta[-1] - self.centre.astype(np.float64) @ theta[:-1]
        return theta[:-1].T.copy(), intercept.astype(theta.dtype)

    def without_coefficients(self, parameters: ndarray) -> ndarray:
        """Keep only the intercepts."""
        return parameters * (np.arange(len(parameters)) >= len(parameters) - self.n_outputs)

    def gradients(
        self, x: ndarray, order: ndarray, starts: ndarray, ends: ndarray, out: ndarray
    ) -> ndarray:
        thetas, out = x.reshape(-1, *self.shape), out.reshape(-1, *self.shape)
        losses = np.empty(len(x))
        objective = self._rows, self.centre, self.loss, self.l2, self.scaling

        def evaluate(part: slice) -> None:
            batches = self._batch_size, order, starts[part], ends[part]
            node_gradients(objective, batches, thetas[part], out[part], losses[part])

        run_each(evaluate, self._parts)
        return losses

    def start_epoch(self, epoch: int) -> None:
        """Do nothing: the gradients are not random."""

    def units(self) -> ndarray:
        """Take them from the preconditioner, which knows the features' scales."""
        diagonal = self.scaling.diagonal
        return np.sqrt(np.where(diagonal > 0, diagonal, 1)).repeat(self.n_outputs)

    def after_step(self, x: ndarray, step_size: float) -> None:
        """Take the L1 penalty's proximal step, for which the preconditioner is diagonal."""
        if self.l1:
            coefficients = x.reshape(-1, *self.shape)[:, :-1]
            limits = np.outer(
                self.scaling.diagonal[:-1], step_size * self.l1 * self.scaling.by_output
            )
            coefficients -= coefficients.clip(-limits, limits)

    def constrain(self, x: ndarray) -> None:
        """Do nothing: any coefficients are allowed."""

    def penalty(self, parameters: ndarray) -> float:
        w = parameters[: -self.n_outputs].astype(np.float64, copy=False)
        return float(self.l2 * (w @ w) / 2 + (self.l1 and self.l1 * np.abs(w).sum()))

    def summed_loss(
        self, parameters: ndarray, rows: ndarray, gradient: ndarray | None = None
    ) -> float:
        """Sum the loss over some of this rank's rows, and add its gradient to ``gradient``."""
        theta = parameters.reshape(self.shape)
        out = theta[:0].copy() if gradient is None else gradient.reshape(self.shape)
        return sum_loss(self._rows, self.centre, self.loss, rows, theta, out)

    def objective(self, parameters: ndarray, gradients: ndarray | None = None) -> float:
        """Evaluate all rows. Each own node adds its rows' gradient to its row of ``gradients``."""
        bounds, losses = self.batches.bounds, np.empty(len(self.batches.nodes.own))

        def evaluate(part: slice) -> None:
            for i in range(part.start, part.stop):
                rows = np.arange(bounds[0, i], bounds[-1, i])
                losses[i] = self.summed_loss(
                    parameters, rows, None if gradients is None else gradients[i]
                )

        run_each(evaluate, self._parts)
        return float(self.batches.nodes.total(losses)) / self.batches.n_rows + self.penalty(
            parameters
        )

    def sparsify(self, parameters: ndarray, step_size: float) -> ndarray:
        """Take one proximal step on all rows, to restore the zeros that averaging blurs."""
        nodes = self.batches.nodes
        gradients = np.zeros((len(nodes.own), len(parameters)), parameters.dtype)
        self.objective(parameters, gradients)
        theta = parameters.reshape(self.shape)
        gradient = nodes.average(gradients).reshape(self.shape) * (
            nodes.count / self.batches.n_rows
        )
        gradient[:-1] += self.l2 * theta[:-1]
        theta = (
            theta - np.outer(self.scaling.diagonal, step_size * self.scaling.by_output) * gradient
        )
        self.after_step(theta, step_size)
        return theta.ravel()
