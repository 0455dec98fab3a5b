"""The ways in which a round draws the nodes' rows together. All keep the rows' average.

With compression, a node sends the difference between its row and its *public* row, which is the sum
of what it has sent. What one message leaves out is thus still there for the next (CHOCO-SGD:
Koloskova, Stich and Jaggi, 2019).
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial

import numpy as np
from numpy import ndarray
from scipy.sparse import csr_array

from ...distributed import Nodes
from ._compression import Codec, Parts, Quantizer, dequantize, quantize
from ._device import HOST, Array, Device
from ._gossip import Gossip

Finish = Callable[[], Array]


class Mixer(ABC):
    """``public`` is all that it remembers between rounds, with one row for each own node."""

    public: Array = None

    @abstractmethod
    def start(self, rows: Array, out: Array) -> Finish:
        """Start a round. The function returned waits for the mixed rows. They may use ``out``."""

    def refresh(self) -> None:  # noqa: B027
        """Catch up after ``public`` was overwritten."""


class PlainGossip(Mixer):
    def __init__(self, gossip: Gossip) -> None:
        self._gossip = gossip

    def start(self, rows: Array, out: Array) -> Finish:
        receive = self._gossip.send_rows(rows)
        return lambda: self._gossip.mix(rows, receive(), out)


class CompressedGossip(Mixer):
    """x ← x + pace · (W - I) public."""

    def __init__(self, gossip: Gossip, codec: Codec, first: ndarray, n_own: int) -> None:
        self._gossip, self._codec = gossip, codec
        self.public, self._heard = (codec.device.tile(first, n) for n in (n_own, gossip.n_heard))

    def start(self, rows: Array, out: Array) -> Finish:
        codec = self._codec
        parts = codec.coder.encode(rows - self.public)
        receive = self._gossip.send(partial(codec.to_wire, parts), np.empty(0, codec.message))
        self.public += codec.coder.decode(parts)

        def finish() -> Array:
            if len(messages := receive()):
                self._heard += codec.coder.decode(codec.from_wire(messages))
            mixed = self._gossip.mix(self.public, self._heard, out)
            mixed -= self.public
            mixed *= codec.pace
            mixed += rows
            return mixed

        return finish

    def refresh(self) -> None:
        self._heard = self._gossip.send_rows(self.public)()


class Masses:
    """Push-sum's weights (Assran et al., 2019), for matrices of which only the columns sum to 1.

    Such a matrix keeps the sum of the rows but piles it up unevenly, and it piles up the masses in
    the same way. So the nodes mix mass · x, and divide by the mixed mass. The masses depend on the
    graph alone, so every rank works out all of them, and none is sent.
    """

    def __init__(self, nodes: Nodes, pace: float, dtype: np.dtype, device: Device) -> None:
        self._nodes, self._pace, self._dtype, self._device = nodes, pace, dtype, device
        self._all = np.ones(nodes.count)

    @property
    def own(self) -> ndarray:
        """A column with those of this rank's nodes."""
        return self._all[self._nodes.own, None]

    def restore(self, own: ndarray) -> None:
        self._all = self._nodes.gather(own).ravel()

    def weigh(self, rows: Array) -> Array:
        return rows * self._device.put(self.own.astype(self._dtype))

    def mix(self, mixer: Mixer, matrix: csr_array, rows: Array, out: Array) -> Array:
        mixed = mixer.start(self.weigh(rows), out)()
        self._all += self._pace * (matrix @ self._all - self._all)
        mixed /= self._device.put(self.own.astype(self._dtype))
        return mixed


def average_by_library(nodes: Nodes, device: Device, rows: Array) -> ndarray:
    """Return the mean row by the backend's own sum, whose rounding depends on the ranks."""
    return nodes.comm.sum(device.get(device.sum(rows, 0))) / nodes.count


class Average(Mixer):
    """``in_order`` adds node by node, for the same bits on any number of ranks."""

    def __init__(self, nodes: Nodes, device: Device, on_server: bool, in_order: bool) -> None:
        self._nodes, self._device = nodes, device
        self._on_server, self._in_order = on_server, in_order

    def start(self, rows: Array, out: Array) -> Finish:
        nodes, device = self._nodes, self._device
        if nodes.comm.size == 1:
            mean = device.mean_row(rows)
        elif self._on_server or self._in_order:
            mean = device.put(nodes.average(device.get(rows), on_server=self._on_server))
        else:
            mean = device.put(average_by_library(nodes, device, rows))
        return lambda: device.zeros_like(rows) + mean


class CompressedAverage(Mixer):
    """All nodes have one public row, which moves by the compressed mean of their messages."""

    def __init__(self, nodes: Nodes, on_server: bool, codec: Codec, first: ndarray) -> None:
        assert isinstance(codec.coder, Quantizer)
        self._nodes, self._on_server = nodes, on_server
        self._coder, self._device = codec.coder, codec.device
        self.public = codec.device.tile(first, len(nodes.own))

    def start(self, rows: Array, out: Array) -> Finish:
        parts = self._coder.encode(rows - self.public)
        change = self._coder.decode(self._average(parts))
        self.public += change
        return lambda: rows + (change - self._coder.decode(parts))

    def _average(self, parts: Parts) -> Parts:
        coder, device = self._coder, self._device

        def average(device: Device, scales: Array, values: Array) -> Parts:
            mean = device.mean_row(dequantize(device, scales, values, coder.dtype))
            return quantize(device, mean, coder.kind, coder.dtype)

        def as_blocks(scales: ndarray, values: ndarray) -> ndarray:
            blocks = np.empty(scales.shape, coder.block)
            blocks["scale"], blocks["values"] = scales, values
            return blocks

        if self._nodes.comm.size == 1:
            return tuple(part[None] for part in average(device, *parts))
        mean = self._nodes.reduce(
            as_blocks(*map(device.get, parts)),
            lambda some: as_blocks(*average(HOST, some["scale"], some["values"])),
            self._on_server,
        )
        return tuple(device.put(mean[None][name].copy()) for name in ("scale", "values"))
