"""Short, lossy messages for rows of numbers. Each row's depends on that row alone."""

import math
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
from numpy import ndarray

_BLOCK = 256  # Numbers that share a scale, at most.
_LARGEST = {"float16": 2**15, "int8": 127}
_USUAL_SHARE = 0.1


class Quantizer:
    """Rounds each number to 16 or 8 bits, relative to the largest in its block.

    A row's message is an array of blocks.
    """

    def __init__(self, kind: str, length: int, dtype: np.dtype) -> None:
        self._length, self.n_blocks = length, -(-length // _BLOCK)
        self._width = -(-length // self.n_blocks)
        self._largest = _LARGEST[kind]
        self.block = np.dtype([("scale", dtype), ("values", kind, (self._width,))])
        self.n_bytes = self.n_blocks * self.block.itemsize

    def encode(self, rows: ndarray) -> ndarray:
        padded = np.zeros((len(rows), self.n_blocks * self._width), rows.dtype)
        padded[:, : self._length] = rows
        return self.pack(padded.reshape(len(rows), self.n_blocks, self._width))

    def decode(self, messages: ndarray) -> ndarray:
        padded = self.unpack(messages).reshape(len(messages), self.n_blocks * self._width)
        return padded[:, : self._length]

    def pack(self, numbers: ndarray) -> ndarray:
        """Make a block of each run of numbers along the last axis."""
        blocks = np.empty(numbers.shape[:-1], self.block)
        tiny = np.finfo(numbers.dtype).tiny
        blocks["scale"] = np.maximum(np.abs(numbers).max(axis=-1) / self._largest, tiny)
        scaled = numbers / blocks["scale"][..., None]
        blocks["values"] = np.rint(scaled) if self.block["values"].base.kind == "i" else scaled
        return blocks

    def unpack(self, blocks: ndarray) -> ndarray:
        return blocks["values"] * blocks["scale"][..., None]


class TopK:
    """Keeps a share of the numbers, the largest, each as its position and 8 bits."""

    def __init__(self, share: float, length: int, dtype: np.dtype) -> None:
        self._length, self._k = length, math.ceil(share * length)
        self._values = Quantizer("int8", self._k, dtype)
        positions = "positions", np.min_scalar_type(length - 1), (self._k,)
        self._message = np.dtype(
            [positions, ("blocks", self._values.block, (self._values.n_blocks,))]
        )
        self.n_bytes = self._message.itemsize

    def encode(self, rows: ndarray) -> ndarray:
        positions = np.argpartition(np.abs(rows), -self._k, axis=1)[:, -self._k :]
        positions.sort(axis=1)
        messages = np.empty(len(rows), self._message)
        messages["positions"] = positions
        messages["blocks"] = self._values.encode(np.take_along_axis(rows, positions, axis=1))
        return messages

    def decode(self, messages: ndarray) -> ndarray:
        values = self._values.decode(messages["blocks"])
        rows = np.zeros((len(messages), self._length), values.dtype)
        np.put_along_axis(rows, messages["positions"], values, axis=1)
        return rows


@dataclass(frozen=True)
class Codec:
    """A way to compress rows like one's own, and the mixing pace that suits it."""

    coder: Quantizer | TopK
    pace: float

    @classmethod
    def create(cls, compression: str | float, like: ndarray) -> "Codec":
        """At three times top-k's pace, gossip is unstable."""
        share, shape = _share_kept(compression), (len(like), like.dtype)
        if share:
            return cls(TopK(share, *shape), 0.7 * math.sqrt(share))
        return cls(Quantizer(str(compression), *shape), 1.0)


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
