"""Losses of linear models, as functions of the scores.

Scores have one column for regression and for two classes, and otherwise one a class. A target is a
value or a class's number. Hinge losses take each class against the rest.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy import ndarray

from ...compute._elementary import exp, log1p
from ...compute._simd import inlined, kernel, summing_kernel

LOG, HINGE, SQUARED_HINGE, SQUARED_ERROR, HUBER, SCORES = range(6)
CLASSIFICATION = {"log_loss": LOG, "hinge": HINGE, "squared_hinge": SQUARED_HINGE}
REGRESSION = {"squared_error": SQUARED_ERROR, "huber": HUBER}
# Sums over rows: the loss with its corners rounded, and as it is; the duality gap that rounding
# leaves; the loss with no row counting for more than the cap; and the curvature.
ROUNDED, EXACT, SLACK, CAPPED, CURVATURE, N_SUMS = range(6)


class Loss(NamedTuple):
    """A loss, with the targets and weights of this rank's rows."""

    kind: int
    targets: ndarray
    weights: ndarray  # Empty if all are 1.
    epsilon: float = 0.0
    width: float = 0.0  # Over which the corners of the hinge and Huber losses are rounded.
    cap: float = math.inf


@kernel
def differentiate(
    loss: Loss, rows: ndarray, scores: ndarray, bends: ndarray, sums: ndarray
) -> None:
    """Replace the scores of ``rows`` by the weighted loss's slopes, and add to the ``sums``.

    ``bends`` gets each score's curvature, or with one column their sum. The softmax's is
    ``diag(b) - outer(b, b) / sum(b)``, and it gets b. For the kind SCORES it gets the scores.
    """
    n_outputs, last = scores.shape[1], bends.shape[1] - 1
    if loss.kind == LOG and n_outputs > 1:
        return _differentiate_softmax(loss, rows, scores, bends, sums)
    if loss.kind == LOG:
        return _differentiate_logistic(loss, rows, scores.reshape(-1), bends.reshape(-1), sums)
    for i in range(len(rows)):
        target, weight = loss.targets[rows[i]], loss.weights[rows[i]] if len(loss.weights) else 1.0
        bends[i, 0] = 0
        for k in range(n_outputs):
            score = scores[i, k] if weight else 0.0  # A placeholder's could overflow.
            if loss.kind < SQUARED_ERROR:
                sign = 2.0 * (target == (k if n_outputs > 1 else 1)) - 1.0
                rounded, exact, slack, slope, bend = _classify(loss, sign * score)
                slope *= sign
            else:
                rounded, exact, slack, slope, bend = _regress(
                    loss, score - target if weight else 0.0
                )
            scores[i, k], bend = weight * slope, score if loss.kind == SCORES else weight * bend
            bends[i, min(k, last)] = bend if last else bends[i, 0] + bend
            sums[ROUNDED] += weight * rounded
            sums[EXACT] += weight * exact
            sums[SLACK] += weight * slack
            sums[CAPPED] += weight * min(exact, loss.cap)
            sums[CURVATURE] += bend


@inlined
def _classify(loss: Loss, margin: float) -> tuple[float, ...]:
    """Return the rounded and the exact loss, the slack, the slope and the curvature."""
    short = max(1 - margin, 0.0)
    if loss.kind == SQUARED_HINGE:
        return short**2, short**2, 0.0, -2 * short, 2.0 * (short > 0)
    if not loss.width:
        return short, short, 0.0, -1.0 * (short > 0), 0.0
    # A hyperbola, as in interior-point methods: its curvature shows a corner from afar.
    radius = math.hypot(1 - margin, loss.width / 2)
    extra = loss.width**2 / 8 / (radius + abs(1 - margin))
    pull = (short + extra) / radius
    return (
        short + extra,
        short,
        abs(1 - margin) * extra / radius,
        -pull,
        loss.width**2 / 8 / radius**3,
    )


@inlined
def _regress(loss: Loss, residual: float) -> tuple[float, ...]:
    if loss.kind != HUBER:
        return residual**2 / 2, residual**2 / 2, 0.0, residual, 1.0
    bend, clipped = loss.epsilon / loss.width, min(max(residual, -loss.epsilon), loss.epsilon)
    inner = min(max(residual, -loss.width), loss.width)
    slope, exact = bend * inner, clipped * (residual - clipped / 2)
    slack = (clipped - slope) * (residual - (clipped + slope) / 2)
    return slope * (residual - inner / 2), exact, slack, slope, bend * (inner == residual)


@summing_kernel
def _differentiate_softmax(
    loss: Loss, rows: ndarray, scores: ndarray, bends: ndarray, sums: ndarray
) -> None:
    total, n_outputs = 0.0, scores.shape[1]
    for i in range(len(rows)):
        weight, top = loss.weights[rows[i]] if len(loss.weights) else 1.0, scores[i, 0]
        for k in range(n_outputs):
            top = max(top, scores[i, k])
        for k in range(n_outputs):
            scores[i, k] = scores[i, k] - top if weight else 0.0
        total -= weight * scores[i, int(loss.targets[rows[i]])]
    flat = scores.reshape(-1)
    for n in range(len(flat)):
        flat[n] = exp(flat[n])
    for i in range(len(rows)):
        weight, partition, squares = loss.weights[rows[i]] if len(loss.weights) else 1.0, 0.0, 0.0
        for k in range(n_outputs):
            partition += scores[i, k]
            squares += scores[i, k] * scores[i, k]
        total += weight * math.log(partition)
        share = weight / partition
        for k in range(n_outputs):
            scores[i, k] *= share
        bends[i, 0] = weight * max(1 - squares / partition**2, 0.0)
        sums[CURVATURE] += bends[i, 0]
        for k in range(n_outputs if bends.shape[1] > 1 else 0):
            bends[i, k] = scores[i, k]
        scores[i, int(loss.targets[rows[i]])] -= weight
    for which in (ROUNDED, EXACT, CAPPED):
        sums[which] += total


@summing_kernel
def _differentiate_logistic(
    loss: Loss, rows: ndarray, scores: ndarray, bends: ndarray, sums: ndarray
) -> None:
    signs, weights, total, curvature = np.empty(len(rows)), bends, 0.0, 0.0
    for i, row in enumerate(rows.view(np.uint64)):
        signs[i], weights[i] = (
            2 * loss.targets[row] - 1,
            loss.weights[row] if len(loss.weights) else 1.0,
        )
    for i in range(len(rows)):
        margin = signs[i] * scores[i] if weights[i] else 0.0
        odds = exp(-abs(margin))
        larger = weights[i] / (1 + odds)
        total += weights[i] * (log1p(odds) + (0.0 if margin > 0 else -margin))
        scores[i], bends[i] = (
            -signs[i] * larger * (odds if margin > 0 else 1.0),
            odds * larger / (1 + odds),
        )
        curvature += bends[i]
    sums[CURVATURE] += curvature
    for which in (ROUNDED, EXACT, CAPPED):
        sums[which] += total
