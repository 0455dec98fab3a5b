"""Statistics of the features, from one pass that also finds values that are not finite."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy import ndarray

from ...compute._simd import kernel, read_only
from ...compute._threads import run_each, split_evenly, worthwhile_threads
from ...distributed import Communicator
from ._kernels import SparseRows

_N_BLOCKS = 4  # Fixed, so that the sums do not depend on the number of threads.


def for_kernels(X: Any) -> ndarray | SparseRows:
    """View an array or a CSR matrix as the kernels take it."""
    if isinstance(X, ndarray):
        return read_only(X)
    # Unsigned indices spare Numba's test for negative ones.
    starts, columns = (array.view(f"u{array.itemsize}") for array in (X.indptr, X.indices))
    return SparseRows(*(read_only(np.ascontiguousarray(a)) for a in (starts, columns, X.data)))


@dataclass(frozen=True)
class Columns:
    """Each feature's mean and variance, and a bound on its distance from the mean."""

    n_rows: int
    n_stored: int
    mean: ndarray
    variance: ndarray
    reach: ndarray

    @classmethod
    def of(cls, X: Any, n_threads: int) -> Self:
        n_rows, n_features = X.shape
        dense = isinstance(X, ndarray)
        # Sums about a typical value lose no digits to a large mean.
        origin = X[0].astype(np.float64) if dense and n_rows else np.zeros(n_features)
        n_blocks = min(_N_BLOCKS, 1 + X.size // (20 * n_features + 10**6))
        blocks, rows = split_evenly(n_rows, n_blocks), for_kernels(X)
        sums = np.zeros((n_blocks, 3, n_features) if dense else (n_blocks, n_features, 3))

        def add(part: slice) -> None:
            for block, out in zip(blocks[part], sums[part], strict=True):
                if dense:
                    _add_dense(rows[block], origin, out)
                elif not _add_sparse(rows, block.start, block.stop, out):
                    raise ValueError("X is not a valid CSR matrix: an index is out of range.")

        run_each(add, split_evenly(n_blocks, min(n_blocks, worthwhile_threads(X.size, n_threads))))
        first, second, largest = sums.transpose((1, 0, 2) if dense else (2, 0, 1))
        if not largest.max() < np.finfo(X.dtype).max / 1e4 or not np.isfinite(second.sum()):
            _refuse(X if dense else X.data)
        shift = first.sum(axis=0) / max(n_rows, 1)
        variance = np.maximum(second.sum(axis=0) / max(n_rows, 1) - shift**2, 0)
        reach = np.sqrt(largest.max(axis=0)) * (variance > 0)
        return cls(n_rows, X.size, origin + shift, variance, reach)

    def merge(self, other: Self) -> Self:
        """Describe the rows of both."""
        if not self.n_rows or not other.n_rows:
            return self if self.n_rows else other
        share, gap = other.n_rows / (self.n_rows + other.n_rows), other.mean - self.mean
        return type(self)(
            self.n_rows + other.n_rows,
            self.n_stored + other.n_stored,
            self.mean + share * gap,
            (1 - share) * self.variance + share * other.variance + share * (1 - share) * gap**2,
            np.maximum(np.maximum(self.reach, other.reach), np.abs(gap)),
        )

    def take(self, features: ndarray) -> Self:
        """Describe some of the features, which hold all stored values."""
        arrays = (array[features] for array in (self.mean, self.variance, self.reach))
        return type(self)(self.n_rows, self.n_stored, *arrays)

    def pool(self, comm: Communicator) -> Self:
        """Describe all ranks' rows."""
        counts = comm.share([self.n_rows, self.n_stored])
        arrays = comm.concatenate(np.array([[self.mean, self.variance, self.reach]]))
        pooled, *others = (type(self)(*n, *a) for n, a in zip(counts, arrays, strict=True))
        for other in others:
            pooled = pooled.merge(other)
        return pooled


def _refuse(values: ndarray) -> None:
    if np.isnan(values.min()):
        raise ValueError("Input X contains NaN. Impute the missing values, or drop those rows.")
    if np.isinf(largest := max(values.max(), -values.min())):
        raise ValueError("Input X contains infinity. Remove or clip those values.")
    raise ValueError(f"X holds {largest:.3g}, whose square overflows {values.dtype}. Scale X down.")


@kernel
def _add_dense(X: ndarray, origin: ndarray, sums: ndarray) -> None:
    first, second, largest = sums[0], sums[1], sums[2]
    for i in range(len(X)):
        for j in range(X.shape[1]):
            value = X[i, j] - origin[j]
            first[j] += value
            second[j] += value * value
            largest[j] = max(largest[j], value * value)


@kernel
def _add_sparse(X: SparseRows, first_row: int, last_row: int, sums: ndarray) -> bool:
    for i in range(first_row, last_row):
        if not X.starts[i] <= X.starts[i + 1] <= len(X.values):
            return False
    for n in range(X.starts[first_row], X.starts[last_row]):
        j, value = X.columns[n], np.float64(X.values[n])
        if j >= len(sums):
            return False
        sums[j, 0] += value
        sums[j, 1] += value * value
        sums[j, 2] = max(sums[j, 2], value * value)
    return True
