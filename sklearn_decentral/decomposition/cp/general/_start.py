"""A start for any loss: least squares on the data as the link sees it."""

import math
from dataclasses import replace

import numpy as np
from numpy import ndarray

from ..._loop import polish
from ...data._data import scale_block
from .._solver import CPSolver
from ._objective import Objective

_CAP = 8  # Times the typical magnitude. Least squares would spend components on larger cells.
_SWEEPS = 8
_SPREAD = 0.1  # The share of a positive column that is spread over all rows.


def least_squares_start(
    objective: Objective, rank: int, number: int, generator: np.random.Generator
) -> list[ndarray]:
    """Return the factors of modes 1 and up."""
    data, order = objective.data, len(objective.data.partition.shape)
    if objective.is_sampled:  # The zeros' own value becomes a constant component.
        base = _linked(objective, np.zeros(1, data.dtype))[0]
        block = data.block.with_values(_linked(objective, data.block.values) - base)
    else:
        values = objective.weigh(_linked(objective, objective.x))
        base, block = 0, objective.cells.with_values(values)
    rough = scale_block(block, data.partition, data.n_threads)
    rough = replace(
        rough, observed=data.observed, n_observed=data.n_observed, nonnegative=data.nonnegative
    )
    solver = CPSolver(rough, rank, "squared_error", 0.0, "orthogonal")
    shared = polish(solver.sweep, solver.start(number, generator), _SWEEPS).state[1 - order :]
    if base:
        shared = [np.column_stack([f[:, :-1], np.ones(len(f), f.dtype)]) for f in shared]
    return shared


def standardize(objective: Objective, shared: list[ndarray], *, is_rough: bool) -> list[ndarray]:
    """Give the columns a mean square of 1, and keep a positive model away from 0."""
    partition, scaled = objective.data.partition, []
    for mode, factor in enumerate(shared, 1):
        squares = partition.sum_over_rows(mode, np.sum(factor.astype(float) ** 2, axis=0))
        factor = factor / np.sqrt(np.where(squares > 0, squares / partition.shape[mode], 1))
        if mode in objective.data.nonnegative:
            factor = np.abs(factor)
        if objective.loss.nonnegative:
            means = partition.sum_over_rows(mode, factor.sum(axis=0)) / partition.shape[mode]
            factor += (_SPREAD if is_rough else 1e-9) * np.where(means > 0, means, 1)
        scaled.append(np.ascontiguousarray(factor, objective.data.dtype))
    return scaled


def _linked(objective: Objective, x: ndarray) -> ndarray:
    """Apply the link. Where it is infinite, take the cell halfway to the mean first."""
    is_set, link = objective.x != 0, objective.loss.link
    logarithms = np.log(np.where(is_set, np.abs(objective.x), 1))
    cap = _CAP * math.exp(objective.total(logarithms) / (objective.total(is_set) or 1))
    with np.errstate(divide="ignore"):
        linked = link(x.clip(-cap, cap))
        if not (is_finite := np.isfinite(linked)).all():
            linked = np.where(is_finite, linked, link((x + objective.mean) / 2))
    return np.nan_to_num(linked, posinf=1, neginf=-1).astype(x.dtype, copy=False)
