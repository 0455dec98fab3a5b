"""The tensor that the ranks fit, whether each rank holds all of it or a shard."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ...compute._threads import split_evenly
from ...distributed import Communicator, Partition
from ...tensor import SparseTensor
from ...tensor._convert import Tensor
from ...tensor._layout import order_modes, split_rows
from ...tensor.blocks._block import Block
from ...tensor.blocks._dense import DenseBlock
from ...tensor.blocks._sparse import SparseBlock
from ._data import Data, scale_block

_ENTRIES_A_ROUND, _MOST_ROUNDS = 1 << 19, 32


@dataclass(frozen=True)
class HeldTensor:
    """What this rank holds of a tensor, and the shape of the whole."""

    local: Tensor
    shape: tuple[int, ...]
    sharded: bool = False

    def split(self, comm: Communicator, n_threads: int, only_listed: bool = False) -> Data:
        """Take this rank's share: samples if dense, rows of the longest mode if sparse."""
        X = self.local
        block: Block
        if isinstance(X, np.ndarray):
            if self.sharded:
                start = sum(comm.share(len(X))[: comm.rank])
                own = slice(start, start + len(X))
            else:
                own = split_evenly(len(X), comm.size)[comm.rank]
            mode, block = 0, DenseBlock(X if self.sharded else X[own], n_threads)
        else:
            mode = order_modes(X.shape)[0]
            if self.sharded:
                X, bounds = _send_to_owners(X, mode, comm)
                if only_listed:
                    with comm.together():
                        check_listed_once(X)
            else:
                bounds = split_rows(X.coords[mode], comm.size, slice(0, X.shape[mode]))
            own = slice(*bounds[comm.rank : comm.rank + 2].tolist())
            block = SparseBlock(X, own, n_threads)
        return scale_block(block, Partition(comm, self.shape, mode, own), n_threads, only_listed)


def check_listed_once(X: Tensor) -> None:
    """Refuse sums where every entry should be one observation."""
    if isinstance(X, SparseTensor) and X.summed_repeats:
        raise ValueError(
            "X lists some cells more than once, and their values were added up, which "
            "unlisted='missing' would take for one observation. Build it with "
            "SparseTensor.from_dataframe(..., aggregate='mean'), and give a cell to one shard."
        )


def local_data(X: Tensor, n_threads: int, only_listed: bool = False) -> Data:
    """Prepare a tensor for work on this process alone."""
    return HeldTensor(X, X.shape).split(Communicator(), n_threads, only_listed)


def _send_to_owners(
    X: SparseTensor, mode: int, comm: Communicator
) -> tuple[SparseTensor, np.ndarray]:
    """Deal out the rows of the longest mode by their nonzeros, so that repeats meet and add up.

    A rank's rows come in several rounds, each sorted by itself, which keeps the temporaries small.
    """
    indices, length = X.coords[mode], X.shape[mode]
    own_starts = indices.searchsorted(np.arange(length + 1, dtype=indices.dtype))
    starts = comm.sum(own_starts.astype(np.int64))
    n_rounds = int(np.clip(starts[-1] // (comm.size * _ENTRIES_A_ROUND), 1, _MOST_ROUNDS))
    n_parts = comm.size * n_rounds
    cuts = starts[1:].searchsorted(starts[-1] * np.arange(1, n_parts) // n_parts, side="right")
    cuts = np.array([0, *np.minimum(cuts, length), length])
    bounds, ends = cuts[::n_rounds], own_starts[cuts]

    def pieces() -> Iterator[SparseTensor]:
        for first in range(n_rounds):
            parts = [slice(*ends[k : k + 2]) for k in range(first, n_parts, n_rounds)]
            coords = np.concatenate(comm.backend.alltoall([X.coords.T[part] for part in parts]))
            values = np.concatenate(comm.backend.alltoall([X.values[part] for part in parts]))
            with comm.together():
                piece = SparseTensor(coords.T, values, X.shape)
            yield piece

    most = starts[bounds[comm.rank + 1]] - starts[bounds[comm.rank]]
    return SparseTensor._join(pieces(), most), bounds
