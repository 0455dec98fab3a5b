"""The objective of a linear model: mean loss + l2 |w|² / 2 + l1 |w|₁."""

from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray
from scipy.optimize import brentq

from ...compute._threads import run_each, split_evenly, worthwhile_threads
from .._batches import Batches
from ._kernels import sum_nodes
from ._losses import CAPPED, CURVATURE, EXACT, N_SUMS, ROUNDED, SCORES, SLACK, Loss, differentiate
from ._rows import Scales, for_kernels, sample_rows

_SQUARED_DISTANCE = N_SUMS


_LENGTHS = np.array([0, 0.25, 1, 1.6, 2.4])


class Point(NamedTuple):
    """What one pass over the rows tells about some parameters."""

    theta: ndarray
    gradient: ndarray  # Without the L1 penalty's.
    bends: ndarray  # Each own row's summed curvature.
    mean_bend: float
    squared_distance: float  # Of the nodes, whose numbers travel in the same sum.
    value: float  # What steps lower: with rounded corners, and with a stream's past.
    objective: float
    slack: float
    scale: float  # What ``tol`` is a share of.


@dataclass
class Objective:
    """Each node sums over its own rows, and the nodes' sums are added in their order."""

    X: Any
    loss: Loss
    scales: Scales
    l1: float
    l2: float
    fit_intercept: bool
    batches: Batches
    n_stored: int  # Values of X, on all ranks.
    n_outputs: int
    n_threads: int
    past: Any = None  # Of a stream; see ``Past``.

    def __post_init__(self) -> None:
        batches, self.nodes = self.batches, self.batches.nodes
        self.rows, self.n_features = for_kernels(self.X), self.X.shape[1]
        self.order, self.starts, self.ends = batches.deal()
        n_threads = worthwhile_threads(4 * self.X.size * self.n_outputs, self.n_threads)
        self.parts = split_evenly(len(self.starts), max(1, min(len(self.starts), n_threads)))

    @property
    def share(self) -> float:
        """Of one row, in the mean."""
        return 1 / (self.batches.n_rows + (self.past.n_rows if self.past else 0))

    def sum_batches(self, batches: Any, thetas: ndarray, out: ndarray, bends: ndarray) -> None:
        """Run ``sum_nodes``."""
        sum_nodes((self.rows, self.scales, self.loss), batches, thetas, out, bends)

    def by_row(self, rows: ndarray, theta: ndarray, kind: int | None = None) -> ndarray:
        """Return bends, or for the kind SCORES scores. ``rows`` may have a row for each node."""
        loss, size = self.loss if kind is None else self.loss._replace(kind=kind), rows.shape[-1]
        model, order = (self.rows, self.scales, loss), rows.ravel()
        bends = np.empty((rows.size, theta.shape[1]))

        def work(part: slice) -> None:
            starts = size * np.arange(part.start, part.stop)
            sum_nodes(
                model,
                (order, starts, starts + size),
                theta[None],
                np.empty((len(starts), 0)),
                bends,
            )

        run_each(work, self.parts if rows.ndim > 1 else [slice(0, 1)])
        return bends.reshape(*rows.shape, theta.shape[1])

    def evaluate(self, parameters: ndarray, distances: Any = None) -> Point:
        """Take a pass over the rows, and the one global sum of an epoch."""
        theta = parameters.astype(float, copy=False).reshape(self.n_features + 1, -1)
        bends = np.zeros((len(self.order), 1))

        def fill(part: slice, out: ndarray) -> None:
            self.sum_batches(
                (self.order, self.starts[part], self.ends[part]), theta[None], out, bends
            )
            out[:, _SQUARED_DISTANCE] = 0 if distances is None else distances[part]

        totals = self.nodes.average_of(fill, N_SUMS + 1 + theta.size, self.parts)
        totals *= self.nodes.count * self.share
        gradient, w = totals[N_SUMS + 1 :].reshape(theta.shape), theta[:-1].ravel()
        penalty = (self.l2 and self.l2 * (w @ w) / 2) + (self.l1 and self.l1 * np.abs(w).sum())
        value = totals[ROUNDED] + penalty
        if self.past:
            value, gradient = value + self.past.value(theta), gradient + self.past.gradient(theta)
        gradient[:-1] += self.l2 * theta[:-1]
        gradient[-1] *= self.fit_intercept
        objective = totals[EXACT] / (self.share * self.batches.n_rows) + penalty
        numbers = np.array([value, objective, totals[SLACK], totals[CAPPED] + penalty])
        distance = totals[_SQUARED_DISTANCE] / (self.share * self.nodes.count)
        numbers = self.nodes.comm.follow_first(numbers).tolist()
        return Point(theta, gradient, bends.ravel(), totals[CURVATURE], distance, *numbers)

    def guess_length(
        self, point: Point, direction: ndarray, rows: ndarray, weights: ndarray
    ) -> float:
        """Find where the slope along a direction ends, if it changes as on the nodes' samples."""
        scores, change = (self.by_row(rows, matrix, SCORES) for matrix in (point.theta, direction))
        slopes = scores[:, None] + _LENGTHS[:, None, None] * change[:, None]
        bends, sums = np.empty((len(_LENGTHS) * rows.shape[1], 1)), np.zeros(N_SUMS)
        for own, at in zip(np.tile(rows, len(_LENGTHS)), slopes, strict=True):
            differentiate(self.loss, own, at.reshape(len(own), -1), bends, sums)
        slopes *= (weights[..., None] * change)[:, None]
        curve = self.nodes.total(slopes.sum(axis=(2, 3)))
        curve += np.vdot(point.gradient, direction) - curve[0]
        curve += _LENGTHS * (self.l2 * np.vdot(direction[:-1], direction[:-1]))
        return self.nodes.comm.follow_first(float(np.interp(0, curve[1:], _LENGTHS[1:])))

    def search(self, theta: ndarray, direction: ndarray, leeway: float) -> float:
        """Return about the best length up to 1, by the slope, which keeps more digits."""
        rows = np.arange(self.X.shape[0])
        scores, change = (self.by_row(rows, matrix, SCORES) for matrix in (theta, direction))
        bends, sums = np.empty((len(rows), 1)), np.zeros(N_SUMS)

        def slope(length: float) -> float:
            slopes, at = scores + length * change, theta + length * direction
            differentiate(self.loss, rows, slopes, bends, sums)
            of_loss = self.share * self.batches.pool(np.array([np.vdot(slopes, change)]))[0]
            signs = np.sign(np.where(at, at, direction))[:-1] if self.l1 else 0
            of_penalty = np.vdot(self.l2 * at[:-1] + self.l1 * signs, direction[:-1])
            of_past = np.vdot(self.past.gradient(at), direction) if self.past else 0
            return self.nodes.comm.follow_first(float(of_loss + of_penalty + of_past))

        if not (first := slope(0)) < 0:
            return 0.0

        @cache
        def outside(length: float) -> float:  # Is 0 where the slope is flat enough.
            found = slope(length) if length else first
            return 0.0 if 20 * leeway * first < found < -leeway * first else min(found, 1e300)

        return (
            brentq(outside, 0, 1, xtol=1e-300, maxiter=200, disp=False) if outside(1) > 0 else 1.0
        )

    def measure_residuals(self, theta: ndarray) -> float:
        """Estimate their standard deviation from the median size of those that are not 0."""
        rows = sample_rows(self.loss.weights, self.X.shape[0], 4096)
        sizes = np.abs(self.by_row(rows, theta, SCORES).ravel() - self.loss.targets[rows])
        sizes = sizes[sizes > 0]
        total, count = self.batches.pool(
            np.array([np.log(np.median(sizes)), 1]) * len(sizes) if len(sizes) else np.zeros(2)
        )
        return self.nodes.comm.follow_first(float(np.exp(total / count) / 0.6745) if count else 1.0)
