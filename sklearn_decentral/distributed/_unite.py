"""One list of labels from each rank's own."""

import datetime
from typing import Any

import numpy as np

from ..utils._labels import Labels, level_names, same_labels, sorted_union
from ._communicator import Communicator

_KINDS = {"M": "dates", "m": "durations"}


def unite_labels(comm: Communicator, labels: np.ndarray, what: str) -> np.ndarray:
    """Return the sorted union, or the labels as they are if all ranks that have any agree."""
    if comm.size == 1:
        return labels
    parts = _share(comm, labels, what)
    if all(same_labels(part, parts[0]) for part in parts):
        return parts[0] if parts else labels
    if len(kinds := sorted(set(map(_kind, parts)))) > 1:
        problem = f"{what} are {kinds[0]} on one rank and {kinds[1]} on another."
        comm.refuse(TypeError(f"{problem} Give them one type on all ranks."))
    try:
        return sorted_union(parts)
    except TypeError as error:
        comm.refuse(error)


def _kind(labels: np.ndarray) -> str:
    if labels.dtype == object and not isinstance(labels[0], int | float):
        return "strings" if isinstance(labels[0], str) else f"{type(labels[0]).__name__}s"
    return _KINDS.get(labels.dtype.kind, "numbers")


def _share(comm: Communicator, labels: np.ndarray, what: str) -> list[np.ndarray]:
    """Return the labels of each rank that has any."""
    with comm.together():
        message = encode_labels(labels, what)
    return [np.asarray(decode_labels(part)) for part in comm.share(message) if part[1]]


def encode_labels(labels: Labels, what: str | None = None) -> Any:
    """Describe labels in JSON. Those of other types go as text, unless ``what`` names them."""
    if not isinstance(labels, np.ndarray):
        return labels if labels is None else len(labels)
    values = (labels.astype(np.int64) if labels.dtype.kind in "mM" else labels).tolist()
    if labels.dtype.kind not in "biufmM":
        levels = level_names(labels)
        return "O", [_encode(label, what) for label in values], _encode(levels, None)
    return labels.dtype.str, values, None


def decode_labels(message: Any) -> Labels:
    """Undo ``encode_labels``."""
    if message is None or isinstance(message, int):
        return message if message is None else range(message)
    dtype, values, levels = message
    if dtype != "O":
        return np.array(values, dtype)
    metadata = {"metadata": {"levels": _decode(levels)}} if levels else {}
    return np.fromiter(map(_decode, values), np.dtype(object, **metadata))  # type: ignore[call-overload]


def _encode(label: Any, what: str | None) -> Any:
    if isinstance(label, str | int | float | None):
        return label
    if isinstance(label, np.number | np.bool_):
        return label.item()
    if isinstance(label, tuple | list):
        return ["tuple", *(_encode(part, what) for part in label)]
    kind = type(label).__name__
    if kind in ("date", "datetime", "time", "Timestamp", "Timedelta"):
        return [kind, label.isoformat()]
    if kind == "Period":
        return [kind, str(label.start_time), label.freqstr]
    if kind == "Interval":
        return [kind, _encode(label.left, what), _encode(label.right, what), label.closed]
    if what is None:
        return str(label)
    raise TypeError(
        f"{what} must be strings, numbers, dates or tuples of them to be united over ranks, "
        f"got {label!r}. Convert them, for example with astype(str)."
    )


def _decode(message: Any) -> Any:
    if not isinstance(message, list):
        return message
    kind, *parts = map(_decode, message)
    if kind == "tuple":
        return tuple(parts)
    if kind in ("date", "datetime", "time"):
        return getattr(datetime, kind).fromisoformat(*parts)
    import pandas as pd

    makers = pd.Timestamp, pd.Timedelta, pd.Period, pd.Interval
    return {maker.__name__: maker for maker in makers}[kind](*parts)
