"""A sum of rank-one tensors: its canonical form, and its distance from the data."""

import math
from collections.abc import Collection, Iterable
from functools import reduce

import numpy as np

from ..compute._linalg import khatri_rao
from ..tensor.blocks._dense import DenseBlock
from ..tensor.blocks._sparse import SparseBlock
from .data._data import Data

# Below this share of |X|², the expanded square has lost too many digits to cancellation.
CANCELLATION = 1e-6
_CELLS_AT_ONCE = 1 << 16


def canonical_form(
    factors: list[np.ndarray], nonnegative: Collection[int] = ()
) -> tuple[np.ndarray, list[np.ndarray]]:
    """Return descending weights, and factors with unit columns.

    Each column's largest entry is positive, but the first mode that may takes the remaining sign.
    """
    lengths = [np.sqrt(np.einsum("ir,ir->r", f, f, dtype=np.float64)) for f in factors]
    weights = np.prod(lengths, axis=0)
    free = min((mode for mode in range(len(factors)) if mode not in nonnegative), default=0)
    signs = [peak_signs(factor) for mode, factor in enumerate(factors) if mode != free]
    signs.insert(free, np.prod(signs, axis=0))
    order = descending(weights)
    unused = weights[order] == 0
    units = []
    for factor, length, sign in zip(factors, lengths, signs, strict=True):
        unit = factor.take(order, axis=1)
        unit *= sign[order] / np.where(unused, 1, length[order])
        unit[:, unused] = len(unit) ** -0.5
        units.append(unit)
    return np.sort(weights)[::-1].copy(), units


def descending(sizes: np.ndarray) -> np.ndarray:
    """Return their order, after rounding, so that ties come alike on every backend."""
    return np.argsort(-np.round(sizes / (sizes.max() or 1), 12), kind="stable")


def peak_signs(factor: np.ndarray) -> np.ndarray:
    """Return the sign of each column's largest entry."""
    columns = np.ascontiguousarray(factor.T)
    magnitudes = np.abs(columns)
    # The first of near ties, so that rounding does not choose.
    peaks = (magnitudes >= (1 - 1e-6) * magnitudes.max(axis=1, keepdims=True)).argmax(axis=1)
    return np.where(columns[np.arange(len(columns)), peaks] < 0, -1.0, 1.0)


def make_nonnegative(
    factors: list[np.ndarray], modes: Collection[int], data: Data
) -> list[np.ndarray]:
    """Keep each column's larger part, positive or negative, in these modes; a free one may flip."""
    factors, sign = list(factors), np.ones(factors[0].shape[1], data.dtype)
    for mode in modes:
        factor = factors[mode]
        balance = data.partition.sum_over_rows(mode, np.einsum("ir,ir->r", factor, np.abs(factor)))
        flip = np.where(balance < 0, -1, 1).astype(data.dtype)
        factors[mode], sign = np.maximum(factor * flip, 0), sign * flip
    if free := [mode for mode in range(len(factors)) if mode not in modes]:
        factors[free[0]] = factors[free[0]] * sign
    return factors


def squared_distance(data: Data, factors: list[np.ndarray], estimate: float | None = None) -> float:
    """Return |X - model|² over the observed cells, in float64.

    ``estimate`` is a value from the expanded square.
    """
    factors = [factor.astype(np.float64, copy=False) for factor in factors]
    dense = isinstance(data.block, DenseBlock)
    if data.observed is not None:
        return float(data.partition.comm.sum(np.array([_sum_residuals(data, factors)]))[0])
    if estimate is None and (not dense or data.dtype == np.float64):
        inner = np.einsum("ir,ir", data.mttkrp(factors, 0), factors[0])
        model = math.prod(data.gram(factor, mode) for mode, factor in enumerate(factors))
        inner = data.partition.sum_over_rows(0, inner)
        estimate = float(data.sum_of_squares - 2 * inner + np.sum(model))
        estimate = data.partition.comm.follow_first(estimate)
    if estimate is not None and (not dense or estimate > CANCELLATION * data.sum_of_squares):
        return max(estimate, 0.0)
    return float(data.partition.comm.sum(np.array([_sum_residuals(data, factors)]))[0])


def squared_norm(weights: np.ndarray, factors: list[np.ndarray]) -> float:
    """Return a model's sum of squares over all cells."""
    return float(weights @ math.prod(f.T @ f.astype(float) for f in factors) @ weights)


def _sum_residuals(data: Data, factors: list[np.ndarray]) -> float:
    X = data.block.values
    if X.size == 0:
        return 0.0
    if isinstance(data.block, SparseBlock):
        return float(np.sum((data.block.model_values(factors) - X) ** 2))
    left, right = unfold(factors)
    matrix, total = X.reshape(len(left), len(right)), 0.0
    step = max(8, _CELLS_AT_ONCE // len(right))
    for start in range(0, len(left), step):
        residual = left[start : start + step] @ right.T
        residual -= matrix[start : start + step]
        if data.observed is not None:
            residual *= data.observed.values.reshape(matrix.shape)[start : start + step]
        total += float(np.vdot(residual, residual))
    return total


def unfold(factors: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Return the smallest two matrices for which ``left @ right.T`` lists the model's cells."""
    shape = [len(factor) for factor in factors]
    cut = min(range(1, len(shape)), key=lambda k: math.prod(shape[:k]) + math.prod(shape[k:]))
    return khatri_rao(factors[:cut]), khatri_rao(factors[cut:])


def hadamard(matrices: Iterable[np.ndarray]) -> np.ndarray:
    """Return the element-wise product, which of Gram matrices is that of the Khatri-Rao product."""
    return reduce(np.multiply, matrices)
