"""The dense MTTKRP, by a dimension tree on BLAS.

One large matrix product contracts some neighbouring modes with their factors. What is left is
small, and gives the MTTKRP of every other mode for as long as those factors stay the same. The
modes contracted are the ones updated last, so a partial product also serves the next sweep: at
order 3, two sweeps take three large products in place of six.
"""

import math
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from .._linalg import khatri_rao
from .._threads import run_each, split_evenly, worthwhile_threads
from ._block import Block

# An element of a small array costs this many of the large product's multiply-adds.
_SMALL_STEP_COST = 8


class DenseBlock(Block):
    """A C-contiguous array."""

    def __init__(self, X: np.ndarray, n_threads: int) -> None:
        self.values = X
        self.shape = X.shape
        self._n_threads = n_threads
        self._contracted: dict[int, np.ndarray] = {}
        self._partial = np.empty(0)  # Of shape (n_components, *the other modes).

    def mttkrp(self, factors: Sequence[np.ndarray], mode: int) -> np.ndarray:
        rank = factors[mode - 1].shape[1]
        if self.values.size == 0:
            return np.zeros((self.shape[mode], rank), factors[mode - 1].dtype)
        reusable = [m != mode and factors[m] is old for m, old in self._contracted.items()]
        if not reusable or not all(reusable):
            self._contract(factors, _modes_to_contract(self.shape, mode))

        remaining = [m for m in range(len(factors)) if m not in self._contracted]
        before = [factors[m] for m in remaining if m < mode]
        after = [factors[m] for m in remaining if m > mode]
        product = self._partial
        if before:
            weights = np.ascontiguousarray(khatri_rao(before).T)
            product = weights[:, None] @ product.reshape(*weights.shape, -1)
        if after:
            weights = np.ascontiguousarray(khatri_rao(after).T)
            product = product.reshape(rank, -1, weights.shape[1]) @ weights[..., None]
        return product.reshape(rank, -1).T

    def _contract(self, factors: Sequence[np.ndarray], modes: range) -> None:
        weights = khatri_rao([factors[m] for m in modes]).T
        rank, length = weights.shape
        cube = self.values.reshape(math.prod(self.shape[: modes.start]), length, -1)
        if cube.shape[2] == 1:
            cube = cube.transpose(2, 1, 0)
        n_slices, _, width = cube.shape
        partial = np.empty((rank, n_slices, width), weights.dtype)
        out = partial.transpose(1, 0, 2)

        def multiply(part: slice) -> None:
            where = np.s_[part] if n_slices > 1 else np.s_[..., part]
            np.matmul(weights, cube[where], out=out[where])

        n_parts = worthwhile_threads(cube.size * rank // 4, self._n_threads)
        run_each(multiply, split_evenly(n_slices if n_slices > 1 else width, n_parts))
        self._partial, self._contracted = partial, {m: factors[m] for m in modes}


@lru_cache(256)
def _modes_to_contract(shape: tuple[int, ...], mode: int) -> range:
    """Pick the neighbouring modes whose contraction costs least for each MTTKRP that it serves."""
    order, size = len(shape), math.prod(shape)

    def cost(modes: range) -> float:
        length = math.prod(shape[m] for m in modes)
        n_served = (modes.start - mode) % order
        small_steps = length + n_served * size / length
        # Many thin products waste most of BLAS's registers.
        waste = 1 if modes.stop == order else max(1, 32 / math.prod(shape[modes.stop :]))
        return (size * waste + _SMALL_STEP_COST * small_steps) / n_served

    ranges = [range(a, b) for a in range(order) for b in range(a + 1, order + 1)]
    return min((modes for modes in ranges if mode not in modes), key=cost)
