"""One rank's share of a tensor, scaled so that its squares neither overflow nor underflow."""

import math
from dataclasses import dataclass

import numpy as np

from .._tall import gram
from ..distributed import Partition
from ..tensor._block import Block


@dataclass(frozen=True)
class Data:
    """What a solver sees: this rank's block of the tensor ``X / 2**exponent``."""

    block: Block
    partition: Partition
    sum_of_squares: float  # Of the scaled tensor, over all ranks.
    exponent: int
    n_threads: int

    @property
    def dtype(self) -> np.dtype:
        return self.block.values.dtype

    def mttkrp(self, factors: list[np.ndarray], mode: int) -> np.ndarray:
        """Return the rows held of the whole tensor's MTTKRP."""
        return self.partition.sum_over_entries(mode, self.block.mttkrp(factors, mode))

    def gram(self, factor: np.ndarray, mode: int) -> np.ndarray:
        """Return the whole factor's Gram matrix, in float64, from the rows held."""
        return self.partition.sum_over_rows(mode, gram(factor, self.n_threads))

    def unscale(self, array: np.ndarray) -> np.ndarray:
        """Return a model's weights or core in the user's units and precision."""
        with np.errstate(over="ignore"):
            array = np.ldexp(array, self.exponent).astype(self.dtype)
        if not np.isfinite(array).all():
            raise ValueError(f"The model's weights overflow {self.dtype}. Scale X down.")
        return array

    def relative_error(self, squared_error: float) -> float:
        """Return |X - model| / |X|, which is 0 for a tensor of zeros."""
        total = self.sum_of_squares
        return math.sqrt(max(squared_error, 0) / total) if total else 0.0


def scale_block(block: Block, partition: Partition, n_threads: int) -> Data:
    """Rescale the values if they need it, and refuse on every rank any that are not finite."""
    team, exponent = partition.team, 0

    def sum_of_squares() -> float:
        return float(team.sum(np.array([block.sum_of_squares()]))[0])

    total = sum_of_squares()
    safe = float(np.finfo(block.values.dtype).max) ** 0.4
    if not 1 / safe < total < safe:  # NaN and infinity end up here too.
        with team.together():
            largest = block.largest_magnitude()
        exponent = math.frexp(max(team.share(largest)))[1]
        if exponent:
            block.values = np.ldexp(block.values, -exponent)  # Exact, and a copy.
        total = sum_of_squares()
    return Data(block, partition, total, exponent, n_threads)
