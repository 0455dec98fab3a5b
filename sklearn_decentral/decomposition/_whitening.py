"""A change of basis under which weak and collinear components are as plain to see as any.

A decomposition's structure survives any invertible map of a mode. The one that gives the mode's
leading directions equal energy turns a long swamp into a few sweeps, on a tensor that is small.
"""

import math

import numpy as np
from numpy import ndarray

from ._contracts import Iterate
from .data._data import Data
from .tucker._hooi import OrthogonalIteration
from .tucker._start import hosvd_start

# Relative errors. Above the last there is too much noise for a component to hide beneath others.
_EXACT_FIT, CLOSE_FIT, _FAIR_FIT = 2e-6, 0.05, 0.5
_SMALL, _LARGE = 1 << 17, 1 << 22  # Numbers in a projection. Only a close fit is worth a large one.


def compress(data: Data, rank: int, error: float, generator: np.random.Generator) -> Iterate | None:
    """Return the Tucker model in which to look for a fit below ``error``, if that is worthwhile."""
    shape = data.partition.shape
    ranks = [min(n, rank) for n in shape]
    largest = max(n * math.prod(ranks) // r for n, r in zip(shape, ranks, strict=True))
    if rank == 1 or not _EXACT_FIT < error < _FAIR_FIT:
        return None
    if largest > max(_LARGE if error < CLOSE_FIT else _SMALL, data.n_observed / 8):
        return None
    method = OrthogonalIteration(data)
    return method.sweep(hosvd_start(method, ranks, generator))


def hides_more(error: float, bound: float, share_free: float) -> bool:
    """Tell whether a freer model's lower error is more than its extra parameters make of noise."""
    return error**2 - bound**2 > 1.2 * min(share_free, 0.1) * error**2


def whiten(gram: ndarray, floor: float = 0, power: float = 1) -> tuple[ndarray, ndarray]:
    """Return that map for a mode's Gram matrix, and the one that takes a factor back.

    Directions with less energy than ``floor`` are noise, and stay small.
    """
    energies, vectors = np.linalg.eigh(gram)
    sizes = (energies.clip(0) + max(floor, 1e-15 * energies[-1], 1e-300)) ** (power / 2)
    return vectors / sizes, vectors * sizes
