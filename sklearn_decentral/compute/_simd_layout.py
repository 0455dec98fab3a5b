"""Matrices laid out for SIMD: rows that start aligned and are padded to a width with a kernel."""

from functools import cache

import numpy as np
from numpy.typing import DTypeLike

_CACHE_LINE = 64
_SMALL = 512  # With fewer elements, aligning them takes longer than it saves.

# Each width is one compiled variant. Wider matrices are cut into several panels.
_PANEL_BYTES = (32, 64, 128, 192, 256, 384, 512)


@cache
def plan_panels(n_columns: int, itemsize: int) -> tuple[int, int]:
    """Return how many panels hold ``n_columns``, and how wide each is."""
    n_panels = -(-n_columns * itemsize // _PANEL_BYTES[-1])
    panel_bytes = next(size for size in _PANEL_BYTES if size * n_panels >= n_columns * itemsize)
    return n_panels, panel_bytes // itemsize


def empty_panel(n_rows: int, width: int, dtype: DTypeLike) -> np.ndarray:
    """Allocate a matrix that starts on a cache line."""
    if n_rows * width < _SMALL:
        return np.empty((n_rows, width), dtype)
    raw = np.empty(n_rows * width * np.dtype(dtype).itemsize + _CACHE_LINE, np.uint8)
    return np.ndarray((n_rows, width), dtype, raw, -raw.ctypes.data % _CACHE_LINE)


def as_panels(matrix: np.ndarray) -> list[np.ndarray]:
    """Cut a matrix into panels padded with zeros. The left columns of a panel are not copied."""
    n_rows, n_columns = matrix.shape
    n_panels, width = plan_panels(n_columns, matrix.itemsize)
    if n_panels == 1 and n_rows * width < _SMALL:
        small = np.zeros((n_rows, width), matrix.dtype)
        small[:, :n_columns] = matrix
        return [small]
    if n_panels == 1 and (panel := enclosing_panel(matrix, width)) is not None:
        return [panel]
    panels = [empty_panel(n_rows, width, matrix.dtype) for _ in range(n_panels)]
    panels[-1].fill(0)
    for number, panel in enumerate(panels):
        columns = matrix[:, number * width : (number + 1) * width]
        panel[:, : columns.shape[1]] = columns
    return panels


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
