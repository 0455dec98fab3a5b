"""The dense MTTKRP, by a dimension tree of matrix products.

One large matrix product contracts some neighbouring modes with their factors. What is left is
small, and gives the MTTKRP of every other mode for as long as those factors stay the same. The
modes contracted are the ones updated last, so a partial product also serves the next sweep: at
order 3, two sweeps take three large products in place of six.
"""

import math
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from ...compute._linalg import khatri_rao
from ...compute.products._factor import multiply
from ...compute.products._slice import multiply_slices
from ._block import Block

# An element of a small array costs this many of the large product's multiply-adds.
_SMALL_STEP_COST = 8
_NARROW = 4


class DenseBlock(Block):
    """A C-contiguous array."""

    def __init__(self, X: np.ndarray, n_threads: int) -> None:
        self.values = X
        self.shape = X.shape
        self._n_threads = n_threads
        self._contracted: dict[int, np.ndarray] = {}
        self._partial = np.empty(0)  # Of shape (n_components, *the other modes).
        self._first_product = -1, np.empty(0), np.empty(0)  # Mode, factor and their product.
        self._seen: dict[int, np.ndarray] = {}

    def with_values(self, values: np.ndarray) -> "DenseBlock":
        return DenseBlock(values, self._n_threads)

    def mttkrp(self, factors: Sequence[np.ndarray], mode: int) -> np.ndarray:
        rank = factors[mode - 1].shape[1]
        if self.values.size == 0:
            return np.zeros((self.shape[mode], rank), factors[mode - 1].dtype)
        if len(factors) == 2 and mode == 0:  # A plain product, with nothing to reuse.
            return multiply(
                self.values.astype(factors[1].dtype, copy=False), factors[1], self._n_threads
            )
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

    def project(self, factors: Sequence[np.ndarray | None]) -> np.ndarray:
        waiting = {mode: factor for mode, factor in enumerate(factors) if factor is not None}
        if not waiting:
            return self.values
        first, factor, product = self._first_product
        if waiting.get(first) is not factor:
            # Of the factors that shrink the tensor much, the newest will stay longest.
            fresh = [m for m in waiting if waiting[m] is not self._seen.get(m)]
            first = min(
                waiting, key=lambda m: (2 * waiting[m].shape[1] > self.shape[m], m not in fresh, -m)
            )
            product = multiply_mode(self.values, waiting[first], first, self._n_threads)
            self._first_product = first, waiting[first], product
        self._seen = dict(waiting)
        del waiting[first]
        for mode in sorted(waiting, key=lambda m: waiting[m].shape[1] / max(self.shape[m], 1)):
            product = multiply_mode(product, waiting[mode], mode, self._n_threads)
        return product

    def _contract(self, factors: Sequence[np.ndarray], modes: range) -> None:
        weights = khatri_rao([factors[m] for m in modes]).T
        rank, length = weights.shape
        cube = self.values.reshape(math.prod(self.shape[: modes.start]), length, -1)
        if cube.shape[2] == 1:
            cube = cube.transpose(2, 1, 0)
        n_slices, _, width = cube.shape
        partial = np.empty((rank, n_slices, width), weights.dtype)
        multiply_slices(weights.T, cube, partial.transpose(1, 0, 2), self._n_threads)
        self._partial, self._contracted = partial, {m: factors[m] for m in modes}


def multiply_mode(X: np.ndarray, factor: np.ndarray, mode: int, n_threads: int = 1) -> np.ndarray:
    """Multiply one mode of a dense tensor by a transposed factor, without moving any axis."""
    before, after, rank = X.shape[:mode], X.shape[mode + 1 :], factor.shape[1]
    cube = X.reshape(math.prod(before), len(factor), math.prod(after))
    if cube.shape[2] == 1:
        return multiply(cube[..., 0].astype(factor.dtype, copy=False), factor, n_threads).reshape(
            *before, rank, *after
        )
    is_narrow = cube.shape[2] <= _NARROW and len(cube) > 1000 and cube.size > 0
    if (
        is_narrow and X.dtype.itemsize <= factor.dtype.itemsize
    ):  # One wider product beats many tiny ones.
        flat = cube.reshape(len(cube), -1).astype(factor.dtype, copy=False)
        widened = factor[:, None, :, None] * np.eye(cube.shape[2], dtype=factor.dtype)[:, None]
        return multiply(flat, widened.reshape(flat.shape[1], -1), n_threads).reshape(
            *before, rank, *after
        )
    out = np.empty((len(cube), rank, cube.shape[2]), np.result_type(X, factor))
    multiply_slices(factor, cube, out, n_threads)
    return out.reshape(*before, rank, *after)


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
