"""Rows so far from the others that they would set the scale of a feature by themselves."""

from typing import Any

import numpy as np
from numpy import ndarray

from ._columns import Columns

_SHARE_OF_VARIANCE = 0.05
_FAR = 50  # Median absolute deviations.
_FEWEST_ROWS, _MOST_FAR_ROWS = 50, 500


def find_far_rows(X: Any, columns: Columns) -> ndarray:
    """Return a dense matrix's rows that are far out in a feature that is not mostly one value."""
    if not isinstance(X, ndarray) or len(X) < _FEWEST_ROWS:
        return np.empty(0, np.intp)
    distances = np.zeros(len(X))
    for j in np.flatnonzero(columns.reach**2 > _SHARE_OF_VARIANCE * len(X) * columns.variance):
        some = X[:: 1 + len(X) // 1000, j]
        median = np.median(some)
        if deviation := np.median(np.abs(some - median)):
            np.maximum(distances, np.abs(X[:, j] - median) / deviation, out=distances)
    far = np.flatnonzero(distances > _FAR)
    return np.sort(far[np.argsort(-distances[far], kind="stable")[:_MOST_FAR_ROWS]])
