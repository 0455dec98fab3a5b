"""PARAFAC2's input: slices of varying height, stacked along their first mode into one tensor."""

from collections.abc import Iterator, ValuesView
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy import ndarray

from .._checks import check_memory
from .._labels import as_labels, column_names
from ..distributed import Partition, Team
from ..tensor import SparseTensor
from ..tensor._convert import Tensor, as_tensor
from ..tensor._dense_block import DenseBlock
from ..tensor._sparse_block import SparseBlock
from ._data import Data, scale_block
from ._source import pool_shards

_BYTES_A_ROW = 100


@dataclass(frozen=True)
class Slices:
    """Slice ``k`` is the rows ``bounds[k]:bounds[k + 1]`` of ``stacked``."""

    stacked: Tensor
    bounds: ndarray
    labels: ndarray | None = None  # Of the slices.
    mode_names: tuple[Any, ...] | None = None
    framed_gaps: bool = False  # Whether ``stacked`` is sparse only to carry labels, and has NaN.

    def __len__(self) -> int:
        return len(self.bounds) - 1

    @classmethod
    def read(cls, X: Any) -> Self:
        """Stack a list of slices, or cut a tensor along its first mode."""
        if isinstance(X, list | tuple) or getattr(X, "dtype", None) == np.dtype(object):
            return cls._from_list(list(X))
        if isinstance(X, dict | Iterator | ValuesView):
            raise TypeError(f"X must be a list of slices, got {type(X).__name__}.")
        X = as_tensor(X)
        if X.ndim < 3:
            raise ValueError(
                f"X must be a list of slices, or have at least 3 modes; got shape {X.shape}."
            )
        n_slices, height, *others = X.shape
        check_memory(
            _BYTES_A_ROW * n_slices * height,
            f"{n_slices} slices of {height} rows",
            "Pass a list of slices, each with only the rows that it uses.",
        )
        bounds, shape = height * np.arange(n_slices + 1), (n_slices * height, *others)
        if isinstance(X, ndarray):
            return cls(X.reshape(shape), bounds)
        coords = np.vstack([X.coords[0].astype(np.int64) * height + X.coords[1], X.coords[2:]])
        return cls(
            SparseTensor(coords, X.values, shape, [None, *X.labels[2:]]),
            bounds,
            X.labels[0],
            X.mode_names,
        )

    @classmethod
    def _from_list(cls, given: list[Any]) -> Self:
        if not given:
            return cls(np.empty((0, 0)), np.zeros(1, int))
        slices = [
            s if type(s) is ndarray and s.ndim > 1 and s.dtype.kind == "f" else as_tensor(s)
            for s in given
        ]
        labels = [_shared_labels(*pair) for pair in zip(given, slices, strict=True)]
        for k, piece in enumerate(slices):
            if piece.shape[1:] != slices[0].shape[1:] or not all(
                map(np.array_equal, labels[k], labels[0])
            ):
                raise ValueError(
                    f"Slices may differ only in height, but slice {k} (shape {piece.shape}) "
                    f"has other lengths or labels than slice 0 (shape {slices[0].shape})."
                )
        bounds = np.cumsum([0, *map(len, slices)])
        dtype = np.float32 if all(piece.dtype == np.float32 for piece in slices) else np.float64
        if all(isinstance(piece, ndarray) for piece in slices) and labels[0][0] is None:
            return cls(np.ascontiguousarray(np.concatenate(slices, dtype=dtype)), bounds)
        entries = [
            (np.nonzero(s), s[s != 0]) if isinstance(s, ndarray) else (s.coords, s.values)
            for s in slices
        ]
        coords = np.concatenate([c for c, _ in entries], axis=1, dtype=np.int64)
        coords[0] += np.repeat(bounds[:-1], [len(values) for _, values in entries])
        values = np.concatenate([values for _, values in entries], dtype=dtype)
        shape = (bounds[-1], *slices[0].shape[1:])
        gaps = all(isinstance(piece, ndarray) for piece in slices) and bool(np.isnan(values).any())
        return cls(
            SparseTensor(coords, values, shape, [None, *labels[0]]), bounds, framed_gaps=gaps
        )

    def take_share(self, team: Team) -> Self:
        """Keep consecutive slices with about this rank's share of the entries."""
        if team.size == 1:
            return self
        X, work = self.stacked, self.bounds
        if isinstance(X, SparseTensor):
            work = work + np.append(0, np.bincount(X.coords[0], minlength=len(X)).cumsum())[work]
        cuts = [*work.searchsorted(work[-1] * np.arange(team.size) // team.size), len(self)]
        bounds = self.bounds[cuts[team.rank] : cuts[team.rank + 1] + 1]
        return replace(self, stacked=X[bounds[0] : bounds[-1]], bounds=bounds - bounds[0])

    def pool(self, team: Team) -> Self:
        """Restate a shard in the shared modes and precision of all shards."""
        X = pool_shards(self.stacked, team, states_whole_shape=False).local
        n_rows = int(self.bounds[-1])
        if isinstance(X, SparseTensor):
            X = SparseTensor(X.coords, X.values, (n_rows, *X.shape[1:]), X.labels)
        elif len(X) != n_rows:  # Rows of zeros, among dense shards.
            X = np.zeros((n_rows, *X.shape[1:]), X.dtype)
        return replace(self, stacked=X)

    def as_data(self, team: Team, n_threads: int) -> Data:
        """Prepare the stacked tensor, of which each rank has its own rows."""
        X, heights = self.stacked, team.share(len(self.stacked))
        if isinstance(X, SparseTensor) and team.any(self.framed_gaps):
            X = X.toarray()
        start = sum(heights[: team.rank])
        partition = Partition(team, (sum(heights), *X.shape[1:]), 0, slice(start, start + len(X)))
        if isinstance(X, ndarray):
            return scale_block(DenseBlock(X, n_threads), partition, n_threads)
        return scale_block(SparseBlock(X, slice(0, max(X.shape)), n_threads), partition, n_threads)


def _shared_labels(given: Any, piece: Tensor) -> list[Any]:
    if isinstance(piece, SparseTensor):
        return list(piece.labels[1:])
    names = None if given is piece else column_names(given)
    return [None] * (piece.ndim - 1) if names is None else [as_labels(names)]
