"""The preconditioner: the objective's Hessian, in as much detail as an epoch can afford.

The features with the most curvature form a dense block, measured on rows that are sampled by their
leverage. The others get a diagonal. The block ties all classes together, or is one for each class,
or one that they share.
"""

from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray

from ...compute._threads import run_each, split_evenly
from ...compute.products._batch import multiply_blocks
from ._losses import LOG
from ._objective import Objective, Point
from ._rows import gather, make_block
from ._sampling import Sampler, pick_rows

_BUDGET, _BUDGET_AN_EPOCH = 32, 4  # Multiply-adds for the preconditioner, for each one of a pass.
_OVERHEAD = 1e6  # Of an epoch, in the multiply-adds of a pass.
_LARGEST_BLOCK, _MOST_ENTRIES = 1024, 1 << 21
_PRODUCTS = 128  # With the block, in an epoch of the nodes.
_ROWS_A_FEATURE, _FEWEST_ROWS, _FEWEST_ROWS_A_NODE = 16, 1000, 32


class Shape(NamedTuple):
    """A block's features, and either the classes in one matrix or the number of matrices."""

    n_features: int
    n_tied: int = 1
    n_matrices: int = 1

    @property
    def size(self) -> int:
        return (self.n_features + 1) * self.n_tied


class Curvature(NamedTuple):
    """The loss's. The intercept is the block's last feature."""

    features: ndarray
    matrices: ndarray
    diagonal: ndarray  # For all features, unless the block has them all.
    means: ndarray = np.empty(0)  # Of those outside the block, round which the diagonal holds.
    is_exact: bool = False  # But for the sampling.

    def diagonal_of(self, features: ndarray) -> ndarray:
        """Return some features' own curvature in a whole block, by class."""
        return self.matrices.diagonal(0, 1, 2).T.reshape(len(self.features) + 1, -1)[features]

    def split(self, block: ndarray) -> ndarray:
        """View the block's parameters with one row for each matrix."""
        return block.reshape(1, -1) if self.matrices.shape[1] == block.size else block.T

    def times(self, theta: ndarray) -> ndarray:
        product = theta * (self.diagonal[:, None] if len(self.diagonal) else 0)
        inside = np.append(self.features, -1)
        product[inside] = multiply_blocks(self.matrices, theta[inside], False)
        return product


def choose_shape(
    objective: Objective, n_outputs: int, budget: float, least: int = 0, most_rows: int = 0
) -> Shape:
    """Return the most detail for a number of multiply-adds, with ``least`` features if possible."""
    n_features, is_softmax = objective.n_features, objective.loss.kind == LOG and n_outputs > 1

    def is_affordable(shape: Shape) -> bool:
        n_entries = shape.n_matrices * shape.size**2
        n_rows = max(_ROWS_A_FEATURE * shape.n_features, _FEWEST_ROWS)
        n_rows = min(n_rows, most_rows or objective.batches.n_rows)
        cost = n_entries * (n_rows + shape.size)
        cost += _PRODUCTS * shape.size * shape.n_features * n_outputs
        is_cheap = cost <= budget or shape.n_features <= least
        return is_cheap and shape.size <= _LARGEST_BLOCK + 1 and n_entries <= _MOST_ENTRIES

    kinds = [(n_outputs, 1)] * is_softmax + [(1, n_outputs)] + [(1, 1)] * (not objective.l1)
    whole = [Shape(n_features, *kind) for kind in kinds]
    kind = kinds[-1] if not least else (1, n_outputs)
    parts = (Shape(int(n), *kind) for n in _LARGEST_BLOCK * 0.8 ** np.arange(33) if n < n_features)
    return next(filter(is_affordable, chain(whole, parts)), Shape(0, *kinds[-1]))


