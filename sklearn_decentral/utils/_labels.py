"""Arrays of labels: strings, numbers or dates that name the positions along a mode."""

import datetime
from collections import defaultdict
from collections.abc import Hashable, Sequence
from itertools import count, repeat
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

# A range is pandas' default numbering, which may be labels or mere positions.
Labels = np.ndarray | range | None
Names = tuple[Hashable, ...] | None


def as_labels(values: Any) -> np.ndarray:
    """Copy labels into the same kind of array whichever library they come from."""
    if np.ma.isMaskedArray(values) and np.ma.is_masked(values):
        raise ValueError("Some labels or indices are masked. Leave their entries out.")
    if getattr(values, "nlevels", 1) > 1:  # A MultiIndex, whose level names ``as_index`` restores.
        return np.fromiter(values, np.dtype(object, metadata={"levels": list(values.names)}))
    if getattr(getattr(values, "dtype", None), "ordered", False):  # pandas' categories.
        return with_order(as_labels(np.asarray(values)), values.dtype.categories)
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


def with_order(labels: np.ndarray, categories: Any) -> np.ndarray:
    """Note on text labels the order in which they are to be shown."""
    noted = np.dtype(object, metadata={"order": list(categories)})
    return np.fromiter(labels, noted) if labels.dtype == object else labels


def stated_order(labels: np.ndarray) -> np.ndarray | None:
    """Return the positions of ordered categories, from the first to the last; or None."""
    order = labels.dtype.metadata and labels.dtype.metadata.get("order")
    return np.argsort(find(labels, np.fromiter(order, object)), kind="stable") if order else None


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


def read_labels(X: Any) -> tuple[tuple[Labels, ...], Names]:
    """Return each mode's labels, and the modes' names. A container without labels has no modes."""
    if isinstance(X, np.ndarray):
        return (), None
    if hasattr(X, "iloc"):  # pandas
        names = tuple(axis.name for axis in X.axes)
        are_names = len({None, *names}) > len(names)
        return tuple(map(_read_axis, X.axes)), names if are_names else None
    if hasattr(X, "dims") and hasattr(X, "indexes"):  # xarray
        indexes = (X[dim].to_index() if dim in X.coords else None for dim in X.dims)
        return tuple(i if i is None else as_labels(i) for i in indexes), tuple(X.dims)
    if hasattr(X, "mode_names"):
        return X.labels, X.mode_names
    if nw.dependencies.is_into_dataframe(X):
        return (None, as_labels(nw.from_native(X).columns)), None
    return (), None


def _read_axis(axis: Any) -> Labels:
    is_default = axis.name is None and axis.dtype.kind == "i"
    if is_default and np.array_equal(axis, np.arange(len(axis))):
        return range(len(axis))
    return as_labels(axis)


def read_list_labels(pieces: Any) -> tuple[Labels, Hashable]:
    """Return the labels and name of a list's own mode: a Series' index, or a scalar coordinate."""
    if hasattr(pieces, "iloc"):
        return _read_axis(pieces.index), pieces.index.name
    if len(pieces) and all(hasattr(piece, "indexes") for piece in pieces):
        for name in pieces[0].coords:
            if all(name in piece.coords and piece[name].ndim == 0 for piece in pieces):
                labels = as_labels(np.stack([piece[name].values for piece in pieces]))
                if len(labels) == 1 or len(set(labels.tolist())) > 1:
                    return labels, name
    return None, None


def column_labels(X: Any) -> Labels:
    """Return a table's column labels, of any type."""
    labels = read_labels(X)[0]
    return labels[1] if len(labels) == 2 else None


def column_names(X: Any) -> list[str] | None:
    """Return a data frame's column names, if they are all strings."""
    if isinstance(X, np.ndarray) or not nw.dependencies.is_into_dataframe(X):
        return None
    columns = list(X.columns if hasattr(X, "iloc") else nw.from_native(X).columns)
    return columns if all(isinstance(name, str) for name in columns) else None


def as_index(labels: np.ndarray, name: Hashable) -> Any:
    """Return labels as a pandas index; tuples become a MultiIndex."""
    import pandas as pd

    if len(labels) and all(isinstance(label, tuple) for label in labels):
        return pd.MultiIndex.from_tuples(labels, names=level_names(labels))
    return pd.Index(labels, name=name)


