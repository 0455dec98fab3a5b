"""Which rows each node takes at each step of an epoch."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..distributed import Nodes


@dataclass(frozen=True)
class Batches:
    """Every node takes the same number of steps, so a node with more rows has larger batches.

    All gradients are sums divided by the same ``mean_size``, which gives every row of the pooled
    data the same weight, however uneven the shards are.
    """

    nodes: Nodes
    rows_by_rank: list[int] | None  # For shards; None if every rank has all the rows.
    n_rows: int  # In all.
    size: int
    shuffle: bool
    seed: int

    @property
    def n_steps(self) -> int:
        return -(-self.n_rows // (self.nodes.count * self.size))

    @property
    def mean_size(self) -> float:
        return self.n_rows / (self.nodes.count * self.n_steps)

    @property
    def n_local_rows(self) -> int:
        return self.n_rows if self.rows_by_rank is None else self.rows_by_rank[self.nodes.comm.rank]

    @property
    def nodes_are_alike(self) -> bool:
        """Whether all nodes draw from the same data."""
        return self.shuffle and np.count_nonzero(self.rows_by_rank or [1]) == 1

    @cached_property
    def bounds(self) -> np.ndarray:
        """Own node ``i`` takes ``order[bounds[t, i] : bounds[t + 1, i]]`` at step ``t``."""
        own = self.nodes.own
        first, n_sharing = (
            (own.start, self.nodes.count) if self.rows_by_rank is None else (0, len(own))
        )
        cuts = self.n_local_rows * np.arange(first, first + len(own) + 1) // max(n_sharing, 1)
        return cuts[:-1] + np.outer(np.arange(self.n_steps + 1), np.diff(cuts)) // self.n_steps

    def order(self, epoch: int) -> np.ndarray:
        """List this rank's rows as they are dealt out in an epoch."""
        if not self.shuffle:
            return np.arange(self.n_local_rows)
        stream = 0 if self.rows_by_rank is None else self.nodes.comm.rank
        return np.random.default_rng([self.seed, epoch, stream]).permutation(self.n_local_rows)

    def deal(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Give each own node its rows for a whole fit, as ``order[starts[i] : ends[i]]``.

        They are shuffled in runs, which a pass reads almost as fast as all rows in order.
        """
        n_rows, (first, last) = self.n_local_rows, self.bounds[[0, -1]]
        order = np.arange(n_rows)
        if self.shuffle:
            length = min(1 + n_rows // (8 * self.nodes.count), 512)
            runs = np.random.default_rng(self.seed).permutation(n_rows // length)
            order[: runs.size * length] = (length * runs[:, None] + np.arange(length)).ravel()
        own = slice(first[0], last[-1]) if len(first) else slice(0, 0)
        return order[own], first - own.start, last - own.start

    def mean_weight(self, weights: np.ndarray) -> float:
        """Average the rows' weights, which are empty if all are 1, and refuse a total of 0."""
        total = self.pool(np.array([weights.sum() if len(weights) else self.n_local_rows], float))
        if not total[0]:
            self.nodes.comm.refuse(ValueError("All sample weights are zero. Raise some of them."))
        return float(total[0]) / self.n_rows

    def pool(self, partial: np.ndarray) -> np.ndarray:
        """Complete a sum that was taken over this rank's rows."""
        return partial if self.rows_by_rank is None else self.nodes.comm.sum(partial)
