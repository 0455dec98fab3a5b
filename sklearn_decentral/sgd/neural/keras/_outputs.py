"""What a Keras model's outputs are, and how they become one logit for each class."""

from typing import Any, Literal

import numpy as np
import tensorflow as tf

Kind = Literal["logits", "distribution", "probabilities", "log-probability"]

_KEEP_VALUES = ("Identity", "Cast", "Reshape", "Squeeze", "ExpandDims")
_PROBE_SCALES = (0.1, 1, 1, 10, 10, 100)
_ROUNDING = 0.01  # Admits half precision.


def find_kind(model: Any, blank_rows: Any) -> Kind:
    """Tell by the outputs' range: whatever the weights, probabilities stay in it, and logits not.

    This needs no knowledge of the layers, so it serves for any code.
    """
    values = np.asarray(model(blank_rows, training=False), np.float64).reshape(2, -1)
    is_single = values.shape[1] == 1
    if not is_single and (values >= 0).all() and np.allclose(values.sum(1), 1, atol=_ROUNDING):
        return "distribution"
    generator, low, high = np.random.default_rng(0), 0.0, 0.0
    others = [v.value for v in model.non_trainable_variables]
    for scale in _PROBE_SCALES:
        # Below 1, so that an embedding finds token 0.
        rows = tf.nest.map_structure(
            lambda zeros: tf.cast(0.9 * generator.random(tuple(zeros.shape)), zeros.dtype),
            blank_rows,
        )
        draws = [generator.standard_normal(v.shape, np.float32) for v in model.trainable_variables]
        for factor in (scale, -scale):  # A ReLU may be dead for one sign.
            weights = [
                constrained(variable, tf.cast(factor * draw, variable.dtype))
                for variable, draw in zip(model.trainable_variables, draws, strict=True)
            ]
            outputs, _ = model.stateless_call(weights, others, rows, training=False)
            values = np.asarray(outputs, np.float64)
            values = values[~np.isnan(values)]
            low, high = values.min(initial=low), values.max(initial=high)
            if high > 1 + _ROUNDING or (low < -_ROUNDING and (high > _ROUNDING or not is_single)):
                return "logits"  # A log-softmax is as good as any logits.
    if high > _ROUNDING:
        return "probabilities"
    return "log-probability" if low < -_ROUNDING and high <= 1e-6 else "logits"


def constrained(variable: Any, value: Any) -> Any:
    """Apply a weight's constraint, if it has one."""
    return value if variable.constraint is None else variable.constraint(value)


def as_logits(outputs: Any, kind: Kind, width: int, dtype: np.dtype) -> Any:
    """In a graph, turn ``width`` outputs a row into logits. A single one gives two classes'."""
    source = last_computed(outputs, skips_dropout=kind != "logits")
    # A softmax along another axis than the classes' cannot be stepped back over.
    is_softmax = source.op.type == "Softmax" and source.shape[-1] in (width, None)
    if is_softmax or source.op.type == "Sigmoid":  # Its logarithm would saturate.
        source, kind = source.op.inputs[0], "logits"
    values = tf.reshape(tf.cast(source, dtype), (-1, width))
    if kind == "logits":
        return tf.pad(values, [[0, 0], [1, 0]]) if width == 1 else values
    if kind == "log-probability":
        values = tf.exp(values)
    if width > 1:
        return tf.math.log(tf.maximum(values, 1e-30))
    # Keras's own floor. Rounding leaves little of 1 - p below it.
    return tf.math.log(tf.maximum(tf.concat([1 - values, values], 1), 1e-7))


def last_computed(outputs: Any, skips_dropout: bool = False) -> Any:
    """Step back over changes of shape and type. A dropped probability's loss would be infinite."""
    while True:
        operation = outputs.op
        if operation.type in _KEEP_VALUES:
            outputs = operation.inputs[0]
        elif skips_dropout and operation.type == "SelectV2" and "stateless_dropout" in outputs.name:
            outputs = operation.inputs[1].op.inputs[0]  # select(kept, rescale(inputs), 0)
        else:
            return outputs