def level_names(labels: np.ndarray) -> Any:
    """Return the names of the MultiIndex that the labels came from, or None."""
    return labels.dtype.metadata and labels.dtype.metadata.get("levels")


def definite(labels: Labels) -> np.ndarray | None:
    """Return labels, unless they are only a default numbering."""
    return None if isinstance(labels, range) else labels


def same_labels(ours: Labels, theirs: Labels) -> bool:
    """Tell whether two modes have the same labels in the same order, or both have none."""
    if ours is None or theirs is None:
        return ours is theirs
    a, b = np.asarray(ours), np.asarray(theirs)
    if a.dtype == object or b.dtype == object:
        return a.tolist() == b.tolist()
    return np.array_equal(a, b, equal_nan=a.dtype.kind == b.dtype.kind)


def match(labels: Labels, among: Labels) -> np.ndarray | None:
    """Return each label's position or -1, as ``find`` does; None if they pair by position."""
    if labels is None or among is None or same_labels(labels, among):
        return None
    positions = find(np.asarray(labels), np.asarray(among))
    if isinstance(labels, range):  # It holds labels only if the other side knows them all.
        return None if isinstance(among, range) or (positions < 0).any() else positions
    return None if isinstance(among, range) and (positions < 0).all() else positions


def common_labels(parts: Sequence[Labels]) -> Labels:
    """Return the first labels if they include all others, and otherwise the sorted union."""
    if not (given := _definite_parts(parts)):
        return next((part for part in parts if part is not None), None)
    first, *others = given
    others = [part for part in others if not same_labels(part, first)]
    if others and len(given) < len(parts):
        raise ValueError("Some parts of X have no labels, and the others' differ. Label them all.")
    return first if all((find(p, first) >= 0).all() for p in others) else sorted_union(given)


def row_labels(parts: Sequence[Labels]) -> np.ndarray | None:
    """Return the labels of consecutive rows, or None if some rows have none."""
    given = _definite_parts(parts)
    return join(given) if given and len(given) == len(parts) else None


def _definite_parts(parts: Sequence[Labels]) -> list[np.ndarray]:
    given = [part for part in parts if isinstance(part, np.ndarray)]
    if given and given[0].dtype.kind in "iu":  # Among integers, a default numbering is labels too.
        return [np.asarray(part) for part in parts if part is not None]
    return given


def sorted_union(parts: Sequence[np.ndarray]) -> np.ndarray:
    """Return the distinct labels of several arrays."""
    try:
        return as_labels(factorize(join(parts))[0])
    except TypeError as error:
        raise TypeError(f"The labels cannot be sorted ({error}). Give them one type.") from error


def join(parts: Sequence[np.ndarray]) -> np.ndarray:
    """Concatenate labels without changing any, as NumPy would by finding a common type."""
    if len({part.dtype.kind for part in parts}) == 1:
        return np.concatenate(parts, dtype=parts[0].dtype if parts[0].dtype == object else None)
    return as_labels(label for part in parts for label in _hashable(part))


def mode_order(names: Names, wanted: Names) -> list[int] | None:
    """Return the transposition that puts named modes in their wanted places, if any has to move."""
    if not names or not wanted or len(names) != len(wanted):
        return None
    unknown = (mode for mode, name in enumerate(names) if name not in wanted)
    order = [names.index(name) if name in names else next(unknown) for name in wanted]
    return None if order == sorted(order) else order


def has_missing(labels: np.ndarray) -> bool:
    """Tell whether a label is None or NaN."""
    return any(label is None or label != label for label in labels.tolist())


def has_repeats(labels: np.ndarray) -> bool:
    """Tell whether a label occurs twice."""
    return len(set(labels.tolist())) < len(labels)


def is_indexed_by(series: Any, labels: np.ndarray | None) -> bool:
    """Tell whether a Series or DataArray is indexed by these labels, and not in their order."""
    index = None if labels is None else definite(next(iter(read_labels(series)[0]), None))
    if labels is None or index is None or same_labels(index, labels):
        return False
    known = find(index, among=labels) >= 0
    # An integer index may be mere row numbers, some of which equal labels by chance.
    return bool(known.all() if index.dtype.kind in "iu" else known.any())
