"""Arrays of labels: strings, numbers or dates that name the positions along a mode."""

import datetime
from collections import defaultdict
from itertools import count, repeat
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np


def as_labels(values: Any) -> np.ndarray:
    """Copy labels into the same kind of array whichever library they come from."""
    labels = np.array(values) if hasattr(values, "__array__") else np.fromiter(values, object)
    if labels.ndim != 1:
        raise ValueError(f"Labels must be one-dimensional, got shape {labels.shape}.")
    if labels.dtype.kind in "UT":
        return labels.astype(object)
    if labels.dtype != object:
        return labels
    kinds = set(map(type, labels))
    if kinds == {datetime.date}:
        return labels.astype("datetime64[D]")
    if kinds and all(issubclass(kind, datetime.datetime) for kind in kinds):
        return np.array([_in_utc(moment) for moment in labels])
    if kinds and all(issubclass(kind, int | float | np.number | np.datetime64) for kind in kinds):
        typed = np.array(labels.tolist())
        # NumPy turns a mix of small integers and ones above 2**63 into floats.
        exact = typed.dtype.kind != "f" or all(
            a == b for a, b in zip(typed.tolist(), labels, strict=True)
        )
        return typed if exact else labels
    return labels


def _in_utc(moment: datetime.datetime) -> np.datetime64:
    if hasattr(moment, "to_datetime64"):  # pandas, which has nanoseconds.
        return moment.to_datetime64()
    naive = moment.astimezone(datetime.UTC).replace(tzinfo=None) if moment.tzinfo else moment
    return np.datetime64(naive)


def factorize(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the sorted distinct values, and the position of each value among them."""
    if values.dtype.kind == "i" and len(values) and 0 <= values.min() <= values.max() < len(values):
        present = np.bincount(values) > 0
        return np.flatnonzero(present).astype(values.dtype), (present.cumsum() - 1)[values]
    if values.dtype != object:
        return np.unique(values, return_inverse=True)
    first_seen: dict[Any, int] = defaultdict(count().__next__)
    codes = np.fromiter(map(first_seen.__getitem__, values.tolist()), np.intp, len(values))
    distinct = np.fromiter(sorted(first_seen), object)
    return as_labels(distinct), np.argsort([first_seen[label] for label in distinct])[codes]


def find(values: np.ndarray, among: np.ndarray) -> np.ndarray:
    """Return the position of each value among distinct labels, or -1 where it is absent."""
    kinds = {values.dtype.kind, among.dtype.kind}
    comparable = kinds <= set("bif") or kinds <= set("buf") or kinds in ({"M"}, {"m"})
    if comparable and len(among):
        order = np.argsort(among)
        nearest = order[np.searchsorted(among, values, sorter=order).clip(max=len(among) - 1)]
        return np.where(among[nearest] == values, nearest, -1)
    position = {label: index for index, label in enumerate(_hashable(among))}
    return np.fromiter(map(position.get, _hashable(values), repeat(-1)), np.intp, len(values))


def _hashable(labels: np.ndarray) -> Any:
    return labels if labels.dtype.kind in "OMm" else labels.tolist()


def column_names(X: Any) -> list[str] | None:
    """Return a data frame's column names, if they are all strings."""
    if isinstance(X, np.ndarray) or not nw.dependencies.is_into_dataframe(X):
        return None
    columns = nw.from_native(X).columns
    return columns if all(isinstance(name, str) for name in columns) else None


def table_labels(X: Any) -> tuple[np.ndarray | None, ...]:
    """Return a pandas table's index and columns, where they are distinct and not mere positions."""
    axes = X.axes if hasattr(X, "iloc") else []
    by_position = (
        axis.dtype.kind == "i" and np.array_equal(axis, range(len(axis))) for axis in axes
    )
    return tuple(
        as_labels(axis) if axis.is_unique and not plain else None
        for axis, plain in zip(axes, by_position, strict=True)
    )


def has_repeats(labels: np.ndarray) -> bool:
    """Tell whether a label occurs twice."""
    return len(set(labels.tolist())) < len(labels)


def is_indexed_by(series: Any, labels: np.ndarray | None) -> bool:
    """Tell whether a pandas object's index holds these labels, and not in their order."""
    if labels is None or not hasattr(series, "iloc"):
        return False
    index = as_labels(series.index)
    by_position = series.index.name is None and np.array_equal(index, np.arange(len(index)))
    if by_position or np.array_equal(index, labels):
        return False
    known = find(index, among=labels) >= 0
    # An integer index may be mere row numbers, some of which equal labels by chance.
    return bool(known.all() if index.dtype.kind in "iu" else known.any())
