"""PARAFAC2's input: slices of varying height, stacked along their first mode into one tensor."""

import math
from collections.abc import Iterator, ValuesView
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy import ndarray

from ...compute._memory import check_memory
from ...distributed import Communicator, Partition
from ...distributed._unite import decode_labels, encode_labels
from ...tensor import SparseTensor
from ...tensor._convert import Tensor, as_tensor
from ...tensor._labelled import Labelled, align_pieces
from ...tensor.blocks._dense import DenseBlock
from ...tensor.blocks._sparse import SparseBlock
from ...utils._labels import (
    Labels,
    Names,
    definite,
    has_repeats,
    mode_order,
    row_labels,
    same_labels,
)
from ..cp._start import check_size
from ..data._data import Data, scale_block
from ..data._shards import encode_names, pool_labels, pool_shards

_BYTES_A_ROW = 100


@dataclass(frozen=True)
class Slices:
    """Slice ``k`` is the rows ``bounds[k]:bounds[k + 1]`` of ``stacked``."""

    stacked: Tensor
    bounds: ndarray
    labels: tuple[Labels, ...]  # Of the slices, of their rows if all have the same, and the rest.
    names: Names = None

    def __len__(self) -> int:
        return len(self.bounds) - 1

    @classmethod
    def read(cls, X: Any, names: Names = None, absent: float = math.nan) -> Self:
        """Stack a list of slices, or cut a tensor along its first mode; see ``Labelled.read``."""
        if isinstance(X, cls):
            return X
        is_list = isinstance(X, list | tuple) or getattr(X, "dtype", None) == np.dtype(object)
        if is_list and not hasattr(X, "dims"):
            return cls._from_list(X, names, absent)
        if isinstance(X, dict | Iterator | ValuesView):
            raise TypeError(f"X must be a list of slices, got {type(X).__name__}.")
        given = Labelled.read(X, names)
        X = given.tensor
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
            return cls(X.reshape(shape), bounds, given.labels, given.names)
        coords = np.vstack([X.coords[0].astype(np.int64) * height + X.coords[1], X.coords[2:]])
        stacked = SparseTensor(coords, X.values, shape, [None, *X.labels[2:]])
        return cls(stacked, bounds, given.labels, given.names)

    @classmethod
    def _from_list(cls, given: Any, names: Names, absent: float) -> Self:
        if not len(given):
            return cls(np.empty((0, 0)), np.zeros(1, int), (None,) * 3)
        pieces = [Labelled.of(s if _is_float_array(s) else as_tensor(s), s) for s in given]
        slices, labels, names = align_pieces(given, pieces, 1, names, absent)
        bounds = np.cumsum([0, *map(len, slices)])
        dtype = np.float32 if all(piece.dtype == np.float32 for piece in slices) else np.float64
        if all(isinstance(piece, ndarray) for piece in slices):
            stacked = np.ascontiguousarray(np.concatenate(slices, dtype=dtype))
            return cls(stacked, bounds, labels, names)
        entries = [
            (np.nonzero(s), s[s != 0]) if isinstance(s, ndarray) else (s.coords, s.values)
            for s in slices
        ]
        coords = np.concatenate([c for c, _ in entries], axis=1, dtype=np.int64)
        coords[0] += np.repeat(bounds[:-1], [len(values) for _, values in entries])
        values = np.concatenate([values for _, values in entries], dtype=dtype)
        shape = (bounds[-1], *slices[0].shape[1:])
        shared = [None, *map(definite, labels[2:])]
        return cls(SparseTensor(coords, values, shape, shared), bounds, labels, names)

    @property
    def rows(self) -> Labelled:
        """The stacked tensor, with the shared modes' labels."""
        return Labelled(self.stacked, (None, *self.labels[2:]))

    def with_rows(self, rows: Labelled) -> Self:
        """Replace the stacked tensor, and the shared modes' labels."""
        return replace(self, stacked=rows.tensor, labels=(*self.labels[:2], *rows.labels[1:]))

    def take(self, which: ndarray) -> Self:
        """Select slices, given in ascending order."""
        if len(which) == len(self):
            return self
        heights = np.diff(self.bounds)
        rows = np.isin(np.arange(len(self)), which).repeat(heights)
        return replace(
            self, stacked=self.stacked[rows], bounds=np.append(0, heights[which].cumsum())
        )

    def take_share(self, comm: Communicator) -> tuple[Self, slice]:
        """Keep consecutive slices with about this rank's share of the entries, and say which."""
        if comm.size == 1:
            return self, slice(0, len(self))
        X, work = self.stacked, self.bounds
        if isinstance(X, SparseTensor):
            work = work + np.append(0, np.bincount(X.coords[0], minlength=len(X)).cumsum())[work]
        cuts = [*work.searchsorted(work[-1] * np.arange(comm.size) // comm.size), len(self)]
        own = slice(*cuts[comm.rank : comm.rank + 2])
        bounds = self.bounds[own.start : own.stop + 1]
        return replace(self, stacked=X[bounds[0] : bounds[-1]], bounds=bounds - bounds[0]), own

    def pool(self, comm: Communicator) -> Self:
        """Restate a shard in the shared modes and precision of all shards."""
        X = pool_shards(self.stacked, comm, states_whole_shape=False).local
        n_rows = int(self.bounds[-1])
        if isinstance(X, SparseTensor):
            X = SparseTensor(X.coords, X.values, (n_rows, *X.shape[1:]), X.labels)
            return self.with_rows(Labelled.read(X))
        if len(X) != n_rows:  # Rows of zeros, among dense shards.
            X = np.zeros((n_rows, *X.shape[1:]), X.dtype)
        labels = (*self.labels, *[None] * X.ndim)[: X.ndim + 1]  # An empty shard had no order.
        return replace(self, stacked=X, labels=labels)

    def as_data(self, comm: Communicator, n_threads: int, start: int, n_rows: int) -> Data:
        """Prepare the stacked tensor, as the rows from ``start`` on of all ranks' ``n_rows``."""
        X = self.stacked
        partition = Partition(comm, (n_rows, *X.shape[1:]), 0, slice(start, start + len(X)))
        if isinstance(X, ndarray):
            data = scale_block(DenseBlock(X, n_threads), partition, n_threads)
        else:
            data = scale_block(
                SparseBlock(X, slice(0, max(X.shape)), n_threads), partition, n_threads
            )
        return replace(data, bounds=self.bounds)

    def check_size(self, rank: int) -> None:
        """Refuse a model that the memory cannot hold."""
        n_rows, *shared = self.stacked.shape
        check_size(self.stacked.dtype, (n_rows + len(self) * rank, *shared), rank)

    def padded(self) -> Tensor:
        """Return one tensor with the slices along mode 0. Dense ones get NaN for missing rows."""
        X, heights = self.stacked, np.diff(self.bounds)
        shape = len(self), int(heights.max()), *X.shape[1:]
        if isinstance(X, SparseTensor):
            return SparseTensor(self.unstack(X.coords), X.values, shape)
        check_memory(math.prod(shape) * X.itemsize, "The padded slices", "Pass fewer at once.")
        cells = np.full(shape, np.nan, X.dtype)
        cells[np.arange(shape[1]) < heights[:, None]] = X
        return cells

    def unstack(self, coords: ndarray) -> ndarray:
        """Restate cells of the stacked tensor by slice and row."""
        slices = self.bounds.searchsorted(coords[0], side="right") - 1
        return np.vstack([slices, coords[0] - self.bounds[slices], coords[1:]])


def _is_float_array(X: Any) -> bool:
    return type(X) is ndarray and X.ndim > 1 and X.dtype.kind == "f"


def pool_slices(X: Any, slices: Slices, comm: Communicator) -> Slices:
    """Restate the slices read from a shard X in all shards' modes, and label all ranks' slices."""
    own = [encode_names(slices.names), any(labels is not None for labels in slices.labels)]
    shards = comm.share(own)
    names = next((tuple(theirs) for theirs, _ in shards if theirs), None)
    if any(mode_order(theirs, names) for theirs, _ in shards):
        with comm.together():
            slices = Slices.read(X, names) if len(slices) else slices
    if not any(has_labels for _, has_labels in shards):
        return replace(slices.pool(comm), names=names)
    slices = slices.with_rows(pool_labels(slices.rows, comm, math.nan, {})[0]).pool(comm)
    messages = comm.share([*map(encode_labels, slices.labels[:2])] if len(slices) else None)
    parts = [[decode_labels(m[mode]) for m in messages if m] for mode in (0, 1)]
    labels = row_labels(parts[0])
    if labels is not None and isinstance(slices.stacked, SparseTensor) and has_repeats(labels):
        comm.refuse(ValueError("A slice is spread over several shards. Give it to one rank."))
    rows = next(iter(parts[1]), None)
    rows = rows if all(same_labels(rows, theirs) for theirs in parts[1]) else None
    return replace(slices, labels=(labels, rows, *slices.labels[2:]), names=names)
