"""Components that cancel each other and grow without bound, and the least ridge that ends it."""

import math
from typing import NamedTuple

import numpy as np
from numpy import ndarray

from ...compute._linalg import to_cosines
from .._kruskal import squared_distance
from ..data._data import Data

_CANCELLING, _AIM, _APART, _BEYOND_DOUBT = 0.85, 0.8, 0.5, 0.97  # Congruences, negated.
_FIRST_RIDGE, _MOST_GROWTH = 1e-5, 4


class Ridge(NamedTuple):
    """What a fit knows of its ridge."""

    alpha: float = 0.0
    first_error: float = 0.0  # Squared, before there was a ridge.
    diverged: bool = False  # If so, the ridge may cost any error.
    n_lifted: int = 0  # 1 once it was lowered to see if less will do, and more if it did harm.


def adjust_ridge(data: Data, factors: list[ndarray], ridge: Ridge, has_ended: bool) -> Ridge | None:
    """Return the next ridge to try, or None to keep this one.

    Components that merely resemble each other's negative are needed, so parting them costs much.
    """
    if (order := len(factors)) == 2 or ridge.n_lifted > 2:  # A matrix's can be turned at will.
        return None
    cancelling, size = _measure(data, factors)
    # The gap to a congruence of -1 grows about as the ridge's power 3/4.
    growth = ((1 - _AIM) / max(1 - cancelling, 1e-9)) ** (4 / 3)
    if ridge.alpha and has_ended and not ridge.n_lifted:
        if cancelling < _APART:  # It may have been a passing swamp.
            return Ridge(n_lifted=1)
        if growth < 1 / 2 and squared_distance(data, factors) > ridge.first_error:
            return ridge._replace(alpha=ridge.alpha * growth, n_lifted=1)
    if cancelling < (_BEYOND_DOUBT if ridge.n_lifted > 1 and not ridge.alpha else _CANCELLING):
        return None
    error, total = squared_distance(data, factors), data.sum_of_squares
    if ridge.alpha:
        if not ridge.diverged and error > 1.1 * ridge.first_error + 1e-6 * total:
            return Ridge(n_lifted=max(ridge.n_lifted + 1, 2))
        return ridge._replace(alpha=ridge.alpha * min(max(growth, 2), _MOST_GROWTH))
    if error < max(10 * np.finfo(data.dtype).eps, 1e-10) * total:  # An exact fit has its optimum.
        return None
    share = min(_FIRST_RIDGE, math.sqrt(error / total + 1e-14) / 100)
    first = share * math.ldexp(size, data.exponent) ** (2 - 2 / order)
    return Ridge(first, error, cancelling > _BEYOND_DOUBT, ridge.n_lifted)


def _measure(data: Data, factors: list[ndarray]) -> ndarray:
    """Return the lowest congruence, negated, or its like for many; and that pair's norm."""
    products = np.prod([data.gram(factor, mode) for mode, factor in enumerate(factors)], axis=0)
    cosines = to_cosines(products)[1]
    pair = list(divmod(cosines.argmin(), len(cosines)))
    of_all = 1 - products.sum() / products.trace() if products.any() else 0
    size = max(products[np.ix_(pair, pair)].sum(), 1e-12 * data.sum_of_squares) ** 0.5
    return data.partition.comm.follow_first(np.array([max(-cosines.min(), of_all), size]))
