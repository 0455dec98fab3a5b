"""One list of labels from each rank's own."""

from typing import Any

import numpy as np

from .._labels import as_labels, factorize
from ._team import Team

_KINDS = {"M": "dates", "m": "durations"}


def unite_labels(team: Team, labels: np.ndarray, what: str) -> np.ndarray:
    """Return the sorted union, or the labels as they are if all ranks that have any agree."""
    if team.size == 1:
        return labels
    parts = _share(team, labels, what)
    if not parts:
        return labels
    if all(np.array_equal(part, parts[0]) for part in parts):
        return parts[0]
    return as_labels(factorize(_join(parts))[0])


def stack_labels(
    team: Team, labels: np.ndarray | None, n_rows: int, what: str
) -> np.ndarray | None:
    """Return the labels of all ranks' rows in rank order, or None if some rows have none."""
    if team.any(labels is None and n_rows > 0):
        return None
    parts = _share(team, np.empty(0) if labels is None else labels, what)
    return as_labels(_join(parts)) if parts else None


def _share(team: Team, labels: np.ndarray, what: str) -> list[np.ndarray]:
    """Return the labels of each rank that has any."""
    with team.together():
        message = _encode(labels, what)
    parts = [np.array(values, dtype) for dtype, values in team.share(message) if values]
    kinds = sorted(
        {"strings" if isinstance(p[0], str) else _KINDS.get(p.dtype.kind, "numbers") for p in parts}
    )
    if len(kinds) > 1:
        problem = f"{what} are {kinds[0]} on one rank and {kinds[1]} on another."
        team.refuse(TypeError(f"{problem} Give them one type on all ranks."))
    return parts


def _join(parts: list[np.ndarray]) -> np.ndarray:
    if {"i", "u"} <= {part.dtype.kind for part in parts}:  # NumPy would join them as floats.
        parts = [part.astype(object) for part in parts]
    return np.concatenate(parts)


def _encode(labels: np.ndarray, what: str) -> tuple[str, list[Any]]:
    values = (labels.astype(np.int64) if labels.dtype.kind in "mM" else labels).tolist()
    plain = str if values and isinstance(values[0], str) else int | float
    for value in values:
        if not isinstance(value, plain):
            raise TypeError(
                f"{what} must be all strings, all numbers or all dates to be united over ranks, "
                f"got {value!r}. Convert them, for example with astype(str)."
            )
    return labels.dtype.str, values
