"""The two operations that a communication library must provide, for arrays of any size."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from itertools import count

import numpy as np


class Transport(ABC):
    """One process's open connection to the others.

    After the constructor, every method is called from one background thread, in the same order on
    every rank, and may simply block: the caller enforces the timeout.

    Attributes
    ----------
    rank, size : int
        This process's number and the number of processes, set by ``join`` at the latest.
    part_bytes : int
        The largest array that a call is given, the same on every rank. Larger ones go in parts.
    """

    rank: int
    size: int
    part_bytes: int = 2_000_000_000  # Libraries count in int32, their own headers included.
    outlives_the_job: bool = True  # Whether it lasts until the process ends.
    goodbye_seconds: float = 10  # How long ``close`` may take.
    goodbye_is_prompt: bool = False  # Whether only a stuck rank, not a busy one, delays it.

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

    def exchange_round(
        self, outgoing: dict[int, np.ndarray], incoming: dict[int, int], has_more: bool
    ) -> tuple[dict[int, np.ndarray], bool]:
        """Exchange one part of each message, and tell whether this rank needs another round.

        ``has_more`` says that it has further parts to send or receive. Override this if the
        library's exchange is a collective, which needs all ranks in every round.
        """
        return self.exchange(outgoing, incoming), has_more

    def mail(self, outgoing: list[tuple[int, np.ndarray]]) -> list[tuple[int, np.ndarray]]:
        """Post flat uint8 arrays to ranks, and return those that have come, with their senders.

        It waits for nobody, and ranks call it as often as they like. Messages between two ranks
        keep their order. Only asynchronous gossip needs it, so a transport may leave it out.
        """
        raise NotImplementedError

    def before_shutdown(self, leave: Callable[[], None]) -> None:  # noqa: B027
        """Have ``leave`` called if the script itself shuts the library down."""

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


def allreduce_in_parts(transport: Transport, array: np.ndarray) -> np.ndarray:
    """Sum a flat array over the ranks."""
    step = transport.part_bytes // array.itemsize
    if len(array) <= step:
        return transport.allreduce(array)
    total = np.empty_like(array)
    for start in range(0, len(array), step):
        total[start : start + step] = transport.allreduce(array[start : start + step])
    return total


def exchange_in_parts(
    transport: Transport, outgoing: dict[int, np.ndarray], incoming: dict[int, int]
) -> dict[int, np.ndarray]:
    """Exchange bytes in rounds, of which each carries the next part of every message."""
    step = transport.part_bytes
    longest = max([0, *map(len, outgoing.values()), *incoming.values()])
    whole = {peer: np.empty(n, np.uint8) for peer, n in incoming.items() if n > step}
    for start in count(0, step):
        part = slice(start, start + step)
        arrived, goes_on = transport.exchange_round(
            {peer: data[part] for peer, data in outgoing.items() if len(data) > start},
            {peer: min(step, n - start) for peer, n in incoming.items() if n > start},
            longest > part.stop,
        )
        for peer, data in arrived.items():
            if peer in whole:
                whole[peer][part] = data
            else:
                whole[peer] = data
        if not goes_on:
            break
    return whole
