"""A model's values at given cells, which users name by position or by label."""

import math
from collections.abc import Hashable, Mapping, Sequence
from functools import partial
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from numpy import ndarray

from ...tensor import SparseTensor
from ...utils._labels import as_labels, find
from ...utils._masks import has_mask

_NUMBERS_AT_ONCE = 1 << 15

LabelsByMode = Sequence[ndarray | None]


def find_cells(
    cells: Any,
    shape: Sequence[int],
    labels: LabelsByMode,
    names: Sequence[Hashable] | None,
    strangers: bool = False,
) -> ndarray:
    """Return the cells' positions, with one row for each mode. Allowed ``strangers`` get -1."""
    keys: Sequence[Hashable] = range(len(shape)) if names is None else names
    if has_mask(cells):
        raise ValueError("Some cells' indices are masked. Leave those cells out.")
    if isinstance(cells, SparseTensor):
        pairs = zip(cells.labels, labels, cells.coords, strict=False)
        columns = [
            index if own is None or fitted is None else own[index] for own, fitted, index in pairs
        ]
        labels = [
            f if own is not None else None for own, f in zip(cells.labels, labels, strict=False)
        ]
        columns += list(cells.coords[len(columns) :])
    elif isinstance(cells, ndarray) and cells.ndim == 2 and cells.dtype.kind in "iu":
        columns, labels = list(cells), [None] * len(shape)
    elif isinstance(cells, Mapping) or nw.dependencies.is_into_dataframe(cells):
        table = cells if isinstance(cells, Mapping) else nw.from_native(cells).to_dict()
        keys = [m if key not in table and m in table else key for m, key in enumerate(keys)]
        if absent := [key for key in keys if key not in table]:
            raise ValueError(
                f"The cells need a column for each of {list(keys)}; {absent} is not there."
            )
        columns = [as_labels(table[key]) for key in keys]
    else:
        columns = [as_labels(column) if np.ndim(column) else np.array([column]) for column in cells]
        if all(column.dtype.kind in "iu" for column in columns):
            labels = [None] * len(shape)
    if len(columns) != len(shape) or len(set(map(len, columns))) != 1:
        raise ValueError(
            f"The cells need {len(shape)} equally long sequences, one a mode, got lengths "
            f"{[len(column) for column in columns[:8]]}. If each row is one cell, "
            "pass the transpose."
        )
    return np.array(
        list(map(partial(find_positions, strangers), columns, shape, labels, keys)), np.int64
    )


def find_positions(
    strangers: bool, column: ndarray, length: int, labels: ndarray | None, mode: Hashable
) -> ndarray:
    """Return where some labels are in one mode."""
    if labels is not None:
        positions = find(column, among=labels)
        if not strangers and len(unseen := column[positions < 0]):
            raise ValueError(
                f"{len(unseen)} cells have a label in mode {mode!r} that fit has not seen, such as "
                f"{unseen[0]!r}. Leave those cells out."
            )
        return positions
    if len(column) and column.dtype.kind not in "iu":
        raise ValueError(f"Mode {mode!r} has no labels, so it needs integers, got {column[0]!r}.")
    if len(outside := column[(column < 0) | (column >= length)]):
        raise ValueError(f"Mode {mode!r} has positions 0 to {length - 1}, got {outside[0]}.")
    return column


def cp_entries(factors: Sequence[ndarray], coords: Sequence[ndarray] | ndarray) -> ndarray:
    """Return a CP model's values. An index of -1 is a factor's last row."""
    out = np.empty(len(coords[0]), np.result_type(*factors))
    for part in _parts(len(out), factors[0].shape[1]):
        first, *middle, last = (f.take(i[part], 0) for f, i in zip(factors, coords, strict=True))
        out[part] = np.einsum("ir,ir->i", math.prod(middle, start=first), last)
    return out


def tucker_entries(core: ndarray, factors: Sequence[Any], coords: ndarray) -> ndarray:
    """Return a Tucker model's values. A factor that is not an array leaves its mode whole."""
    whole = [mode for mode, factor in enumerate(factors) if not isinstance(factor, ndarray)]
    reduced = [mode for mode in range(core.ndim) if mode not in whole]
    core = core.transpose(whole + reduced)
    out = np.empty(coords.shape[1], core.dtype)
    for part in _parts(len(out), math.prod(core.shape[len(whole) :])):
        values = core[tuple(coords[whole, part])] if whole else core[None]
        for mode in reduced:
            rows = factors[mode].take(coords[mode, part], axis=0)
            matrices = values.reshape(len(values), rows.shape[1], -1)
            values = rows @ matrices[0] if len(values) == 1 else (rows[:, None] @ matrices)[:, 0]
        out[part] = values.ravel()
    return out


def _parts(length: int, numbers_each: int) -> list[slice]:
    size = max(1, _NUMBERS_AT_ONCE // numbers_each)
    return [slice(start, start + size) for start in range(0, length, size)]
