"""Matrices laid out for SIMD: rows that start aligned and are padded to a width with a kernel."""

from functools import cache

import numpy as np
from numpy.typing import DTypeLike

from ._simd import HAS_AVX512

_CACHE_LINE = 64
_SMALL = 512  # With fewer elements, aligning them takes longer than it saves.

# Each width is one compiled variant. Wider matrices are taken a panel of columns at a time.
_PANEL_BYTES = (32, 64, 128, 192, 256, 384, 512) if HAS_AVX512 else (32, 64, 96, 128, 192, 256)
WIDEST = _PANEL_BYTES[-1]


@cache
def padded_width(n_columns: int, itemsize: int) -> int:
    """Return the width of some full panels and a last one, which hold ``n_columns``."""
    n_full = max(n_columns * itemsize - 1, 0) // WIDEST
    rest = n_columns * itemsize - n_full * WIDEST
    rest += -rest % _CACHE_LINE * bool(n_full)
    return (n_full * WIDEST + next(size for size in _PANEL_BYTES if size >= rest)) // itemsize


def empty_panel(n_rows: int, width: int, dtype: DTypeLike) -> np.ndarray:
    """Allocate a matrix that starts on a cache line."""
    if n_rows * width < _SMALL:
        return np.empty((n_rows, width), dtype)
    raw = np.empty(n_rows * width * np.dtype(dtype).itemsize + _CACHE_LINE, np.uint8)
    return np.ndarray((n_rows, width), dtype, raw, -raw.ctypes.data % _CACHE_LINE)


def pad(matrix: np.ndarray) -> np.ndarray:
    """Append columns of zeros up to a width with kernels. What has them already is not copied."""
    n_rows, n_columns = matrix.shape
    width = padded_width(n_columns, matrix.itemsize)
    if n_rows * width >= _SMALL and (padded := enclosing_panel(matrix, width)) is not None:
        return padded
    padded = empty_panel(n_rows, width, matrix.dtype)
    padded[:, :n_columns], padded[:, n_columns:] = matrix, 0
    return padded


def as_panels(padded: np.ndarray, n_bytes: int = WIDEST) -> list[np.ndarray]:
    """View a padded matrix as panels, which are ``n_bytes`` wide if one cannot hold it."""
    if padded.shape[1] * padded.itemsize <= WIDEST:
        return [padded]
    width = n_bytes // padded.itemsize
    return [padded[:, first : first + width] for first in range(0, padded.shape[1], width)]


def enclosing_panel(matrix: np.ndarray, width: int) -> np.ndarray | None:
    """Return the panel whose left columns the matrix is, if there is one."""
    raw, row_bytes = matrix.base, width * matrix.itemsize
    while isinstance(raw, np.ndarray) and raw.base is not None:
        raw = raw.base
    if not isinstance(raw, np.ndarray) or raw.dtype != np.uint8:
        return None
    if matrix.strides != (row_bytes, matrix.itemsize):
        return None
    if raw.nbytes != len(matrix) * row_bytes + _CACHE_LINE:
        return None
    offset = -raw.ctypes.data % _CACHE_LINE
    panel = np.ndarray((len(matrix), width), matrix.dtype, raw, offset)
    return panel if panel.ctypes.data == matrix.ctypes.data else None
