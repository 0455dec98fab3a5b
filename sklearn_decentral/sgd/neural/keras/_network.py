"""A built Keras model."""

import random
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy import ndarray

try:
    import tensorflow as tf  # isort: skip  # First, so that it is the one reported as missing.
    import keras
except ImportError as error:
    raise ImportError(
        f"The Keras estimators need the tensorflow extra ({error}). Install "
        "sklearn-decentral[tensorflow]: in a clone, run `uv sync --extra tensorflow`."
    ) from error

from .._network import Loss, Network, Signature
from .._samples import Inputs, as_given, by_name, for_each
from ._device import find_device
from ._outputs import Kind, as_logits, find_kind, last_computed
from ._problem import KerasProblem

_LOSSES: dict[str, Any] = {
    "log_loss": tf.nn.sparse_softmax_cross_entropy_with_logits,
    "squared_error": lambda targets, outputs: tf.square(outputs - targets),
    "absolute_error": lambda targets, outputs: tf.abs(outputs - targets),
    "huber": lambda targets, outputs: _huber(tf.abs(outputs - targets)),
}
_seeding = threading.RLock()


def _function(loss: Loss) -> Any:
    return loss if callable(loss) else _LOSSES[loss]


def _huber(errors: Any) -> Any:
    return tf.where(errors < 1, errors**2 / 2, errors - 0.5)


def _settings(operation: Any) -> dict[str, str]:
    """Return an operation's attributes, without names that change from build to build."""
    return {
        name: str(value)
        for name, value in operation.node_def.attr.items()
        if name[0] != "_" and value.WhichOneof("value") != "func"
    }


class KerasNetwork(Network):
    find_device = staticmethod(find_device)

    def __init__(self, model: Any, signature: Signature) -> None:
        if not isinstance(model, keras.Model):
            raise TypeError(f"build_model must return a Keras model, got {model!r}.")
        if keras.backend.backend() != "tensorflow":
            raise ValueError(
                f"Keras runs on {keras.backend.backend()} here. Set KERAS_BACKEND=tensorflow."
            )
        super().__init__(model, signature)
        self.input_specs = self._find_input_specs()
        outputs = model(self.blank_rows(), training=False)  # Creates any weights still missing.
        shape = tuple(outputs.shape) if tf.is_tensor(outputs) else type(outputs).__name__
        self._width = signature.check_outputs(shape)
        if not model.trainable_variables:
            raise ValueError("The model from build_model has no trainable weights.")
        wide = any(v.dtype == "float64" for v in model.trainable_variables)
        self.dtype = np.dtype(np.float64 if wide else np.float32)

    @staticmethod
    def default_model(signature: Signature) -> Any:
        layers, shapes = keras.layers, signature.sample_shape
        dense = [layers.Flatten(), layers.Dense(100, "relu"), layers.Dense(signature.n_outputs)]
        if not isinstance(shapes, dict):
            return keras.Sequential(dense)
        inputs = {name: keras.Input(shape, name=name) for name, shape in shapes.items()}
        joined = layers.Concatenate()([layers.Flatten()(rows) for rows in inputs.values()])
        return keras.Model(inputs, keras.Sequential(dense)(joined))

    @staticmethod
    @contextmanager
    def seeded(seed: int) -> Iterator[None]:
        """Keras seeds its layers from Python's generator."""
        with _seeding:
            state = random.getstate()
            random.seed(seed)
            try:
                yield
            finally:
                random.setstate(state)

    @cached_property
    def output_kind(self) -> Kind | None:  # type: ignore[override]
        """Found at first use, by when frozen weights are the same on all ranks."""
        return find_kind(self.model, self.blank_rows()) if self.signature.classifies else None

    def trainable_weights(self) -> list[ndarray]:
        return [np.asarray(v) for v in self.model.trainable_variables]

    def exposed(self) -> list[Any]:
        return self.model.trainable_variables

    def copy(self) -> Self:
        """Keras copies a model by saving it, for which it must know the layers' classes."""
        kinds = {type(layer).__name__: type(layer) for layer in self.model._flatten_layers()}
        with keras.saving.custom_object_scope(kinds):
            return super().copy()

    def get_weights(self) -> list[ndarray]:
        return [np.asarray(weights) for weights in self.model.get_weights()]

    def set_weights(self, weights: list[ndarray]) -> None:
        self.model.set_weights(weights)

    def make_problem(self, *arguments: Any) -> KerasProblem:
        return KerasProblem(self, *arguments)

    def infer(self, inputs: Inputs) -> ndarray:
        return self._infer(self.as_tensors(inputs)).numpy()

    def call_loss(self, loss: Loss, outputs: ndarray, targets: ndarray) -> ndarray:
        truth = tf.constant(targets.astype(np.int64 if self.signature.classifies else self.dtype))
        return np.asarray(_function(loss)(truth, tf.constant(outputs.astype(self.dtype))))

    def blank_rows(self) -> Any:
        """Return a batch that any model accepts, even one that looks up embeddings."""
        return as_given(for_each(self.input_specs, lambda s: tf.zeros((2, *s.shape[1:]), s.dtype)))

    def as_tensors(self, inputs: Inputs) -> Any:
        """Return a batch in the form and the types that the model takes."""

        def convert(values: Any, dtype: Any) -> Any:
            if isinstance(values, ndarray):
                return tf.constant(values.astype(dtype.as_numpy_dtype, copy=False))
            return tf.cast(values, dtype)

        return as_given({n: convert(inputs[n], s.dtype) for n, s in self.input_specs.items()})

    def outputs(self, values: Any) -> Any:
        """In a graph, turn the model's outputs into logits, or a column for each target."""
        if self.output_kind is None:
            return tf.reshape(tf.cast(values, self.dtype), (-1, self._width))
        return as_logits(values, self.output_kind, self._width, self.dtype)

    def losses(self, loss: Loss, outputs: Any, targets: Any) -> Any:
        """Return each row's."""
        losses = _function(loss)(targets, outputs)
        return tf.reduce_mean(tf.cast(losses, self.dtype), list(range(1, len(losses.shape))))

    def _find_input_specs(self) -> Inputs:
        """The batch size is left open, so that one trace serves all."""
        model, shapes = self.model, by_name(self.signature.sample_shape)
        inputs = getattr(model, "inputs", None) or []
        if inputs and len(inputs) != len(shapes):
            raise ValueError(
                f"The model has {len(inputs)} inputs, but X has {len(shapes)}. Pass a dict with "
                "an array for each, by name."
            )
        declared = {tensor.name: tensor for tensor in inputs} | {None: inputs and inputs[0]}
        declared |= model.input if len(inputs) > 1 and isinstance(model.input, dict) else {}
        types = {
            name: getattr(declared.get(name), "dtype", model.variable_dtype) for name in shapes
        }
        return {name: tf.TensorSpec((None, *shapes[name]), types[name]) for name in shapes}

    def contents(self) -> list[Any]:
        model = self.model

        def call(X: Any) -> Any:
            variables = model.trainable_variables, model.non_trainable_variables
            trainable, others = ([tf.convert_to_tensor(v) for v in some] for some in variables)
            results = model.stateless_call(trainable, others, X, training=True, return_losses=True)
            pairs = zip(model.trainable_variables, trainable, strict=True)
            return results, [v.constraint(value) for v, value in pairs if v.constraint is not None]

        specs = as_given(self.input_specs)
        graph = tf.function(call, autograph=False).get_concrete_function(specs).graph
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
        infer = tf.function(lambda X: self.outputs(self.model(X, training=False)))
        return infer.get_concrete_function(as_given(self.input_specs))
