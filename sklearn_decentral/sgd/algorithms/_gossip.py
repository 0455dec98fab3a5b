"""One round of gossip among blocks of nodes. Only rows that another rank needs are sent."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy import ndarray
from scipy.sparse import csr_array

from ...compute._simd import kernel
from ...compute._threads import run_on_rows
from ...distributed import Nodes


class Gossip:
    """Multiplies the nodes' rows by one mixing matrix."""

    def __init__(self, matrix: csr_array, nodes: Nodes, n_threads: int) -> None:
        self._comm, self._n_threads = nodes.comm, n_threads
        own, matrix = nodes.own, matrix if matrix.has_sorted_indices else matrix.sorted_indices()
        heard = [
            matrix.indices[matrix.indptr[b.start] : matrix.indptr[b.stop]] for b in nodes.blocks
        ]
        self._sent: dict[int, ndarray] = {}
        self._n_received: dict[int, int] = {}
        # Rows are looked up among the own ones, and then those received in rank order.
        place, n_places = np.arange(nodes.count) - own.start, len(own)
        for rank, block in enumerate(nodes.blocks):
            if rank == self._comm.rank:
                continue
            if len(theirs := np.intersect1d(heard[rank], own)):
                self._sent[rank] = theirs - own.start
            if len(ours := np.intersect1d(heard[self._comm.rank], block)):
                self._n_received[rank] = len(ours)
                place[ours] = n_places + np.arange(len(ours))
                n_places += len(ours)
        starts = matrix.indptr[own.start : own.stop + 1].astype(np.intp)
        weights, self.n_heard = matrix.data[starts[0] : starts[-1]], n_places - len(own)
        self.links = starts - starts[0], place[heard[self._comm.rank]], weights

    def send(self, rows: ndarray) -> Callable[[], ndarray]:
        """Start sending own nodes' rows. The function returned waits for the neighbours' rows."""
        if self._comm.size == 1:
            return lambda: rows[:0]
        pending = self._comm.backend.exchange(
            {rank: rows[picked] for rank, picked in self._sent.items()},
            {r: np.empty((n, *rows.shape[1:]), rows.dtype) for r, n in self._n_received.items()},
        )
        return lambda: np.concatenate([rows[:0], *pending.result().values()])

    def mix(self, own: ndarray, others: ndarray, out: ndarray) -> ndarray:
        """Put the own nodes' mixed rows into ``out``."""
        mix = partial(mix_rows, self.links, own, others, out)
        run_on_rows(
            lambda part: mix(part.start, part.stop), len(own), 8 * own.size, self._n_threads
        )
        return out


@kernel
def mix_rows(
    links: Any, own: ndarray, others: ndarray, out: ndarray, first: int, last: int
) -> None:
    starts, sources, weights = links
    for node in range(first, last):
        total = out[node]
        for link in range(starts[node], starts[node + 1]):
            source, weight = sources[link], weights[link]
            row = own[source] if source < len(own) else others[source - len(own)]
            if link == starts[node]:
                for j in range(len(total)):
                    total[j] = weight * row[j]
            else:
                for j in range(len(total)):
                    total[j] += weight * row[j]
