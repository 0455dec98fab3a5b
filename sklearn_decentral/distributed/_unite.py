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
    with team.together():
        message = _encode(labels, what)
    parts = [np.array(values, dtype) for dtype, values in team.share(message) if values]
    if not parts:
        return labels
    kinds = sorted(
        {
            "strings" if isinstance(part[0], str) else _KINDS.get(part.dtype.kind, "numbers")
            for part in parts
        }
    )
    if len(kinds) > 1:
        problem = f"{what} are {kinds[0]} on one rank and {kinds[1]} on another."
        team.refuse(TypeError(f"{problem} Give them one type on all ranks."))
    if all(np.array_equal(part, parts[0]) for part in parts):
        return parts[0]
    if {"i", "u"} <= {part.dtype.kind for part in parts}:  # NumPy would join them as floats.
        parts = [part.astype(object) for part in parts]
    return as_labels(factorize(np.concatenate(parts))[0])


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
