"""From a pandas or polars table of events to coordinates, values and labels."""

from collections.abc import Mapping, Sequence
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from ..utils._labels import as_labels, factorize, find, has_repeats, with_order


def read_frame(
    native_frame: Any,
    modes: Sequence[str],
    values: str | None,
    labels: Mapping[str, Any] | Sequence[Any] | None,
) -> tuple[np.ndarray, np.ndarray, list[np.ndarray]]:
    """Return one coordinate and one value for each row, and the labels of each mode."""
    frame = nw.from_native(native_frame)
    if not isinstance(frame, nw.DataFrame):
        raise TypeError("frame is lazy. Call its collect() first.")
    if isinstance(modes, str) or len(modes) < 2 or len(set(modes)) < len(modes):
        raise ValueError(f"modes must list at least 2 different columns, got {modes!r}.")
    if labels is not None and not isinstance(labels, Mapping):
        if len(labels) != len(modes):
            raise ValueError(f"labels has {len(labels)} entries, but there are {len(modes)} modes.")
        labels = dict(zip(modes, labels, strict=True))
    given = labels or {}
    if unknown := [name for name in given if name not in modes]:
        raise ValueError(f"labels names {unknown[0]!r}, which is not among modes={list(modes)}.")

    coords = np.empty((len(modes), len(frame)), np.intp)
    all_labels = []
    for mode, name in enumerate(modes):
        mode_labels, coords[mode] = _encode(_column(frame, name), given.get(name))
        all_labels.append(mode_labels)
    numbers = np.ones(len(frame)) if values is None else _numbers(_column(frame, values))
    return coords, numbers, all_labels


def _column(frame: nw.DataFrame, name: str) -> nw.Series:
    if name not in frame.columns:
        raise ValueError(f"The frame has no column {name!r}. Its columns are {frame.columns}.")
    column = frame.get_column(name)
    n_missing = column.null_count()
    if not n_missing and column.dtype.is_float():
        n_missing = int(column.is_nan().sum())  # polars tells NaN from null.
    if n_missing:
        raise ValueError(
            f"Column {name!r} has {n_missing} missing values. Drop those rows or fill them in."
        )
    return column


def _encode(column: nw.Series, given: Any) -> tuple[np.ndarray, np.ndarray]:
    try:
        present, codes = factorize(column.to_numpy())
    except TypeError as error:
        raise TypeError(
            f"The labels in column {column.name!r} cannot be sorted ({error}). "
            "Convert the column to one type, such as str."
        ) from error
    if given is None and nw.is_ordered_categorical(column):
        order = as_labels(column.cat.get_categories().to_numpy())
        given = with_order(order[find(order, among=present) >= 0], order)
    if given is None:
        return present, codes
    labels = as_labels(given)
    if has_repeats(labels):
        raise ValueError(f"The labels given for {column.name!r} repeat. Make them distinct.")
    positions = find(present, among=labels)
    if len(absent := present[positions < 0]):
        raise ValueError(
            f"Column {column.name!r} holds {len(absent)} values that are not in its labels, "
            f"such as {absent[0]!r}. Add them to labels, or drop those rows."
        )
    return labels, positions[codes]


def _numbers(column: nw.Series) -> np.ndarray:
    if column.dtype.is_numeric() or column.dtype == nw.Boolean or column.is_empty():
        return (column if column.dtype == nw.Float32 else column.cast(nw.Float64)).to_numpy()
    raise TypeError(
        f"values={column.name!r} must be a column of numbers, but its type is {column.dtype}."
    )
