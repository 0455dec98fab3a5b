"""A block: consecutive rows of one mode of a tensor, in the form that solvers compute on."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np

_CHUNK = 1 << 16


class Block(ABC):
    """What dense and sparse blocks share.

    Factors passed to a block hold only its rows, and are never changed in place afterwards: a
    block recognises a factor that it has seen, and reuses the work.
    """

    shape: tuple[int, ...]
    values: np.ndarray

    @abstractmethod
    def mttkrp(self, factors: Sequence[np.ndarray], mode: int) -> np.ndarray:
        """Multiply the unfolding along ``mode`` by the Khatri-Rao product of the other factors.

        The result is valid until the next call.
        """

    @abstractmethod
    def project(self, factors: Sequence[np.ndarray | None]) -> np.ndarray:
        """Multiply each mode by its transposed factor, and keep the modes that have None."""

    @abstractmethod
    def with_values(self, values: np.ndarray) -> "Block":
        """Return a block with other values in the same cells."""

    def sum_of_squares(self) -> float:
        """Sum in float64. The result may overflow or underflow."""
        flat, total = self.values.reshape(-1), 0.0
        with np.errstate(over="ignore", under="ignore", invalid="ignore"):
            for start in range(0, len(flat), _CHUNK):
                chunk = flat[start : start + _CHUNK].astype(np.float64, copy=False)
                total += float(chunk @ chunk)
        return total

    def largest_magnitude(self) -> float:
        """Return the largest absolute value, and refuse values that are not finite."""
        largest = np.maximum(self.values.max(initial=0), -self.values.min(initial=0))
        if np.isnan(largest):
            raise ValueError(
                "A sparse X contains NaN. Leave those entries out; with unlisted='missing', "
                "CPDecomposition then takes them as missing."
            )
        if np.isinf(largest):
            raise ValueError("X contains infinity. Remove or clip those values.")
        return float(largest)
