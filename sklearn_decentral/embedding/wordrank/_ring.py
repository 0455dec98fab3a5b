"""The context vectors, in blocks that pass from node to node."""

import numpy as np
from numpy import ndarray

from ...compute._simd_layout import empty_panel
from ...distributed import Nodes


class ContextRing:
    """Every node holds one block, so no two ever write the same vector.

    Attributes
    ----------
    members : list of ndarray
        The contexts in each block.
    places : tuple of ndarray
        Each context's block, and its row there.
    rows : dict of node to ndarray
        The block that each of this rank's nodes holds.
    """

    def __init__(self, nodes: Nodes, rows: ndarray) -> None:
        self._nodes, self._n_contexts, self._width = nodes, *rows.shape
        self.members = [np.arange(node, len(rows), nodes.count) for node in range(nodes.count)]
        self.rows = {node: rows[self.members[node]] for node in nodes.own}
        self.places, self._turns = self._locate(), 0

    def held_by(self, node: int) -> int:
        """Return the block that a node holds."""
        return (node + self._turns) % self._nodes.count

    def turn(self) -> None:
        """Give each node the next node's block."""
        nodes, own = self._nodes, self._nodes.own
        self._turns += 1
        if not own:
            nodes.comm.backend.exchange({}).result()  # Every rank takes part in an exchange.
            return
        leaving = arriving = self.rows[own.start]
        if len(own) < nodes.count:
            expected = self._empty(len(self.members[self.held_by(own[-1])]))
            before, after = nodes.ranks[[own.start - 1, own.stop % nodes.count]].tolist()
            received = nodes.comm.backend.exchange({before: leaving}, {after: expected}).result()
            expected[:] = received[after]
            arriving = expected
        self.rows = {node: self.rows.get(node + 1, arriving) for node in own}

    def deal(self, members: list[ndarray]) -> None:
        """Form new blocks. Each row goes straight to the rank that holds it next."""
        nodes, comm = self._nodes, self._nodes.comm
        holder, place = self.places
        holder = (holder - self._turns) % nodes.count
        self.members, self._turns = members, 0
        self.places = self._locate()

        def wanted(rank: int) -> ndarray:
            return np.concatenate([np.empty(0, int), *(members[n] for n in nodes.blocks[rank])])

        def collect(contexts: ndarray) -> ndarray:
            rows, holders = self._empty(len(contexts)), holder[contexts]
            for node, block in self.rows.items():
                rows[holders == node] = block[place[contexts[holders == node]]]
            return rows

        mine, source = wanted(comm.rank), nodes.ranks[holder]
        rows = collect(mine)
        if others := [rank for rank in range(comm.size) if rank != comm.rank]:
            send = {r: collect((ids := wanted(r))[source[ids] == comm.rank]) for r in others}
            expected = {r: self._empty(np.sum(source[mine] == r)) for r in others}
            for rank, received in comm.backend.exchange(send, expected).result().items():
                rows[source[mine] == rank] = received
        ends = np.cumsum([len(members[node]) for node in nodes.own], dtype=int)
        self.rows = dict(zip(nodes.own, np.split(rows, ends), strict=False))

    def gather(self) -> ndarray:
        """Return all rows, in the order of the vocabulary."""
        order = [self.members[self.held_by(node)] for node in range(self._nodes.count)]
        held = np.concatenate([self._empty(0), *self.rows.values()])
        rows = self._empty(self._n_contexts)
        rows[np.concatenate(order)] = self._nodes.comm.concatenate(held)
        return rows

    def _locate(self) -> tuple[ndarray, ndarray]:
        blocks, rows = np.empty((2, self._n_contexts), np.uint32)
        for block, members in enumerate(self.members):
            blocks[members], rows[members] = block, np.arange(len(members))
        return blocks.astype(np.int64), rows

    def _empty(self, n_rows: int) -> ndarray:
        return empty_panel(n_rows, self._width, np.float32)