def measure_curvature(
    objective: Objective, sampler: Sampler, point: Point, epoch: int
) -> Curvature:
    """The longer a fit has taken, the more the curvature is worth."""
    n_features, n_outputs, n_walls = objective.n_features, point.theta.shape[1], len(sampler.walls)
    budget = (objective.n_stored * n_outputs + _OVERHEAD) * (_BUDGET + _BUDGET_AN_EPOCH * epoch)
    given = objective.past and objective.past.shape
    shape = given or choose_shape(objective, n_outputs, budget, n_features * bool(n_walls))
    if shape.n_features < n_features:
        # Left out, some features make the block less useful, so it gets less of the budget.
        shape = given or choose_shape(objective, n_outputs, budget / 8, int(1.25 * n_walls))
        means, diagonal = sampler.means.copy(), sampler.variances * (point.mean_bend / n_outputs)
        means[features := sampler.find_widest(shape.n_features)] = 0
    else:
        features, diagonal, means = np.arange(n_features), np.empty(0), np.empty(0)
    n_covered = shape.n_tied if objective.loss.kind == LOG else shape.n_matrices
    is_exact = n_covered == n_outputs and not len(diagonal)

    n_rows = max(_ROWS_A_FEATURE * len(features) / (1 if is_exact else 3), _FEWEST_ROWS)
    if is_exact:  # Then the sample is all that limits its accuracy.
        affordable = budget / (16 * shape.n_matrices * shape.size**2)
        n_rows = max(n_rows, min(affordable, 40 * shape.size + _FEWEST_ROWS))
    rows, bends = _sample(objective, sampler, point, n_rows, epoch)
    block = make_block(features, n_features)

    def measure(part: slice) -> ndarray:
        X = gather(objective.rows, rows[part], block, objective.scales.centre)
        return _sum_outer_products(X, bends[part], shape, objective.loss.kind)

    # The parts do not depend on the threads, and so neither does the sum.
    parts = split_evenly(len(rows), 2 if len(rows) * shape.size**2 > 1e7 else 1)
    first, *others = run_each(measure, parts) if len(objective.parts) > 1 else map(measure, parts)
    matrices = objective.batches.pool(sum(others, first))
    return Curvature(features, matrices, diagonal, means, is_exact)


def _sample(objective: Objective, sampler: Sampler, point: Point, n_rows: float, epoch: int) -> Any:
    """Return rows and their weighted bends: all nodes' if every rank has them, or else its own."""
    nodes, batches = objective.nodes, objective.batches
    most = batches.n_rows if batches.rows_by_rank else -(-batches.n_rows // nodes.count)
    n_slots = min(max(int(n_rows / nodes.count), _FEWEST_ROWS_A_NODE), most) + 1
    picks = sampler.sample(point, pick_rows, [n_slots], epoch)
    picks = picks if batches.rows_by_rank else nodes.gather(picks)
    picks = picks[picks[..., 1] > 0]
    return picks[:, 0].astype(int), picks[:, 2:]


def _sum_outer_products(X: ndarray, bends: ndarray, shape: Shape, kind: int) -> ndarray:
    n_outputs, own = bends.shape[1], bends
    if kind == LOG and n_outputs > 1:
        shares = bends / np.maximum(bends.sum(axis=1, keepdims=True), 1e-300)
        # Summing the other classes' shares keeps digits that 1 - share loses.
        own = bends * (1 - shares if shape.n_tied == 1 else shares @ (1 - np.eye(n_outputs)))
    if shape.n_tied == shape.n_matrices == 1:
        own = own.mean(axis=1, keepdims=True)
    matrices = np.array([(scaled := X * np.sqrt(h)[:, None]).T @ scaled for h in own.T])
    if shape.n_tied == 1:
        return matrices
    both = (X[:, :, None] * np.sqrt(bends * shares)[:, None]).reshape(len(X), shape.size)
    tied = -(both.T @ both)
    for k, matrix in enumerate(matrices):
        tied[k::n_outputs, k::n_outputs] = matrix
    return tied[None]
