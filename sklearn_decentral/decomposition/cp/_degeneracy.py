"""Components that cancel each other and grow without bound, and the least ridge that ends it."""

import math
from collections.abc import Callable

import numpy as np
from numpy import ndarray

from ...compute._linalg import to_cosines
from .._kruskal import squared_distance
from .._loop import polish
from ..data._data import Data
from ._constrained import ConstrainedLeastSquares

_CANCELLING, _BEYOND_DOUBT = 0.85, 0.97
_GROWTH, _MOST_RUNGS, _SWEEPS_A_RUNG = 2.5, 30, 50


def measure_cancelling(data: Data, factors: list[ndarray]) -> tuple[float, ndarray]:
    """Return the lowest congruence, negated, or its like for many components; and the weights."""
    products = math.prod(data.gram(factor, mode) for mode, factor in enumerate(factors))
    lowest, kept = to_cosines(products)[1].min(), products.sum() / (products.trace() or 1)
    return data.partition.comm.follow_first(
        max(-lowest, 1 - kept) * products.any()
    ), products.diagonal() ** 0.5


def find_ridge(
    data: Data,
    factors: list[ndarray],
    alpha: float,
    with_ridge: Callable[[float], ConstrainedLeastSquares],
) -> tuple[float, list[ndarray]] | None:
    """Raise ``alpha`` until nothing cancels. Return it with the factors, or None for no change.

    Components that merely resemble each other's negative are needed, so parting them costs much.
    """
    (cancelling, weights), order = measure_cancelling(data, factors), len(factors)
    if cancelling < _CANCELLING or order == 2:  # A matrix's components can be turned at will.
        return None
    error, rounding = (
        squared_distance(data, factors),
        np.finfo(data.dtype).eps ** 0.7 * data.sum_of_squares,
    )
    diverges = cancelling > _BEYOND_DOUBT and error > 10 * rounding
    allowed = math.inf if diverges else 1.1 * error + 1e-6 * data.sum_of_squares
    least = 1e-3 * max(error, rounding) / np.sum(weights ** (2 / order))
    alpha = max(
        alpha, data.partition.comm.follow_first(least * 2.0 ** (data.exponent * (2 - 2 / order)))
    )
    for _ in range(_MOST_RUNGS):
        method = with_ridge(alpha := alpha * _GROWTH)
        factors = polish(method.sweep, method.balance(factors), _SWEEPS_A_RUNG, tol=1e-5).state
        if squared_distance(data, factors) > allowed:
            return None
        if measure_cancelling(data, factors)[0] < _CANCELLING:
            return alpha, factors
    return None
