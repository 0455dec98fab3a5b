"""Products of a thin matrix and a large one, in cache-sized tiles.

A thin result is computed faster from the operand in place than by BLAS, which packs it first.
"""

import numpy as np
from numpy import ndarray

from .._simd import HAS_AVX512, Lanes, kernel, make_lanes, read_only
from .._simd_layout import empty_panel, pad
from .._threads import run_each, split_evenly, worthwhile_threads
from ._factor import multiply_into

_TILE = 256
_LARGE = 200_000  # Elements.
_THIN, _WIDE = 48 if HAS_AVX512 else 12, 32


def multiply_slices(thin: ndarray, cube: ndarray, out: ndarray, n_threads: int) -> None:
    """Compute ``out[i] = thin.T @ cube[i]``, with threads over the slices or over their columns."""
    n_slices, length, width = cube.shape
    suits = cube.size >= _LARGE and 1 < thin.shape[1] <= _THIN and min(length, width) >= _WIDE
    panel = pad(thin) if suits and thin.dtype == cube.dtype else None

    def work(part: slice) -> None:
        where = np.s_[part] if n_slices > 1 else np.s_[..., part]
        if panel is None:
            np.matmul(thin.T, cube[where], out=out[where])
        else:
            scratch, lanes = (
                empty_panel(_TILE, panel.shape[1], panel.dtype),
                make_lanes(panel.shape[1]),
            )
            _multiply_slices(panel, read_only(cube[where]), out[where], scratch, lanes)

    n_parts = worthwhile_threads(cube.size * thin.shape[1] // 4, n_threads)
    run_each(work, split_evenly(n_slices if n_slices > 1 else width, n_parts))


@kernel
def _multiply_slices(
    panel: ndarray, cube: ndarray, out: ndarray, scratch: ndarray, lanes: Lanes
) -> None:
    for i in range(len(cube)):
        for top in range(0, cube.shape[1], _TILE):
            for left in range(0, cube.shape[2], _TILE):
                tile, target = cube[i, top : top + _TILE, left : left + _TILE], out[i, :, left:]
                multiply_into(tile.T, panel[top:], scratch, lanes)
                for r in range(len(target)):
                    for j in range(tile.shape[1]):
                        target[r, j] = scratch[j, r] + (target[r, j] if top else 0)
