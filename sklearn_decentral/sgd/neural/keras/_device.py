"""The nodes' rows as TensorFlow tensors on an accelerator."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from numpy import ndarray

from ...algorithms._device import HOST, Array, Device

_ROOM_FOR_DATA = 2**31  # TensorFlow does not say how much of a device is free.


def find_device(name: str) -> Device:
    gpus = [device.name for device in tf.config.list_logical_devices("GPU")]
    kind, _, number = str(name).partition(":")
    if name == "cpu" or (name == "auto" and not gpus):
        return HOST
    is_gpu = name == "auto" or (kind in ("cuda", "gpu") and (number or "0").isdigit())
    if not is_gpu or int(number or 0) >= len(gpus):
        raise ValueError(
            f"TensorFlow cannot use device={name!r}: it sees {len(gpus)} GPUs. Try 'auto'."
        )
    return TensorFlowDevice(gpus[int(number or 0)])


class TensorFlowDevice(Device):
    is_host = False

    def __init__(self, place: str) -> None:
        self.place = place

    def put(self, array: ndarray) -> Array:
        with tf.device(self.place):
            return tf.identity(np.array(array))

    def get(self, array: Array) -> ndarray:
        return array.numpy()

    def free_bytes(self) -> float:
        return _ROOM_FOR_DATA

    def zeros_like(self, array: Array) -> Array:
        return tf.zeros_like(array)

    def copy(self, array: Array) -> Array:
        return array  # Nothing can change it.

    def cast(self, array: Array, dtype: Any) -> Array:
        return tf.cast(array, dtype)

    def reshape(self, array: Array, *shape: int) -> Array:
        return tf.reshape(array, shape)

    def join(self, arrays: Sequence[Array], axis: int = 0) -> Array:
        return tf.concat(list(arrays), axis)

    def take(self, array: Array, rows: Array) -> Array:
        return tf.gather(array, rows)

    def add_to_columns(self, array: Array, first: int, change: Array) -> Array:
        return array + tf.pad(change, [[0, 0], [first, array.shape[1] - first - change.shape[1]]])

    def sum(self, array: Array, axis: int) -> Array:
        return tf.reduce_sum(array, axis)

    def mean_row(self, rows: Array) -> Array:
        return tf.reduce_mean(rows, 0)

    def round(self, array: Array) -> Array:
        return tf.round(array)

    def largest(self, array: Array) -> Array:
        return tf.reduce_max(tf.abs(array), -1)

    def at_least(self, array: Array, floor: float) -> Array:
        return tf.maximum(array, tf.constant(floor, array.dtype))

    def top(self, rows: Array, k: int) -> tuple[Array, Array]:
        positions = tf.sort(tf.math.top_k(tf.abs(rows), k, sorted=False).indices)
        return tf.cast(positions, tf.int64), tf.gather(rows, positions, batch_dims=1)

    def scatter(self, positions: Array, values: Array, length: int) -> Array:
        n_rows = len(values)
        flat = positions + length * tf.range(n_rows, dtype=tf.int64)[:, None]
        shape = tf.constant([n_rows * length], tf.int64)
        return tf.reshape(tf.scatter_nd(flat[..., None], values, shape), (n_rows, length))
