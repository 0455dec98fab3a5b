"""The nodes' rows as PyTorch tensors on an accelerator."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy import ndarray

from ...algorithms._device import HOST, Array, Device


def as_tensor(array: Array) -> torch.Tensor:
    """Share a NumPy array's memory, if PyTorch can."""
    if isinstance(array, torch.Tensor):
        return array
    if array.dtype.kind == "u" and array.itemsize > 1:  # PyTorch can do little with these.
        array = array.astype(np.int64)
    array = np.asarray(array, array.dtype.newbyteorder("="), order="C")
    if array.flags.writeable:
        return torch.from_numpy(array)
    with warnings.catch_warnings(action="ignore"):  # That we must not write to it.
        return torch.from_numpy(array)


def find_device(name: str) -> Device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        place = torch.device("cuda" + name[3:] if str(name).startswith("gpu") else name)
        place = torch.zeros(1, device=place).device
    except (AssertionError, RuntimeError, TypeError) as error:
        raise ValueError(f"PyTorch cannot use device={name!r}. Try 'auto'. {error}") from error
    return HOST if place.type == "cpu" else TorchDevice(place)


class TorchDevice(Device):
    is_host = False

    def __init__(self, place: torch.device) -> None:
        self.place = place

    def put(self, array: ndarray) -> Array:
        return as_tensor(array).to(self.place, copy=True)

    def get(self, array: Array) -> ndarray:
        return array.cpu().numpy()

    def free_bytes(self) -> float:
        return torch.cuda.mem_get_info(self.place)[0] if self.place.type == "cuda" else 0

    def zeros_like(self, array: Array) -> Array:
        return torch.zeros_like(array)

    def copy(self, array: Array) -> Array:
        return array.clone()

    def cast(self, array: Array, dtype: Any) -> Array:
        is_ours = isinstance(dtype, torch.dtype)
        return array.to(dtype if is_ours else getattr(torch, np.dtype(dtype).name))

    def join(self, arrays: Sequence[Array], axis: int = 0) -> Array:
        return torch.cat(list(arrays), axis)

    def mean_row(self, rows: Array) -> Array:
        return rows.mean(0)

    def round(self, array: Array) -> Array:
        return array.round()

    def largest(self, array: Array) -> Array:
        return array.abs().amax(-1)

    def at_least(self, array: Array, floor: float) -> Array:
        return array.clamp(min=floor)

    def top(self, rows: Array, k: int) -> tuple[Array, Array]:
        positions = rows.abs().topk(k, sorted=False).indices.sort().values
        return positions, rows.gather(1, positions)

    def scatter(self, positions: Array, values: Array, length: int) -> Array:
        return values.new_zeros(len(values), length).scatter_(1, positions, values)
