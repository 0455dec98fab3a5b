"""WordRank's objective, the sum of r·rho((R + beta) / alpha), and the exact rank bounds R."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy import ndarray
from scipy.linalg import toeplitz
from scipy.special import logit

from ...compute._simd import inlined, kernel

LOSSES = ("hinge", "logistic")
TRANSFORMS = {
    "identity": lambda x: x,
    "log": lambda x: np.log2(1 + x),
    "log_dcg": lambda x: 1 - 1 / np.log2(2 + x),
    "log_t": lambda x: 2 * (1 - 1 / np.sqrt(x)),
}

_SCORES_AT_ONCE = 1 << 23
_GRID_STEP, _MOST_GRID_POINTS = 1 / 8, 2048


class Objective(NamedTuple):
    """The loss and rho, by their place in LOSSES and TRANSFORMS; alpha and beta."""

    loss: int
    transform: int
    scale: float
    offset: float

    @property
    def unit(self) -> float:
        """About how far apart this loss drives the scores, where the hinge takes 1."""
        return 1.0 if LOSSES[self.loss] == "hinge" else 2.5

    def rho(self, ranks: ndarray) -> ndarray:
        """Return what each rank bound costs."""
        return list(TRANSFORMS.values())[self.transform]((ranks + self.offset) / self.scale)

    def margins(self, n: int) -> ndarray:
        """Return margins m whose hinges max(0, m - x) average to the loss.

        The logistic loss is the hinge with a margin that has the logistic distribution.
        """
        if LOSSES[self.loss] == "hinge":
            return np.ones(n, np.float32)
        return (logit((np.arange(n) + 0.5) / n) / np.log(2)).astype(np.float32)


@inlined
def slope(objective: Objective, rank: float) -> float:
    """Return the derivative of rho at 1 / xi = (R + beta) / alpha, up to a constant factor."""
    x = rank + objective.offset
    if objective.transform == 0:
        return 1.0
    if objective.transform == 1:
        return 1 / (objective.scale + x)
    if objective.transform == 2:
        return 1 / ((2 * objective.scale + x) * np.log(2 + x / objective.scale) ** 2)
    return 1 / (x * np.sqrt(x))


def exact_ranks(
    objective: Objective, words: ndarray, contexts: ndarray, bounds: ndarray, wanted: ndarray
) -> ndarray:
    """Return R for each word w and its contexts ``wanted[bounds[w]:bounds[w + 1]]``."""
    ranks = np.empty(len(wanted))
    sum_losses = _sum_hinges if LOSSES[objective.loss] == "hinge" else _sum_logistic
    for rows in _blocks(len(words), max(1, _SCORES_AT_ONCE // len(contexts))):
        own = slice(bounds[rows.start], bounds[rows.stop])
        own_bounds = bounds[rows.start : rows.stop + 1] - own.start
        scores = words[rows] @ contexts.T
        targets = scores[np.repeat(np.arange(len(scores)), np.diff(own_bounds)), wanted[own]]
        sum_losses(scores, own_bounds, targets, ranks[own])
    ranks -= 1  # A context is not its own rival, and both losses are 1 at 0.
    return np.maximum(ranks, 0, out=ranks)


def _blocks(length: int, size: int) -> Iterator[slice]:
    return (slice(start, min(start + size, length)) for start in range(0, length, size))


def _sum_hinges(scores: ndarray, bounds: ndarray, targets: ndarray, out: ndarray) -> None:
    scores.sort(axis=1)
    _sum_sorted_hinges(scores, bounds, targets, out)


@kernel
def _sum_sorted_hinges(scores: ndarray, bounds: ndarray, targets: ndarray, out: ndarray) -> None:
    n = scores.shape[1]
    sums_from = np.zeros(n + 1)
    for row in range(len(scores)):
        for k in range(n - 1, -1, -1):
            sums_from[k] = sums_from[k + 1] + scores[row, k]
        for i in range(bounds[row], bounds[row + 1]):
            threshold, first, length = np.float64(targets[i]) - 1, 0, n + 1
            while length > 1:
                half = length // 2
                first += half * (scores[row, first + half - 1] <= threshold)
                length -= half
            out[i] = sums_from[first] - (n - first) * threshold


def _sum_logistic(scores: ndarray, bounds: ndarray, targets: ndarray, out: ndarray) -> None:
    """The loss is smooth, so cubic interpolation on a grid is as exact as float32 scores are."""
    lowest = scores.min(axis=1)
    span = float((scores.max(axis=1) - lowest).max())
    step = max(_GRID_STEP, span / _MOST_GRID_POINTS)
    masses = np.zeros((len(scores), int(span / step) + 5))
    _spread(scores, lowest, step, masses)
    gaps = step * np.arange(masses.shape[1])
    losses = toeplitz(np.logaddexp2(0, gaps), np.logaddexp2(0, -gaps))
    _interpolate(masses @ losses, lowest, step, bounds, targets, out)


@inlined
def _cubic(position: float) -> tuple[int, tuple[float, float, float, float]]:
    """Return the first of the four grid points round a position, and Lagrange's weights."""
    first = int(position)
    t = position - first
    a, b, c = t + 1, t - 1, t - 2
    return first, (-t * b * c / 6, a * b * c / 2, -a * t * c / 2, a * t * b / 6)


@kernel
def _spread(scores: ndarray, lowest: ndarray, step: float, masses: ndarray) -> None:
    for row in range(len(scores)):
        for score in scores[row]:
            first, weights = _cubic((np.float64(score) - lowest[row]) / step)
            for j in range(4):
                masses[row, first + j] += weights[j]


@kernel
def _interpolate(
    sums: ndarray, lowest: ndarray, step: float, bounds: ndarray, targets: ndarray, out: ndarray
) -> None:
    for row in range(len(sums)):
        for i in range(bounds[row], bounds[row + 1]):
            first, weights = _cubic((np.float64(targets[i]) - lowest[row]) / step)
            out[i] = 0
            for j in range(4):
                out[i] += weights[j] * sums[row, first + j]
