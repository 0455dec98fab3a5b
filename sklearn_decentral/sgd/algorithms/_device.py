"""Where the nodes' rows live, and the few operations on them that libraries spell differently.

The algorithms use these and arithmetic operators alone. They never assign to a slice, and always
keep what an operation returns, because TensorFlow's arrays cannot be changed.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy import ndarray

from ...distributed import mean_in_order

Array = Any  # Of the device's library.


class Device:
    """The host's memory, with NumPy. A framework's subclass stands for an accelerator."""

    is_host = True  # Whether compiled kernels can reach the arrays.

    def put(self, array: ndarray) -> Array:
        return array

    def get(self, array: Array) -> ndarray:
        return array

    def free_bytes(self) -> float:
        """Return the room that a copy of the data could take."""
        return 0

    def zeros_like(self, array: Array) -> Array:
        return np.zeros_like(array)

    def copy(self, array: Array) -> Array:
        return array.copy()

    def cast(self, array: Array, dtype: Any) -> Array:
        return array.astype(dtype, copy=False)

    def reshape(self, array: Array, *shape: int) -> Array:
        return array.reshape(shape)

    def join(self, arrays: Sequence[Array], axis: int = 0) -> Array:
        return np.concatenate(arrays, axis)

    def take(self, array: Array, rows: Array) -> Array:
        return array[rows]

    def add_to_columns(self, array: Array, first: int, change: Array) -> Array:
        array[:, first : first + change.shape[1]] += change
        return array

    def sum(self, array: Array, axis: int) -> Array:
        return array.sum(axis)

    def mean_row(self, rows: Array) -> Array:
        return mean_in_order(rows)

    def round(self, array: Array) -> Array:
        return np.rint(array)

    def largest(self, array: Array) -> Array:
        """Return the largest magnitudes along the last axis."""
        return np.abs(array).max(axis=-1)

    def at_least(self, array: Array, floor: float) -> Array:
        return np.maximum(array, floor)

    def top(self, rows: Array, k: int) -> tuple[Array, Array]:
        """Return the positions of each row's ``k`` largest magnitudes, in order, and the values."""
        positions = np.argpartition(np.abs(rows), -k, axis=1)[:, -k:]
        positions.sort(axis=1)
        return positions, np.take_along_axis(rows, positions, axis=1)

    def scatter(self, positions: Array, values: Array, length: int) -> Array:
        """Undo ``top``, with zeros for the rest."""
        rows = np.zeros((len(values), length), values.dtype)
        np.put_along_axis(rows, positions, values, axis=1)
        return rows

    def tile(self, row: ndarray, count: int) -> Array:
        """Return ``count`` copies of a row from the host."""
        return self.take(self.put(row[None]), self.put(np.zeros(count, np.int64)))


HOST = Device()
