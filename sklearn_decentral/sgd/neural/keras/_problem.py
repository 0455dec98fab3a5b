"""A Keras model's gradients, by one traced function of a node's row."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from numpy import ndarray

from ...algorithms._device import Array
from .._problem import STABLE_SHARE, Batch, Evaluation, NetworkProblem
from .._samples import as_given
from ._outputs import constrained
from ._weights import assign, count_numbers, flatten, unflatten


def _join(tensors: Sequence[Any], like: Any) -> Any:
    return tf.concat([like[:0], *(tf.cast(tf.reshape(t, [-1]), like.dtype) for t in tensors)], 0)


class KerasProblem(NetworkProblem):
    def lay_out(self) -> ndarray:
        network, model = self.network, self.network.model
        self._place = getattr(self.device, "place", "CPU:0")
        weight_numbers = {id(v): number for number, v in enumerate(model.weights)}
        self._seeds = [v for v in model.non_trainable_variables if id(v) not in weight_numbers]
        updated = self._find_updated()
        self._statistics = [v for v in updated if id(v) in weight_numbers and not v.trainable]
        # Some layers, such as SpectralNormalization, assign to trainable weights in their call.
        self._rewrites = any(v.trainable for v in updated)
        self._variables = [*model.trainable_variables, *self._statistics]
        self._numbers = [weight_numbers[id(v)] for v in self._variables]
        self.n_trainable = sum(map(count_numbers, model.trainable_variables))
        self.start = flatten(self._variables, network.dtype)
        memory = self._shorten_memory()
        self._constrained = None
        if any(v.constraint is not None for v in model.trainable_variables):
            self._constrained = tf.function(self._trace_constraints)
        _ = network.output_kind  # It cannot be found while a graph is traced.
        targets = tf.TensorSpec([None, network.signature.n_outputs], network.dtype)
        self._step = tf.function(self._trace_step).get_concrete_function(
            tf.TensorSpec(self.start.shape, network.dtype),
            as_given(network.input_specs),
            tf.TensorSpec([None], tf.int64) if network.signature.classifies else targets,
            tf.TensorSpec([None], network.dtype),
            tf.TensorSpec([len(self._seeds), 2], tf.int64),
        )
        return memory

    def export(self, row: ndarray, network: Any) -> None:
        if self._constrained and self.batches.nodes.count > 1:
            row = self._constrained(tf.constant(row)).numpy()  # A mean of unit vectors is shorter.
        network.set_weights(self.network.get_weights())
        weights, network.output_kind = network.model.weights, self.network.output_kind
        assign([weights[number] for number in self._numbers], row)

    @contextmanager
    def epoch(self, number: int) -> Iterator[None]:
        with super().epoch(number), tf.device(self._place):
            yield

    def evaluate(
        self, part: int, row: Array, batch: Batch, stream: np.random.Generator, out: Array
    ) -> Evaluation:
        seeds = stream.integers(2**30, size=(len(self._seeds), 2))
        with tf.device(self._place):  # Each thread has its own default.
            x, *others = map(tf.convert_to_tensor, (row, batch.targets, batch.weights, seeds))
            results = self._step(x, self.network.as_tensors(batch.inputs), *others)
        return Evaluation(*(map(np.asarray, results) if self.device.is_host else results))

    def constrain(self, x: Array) -> Array:
        if self._constrained is None or not len(x):
            return x
        rows = tf.stack([self._constrained(tf.convert_to_tensor(row)) for row in x])
        return rows.numpy() if self.device.is_host else rows

    def _find_updated(self) -> list[Any]:
        model = self.network.model
        variables = [*model.trainable_variables, *model.non_trainable_variables]
        before = [tf.convert_to_tensor(v) for v in variables]
        with keras.StatelessScope(list(zip(variables, before, strict=True))) as scope:
            model(self.network.blank_rows(), training=True)
        states = zip(variables, before, strict=True)
        return [v for v, old in states if scope.get_current_value(v) is not old]

    def _shorten_memory(self) -> ndarray:
        memory = {}
        for layer in self.network.model._flatten_layers():
            if (
                isinstance(layer, keras.layers.BatchNormalization)
                and layer.built
                and layer.trainable
            ):
                layer.momentum **= self.batches.nodes.count
                memory[id(layer.moving_mean)] = memory[id(layer.moving_variance)] = layer.momentum
        shares = [memory.get(id(v), STABLE_SHARE) for v in self._statistics]
        return np.array(shares, self.network.dtype).repeat(
            [count_numbers(v) for v in self._statistics]
        )

    def _trace_constraints(self, x: Any) -> Any:
        pairs = zip(self._variables, unflatten(x, self._variables), strict=True)
        return _join([constrained(v, value) if v.trainable else value for v, value in pairs], x)

    def _trace_step(
        self, x: Any, X: Any, targets: Any, weights: Any, seeds: Any
    ) -> tuple[Any, ...]:
        model = self.network.model
        values = dict(zip(map(id, self._variables), unflatten(x, self._variables), strict=True))
        values |= {id(v): tf.cast(seeds[k], v.dtype) for k, v in enumerate(self._seeds)}
        variables = [*model.trainable_variables, *model.non_trainable_variables]
        state = [(v, values.get(id(v), v.value)) for v in variables]
        with keras.StatelessScope(state, collect_losses=True) as scope:
            outputs, penalties = model(X, training=True), model.losses
        trainable = [scope.get_current_value(v) for v in model.trainable_variables]
        outputs = self.network.outputs(outputs)[: tf.shape(targets)[0]]
        losses = self.network.losses(self.loss, outputs, targets)
        # Each row carries the penalty once, so uneven batches keep its balance with the loss.
        penalty = sum(tf.cast(tf.reduce_sum(term), x.dtype) for term in penalties)
        total = tf.reduce_sum(weights * losses + penalty)
        gradients = tf.gradients(
            total / self.batches.mean_size, trainable, unconnected_gradients="zero"
        )
        statistics = _join([scope.get_current_value(v) for v in self._statistics], x)
        gradients += [tf.zeros_like(statistics)] if self._statistics else []
        rewritten = [_join(trainable, x) - x[: self.n_trainable]] if self._rewrites else []
        return total, _join(gradients, x), statistics, *rewritten
