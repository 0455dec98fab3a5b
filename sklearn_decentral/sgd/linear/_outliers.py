"""Rows so far from the others that they would set the scale of a feature by themselves.

A small sample names the suspect features, so that ordinary data costs no pass.
"""

from typing import Any

import numpy as np
from numpy import ndarray

from ._columns import Columns

FAR, EXTREME = 50, 300  # Typical deviations.
_SHARE_OF_VARIANCE = 0.05
_FEWEST_VALUES, _FEWEST_ROWS, _MOST_FAR_ROWS = 10, 50, 500


def measure_distances(X: Any, columns: Columns) -> ndarray:
    """Return how far out each row lies in the features that have outliers."""
    if X.shape[0] < _FEWEST_VALUES:
        return np.zeros(X.shape[0])
    return (_in_dense if isinstance(X, ndarray) else _in_sparse)(X, columns)


def farthest(distances: ndarray) -> ndarray:
    """Return as many far rows as the preconditioner can treat singly."""
    far = np.flatnonzero((distances > FAR) & (len(distances) >= _FEWEST_ROWS))
    return np.sort(far[np.argsort(-distances[far], kind="stable")[:_MOST_FAR_ROWS]])


def _in_dense(X: ndarray, columns: Columns) -> ndarray:
    gaps = np.sort(np.abs(np.diff(X[:: 1 + len(X) // 32], axis=0)), axis=0)
    typical = gaps[len(gaps) // 2]
    # A feature that is mostly one value borrows the others' scale.
    reach = columns.reach / np.where(typical, typical, _typical(gaps) or 1)
    is_dominated = columns.reach**2 > _SHARE_OF_VARIANCE * len(X) * columns.variance
    distances = np.zeros(len(X))
    for j in np.flatnonzero(reach > np.where(is_dominated, FAR, EXTREME) / 4):
        some = X[:: 1 + len(X) // 1000, j]
        median = np.median(some)
        deviation = np.median(np.abs(some - median)) or _typical(np.abs(some - median))
        if deviation and 2 * columns.reach[j] > FAR * deviation:
            np.maximum(distances, np.abs(X[:, j] - median) / deviation, out=distances)
    return distances


def _in_sparse(X: Any, columns: Columns) -> ndarray:
    some = slice(0, X.nnz, 1 + X.nnz // 10_000)
    sizes = np.abs(X.data[some])
    features, sizes = X.indices[some][sizes > 0], sizes[sizes > 0]
    counts = np.bincount(features, minlength=X.shape[1])
    common = counts >= _FEWEST_VALUES
    typical = np.full(X.shape[1], _typical(sizes))  # A rare feature borrows the others' scale.
    logs = np.bincount(features, np.log(sizes), X.shape[1])
    typical[common] = np.exp(logs[common] / counts[common])
    distances = np.zeros(X.shape[0])
    if len(suspects := np.flatnonzero(columns.reach > typical * EXTREME / 4)):
        found = abs(X[:, suspects]).tocsc()
        for part in map(slice, found.indptr[:-1], found.indptr[1:]):
            rows, sizes = found.indices[part], found.data[part]
            distances[rows] = np.maximum(distances[rows], sizes / (_typical(sizes) or 1))
    return distances


def _typical(sizes: ndarray) -> float:
    """Return the lower median of the sizes that are not 0."""
    sizes = sizes[sizes > 0]
    return float(np.quantile(sizes, 0.5, method="lower")) if len(sizes) else 0.0
