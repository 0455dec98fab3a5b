"""DEDICOM's products with the data: square slices X[k], of which this rank has some entries."""

import numpy as np
import scipy.sparse
from numpy import ndarray

from ...compute._simd import kernel
from ...compute.products._factor import multiply_segments
from ...tensor import SparseTensor
from ...tensor.blocks._block import Block
from ...tensor.blocks._dense import DenseBlock
from ...tensor.blocks._sparse import SparseBlock
from ..data._data import Data


class SquareSlices:
    """Stacks the slices' rows that have entries into one matrix. A matrix is a single slice.

    Methods that take ``rows`` want the result of ``times``. Their results are summed over ranks.
    """

    def __init__(self, data: Data) -> None:
        self.data, block, partition = data, data.block, data.partition
        self.n_slices = partition.shape[0] if len(partition.shape) == 3 else 1
        self.size = n = partition.shape[-1]
        self._matrix: Block
        if isinstance(block, SparseBlock):
            *leading, columns = (
                index.astype(np.int64) + partition.rows(mode).start
                for mode, index in enumerate(block.indices())
            )
            used, rows = np.unique(
                np.ravel_multi_index(leading, partition.shape[:-1]), return_inverse=True
            )
            stacked = SparseTensor([rows, columns], block.values, (len(used), n))
            self._matrix = SparseBlock(stacked, slice(0, max(stacked.shape)), data.n_threads)
        else:
            self._matrix = DenseBlock(block.values.reshape(-1, n), data.n_threads)
            first = partition.own.start * (n if len(partition.shape) == 3 else 1)
            used = first + np.arange(self._matrix.shape[0])
        self._entities, self._bounds = used % n, used.searchsorted(n * np.arange(self.n_slices + 1))
        ones = np.ones(len(used), data.dtype)
        self._by_entity = scipy.sparse.csc_array(
            (ones, self._entities, np.arange(len(used) + 1)), (n, len(used))
        )

    def times(self, A: ndarray) -> ndarray:
        """Return the stacked rows of X[k] @ A."""
        return self._matrix.mttkrp([np.empty(0), A], 0)

    def compress(self, A: ndarray, rows: ndarray) -> ndarray:
        """Return A.T @ X[k] @ A for each k, in float64."""
        out = np.zeros((self.n_slices, A.shape[1], A.shape[1]))
        _compress(
            np.ascontiguousarray(A), self._entities, np.ascontiguousarray(rows), self._bounds, out
        )
        return self.data.partition.comm.sum(out)

    def pull(self, A: ndarray, rows: ndarray, B: ndarray) -> ndarray:
        """Return the sum of X[k] @ A @ B[k].T + X[k].T @ A @ B[k]."""
        n_threads = self.data.n_threads
        outgoing = self._by_entity @ multiply_segments(rows, self._bounds, B.mT, n_threads)
        senders = multiply_segments(A.take(self._entities, axis=0), self._bounds, B, n_threads)
        return self.data.partition.comm.sum(outgoing + self._matrix.mttkrp([senders, A], 1))


@kernel
def _compress(A: ndarray, entities: ndarray, rows: ndarray, bounds: ndarray, out: ndarray) -> None:
    for k in range(len(out)):
        for row in range(np.uint64(bounds[k]), np.uint64(bounds[k + 1])):
            for r in range(A.shape[1]):
                weight = np.float64(A[entities[row], r])
                for s in range(A.shape[1]):
                    out[k, r, s] += weight * rows[row, s]
