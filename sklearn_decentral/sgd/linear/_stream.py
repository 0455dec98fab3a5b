"""What ``partial_fit`` remembers of earlier rows: their loss, as a quadratic round the model."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy import ndarray

from ._curvature import Curvature, Shape, choose_shape
from ._losses import HINGE, SQUARED_ERROR
from ._objective import Objective, Point
from ._rows import Scales, for_kernels, measure_norms

_BUDGET, _USUAL_ROWS = 2e8, 1000  # Multiply-adds that measure a call's curvature, and on what.


@dataclass
class Past:
    """Its terms are in the units of the call's objective, to which it adds ``n_rows``."""

    n_rows: float
    theta: ndarray
    slopes: ndarray
    curvature: Curvature
    shape: Shape
    anchor: ndarray  # A diagonal that holds a call near the model, as made-up rows would.

    @classmethod
    def recall(
        cls, stream: dict[str, Any], objective: Objective, theta: ndarray, weight: float
    ) -> Self:
        """Early rows count for less, since they were seen from a poorer model."""
        n_rows, n_outputs = stream["n_rows"] / 2, theta.shape[1]
        shape = choose_shape(objective, n_outputs, _BUDGET, most_rows=_USUAL_ROWS)
        if shape.n_features < objective.n_features:  # The block could not keep its features.
            shape = Shape(0, 1, n_outputs)
        features = np.arange(shape.n_features)
        slopes, matrices, diagonal = stream.get("quadratic", [None] * 3)
        if np.shape(matrices) != (shape.n_matrices, shape.size, shape.size):  # As after ``fit``.
            spreads = objective.scales.spreads
            matrix = np.diag(spreads[np.append(features, -1)].repeat(shape.n_tied))
            slopes, matrices = np.zeros_like(theta), np.array([matrix] * shape.n_matrices)
            diagonal = spreads[: len(spreads) * (shape.n_features < objective.n_features)]
        share = n_rows / (n_rows + objective.batches.n_rows)
        curvature = Curvature(features, share * matrices, share * diagonal)
        # Only the squared loss is its own quadratic; another forgets the rows that it fits well.
        is_whole = objective.loss.kind == SQUARED_ERROR and not len(diagonal)
        total, anchor = n_rows + objective.batches.n_rows, objective.scales.spreads
        if not is_whole:
            anchor = total**0.5 * anchor + np.append(objective.scales.sizes**2, 1)
        return cls(
            n_rows, theta, share * slopes, curvature, shape, anchor[:, None] * weight / total
        )

    def summarize(self, point: Point, curvature: Curvature, objective: Objective) -> list[ndarray]:
        """Return the next call's quadratic. Only a faithful one can finish what this call left."""
        slopes = point.gradient - self.anchor * (point.theta - self.theta)
        if not curvature.is_exact or objective.loss.kind == HINGE:
            slopes = np.vstack([slopes[:-1].clip(-objective.l1, objective.l1), 0 * slopes[-1]])
        slopes[:-1] -= objective.l2 * point.theta[:-1]
        return [slopes, curvature.matrices, curvature.diagonal]

    def gradient(self, theta: ndarray) -> ndarray:
        move = theta - self.theta
        return self.slopes + self.curvature.times(move) + self.anchor * move

    def value(self, theta: ndarray) -> float:
        return float(np.vdot(self.slopes + self.gradient(theta), theta - self.theta)) / 2

    def add_to(self, new: Curvature) -> Curvature:
        old = self.curvature
        return new._replace(
            matrices=new.matrices + old.matrices, diagonal=new.diagonal + old.diagonal
        )


def weaken_far_rows(X: Any, weights: ndarray, scales: Scales) -> ndarray:
    """Return weights under which no row can hold a stream in place for good."""
    norms = measure_norms(for_kernels(X), np.arange(X.shape[0]), scales, 1 / scales.spreads)
    far = 400 * (len(scales.seen) + 64)
    if not (norms > far).any():
        return weights
    return np.minimum(far / norms, 1) ** 2 * (weights if len(weights) else 1)
