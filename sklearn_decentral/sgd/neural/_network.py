"""A built Keras model, and its weights as one vector."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy import ndarray

try:
    import tensorflow as tf  # isort: skip  # First, so that it is the one reported as missing.
    import keras
except ImportError as error:
    raise ImportError(
        f"DPSGDKerasClassifier needs the tensorflow extra ({error}). Install "
        "sklearn-decentral[tensorflow]: in a clone, run `uv sync --extra tensorflow`."
    ) from error

from ._outputs import Kind, as_logits, find_kind, last_computed


def default_model(n_classes: int) -> Any:
    """Build a perceptron with one hidden layer."""
    layers = keras.layers
    return keras.Sequential([layers.Flatten(), layers.Dense(100, "relu"), layers.Dense(n_classes)])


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


def _settings(operation: Any) -> dict[str, str]:
    """Return an operation's attributes, without names that change from build to build."""
    return {
        name: str(value)
        for name, value in operation.node_def.attr.items()
        if name[0] != "_" and value.WhichOneof("value") != "func"
    }


class Network:
    """A built Keras model, and the way to read its outputs as one logit for each class."""

    def __init__(self, model: Any, sample_shape: tuple[int, ...], n_classes: int) -> None:
        if not isinstance(model, keras.Model):
            raise TypeError(f"build_model must return a Keras model, got {model!r}.")
        if keras.backend.backend() != "tensorflow":
            raise ValueError(
                f"Keras runs on {keras.backend.backend()} here. Set KERAS_BACKEND=tensorflow."
            )
        self.model, self.sample_shape, self.n_classes = model, sample_shape, n_classes
        inputs = getattr(model, "inputs", None)
        self.input_dtype = inputs[0].dtype if inputs else model.variable_dtype
        outputs = model(self.blank_rows(), training=False)  # Creates any weights still missing.
        shapes = [(2, n_classes), (2, 1), (2,)] if n_classes == 2 else [(2, n_classes)]
        if not tf.is_tensor(outputs) or tuple(outputs.shape) not in shapes:
            got = tuple(outputs.shape[1:]) if tf.is_tensor(outputs) else type(outputs).__name__
            raise ValueError(
                f"y has {n_classes} classes, so the model needs one output of shape "
                f"({n_classes},), got {got}. build_model can take n_classes as an argument."
            )
        if not model.trainable_variables:
            raise ValueError("The model from build_model has no trainable weights.")
        wide = any(v.dtype == "float64" for v in model.trainable_variables)
        self.dtype = np.dtype(np.float64 if wide else np.float32)
        self._width = count_numbers(outputs) // 2

    @cached_property
    def output_kind(self) -> Kind:
        """Found at first use, by when frozen weights are the same on all ranks."""
        return find_kind(self.model, self.blank_rows())

    def blank_rows(self) -> Any:
        """Return a batch that any model accepts, even one that looks up embeddings."""
        return tf.zeros((2, *self.sample_shape), self.input_dtype)

    @property
    def input_spec(self) -> Any:
        """The batch size is left open, so that one trace serves all."""
        return tf.TensorSpec((None, *self.sample_shape), self.input_dtype)

    def logits(self, outputs: Any) -> Any:
        """In a graph, turn the model's outputs into one logit for each class."""
        return as_logits(outputs, self.output_kind, self._width, self.dtype)

    def predict_logits(self, X: ndarray, batch_size: int) -> ndarray:
        """Evaluate the model in inference mode."""
        logits = np.empty((len(X), self.n_classes), self.dtype)
        for start in range(0, len(X), batch_size):
            rows = slice(start, start + batch_size)
            logits[rows] = self._infer(tf.constant(X[rows].astype(self.input_dtype))).numpy()
        return logits

    def contents(self) -> list[Any]:
        """List what tells this network from another: its weights, and what training computes."""
        model = self.model

        def call(X: Any) -> Any:
            variables = model.trainable_variables, model.non_trainable_variables
            trainable, others = ([tf.convert_to_tensor(v) for v in some] for some in variables)
            results = model.stateless_call(trainable, others, X, training=True, return_losses=True)
            pairs = zip(model.trainable_variables, trainable, strict=True)
            return results, [v.constraint(value) for v, value in pairs if v.constraint is not None]

        graph = tf.function(call, autograph=False).get_concrete_function(self.input_spec).graph
        captured = [t.numpy() for t in graph.external_captures if t.dtype != tf.resource]
        definition = graph.as_graph_def()
        bodies = [sorted(n.op for n in body.node_def) for body in definition.library.function]
        places = {op.name: place for place, op in enumerate(graph.get_operations())}
        operations = [
            [op.type, [(places[t.op.name], t.value_index) for t in op.inputs], _settings(op)]
            for op in graph.get_operations()
        ]
        results = [places[t.op.name] for t in graph.outputs]
        contents = [operations, results, sorted(bodies), captured, model.get_weights()]
        # Version 0.1 trained any other output as a logit, so its checkpoint must not be resumed.
        is_plain = last_computed(graph.outputs[0]).op.type == "Sigmoid"
        if not (is_plain or self.output_kind in ("logits", "distribution")):
            contents.append(self.output_kind)
        return contents

    @cached_property
    def _infer(self) -> Any:
        infer = tf.function(lambda X: self.logits(self.model(X, training=False)))
        return infer.get_concrete_function(self.input_spec)
