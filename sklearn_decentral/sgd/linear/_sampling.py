"""Samples of each node's rows that stand for its Hessian: rows are taken by their leverage."""

import math
from itertools import chain
from typing import Any

import numpy as np
from numpy import ndarray

from ...compute._simd import kernel, summing_kernel
from ...compute._threads import run_each
from ._objective import Objective, Point
from ._rows import GOLDEN, add_moments, measure_norms

_WALL = 50  # Times the curvature that a feature's usual values give it.


class Sampler:
    """Knows the features' moments where rows count by their curvature, and the rows' norms in them.

    A feature has a wall if a few far values give it its curvature, so that a tiny move makes their
    loss soar. While a wall fades, it hides how far the model could move.
    """

    def __init__(self, objective: Objective) -> None:
        self._objective, self._norms = objective, np.empty(len(objective.order))
        self.means = self.squares = np.zeros(objective.n_features + 1)
        self.walls, self.has_fading_walls = np.empty(0, int), False
        self.measured: Point | None = None
        self.is_stale = True

    def follow(self, point: Point) -> None:
        """Measuring takes two passes, so it waits until the curvature may have changed much."""
        scales, change = self._objective.scales, 1 if len(self.walls) else 4
        bend, self.has_fading_walls = self.measured.mean_bend if self.measured else 0.0, False
        if not self.is_stale and bend / change <= point.mean_bend <= bend * change:
            return
        before = self.squares[self.walls] * bend
        self._measure(point)
        fading = self.walls[~(self.squares[self.walls] * point.mean_bend >= 0.8 * before)]
        walls = scales.seen[self.squares[scales.seen] > _WALL * scales.spreads[scales.seen]]
        self.has_fading_walls = len(fading) > 0 or not set(walls) <= set(self.walls)
        self.walls, self.measured, self.is_stale = np.union1d(walls, fading), point, False

    def state(self) -> list[Any]:
        return [self.measured.theta, self.walls.tolist()] if self.measured else []

    def restore(self, state: list[Any]) -> None:
        if state:
            self.measured, self.is_stale = self._objective.evaluate(state[0].fetch()), False
            self.walls = np.array(state[1], int)
            self._measure(self.measured)

    def _measure(self, point: Point) -> None:
        objective, bend = self._objective, point.mean_bend or 1
        X, scales, order, nodes = objective.rows, objective.scales, objective.order, objective.nodes
        places = list(map(slice, objective.starts, objective.ends))

        def fill(part: slice, out: ndarray) -> None:
            out[:] = 0
            for own, row in zip(places[part], out, strict=True):
                weights = point.bends[own] * (objective.share * nodes.count / bend)
                add_moments(X, order[own], weights, scales, row.reshape(-1, 2))

        moments = nodes.average_of(fill, 2 * len(self.means), objective.parts)
        self.means, self.squares = moments.reshape(-1, 2).T
        self.means *= objective.fit_intercept and not objective.past
        self.variances = np.maximum(self.squares - self.means**2, 1e-10 * self.squares)
        self._widest = np.empty(0, int)
        units = 1 / (self.squares[:-1] + (objective.l2 / bend + 1e-307))
        norms = run_each(
            lambda part: [measure_norms(X, order[own], scales, units) for own in places[part]],
            objective.parts,
        )
        self._norms = np.concatenate([np.empty(0), *chain(*norms)])

    def find_widest(self, n: int) -> ndarray:
        """Return the features that have the most curvature for their size."""
        if len(self._widest) != n:
            ranks = self.variances[:-1] / self._objective.scales.sizes**2
            widest = np.sort(np.argpartition(-ranks, n)[:n])
            self._widest = self._objective.nodes.comm.follow_first(widest)
        return self._widest

    def sample(self, point: Point, fill: Any, shape: Any, turn: int, *more: Any) -> ndarray:
        """Return for each slot of each node a row, its weight, and its weighted bends.

        ``fill`` is one of the kernels below. They give a slot a row's place and weight, once at
        every whole number that the rows' summed chances pass. A ``turn`` shifts those.
        """
        objective, n_outputs = self._objective, point.theta.shape[1]
        slots, ends = np.zeros((len(objective.ends), *shape, 2)), objective.ends
        first = objective.batches.seed % 1_000_003 + turn * objective.nodes.count
        offsets = (first + np.array(objective.nodes.own)) * GOLDEN % 1
        importance, starts = point.bends * self._norms, objective.starts
        run_each(
            lambda i: fill(importance, starts[i], ends[i], offsets[i], slots[i], *more),
            objective.parts,
        )
        places, weights = slots.reshape(len(slots), math.prod(shape), 2).transpose(2, 0, 1)
        out = np.zeros((*places.shape, 2 + n_outputs))
        if len(objective.order):
            out[..., 0] = rows = objective.order[places := places.astype(int)]
            bends = (
                point.bends[places, None] if n_outputs == 1 else objective.by_row(rows, point.theta)
            )
            out[..., 1] = objective.share * weights
            out[..., 2:] = bends * out[..., 1:2]
        return out


@summing_kernel
def _find_level(importance: ndarray, n_wanted: float) -> float:
    """Return about the level at which ``min(importance / level, 1)`` sums to the number wanted."""
    level = np.inf
    while n_wanted < len(importance):
        n_above, below = 0.0, 0.0
        for value in importance:
            n_above += 1.0 if value >= level else 0.0
            below += 0.0 if value >= level else value
        before, level = level, below / (n_wanted - n_above)
        if not 0 < level < 0.8 * before:
            return level if 0 <= level < before else before
    return 0.0


@kernel
def pick_rows(
    importance: ndarray, starts: ndarray, ends: ndarray, offsets: ndarray, out: ndarray
) -> None:
    """Fill each node's slots with distinct rows."""
    for node in range(len(out)):
        own, position, n = importance[starts[node] : ends[node]], offsets[node], 0
        inverse = 1 / _find_level(own, out.shape[1] - 1)
        for i, value in enumerate(own):
            chance = min(value * inverse, 1.0) if value > 0 else 0.0
            position += chance
            if position >= 1 and n < out.shape[1]:
                out[node, n, 0], out[node, n, 1] = starts[node] + i, 1 / chance
                position, n = position - 1, n + 1


@kernel
def draw_rows(
    importance: ndarray, starts: ndarray, ends: ndarray, offsets: ndarray, out: ndarray, n_even: int
) -> None:
    """Fill each node's batches. No row is drawn more than about once in ``n_even`` times."""
    _, n_steps, batch_size, _ = out.shape
    for node in range(len(out)):
        own, position, n = importance[starts[node] : ends[node]], offsets[node], 0
        level = max(_find_level(own, n_even), 1e-200)
        rate = n_steps * batch_size / (_sum_up_to(own, level) or np.inf)
        for i, value in enumerate(own):
            position += min(value, level) * rate
            while position >= 1 and n < n_steps * batch_size:
                slot = out[node, n % n_steps, n // n_steps]  # Dealt like cards.
                slot[0], slot[1] = starts[node] + i, n_steps / (min(value, level) * rate)
                position, n = position - 1, n + 1


@summing_kernel
def _sum_up_to(values: ndarray, limit: float) -> float:
    total = 0.0
    for value in values:
        total += value if value < limit else limit
    return total
