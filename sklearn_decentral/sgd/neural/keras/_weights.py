"""A Keras model's weights as one vector."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from numpy import ndarray


def flatten(arrays: Sequence[Any], dtype: Any) -> ndarray:
    """Join arrays, or variables, into one vector."""
    return np.concatenate([np.ravel(array).astype(dtype) for array in arrays])


def assign(variables: Sequence[Any], vector: ndarray) -> None:
    """Undo ``flatten``."""
    for variable, value in zip(variables, unflatten(vector, variables), strict=True):
        variable.assign(value)


def unflatten(vector: Any, variables: Sequence[Any]) -> list[Any]:
    parts = tf.split(vector, [count_numbers(v) for v in variables])
    return [
        tf.cast(tf.reshape(part if "float" in v.dtype else tf.round(part), v.shape), v.dtype)
        for part, v in zip(parts, variables, strict=True)
    ]


def count_numbers(variable: Any) -> int:
    return int(np.prod(variable.shape))
