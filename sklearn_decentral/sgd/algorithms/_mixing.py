"""The ways in which a round draws the nodes' rows together. All keep the rows' average.

With compression, a node sends the difference between its row and its *public* row, which is the sum
of what it has sent. What one message leaves out is thus still there for the next (CHOCO-SGD:
Koloskova, Stich and Jaggi, 2019).
"""

from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np
from numpy import ndarray

from ...distributed import Nodes, mean_in_order
from ._compression import Codec, Quantizer
from ._gossip import Gossip

Finish = Callable[[], ndarray]


class Mixer(ABC):
    """``public`` is all that it remembers between rounds, with one row for each own node."""

    public: ndarray | None = None

    @abstractmethod
    def start(self, rows: ndarray, out: ndarray) -> Finish:
        """Start a round. The function returned waits, and gives the mixed rows in ``out``."""

    def refresh(self) -> None:  # noqa: B027
        """Catch up after ``public`` was overwritten."""


class PlainGossip(Mixer):
    def __init__(self, gossip: Gossip) -> None:
        self._gossip = gossip

    def start(self, rows: ndarray, out: ndarray) -> Finish:
        receive = self._gossip.send(rows)
        return lambda: self._gossip.mix(rows, receive(), out)


class CompressedGossip(Mixer):
    """x ← x + pace · (W - I) public."""

    public: ndarray

    def __init__(self, gossip: Gossip, codec: Codec, first: ndarray, n_own: int) -> None:
        self._gossip, self._codec = gossip, codec
        self.public, self._heard = (np.tile(first, (n, 1)) for n in (n_own, gossip.n_heard))

    def start(self, rows: ndarray, out: ndarray) -> Finish:
        codec = self._codec
        messages = codec.coder.encode(rows - self.public)
        receive = self._gossip.send(messages)
        self.public += codec.coder.decode(messages)

        def finish() -> ndarray:
            self._heard += codec.coder.decode(receive())
            pull = self._gossip.mix(self.public, self._heard, out)
            pull -= self.public
            pull *= codec.pace
            return np.add(rows, pull, out=out)

        return finish

    def refresh(self) -> None:
        self._heard = self._gossip.send(self.public)()


class Average(Mixer):
    def __init__(self, nodes: Nodes, on_server: bool) -> None:
        self._nodes, self._on_server = nodes, on_server

    def start(self, rows: ndarray, out: ndarray) -> Finish:
        out[:] = self._nodes.average(rows, on_server=self._on_server)
        return lambda: out


class CompressedAverage(Mixer):
    """All nodes have one public row, which moves by the compressed mean of their messages."""

    public: ndarray

    def __init__(self, nodes: Nodes, on_server: bool, codec: Codec, first: ndarray) -> None:
        self._nodes, self._on_server, self._codec = nodes, on_server, codec
        self.public = np.tile(first, (len(nodes.own), 1))

    def start(self, rows: ndarray, out: ndarray) -> Finish:
        codec, coder = self._codec, self._codec.coder
        assert isinstance(coder, Quantizer)
        messages = codec.coder.encode(rows - self.public)
        mean = self._nodes.reduce(
            messages, lambda part: coder.pack(mean_in_order(coder.unpack(part))), self._on_server
        )
        change = codec.coder.decode(mean[None])
        self.public += change
        np.add(rows, change - codec.coder.decode(messages), out=out)
        return lambda: out
