"""The two operations that a communication library must provide."""

from abc import ABC, abstractmethod

import numpy as np


class Transport(ABC):
    """One process's open connection to the others.

    After the constructor, every method is called from one background thread, in the same order on
    every rank, and may simply block: the caller enforces the timeout.

    Attributes
    ----------
    rank, size : int
        This process's number and the number of processes, set by ``join`` at the latest.
    """

    rank: int
    size: int
    goodbye_seconds: float = 10  # How long ``close`` may take.

    @abstractmethod
    def join(self) -> None:
        """Meet the other ranks."""

    @abstractmethod
    def allreduce(self, array: np.ndarray) -> np.ndarray:
        """Return a new array with the sum over all ranks, the same on each.

        ``array`` is flat, contiguous, not empty, and float32, float64 or int64.
        """

    @abstractmethod
    def exchange(
        self, outgoing: dict[int, np.ndarray], incoming: dict[int, int]
    ) -> dict[int, np.ndarray]:
        """Send flat uint8 arrays to some other ranks, and receive ``incoming[rank]`` bytes.

        Every rank makes this call, even with nothing to send or receive. No message is empty.
        """

    def close(self) -> None:  # noqa: B027
        """Say goodbye, at the end of a process in which nothing failed."""

    def abort(self) -> None:  # noqa: B027
        """Make the other ranks notice, as a failed process ends, without waiting for them."""


class LoneTransport(Transport):
    """A process that has nobody to talk to."""

    rank, size = 0, 1

    def join(self) -> None:
        pass

    def allreduce(self, array: np.ndarray) -> np.ndarray:
        return array.copy()

    def exchange(
        self, outgoing: dict[int, np.ndarray], incoming: dict[int, int]
    ) -> dict[int, np.ndarray]:
        return {}
