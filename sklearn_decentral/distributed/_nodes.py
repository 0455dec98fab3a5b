"""Which rank hosts which nodes. Sums over nodes run in node order, whoever hosts them."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Self

import numpy as np

from .._threads import split_evenly
from ._team import Team


class Nodes:
    """Consecutive blocks of nodes, one block a rank. Arrays have one row for each own node."""

    def __init__(self, team: Team, counts: Sequence[int]) -> None:
        self.team = team
        self.blocks = [range(*ends) for ends in pairwise(np.cumsum([0, *counts]).tolist())]
        self.own = self.blocks[team.rank]
        self.count = sum(counts)

    @classmethod
    def evenly(cls, team: Team, n_nodes: int) -> Self:
        """Give all ranks about the same number."""
        return cls(team, [part.stop - part.start for part in split_evenly(n_nodes, team.size)])

    @classmethod
    def by_load(cls, team: Team, n_nodes: int, loads: Sequence[int]) -> Self:
        """Give each rank with a load one node, and each further one where the load is highest."""
        counts = np.sign(loads)
        for _ in range(n_nodes - counts.sum()):
            counts[np.argmax(loads / np.maximum(counts, 1))] += 1
        return cls(team, counts.tolist())

    def total(self, rows: np.ndarray) -> np.ndarray:
        """Sum one number a node, or a few. Adding zeros on the way keeps every bit."""
        everyones = np.zeros((self.count, *rows.shape[1:]))
        everyones[self.own.start : self.own.stop] = rows
        return self.team.sum(everyones).sum(axis=0)

    def average(self, rows: np.ndarray, *, on_server: bool = False) -> np.ndarray:
        """Return the mean row. Each rank averages a part of the columns, or rank 0 all of them."""
        team, width = self.team, rows.shape[1]
        if team.size > 1:
            parts = split_evenly(width, team.size)
            if on_server:
                parts = [slice(0, width)] + [slice(0, 0)] * (team.size - 1)
            widths = [part.stop - part.start for part in parts]
            shapes = [(len(block), widths[team.rank]) for block in self.blocks]
            rows = np.concatenate(self._swap([rows[:, part] for part in parts], shapes))
        mean = rows[0].copy()
        for row in rows[1:]:
            mean += row
        mean /= self.count
        if team.size > 1:
            mean = np.concatenate(self._swap([mean] * team.size, [(n,) for n in widths]))
        return mean

    def _swap(self, parts: list[np.ndarray], shapes: Sequence[tuple[int, ...]]) -> list[np.ndarray]:
        expected = {rank: np.empty(shape, parts[0].dtype) for rank, shape in enumerate(shapes)}
        return list(self.team.backend.exchange(dict(enumerate(parts)), expected).result().values())
