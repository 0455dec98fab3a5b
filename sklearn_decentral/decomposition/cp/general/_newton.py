"""Block Newton steps for CP under any loss (iteratively reweighted least squares).

With the other factors fixed, each row of a factor is a small regression of its own. It takes one
Newton step, within its bounds, and the step is shortened if the row's deviance rises. The pass over
the cells that checks the step also yields the next mode's derivatives.
"""

import numpy as np
from numpy import ndarray

from ....compute._memory import check_memory
from ....tensor._convert import Tensor
from ..._least_squares import pair_places, pair_products, solve_rows
from ._objective import Objective, Point

_KEPT = 0.1  # The share of a loading that a step must leave, where a model of 0 would be fatal.
_SHORTER = 0.5, 0.25, 0.1, 0.1, 0.01, 0.0  # What a failing step is multiplied by, in turn.
_LENIENCE = 0.2  # In a sweep some rows may lose this share of what the others gain.


def check_size(X: Tensor, rank: int) -> None:
    """Each of the factors' rows needs a Gram matrix, and each cell a few terms."""
    n_cells = X.size if isinstance(X, ndarray) else X.nnz
    n_bytes = (2 * sum(X.shape) * rank * (rank + 1) + 7 * n_cells) * X.dtype.itemsize
    check_memory(n_bytes, f"With this loss, rank {rank}", "Lower n_components, or use float32.")


class BlockNewton:
    """Lowers the deviance plus ``alpha`` times the factors' sum of squares."""

    def __init__(self, objective: Objective, alpha: float) -> None:
        self.objective, self.alpha, self.data = objective, alpha, objective.data
        self._rounding = 100 * float(np.finfo(self.data.dtype).eps)

    def sweep(self, factors: list[ndarray]) -> tuple[list[ndarray], float]:
        """Improve each factor in turn. Return them, and their penalized deviance."""
        factors = [self._feasible(factor, mode) for mode, factor in enumerate(factors)]
        self.objective.follow(factors)
        point = self.objective.at(factors)
        for mode in range(len(factors)):
            point = self._search(point, mode, self._step(point, mode), _LENIENCE)
        lengths = np.array([self._lengths(f, mode) for mode, f in enumerate(point.factors)])
        # Columns of equal length have the least penalty, and keep extrapolation on course.
        even = np.prod(lengths ** (1 / len(lengths)), axis=0)
        scales = np.divide(even, lengths, out=np.ones_like(lengths), where=even > 0)
        penalty = self.alpha * np.sum((lengths * scales) ** 2)
        factors = list(map(np.multiply, point.factors, scales.astype(self.data.dtype)))
        return factors, self.objective.deviance(point) + penalty

    def solve_samples(self, shared: list[ndarray], most_steps: int) -> Point:
        """Solve for mode 0 alone."""
        objective, comm = self.objective, self.data.partition.comm
        samples = np.zeros((objective.cells.shape[0], shared[0].shape[1]), self.data.dtype)
        objective.follow([samples, *shared])
        if objective.loss.nonnegative:  # Begin with equal shares of each sample's total.
            ones = [np.ones((len(factor), 1), factor.dtype) for factor in (samples, *shared)]
            totals = objective.mttkrp(objective.weigh(objective.x), ones, 0)
            reach = objective.mttkrp(
                objective.weigh(np.ones_like(objective.x)), [samples, *shared], 0
            )
            np.divide(totals / samples.shape[1], reach, out=samples, where=reach > 0)
        point = objective.at([samples, *shared])
        for _ in range(most_steps):
            old, point = point.factors[0], self._search(point, 0, self._step(point, 0), 0)
            moves = np.abs(point.factors[0] - old).max(axis=1)
            if not comm.any(bool(np.any(moves > self._rounding**0.6 * np.abs(old).max(axis=1)))):
                break
        return point

    def _step(self, point: Point, mode: int) -> ndarray:
        """Return each row's way to the minimum of its quadratic model."""
        rows, places = point.factors[mode], pair_places(point.factors[mode].shape[1])
        gradient = self.objective.gradient(point, mode) + self.alpha * rows
        grams = self.objective.curvature(point, mode)
        grams[:, places.diagonal()] += self.alpha
        # The solver's damping suits components of like size.
        others = [self._lengths(f, m) for m, f in enumerate(point.factors) if m != mode]
        sizes = np.prod(others, axis=0) + self.alpha**0.5
        units = (1 / np.where(sizes > 0, sizes, 1)).astype(rows.dtype)
        grams *= pair_products(units[None])
        if mode not in self.data.nonnegative:
            return solve_rows(grams, -gradient * units, False, self.data.n_threads)[0] * units
        room = rows * (1 - _KEPT * self.objective.loss.nonnegative)
        product = np.einsum("irs,is->ir", grams[:, places], room / units) - gradient * units
        return solve_rows(grams, product, True, self.data.n_threads)[0] * units - room

    def _search(self, point: Point, mode: int, steps: ndarray, lenience: float) -> Point:
        """Shorten the steps of the rows that get worse. The given point is used up."""
        partition, factors = self.data.partition, point.factors
        before, steps = self._row_values(point, mode), np.where(np.isfinite(steps), steps, 0)
        for shorter in (*_SHORTER, 0.0):
            point = self.objective.at(
                [*factors[:mode], factors[mode] + steps, *factors[mode + 1 :]], spent=point
            )
            with np.errstate(invalid="ignore"):
                gains = before * (1 + self._rounding) - self._row_values(point, mode)
            is_worse = ~(gains >= 0)
            totals = np.array([gains[~is_worse].sum(), -gains[is_worse].sum()])
            gained, lost = partition.sum_over_rows(mode, totals)
            if partition.comm.follow_first(bool(lost <= lenience * gained)):
                break
            steps[is_worse] *= shorter
        return point

    def _row_values(self, point: Point, mode: int) -> ndarray:
        deviances, rows = self.objective.row_sums(point.deviances, mode), point.factors[mode]
        return (
            deviances + self.alpha * np.einsum("ir,ir->i", rows, rows) if self.alpha else deviances
        )

    def _lengths(self, factor: ndarray, mode: int) -> ndarray:
        squares = np.einsum("ir,ir->r", factor, factor, dtype=np.float64)
        return np.sqrt(self.data.partition.sum_over_rows(mode, squares))

    def _feasible(self, factor: ndarray, mode: int) -> ndarray:
        """Bring an extrapolated factor back within its bounds."""
        if self.objective.loss.nonnegative:
            return np.abs(factor)
        return np.maximum(factor, 0) if mode in self.data.nonnegative else factor
