"""One round of gossip among blocks of nodes. Only rows that another rank needs are sent."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy import ndarray
from scipy.sparse import csr_array

from ...compute._simd import kernel
from ...compute._threads import run_on_rows
from ...distributed import Nodes
from ._device import HOST, Array, Device


class Gossip:
    """Multiplies the nodes' rows by one mixing matrix."""

    def __init__(
        self, matrix: csr_array, nodes: Nodes, n_threads: int, device: Device = HOST
    ) -> None:
        self._comm, self._n_threads, self.device = nodes.comm, n_threads, device
        own, matrix = nodes.own, matrix if matrix.has_sorted_indices else matrix.sorted_indices()
        heard = [
            matrix.indices[matrix.indptr[b.start] : matrix.indptr[b.stop]] for b in nodes.blocks
        ]
        self._sent: dict[int, Array] = {}
        self._n_received: dict[int, int] = {}
        # Rows are looked up among the own ones, and then those received in rank order.
        place, n_places = np.arange(nodes.count) - own.start, len(own)
        for rank, block in enumerate(nodes.blocks):
            if rank == self._comm.rank:
                continue
            if len(theirs := np.intersect1d(heard[rank], own)):
                self._sent[rank] = device.put(theirs.astype(np.int64) - own.start)
            if len(ours := np.intersect1d(heard[self._comm.rank], block)):
                self._n_received[rank] = len(ours)
                place[ours] = n_places + np.arange(len(ours))
                n_places += len(ours)
        starts = matrix.indptr[own.start : own.stop + 1].astype(np.intp)
        weights, self.n_heard = matrix.data[starts[0] : starts[-1]], n_places - len(own)
        self.links = starts - starts[0], place[heard[self._comm.rank]], weights

    def send(self, fetch: Callable[[Array], ndarray], nothing: ndarray) -> Callable[[], ndarray]:
        """Start sending messages. The function returned waits for those of the neighbours.

        ``fetch`` gives the messages of some own nodes, and ``nothing`` has their form and no rows.
        """
        if self._comm.size == 1:
            return lambda: nothing
        shape = nothing.shape[1:]
        pending = self._comm.backend.exchange(
            {rank: fetch(picked) for rank, picked in self._sent.items()},
            {rank: np.empty((n, *shape), nothing.dtype) for rank, n in self._n_received.items()},
        )
        return lambda: np.concatenate([nothing, *pending.result().values()])

    def send_rows(self, rows: Array) -> Callable[[], Array]:
        """Do as ``send``, with the own nodes' rows as they are."""
        device = self.device
        if self._comm.size == 1:
            return lambda: rows[:0]
        nothing = device.get(rows[:0])
        receive = self.send(lambda picked: device.get(device.take(rows, picked)), nothing)
        return lambda: device.put(receive())

    @cached_property
    def _columns(self) -> list[tuple[Array, Array]]:
        """The sources and weights of each own node's first link, its second, and so on."""
        starts, sources, weights = self.links
        counts, columns = np.diff(starts), []
        for number in range(counts.max(initial=1)):
            link = starts[:-1] + np.minimum(number, counts - 1)
            shares = (weights[link] * (number < counts))[:, None]
            columns.append(
                (self.device.put(sources[link].astype(np.int64)), self.device.put(shares))
            )
        return columns

    def mix(self, own: Array, others: Array, out: Array) -> Array:
        """Return the own nodes' mixed rows, which the host puts into ``out``."""
        if not (device := self.device).is_host:  # Not by a product, which a GPU may round coarsely.
            rows = device.join([own, others]) if len(others) else own
            terms = (device.take(rows, i) * device.cast(w, own.dtype) for i, w in self._columns)
            return sum(terms, next(terms))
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
