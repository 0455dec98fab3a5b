"""Which rank hosts which nodes. Sums over nodes run in node order, whoever hosts them."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Self

import numpy as np

from ..compute._threads import run_each, split_evenly
from ._communicator import Communicator

_WIDE = 1 << 15


def mean_in_order(rows: np.ndarray) -> np.ndarray:
    """Average one row after the other. NumPy's order would depend on the number of columns."""
    mean = rows[0].copy()
    for row in rows[1:]:
        mean += row
    mean /= len(rows)
    return mean


class Nodes:
    """Consecutive blocks of nodes, one block a rank. Arrays have one row for each own node."""

    def __init__(self, comm: Communicator, counts: Sequence[int]) -> None:
        self.comm = comm
        self.blocks = [range(*ends) for ends in pairwise(np.cumsum([0, *counts]).tolist())]
        self.own = self.blocks[comm.rank]
        self.count = sum(counts)
        self.ranks = np.repeat(np.arange(len(counts)), counts)  # Of each node.

    @classmethod
    def evenly(cls, comm: Communicator, n_nodes: int) -> Self:
        """Give all ranks about the same number."""
        return cls(comm, [part.stop - part.start for part in split_evenly(n_nodes, comm.size)])

    @classmethod
    def by_load(cls, comm: Communicator, n_nodes: int, loads: Sequence[int]) -> Self:
        """Give each rank with a load one node, and each further one where the load is highest."""
        counts = np.sign(loads)
        for _ in range(n_nodes - counts.sum()):
            counts[np.argmax(loads / np.maximum(counts, 1))] += 1
        return cls(comm, counts.tolist())

    def gather(self, rows: np.ndarray) -> np.ndarray:
        """Return a short row of every node. An exchange takes one hop, where a ring takes many."""
        if self.comm.size == 1:
            return rows
        shapes = [(len(block), *rows.shape[1:]) for block in self.blocks]
        return np.concatenate(self._swap([rows] * self.comm.size, shapes))

    def total(self, rows: np.ndarray) -> np.ndarray:
        """Sum one number a node, or a few."""
        return self.gather(np.ascontiguousarray(rows, np.float64)).sum(axis=0)

    def average(self, rows: np.ndarray, *, on_server: bool = False) -> np.ndarray:
        """Return the mean row."""
        return self.reduce(rows, mean_in_order, on_server)

    def average_of(
        self, fill: Callable[[slice, np.ndarray], object], width: int, parts: list[slice]
    ) -> np.ndarray:
        """Average rows that ``fill`` writes for some own nodes, on one thread for each part.

        One process adds wide rows up as they come, so that it never holds them all.
        """
        if self.comm.size > 1 or width < _WIDE:
            rows = np.empty((len(self.own), width))
            run_each(lambda part: fill(part, rows[part]), parts)
            return self.average(rows)
        rows, total = np.empty((len(parts), 1, width)), np.zeros(width)
        for first in self.own[:: len(parts)]:
            wave = self.own[first : first + len(parts)]
            run_each(
                lambda job: fill(slice(job[0], job[0] + 1), job[1]),
                list(zip(wave, rows, strict=False)),
            )
            for row in rows[: len(wave), 0]:
                total += row
        total /= self.count
        return total

    def reduce(
        self, rows: np.ndarray, combine: Callable[[np.ndarray], np.ndarray], on_server: bool
    ) -> np.ndarray:
        """Combine all nodes' rows into one. Each rank takes some columns, or rank 0 all of them."""
        comm, width = self.comm, rows.shape[1]
        if comm.size == 1:
            return combine(rows)
        parts = split_evenly(width, comm.size)
        if on_server:
            parts = [slice(0, width)] + [slice(0, 0)] * (comm.size - 1)
        widths = [part.stop - part.start for part in parts]
        shapes = [(len(block), widths[comm.rank]) for block in self.blocks]
        own = combine(np.concatenate(self._swap([rows[:, part] for part in parts], shapes)))
        return np.concatenate(self._swap([own] * comm.size, [(n,) for n in widths]))

    def _swap(self, parts: list[np.ndarray], shapes: Sequence[tuple[int, ...]]) -> list[np.ndarray]:
        expected = {rank: np.empty(shape, parts[0].dtype) for rank, shape in enumerate(shapes)}
        return list(self.comm.backend.exchange(dict(enumerate(parts)), expected).result().values())
