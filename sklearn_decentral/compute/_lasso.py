"""Small, dense quadratic problems, however badly they are scaled."""

import numpy as np
from numpy import ndarray
from scipy.linalg.lapack import dpotrf, dtrtri

_MOST_STEPS = 50


def inverse_root(matrix: ndarray, ridge: ndarray | float, spare: ndarray) -> ndarray:
    """Return the L for which L @ L.T inverts a matrix plus a ridge, where that is finite.

    ``spare`` fills a diagonal that is 0. What rounding leaves singular is damped.
    """
    diagonal = matrix.diagonal() + ridge
    inverse = np.where(diagonal > 0, diagonal, spare) ** -0.5
    cosines, damping = inverse[:, None] * matrix * inverse, 1e-14
    while True:
        np.fill_diagonal(cosines, 1 + damping)
        upper, has_failed = dpotrf(cosines)
        if not has_failed or damping > 1:
            return inverse[:, None] * dtrtri(upper, overwrite_c=True)[0]
        damping *= 100


def solve_lasso(
    matrix: ndarray, gradient: ndarray, start: ndarray, l1: ndarray, spare: ndarray
) -> tuple[ndarray, float, bool]:
    """Minimize a quadratic round ``start`` plus ``l1 @ abs(z)``.

    Each step keeps the signs fixed, and ends at its minimum or where an entry reaches 0. Returns z,
    its gain, and whether it is the minimum.
    """

    def value(z: ndarray) -> float:
        return (z - start) @ (gradient + matrix @ (z - start) / 2) + l1 @ (abs(z) - abs(start))

    z, has_corner, may_free = start, l1 > 0, not start[l1 > 0].any()
    for _ in range(_MOST_STEPS):
        slopes = gradient + matrix @ (z - start)
        signs = np.where(z, np.sign(z), -np.sign(slopes) * (abs(slopes) > l1) * may_free)
        while True:
            step, free = np.zeros(len(z)), np.flatnonzero(~has_corner | (signs != 0))
            if len(free):
                root = inverse_root(matrix[np.ix_(free, free)], 0.0, spare[free])
                step[free] = -root @ (root.T @ (slopes + l1 * signs)[free])
            if not (is_wrong := has_corner & (z == 0) & (step * signs < 0)).any():
                break
            signs[is_wrong] = 0
        if (crosses := has_corner & ((z + step) * signs < 0)).any():
            lengths = np.where(crosses, -z / np.where(crosses, step, 1), np.inf)
            at_first = np.where(lengths == lengths.min(), 0, z + lengths.min() * step)
            z = min(at_first, np.where(crosses, 0, z + step), key=value)
            may_free = False
        else:
            z, may_free = z + step, True
            if not (has_corner & (z == 0) & (abs(slopes + matrix @ step) > l1 * 1.001)).any():
                return z, max(-value(z), 0.0), True
    return z, max(-value(z), 0.0), False
