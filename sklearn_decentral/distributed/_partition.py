"""Which rows of a tensor's factors a rank owns."""

from dataclasses import dataclass

import numpy as np

from ._communicator import Communicator


@dataclass(frozen=True)
class Partition:
    """A tensor cut along one mode, whose ``own`` rows hold all of this rank's entries.

    A rank solves its own rows of that mode's factor by itself. For any other mode it holds the
    whole factor: the ranks' partial results are summed, and each repeats the small solve.
    """

    comm: Communicator
    shape: tuple[int, ...]
    mode: int
    own: slice

    @property
    def n_own(self) -> int:
        return self.own.stop - self.own.start

    def rows(self, mode: int) -> slice:
        """Return the rows of a mode's factor that this rank holds."""
        return self.own if mode == self.mode else slice(0, self.shape[mode])

    def sum_over_entries(self, mode: int, partial: np.ndarray) -> np.ndarray:
        """Complete a result that has one row for each row held, from this rank's entries."""
        return partial if mode == self.mode else self.comm.sum(partial)

    def sum_over_rows(self, mode: int, partial: np.ndarray) -> np.ndarray:
        """Complete a sum, such as a Gram matrix, that was taken over the rows held."""
        return self.comm.sum(partial) if mode == self.mode else partial

    def scatter(self, factors: list[np.ndarray]) -> list[np.ndarray]:
        """Keep the rows held of whole factors."""
        return [factor[self.rows(mode)] for mode, factor in enumerate(factors)]

    def gather(self, factors: list[np.ndarray]) -> list[np.ndarray]:
        """Assemble whole factors from the rows held."""
        return [
            self.comm.concatenate(factor) if mode == self.mode else factor
            for mode, factor in enumerate(factors)
        ]
