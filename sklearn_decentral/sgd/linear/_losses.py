"""Losses of linear models, as functions of the scores.

Scores have one column for regression and for two classes, and otherwise one a class. A target is a
value or a class's number. Hinge losses take each class against the rest.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy import ndarray
from scipy.special import expit, softmax

from ...compute._simd import kernel, summing_kernel

LOG, HINGE, SQUARED_HINGE, SQUARED_ERROR, HUBER = range(5)
CLASSIFICATION = {"log_loss": LOG, "hinge": HINGE, "squared_hinge": SQUARED_HINGE}
REGRESSION = {"squared_error": SQUARED_ERROR, "huber": HUBER}

_SERIES = tuple(1 / math.factorial(n) for n in range(14, -1, -1))


class Loss(NamedTuple):
    """A loss, with the targets and weights of this rank's rows."""

    kind: int
    epsilon: float
    targets: ndarray
    weights: ndarray  # Empty if all are 1.

    def without(self, rows: ndarray) -> "Loss":
        """Give some rows no weight."""
        if not len(rows):
            return self
        weights = self.weights.copy() if len(self.weights) else np.ones(len(self.targets))
        weights[rows] = 0
        return self._replace(weights=weights)


@kernel
def differentiate(loss: Loss, rows: ndarray, scores: ndarray) -> float:
    """Replace the scores of ``rows`` by the weighted loss's derivatives, and return its sum."""
    total, n_outputs = 0.0, scores.shape[1]
    if loss.kind == LOG and n_outputs > 1:
        return _differentiate_softmax(loss, rows, scores)
    for i in range(len(rows)):
        target = loss.targets[rows[i]]
        weight = loss.weights[rows[i]] if len(loss.weights) else 1.0
        for k in range(n_outputs):
            if loss.kind >= SQUARED_ERROR:
                residual = slope = scores[i, k] - target
                if loss.kind == HUBER:
                    slope = min(max(residual, -loss.epsilon), loss.epsilon)
                value = slope * (residual - slope / 2)
            else:
                sign = 2.0 * (target == (k if n_outputs > 1 else 1)) - 1.0
                margin = sign * scores[i, k]
                if loss.kind == LOG:
                    odds = math.exp(max(-abs(margin), -50))
                    value = math.log(1 + odds) + max(-margin, 0.0)
                    slope = -sign * (odds if margin > 0 else 1.0) / (1 + odds)
                else:
                    shortfall = max(1 - margin, 0.0)
                    value = shortfall if loss.kind == HINGE else shortfall**2
                    slope = -sign * (shortfall > 0 if loss.kind == HINGE else 2 * shortfall)
            total += weight * value
            scores[i, k] = weight * slope
    return total


@summing_kernel
def _differentiate_softmax(loss: Loss, rows: ndarray, scores: ndarray) -> float:
    total, n_outputs = 0.0, scores.shape[1]
    for i in range(len(rows)):
        top = scores[i, 0]
        for k in range(n_outputs):
            top = max(top, scores[i, k])
        for k in range(n_outputs):
            scores[i, k] -= top
        weight = loss.weights[rows[i]] if len(loss.weights) else 1.0
        total -= weight * scores[i, int(loss.targets[rows[i]])]
    _exponentiate(scores.reshape(-1))
    for i in range(len(rows)):
        weight, partition = loss.weights[rows[i]] if len(loss.weights) else 1.0, 0.0
        for k in range(n_outputs):
            partition += scores[i, k]
        total += weight * math.log(partition)
        for k in range(n_outputs):
            scores[i, k] *= weight / partition
        scores[i, int(loss.targets[rows[i]])] -= weight
    return total


@summing_kernel
def _exponentiate(values: ndarray) -> None:
    """Take exp of numbers up to 0, as a series squared six times. Unlike exp, that vectorizes."""
    for i in range(len(values)):
        x, y = (-50 if values[i] < -50 else np.float64(values[i])) / 64, 0.0  # No slow subnormals.
        for coefficient in _SERIES:
            y = y * x + coefficient
        for _ in range(6):
            y *= y
        values[i] = y


def curvatures(loss: Loss, rows: ndarray, scores: ndarray) -> ndarray:
    """Return the weighted second derivatives, or stand-ins where the loss has corners."""
    targets, n_outputs = loss.targets[rows, None], scores.shape[1]
    if loss.kind == LOG:
        probabilities = softmax(scores, axis=1) if n_outputs > 1 else expit(scores)
        result = probabilities * (1 - probabilities)
    elif loss.kind == SQUARED_ERROR:
        result = np.ones(scores.shape)
    elif loss.kind == HUBER:  # That of the parabola which touches the loss from above.
        result = loss.epsilon / np.maximum(np.abs(scores - targets), loss.epsilon)
    else:
        margins = np.where(
            targets == (np.arange(n_outputs) if n_outputs > 1 else 1), scores, -scores
        )
        near_corner = expit(4 * (1.5 - margins))
        result = (
            2 * near_corner
            if loss.kind == SQUARED_HINGE
            else near_corner / np.maximum(1 - margins, 1)
        )
    return result * loss.weights[rows, None] if len(loss.weights) else result
