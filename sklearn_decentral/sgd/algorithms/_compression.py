"""Short, lossy messages for rows of numbers. Each row's depends on that row alone."""

import math
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
from numpy import ndarray

from ._device import Array, Device

_BLOCK = 256  # Numbers that share a scale, at most.
_LARGEST = {"float16": 2**15, "int8": 127}
_USUAL_SHARE = 0.1


Parts = tuple[Array, ...]  # Of messages, each with a row for each node.


def quantize(device: Device, blocks: Array, kind: str, dtype: np.dtype) -> Parts:
    """Return a scale for each run of numbers along the last axis, and the numbers in its units."""
    scales = device.at_least(device.largest(blocks) / _LARGEST[kind], float(np.finfo(dtype).tiny))
    scaled = blocks / scales[..., None]
    return scales, device.cast(device.round(scaled) if kind == "int8" else scaled, kind)


def dequantize(device: Device, scales: Array, values: Array, dtype: np.dtype) -> Array:
    return device.cast(values, dtype) * scales[..., None]


class Quantizer:
    """Rounds each number to 16 or 8 bits, relative to the largest in its block."""

    def __init__(self, kind: str, length: int, dtype: np.dtype, device: Device) -> None:
        self.kind, self.dtype, self._device = kind, dtype, device
        self._length, self._n_blocks = length, -(-length // _BLOCK)
        self._width = -(-length // self._n_blocks)
        self.block = np.dtype([("scale", dtype), ("values", kind, (self._width,))])
        self.wire: list[Any] = [("scales", dtype, (self._n_blocks,))]
        self.wire += [("values", np.dtype(kind), (self._n_blocks, self._width))]

    def encode(self, rows: Array) -> Parts:
        device = self._device
        padding = device.zeros_like(rows[:, : self._n_blocks * self._width - self._length])
        shape = len(rows), self._n_blocks, self._width
        blocks = device.reshape(device.join([rows, padding], 1), *shape)
        return quantize(device, blocks, self.kind, self.dtype)

    def decode(self, parts: Parts) -> Array:
        blocks = dequantize(self._device, parts[0], parts[1], self.dtype)
        rows = self._device.reshape(blocks, len(blocks), self._n_blocks * self._width)
        return rows[:, : self._length]


class TopK:
    """Keeps a share of the numbers, the largest, each as its position and 8 bits."""

    def __init__(self, share: float, length: int, dtype: np.dtype, device: Device) -> None:
        self._length, self._k, self._device = length, math.ceil(share * length), device
        self._values = Quantizer("int8", self._k, dtype, device)
        self.wire = [*self._values.wire, ("positions", np.min_scalar_type(length - 1), (self._k,))]

    def encode(self, rows: Array) -> Parts:
        positions, values = self._device.top(rows, self._k)
        return *self._values.encode(values), positions

    def decode(self, parts: Parts) -> Array:
        return self._device.scatter(parts[2], self._values.decode(parts), self._length)


@dataclass(frozen=True)
class Codec:
    """A way to compress rows like one's own, and the mixing pace that suits it."""

    coder: Quantizer | TopK
    pace: float
    device: Device

    @classmethod
    def create(cls, compression: str | float, like: ndarray, device: Device) -> "Codec":
        """At three times top-k's pace, gossip is unstable."""
        share, shape = _share_kept(compression), (len(like), like.dtype, device)
        if share:
            return cls(TopK(share, *shape), 0.7 * math.sqrt(share), device)
        return cls(Quantizer(str(compression), *shape), 1.0, device)

    @property
    def message(self) -> np.dtype:
        """The form in which a row travels."""
        return np.dtype(self.coder.wire)

    def to_wire(self, parts: Parts, rows: Array) -> ndarray:
        """Fetch some nodes' messages from the device."""
        messages = np.empty(len(rows), self.message)
        for (name, *_), part in zip(self.coder.wire, parts, strict=True):
            messages[name] = self.device.get(self.device.take(part, rows))
        return messages

    def from_wire(self, messages: ndarray) -> Parts:
        parts = (messages[name] for name, *_ in self.coder.wire)
        return tuple(
            self.device.put(part.astype(np.int64 if part.dtype.kind == "u" else part.dtype))
            for part in parts
        )


def _share_kept(compression: str | float | None) -> float | None:
    if isinstance(compression, str | None):
        return _USUAL_SHARE if compression == "top-k" else None
    return float(compression)


def check_compression(compression: Any, is_centralized: bool) -> None:
    """Refuse anything but a name, or top-k's share."""
    is_name = isinstance(compression, str | None) and compression in (None, *_LARGEST, "top-k")
    is_number = isinstance(compression, Real) and not isinstance(compression, bool)
    if not (is_name or (is_number and 0 < compression <= 1)):
        raise ValueError(
            "compression must be None, 'float16', 'int8', 'top-k', or the share in (0, 1] that "
            f"top-k keeps, got {compression!r}."
        )
    if is_centralized and compression not in (None, *_LARGEST):
        raise ValueError(
            f"compression={compression!r} needs gossip. With a centralized algorithm, use "
            "'float16' or 'int8'."
        )
