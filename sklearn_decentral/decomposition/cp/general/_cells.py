"""The cells that a loss is summed over: all of them, or the nonzeros and a sample of the zeros.

A fit would learn a fixed sample by heart, and grow huge between its cells. So the sample follows
the model: each draw picks a component, and then indices by the squares of its loadings. A zero is
weighted by one over its chance to be drawn, which leaves no bias. Each row of the split mode has a
random stream of its own, so the sample is the same on any number of ranks.
"""

import math

import numpy as np
from numpy import ndarray

from ....tensor import SparseTensor
from ....tensor.blocks._block import Block
from ....tensor.blocks._dense import DenseBlock
from ....tensor.blocks._sparse import SparseBlock
from ...data._data import Data

_FEW_CELLS, _CELLS_A_NONZERO = 1 << 20, 50  # Up to either, all cells cost no more than a sample.
_DRAWS_A_NONZERO, _DRAWS_A_LOADING = 6, (8, 32)
_EVEN = 0.4  # The odds that an index is drawn without regard to the component.


def needs_sample(data: Data) -> bool:
    """Tell whether there are too many zeros to visit them all."""
    most = max(_FEW_CELLS, _CELLS_A_NONZERO * data.n_observed)
    has_zeros = isinstance(data.block, SparseBlock) and data.observed is None
    return has_zeros and math.prod(data.partition.shape) > most


def all_cells(data: Data) -> tuple[Block, ndarray | None]:
    """Return the cells, and a mask of the observed ones if some are not."""
    block = data.block
    if not isinstance(block, SparseBlock):
        return block, None if data.observed is None else data.observed.values
    if data.observed is not None:
        return block, None
    cells = np.zeros(block.shape, data.dtype)
    cells[tuple(block.indices())] = block.values
    return DenseBlock(cells, data.n_threads), None


class ZeroSampler:
    """The same factors always get the same sample, and similar ones a similar one."""

    def __init__(self, data: Data) -> None:
        block = data.block
        assert isinstance(block, SparseBlock)
        self._data, self._root, is_set = data, data.partition.mode, block.values != 0
        self._values = block.values[is_set]
        self._coords = np.array([index[is_set] for index in block.indices()], np.int64)
        self._sizes = np.bincount(self._coords[self._root], minlength=data.partition.n_own)
        self._uses = [
            data.partition.sum_over_entries(mode, np.bincount(index, minlength=block.shape[mode]))
            for mode, index in enumerate(self._coords)
        ]

    def sample(self, factors: list[ndarray]) -> tuple[SparseBlock, ndarray]:
        """Return the nonzeros and some zeros, and how many cells each stands for."""
        data, partition, rank = self._data, self._data.partition, factors[0].shape[1]
        chances = [self._chances(factor, mode) for mode, factor in enumerate(factors)]
        # Short rows need draws too. They get those of an average row, within limits.
        average = _DRAWS_A_NONZERO * data.n_observed / partition.shape[self._root]
        least = int(np.clip(average, *np.multiply(_DRAWS_A_LOADING, rank)))
        n_draws = _DRAWS_A_NONZERO * self._sizes + least
        coords = np.hstack([self._coords, self._draw(n_draws, chances)])
        coords[self._root] += partition.own.start
        values = np.zeros(coords.shape[1], data.dtype)
        values[: len(self._values)] = self._values  # Repeats add up, so a nonzero stays as it is.
        listed = SparseTensor(coords, values, partition.shape)
        block = SparseBlock(listed, partition.own, data.n_threads)
        a_draw = np.minimum(block.model_values(chances), 1 - 1e-12)
        drawn = -np.expm1(n_draws[block.indices()[self._root]] * np.log1p(-a_draw))
        return block, np.where(block.values != 0, 1, 1 / drawn).astype(data.dtype)

    def _chances(self, factor: ndarray, mode: int) -> ndarray:
        """Return the indices' chances under each component; for the split mode, the reverse.

        The nonzeros' own distribution is one more component.
        """
        partition = self._data.partition
        sizes = np.column_stack([np.square(np.nan_to_num(factor), dtype=float), self._uses[mode]])
        sums = partition.sum_over_rows(mode, sizes.sum(axis=0))
        chances = sizes / np.where(sums > 0, sums, 1) + _EVEN / partition.shape[mode]
        return chances / chances.sum(axis=int(mode == self._root), keepdims=True)

    def _draw(self, n_draws: ndarray, chances: list[ndarray]) -> ndarray:
        first_row = self._data.partition.own.start
        coords = np.empty((len(chances), n_draws.sum()), np.int64)
        coords[self._root] = rows = np.arange(len(n_draws)).repeat(n_draws)
        firsts = (n_draws.cumsum() - n_draws).astype(np.uint64)
        seeds = _scramble(np.arange(first_row, first_row + len(n_draws), dtype=np.uint64)) - firsts
        streams = _scramble(seeds[rows] + np.arange(len(rows), dtype=np.uint64))
        components = _pick(chances[self._root], rows, streams)
        for mode, chance in enumerate(chances):
            if mode != self._root:
                coords[mode] = _pick(chance.T, components, _scramble(streams + mode))
        return coords


def _pick(distributions: ndarray, which: ndarray, bits: ndarray) -> ndarray:
    """Draw from some rows of a matrix, by laying them all end to end."""
    length = distributions.shape[1]
    ends = distributions.cumsum(axis=1).clip(max=1) + np.arange(len(distributions))[:, None]
    places = ends.ravel().searchsorted(which + (bits >> 11) * 2.0**-53)
    return (places - which * length).clip(0, length - 1)


def _scramble(numbers: ndarray) -> ndarray:
    """Turn integers into random bits, by the output function of SplitMix64."""
    bits = (numbers + 1) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> 27)) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> 31)
