"""A Tucker model's distance from the data, where |X|² - |core|² is not exact enough."""

import math

import numpy as np
from numpy import ndarray

from ...tensor.blocks._dense import DenseBlock, multiply_mode
from .._kruskal import CANCELLATION
from ..data._data import Data
from ._hooi import Factors, OrthogonalIteration, sum_of_squares

_CELLS_AT_ONCE = 1 << 18


def true_error(solver: OrthogonalIteration, core: ndarray, held: Factors, estimate: float) -> float:
    """Return the relative error in float64, from the factors' rows held and a sweep's error."""
    data = solver.data
    if data.dtype == np.float64 and estimate**2 > CANCELLATION:
        return estimate
    held = [f if f is None else f.astype(np.float64) for f in held]
    error = data.relative_error(_squared_distance(solver, core.astype(np.float64), held))
    return error


def _squared_distance(solver: OrthogonalIteration, core: ndarray, held: Factors) -> float:
    data, partition = solver.data, solver.data.partition
    if not isinstance(data.block, DenseBlock):
        squared = expand(core, [f if f is None else data.gram(f, m) for m, f in enumerate(held)])
        return data.sum_of_squares + float(np.vdot(core, squared - 2 * solver.project(held)))
    X, total = data.block.values, 0.0
    step = max(1, _CELLS_AT_ONCE // math.prod(X.shape[1:]))
    for start in range(0, len(X), step):
        rows = slice(start, start + step)
        cores = (
            core[partition.own][rows]
            if held[0] is None
            else multiply_mode(core, held[0][rows].T, 0)
        )
        total += sum_of_squares(expand(cores, [None, *held[1:]]) - X[rows])
    return float(partition.comm.sum(np.array([total]))[0])


def rebuild(data: Data, core: ndarray, held: Factors) -> ndarray:
    """Return the model of this rank's dense block."""
    core = core[data.partition.own].copy() if held[0] is None else core
    return expand(core, [f if f is None else f.astype(core.dtype, copy=False) for f in held])


def expand(core: ndarray, factors: Factors) -> ndarray:
    """Multiply each mode of a core by its factor."""
    for mode, factor in enumerate(factors):
        if factor is not None:
            core = multiply_mode(core, factor.T, mode)
    return core
