"""One rank's share of a tensor, scaled so that its squares neither overflow nor underflow."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from ...compute._simd import kernel, read_only
from ...compute.products._factor import gram
from ...distributed import Partition
from ...tensor import SparseTensor
from ...tensor.blocks._block import Block
from ...tensor.blocks._sparse import SparseBlock

_WILD = 5  # A ratio of mean squares.


@dataclass(frozen=True)
class Data:
    """What a solver sees: this rank's block of the tensor ``X / 2**exponent``."""

    block: Block
    partition: Partition
    sum_of_squares: float  # Of the scaled tensor, over all ranks.
    exponent: int
    n_threads: int
    # If cells are missing, ones at all the others. ``block`` has zeros at the missing ones.
    observed: Block | None = None
    n_observed: float = math.nan  # On all ranks.
    nonnegative: frozenset[int] = frozenset()  # The modes that the user wants so.
    rules: Sequence[Any] = ()  # Each factor's, if there are constraints beyond that.
    bounds: np.ndarray | None = None  # If a sample has several rows, where each begins.

    @property
    def dtype(self) -> np.dtype:
        return self.block.values.dtype

    @property
    def is_listed(self) -> bool:
        """Tell whether only a sparse tensor's entries are observed, as ratings are."""
        return self.observed is not None and isinstance(self.block, SparseBlock)

    def mttkrp(self, factors: list[np.ndarray], mode: int) -> np.ndarray:
        """Return the rows held of the whole tensor's MTTKRP."""
        return self.partition.sum_over_entries(mode, self.block.mttkrp(factors, mode))

    def gram(self, factor: np.ndarray, mode: int) -> np.ndarray:
        """Return the whole factor's Gram matrix, in float64, from the rows held."""
        return self.partition.sum_over_rows(mode, gram(factor, self.n_threads))

    def as_sparse(self) -> "Data":
        """Return the same data in sparse blocks."""
        if isinstance(self.block, SparseBlock):
            return self
        cells = self.block.values
        coords = np.nonzero(cells if self.observed is None else self.observed.values)
        listed = SparseTensor(coords, cells[coords], cells.shape)
        block = SparseBlock(listed, slice(0, max(cells.shape)), self.n_threads)
        return replace(self, block=block, observed=self.observed and _ones_like(block))

    def unscale(self, array: np.ndarray) -> np.ndarray:
        """Return weights or a core, which all ranks have, in the user's units and precision."""
        with np.errstate(over="ignore"):
            array = np.ldexp(array, self.exponent).astype(self.dtype)
        if not np.isfinite(array).all():
            problem = f"The model's weights overflow {self.dtype}. Scale X down."
            self.partition.comm.refuse(ValueError(problem))
        return array

    def require_observations(self) -> None:
        """Refuse, on every rank, a tensor whose cells are all missing."""
        if self.observed is not None and not self.n_observed:
            problem = "Every cell of X is missing (NaN, masked or not listed)."
            self.partition.comm.refuse(ValueError(problem))

    @cached_property
    def missing(self) -> np.ndarray:
        """Where the missing cells are in this rank's flattened dense block."""
        assert self.observed is not None
        return np.flatnonzero(self.observed.values == 0)

    def sum_squares(self, values: np.ndarray) -> float:
        """Sum the squares of all ranks' flat arrays."""
        values = values.astype(np.float64, copy=False)
        return float(self.partition.comm.sum(np.array([values @ values]))[0])

    def observed_error(self, cells: np.ndarray) -> float:
        """Return the error, without the gaps, of a dense model. Its ``cells`` are overwritten."""
        cells = cells.reshape(-1)
        cells -= self.block.values.reshape(-1)
        cells[self.missing] = 0
        return self.relative_error(self.sum_squares(cells))

    def is_outgrown_by(self, sum_of_squares: float) -> bool:
        """Tell whether a model with this sum over all cells is huge at the missing ones."""
        n_observed = self.n_observed
        n_missing = math.prod(self.partition.shape) - n_observed
        expected = self.sum_of_squares * (n_observed + _WILD * n_missing) / n_observed
        return bool(self.partition.comm.follow_first(n_missing > 0 and sum_of_squares > expected))

    def relative_error(self, squared_error: float) -> float:
        """Return |X - model| / |X|, the same on all ranks, and 0 for a tensor of zeros."""
        total = self.sum_of_squares
        error = math.sqrt(max(squared_error, 0) / total) if total else 0.0
        return self.partition.comm.follow_first(error)


def scale_block(
    block: Block, partition: Partition, n_threads: int, only_listed: bool = False
) -> Data:
    """Find the missing cells, rescale the values if need be, and refuse infinity everywhere."""
    comm, exponent = partition.comm, 0
    observed = _ones_like(block) if only_listed and isinstance(block, SparseBlock) else None

    squares = block.sum_of_squares()
    if math.isnan(squares) and not isinstance(block, SparseBlock):
        values, present = np.empty((2, *block.shape), block.values.dtype)
        _part_from_missing(read_only(block.values.ravel()), values.ravel(), present.ravel())
        block.values, observed = values, block.with_values(present)
        squares = block.sum_of_squares()
    n_observed = block.values.size if observed is None else observed.sum_of_squares()
    by_rank = comm.share([squares, n_observed, observed is not None])
    total, n_observed, has_gaps = map(sum, zip(*by_rank, strict=True))
    if has_gaps and observed is None:
        observed = _ones_like(block)
    safe = float(np.finfo(block.values.dtype).max) ** 0.4
    if not 1 / safe < total < safe:  # Infinity, and NaN in a sparse tensor, end up here too.
        with comm.together() as largest:
            largest.own = block.largest_magnitude()
        if exponent := math.frexp(max(largest.all))[1]:
            block.values = np.ldexp(block.values, -exponent)  # Exact, and a copy.
        total = sum(comm.share(block.sum_of_squares()))
    return Data(block, partition, total, exponent, n_threads, observed, n_observed)


@kernel
def _part_from_missing(cells: np.ndarray, values: np.ndarray, present: np.ndarray) -> None:
    for i in range(len(cells)):
        present[i] = not np.isnan(cells[i])
        values[i] = 0 if np.isnan(cells[i]) else cells[i]


def _ones_like(block: Block) -> Block:
    return block.with_values(np.ones_like(block.values))
