"""Gossip in which no rank waits for another, after AD-PSGD (Lian et al., 2018).

Of two linked ranks, the lower one offers its nodes' rows. Whenever the higher one next looks at its
mail, it moves its nodes toward them and answers with that move, which the lower one then makes in
reverse. So the sum of all rows is kept however late the answer comes. A link carries one offer at a
time, and a rank that stays silent is sent only a few step counts. So nothing piles up in front of a
slow rank, where it would fill the buffers that the sender needs for the others.
"""

import time

import numpy as np
from numpy import ndarray
from scipy.sparse import csr_array, diags_array

from ...backends._connection import BackendTimeoutError
from ...distributed import Communicator, Nodes
from ...topology import Topology
from ._device import Array, Device
from ._gossip import Gossip

_OFFER, _ANSWER, _COUNT, _DONE = range(4)
_HEADER_BYTES = 8
_MOST_UNANSWERED_COUNTS = 8
_NAP_SECONDS = 3e-4


class AsynchronousGossip:
    """Call ``begin``, then ``after_step`` any number of times, then ``end``."""

    def __init__(self, topology: Topology, nodes: Nodes, n_threads: int, device: Device) -> None:
        self._nodes, self._comm, self._device = nodes, nodes.comm, device
        # A pair moves by equal and opposite amounts, so every link counts both ways.
        W = csr_array(sum(W + W.T for W in topology.matrices) / (2 * len(topology.matrices)))
        own_rows = W[nodes.own.start : nodes.own.stop]
        self._links: dict[int, tuple[Array, Array, Array]] = {}
        for rank, block in enumerate(nodes.blocks):
            between = own_rows[:, block.start : block.stop]
            if rank != self._comm.rank and between.nnz:
                ours, theirs = (np.unique(ends).astype(np.int64) for ends in between.nonzero())
                weights = between[ours][:, theirs].toarray()
                spread = (np.arange(len(nodes.own))[:, None] == ours).astype(float)
                self._links[rank] = device.put(ours), device.put(weights), device.put(spread)
        within = own_rows[:, nodes.own.start : nodes.own.stop]
        self._local = None
        if len(nodes.own) > 1:
            matrix = csr_array(within + diags_array(1 - within.sum(axis=1)))
            self._local = Gossip(matrix, Nodes(Communicator(), [len(nodes.own)]), n_threads, device)
        self._sizes = np.array([len(block) for block in nodes.blocks])
        self._others = [rank for rank in range(self._comm.size) if rank != self._comm.rank]
        self._steps = np.zeros(self._comm.size, np.int64)  # Of each rank, as last heard.
        self._last_asked = 0.0  # What mean_steps was, at the last call of has_time.

    @property
    def n_steps_ever(self) -> int:
        return int(self._steps[self._comm.rank])

    @property
    def mean_steps(self) -> float:
        """How many steps a node has taken since ``begin``, on average."""
        return float((self._steps - self._at_start) @ self._sizes / self._nodes.count)

    @property
    def fair_share(self) -> float:
        """The slowest rank's pace, over this one's."""
        return float((self._steps[self._sizes > 0].min() + 1) / (self.n_steps_ever + 1))

    def has_time(self, n_steps: int) -> bool:
        """Tell whether another step would end before the nodes have taken ``n_steps`` on average.

        It should take as long as the last one. If it ended later, all ranks would wait for it.
        """
        before, self._last_asked = self._last_asked, self.mean_steps
        return 2 * self._last_asked - before <= n_steps

    def begin(self) -> None:
        self._at_start, self._last_asked = self._steps.copy(), 0.0
        self._asked: set[int] = set()
        self._done: set[int] = set()
        self._n_unanswered = dict.fromkeys(self._others, 0)
        self._outbox: list[tuple[int, ndarray]] = []

    def after_step(self, x: Array, ends_round: bool) -> Array:
        """Count a step, answer the mail, and at a round's end make new offers."""
        device = self._device
        self._steps[self._comm.rank] += 1
        if ends_round and self._local:
            x = self._local.mix(x, x[:0], device.zeros_like(x))
        if not self._others:
            return x
        x = self._read_mail(x)
        if ends_round:
            self._tell(_COUNT, self._listeners())
            for rank, (ours, _, _) in self._links.items():
                if rank > self._comm.rank and rank not in self._asked:
                    self._asked.add(rank)
                    self._post(rank, _OFFER, device.get(device.take(x, ours)))
        return self._read_mail(x) if self._outbox else x

    def end(self, x: Array) -> Array:
        """Settle every offer, so that no mail is left."""
        backend, has_told = self._comm.backend, False
        deadline = time.monotonic() + backend.timeout
        self._tell(_COUNT, self._others)
        while self._others:
            if not (self._asked or has_told):
                self._tell(_DONE, self._others)
                has_told = True
            x = self._read_mail(x)
            if has_told and not self._outbox and len(self._done) == len(self._others):
                break
            if time.monotonic() > deadline:
                reason = (
                    f"Timed out: a rank did not end its epoch in timeout={backend.timeout:g} s."
                )
                backend.abandon(reason)
                raise BackendTimeoutError(reason)
            time.sleep(_NAP_SECONDS)
        return x

    def _post(self, rank: int, kind: int, content: ndarray) -> None:
        header = np.full(_HEADER_BYTES, kind, np.uint8)
        self._outbox.append((rank, np.concatenate([header, content.ravel().view(np.uint8)])))

    def _listeners(self) -> list[int]:
        return [rank for rank, n in self._n_unanswered.items() if n < _MOST_UNANSWERED_COUNTS]

    def _tell(self, kind: int, ranks: list[int]) -> None:
        for rank in ranks:
            self._n_unanswered[rank] += 1
            self._post(rank, kind, self._steps[[self._comm.rank]])

    def _read_mail(self, x: Array) -> Array:
        device, (outgoing, self._outbox) = self._device, (self._outbox, [])
        for rank, message in self._comm.backend.mail(outgoing):
            kind, content = message[0], message[_HEADER_BYTES:]
            if kind in (_COUNT, _DONE):
                self._steps[rank] = content.view(np.int64)[0]
                self._n_unanswered[rank] = 0
                self._done |= {rank} if kind == _DONE else set()
                continue
            ours, weights, spread = self._links[rank]
            rows = device.put(content.view(device.get(x[:0]).dtype).reshape(-1, x.shape[1]))
            if kind == _ANSWER:
                self._asked.remove(rank)
                moves = -rows
            else:
                weights, own = device.cast(weights, x.dtype), device.take(x, ours)
                flows = (rows[None] - own[:, None]) * weights[:, :, None]
                moves = device.sum(flows, 1)
                self._post(rank, _ANSWER, device.get(device.sum(flows, 0)))
            x += device.cast(spread, x.dtype) @ moves
        return x
