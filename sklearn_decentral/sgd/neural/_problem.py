"""A Keras model as the training loop sees it: one flat vector of parameters for each node."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from numpy import ndarray

from ...compute._threads import run_each, split_evenly
from .._batches import Batches
from .._trainer import Problem
from ._network import Network, assign, count_numbers, flatten, unflatten
from ._outputs import constrained

# Where a step replaces a value, gossip that overlaps it would make the nodes swing ever further
# apart. Giving each of the two half its effect is stable for any mixing matrix.
_STABLE_SHARE = 0.5


def _join(tensors: Sequence[Any], like: Any) -> Any:
    return tf.concat([like[:0], *(tf.cast(tf.reshape(t, [-1]), like.dtype) for t in tensors)], 0)


class KerasProblem(Problem):
    """Parameters are the trainable weights, then the statistics that a training call updates.

    Frozen weights stay in the model, and are never sent. ``network`` serves only as a graph to
    evaluate, and should not be used for anything else afterwards.
    """

    def __init__(
        self,
        network: Network,
        X: ndarray,
        codes: ndarray,
        weights: ndarray,
        batches: Batches,
        n_threads: int,
    ) -> None:
        self._network, self._batches, self._X, self._codes = network, batches, X, codes
        self._weights = (weights if len(weights) else np.ones(len(X))).astype(network.dtype)
        model, own = network.model, batches.nodes.own
        weight_numbers = {id(v): number for number, v in enumerate(model.weights)}
        self._seeds = [v for v in model.non_trainable_variables if id(v) not in weight_numbers]
        updated = self._find_updated()
        self._statistics = [v for v in updated if id(v) in weight_numbers and not v.trainable]
        # Some layers, such as SpectralNormalization, assign to trainable weights in their call.
        self._rewrites = any(v.trainable for v in updated)
        self._variables = [*model.trainable_variables, *self._statistics]
        self._numbers = [weight_numbers[id(v)] for v in self._variables]
        self._n_trainable = sum(map(count_numbers, model.trainable_variables))
        self.start = flatten(self._variables, network.dtype)
        self._memory = self._shorten_memory()
        self._inflow = np.empty((len(own), len(self._memory)), network.dtype)
        self._rewritten = np.empty((len(own), self._n_trainable * self._rewrites), network.dtype)
        self._constrained = None
        if any(v.constraint is not None for v in model.trainable_variables):
            self._constrained = tf.function(self._trace_constraints)
        _ = network.output_kind  # It cannot be found while a graph is traced.
        # Nodes that ran at once would multiply a GPU's memory use, and gain nothing.
        n_parts = 1 if tf.config.get_visible_devices("GPU") else min(n_threads, len(own))
        self._parts = split_evenly(len(own), max(n_parts, 1))
        self._step = tf.function(self._trace_step).get_concrete_function(
            tf.TensorSpec(self.start.shape, network.dtype),
            network.input_spec,
            tf.TensorSpec([None], tf.int64),
            tf.TensorSpec([None], network.dtype),
            tf.TensorSpec([len(self._seeds), 2], tf.int64),
        )

    def export(self, parameters: ndarray, network: Network) -> None:
        """Give a network of the same architecture these parameters, and the frozen weights."""
        if self._batches.nodes.count > 1:  # A mean of unit vectors, for one, is shorter.
            self.constrain((parameters := parameters.copy())[None])
        model, network.output_kind = network.model, self._network.output_kind
        model.set_weights(self._network.model.get_weights())
        weights = model.weights
        assign([weights[number] for number in self._numbers], parameters)

    def gradients(
        self, x: ndarray, order: ndarray, starts: ndarray, ends: ndarray, out: ndarray
    ) -> ndarray:
        losses, n = np.zeros(len(x)), self._n_trainable

        def evaluate(part: slice) -> None:
            for i in range(part.start, part.stop):
                rows, statistics = order[starts[i] : ends[i]], x[i, n:]
                out[i] = self._rewritten[i] = 0
                if len(rows):
                    arguments = (
                        x[i],
                        self._X[rows].astype(self._network.input_dtype, copy=False),
                        self._codes[rows].astype(np.int64, copy=False),
                        self._weights[rows],
                        self._streams[i].integers(2**30, size=(len(self._seeds), 2)),
                    )
                    results = self._step(*map(tf.constant, arguments))
                    losses[i], out[i, :n], self._rewritten[i], statistics = map(np.asarray, results)
                self._inflow[i] = statistics - self._memory * x[i, n:]

        run_each(evaluate, self._parts)
        return losses

    def start_epoch(self, epoch: int) -> None:
        """Set the random streams, so that a resumed fit has the same."""
        seed, own = self._batches.seed, self._batches.nodes.own
        self._streams = [np.random.default_rng([seed, node, epoch, 1]) for node in own]

    def after_step(self, x: ndarray, step_size: float) -> None:
        """Blend the batch's statistics into those that gossip may have changed meanwhile."""
        statistics = x[:, self._n_trainable :]
        statistics *= self._memory
        statistics += self._inflow
        if self._rewrites:
            share = _STABLE_SHARE if self._batches.nodes.count > 1 else 1
            x[:, : self._n_trainable] += share * self._rewritten

    def constrain(self, x: ndarray) -> None:
        if self._constrained is not None:
            for row in x:
                row[: self._n_trainable] = self._constrained(tf.constant(row)).numpy()

    def _find_updated(self) -> list[Any]:
        model = self._network.model
        variables = [*model.trainable_variables, *model.non_trainable_variables]
        before = [tf.convert_to_tensor(v) for v in variables]
        with keras.StatelessScope(list(zip(variables, before, strict=True))) as scope:
            model(self._network.blank_rows(), training=True)
        states = zip(variables, before, strict=True)
        return [v for v, old in states if scope.get_current_value(v) is not old]

    def _shorten_memory(self) -> ndarray:
        """Return the share of each statistic that survives a step.

        A step consumes a batch on every node. Forgetting for only one of them would leave the
        statistics of a short fit near their initial values.
        """
        memory = {}
        for layer in self._network.model._flatten_layers():
            if isinstance(layer, keras.layers.BatchNormalization) and layer.built:
                layer.momentum **= self._batches.nodes.count
                memory[id(layer.moving_mean)] = memory[id(layer.moving_variance)] = layer.momentum
        shares = [memory.get(id(v), _STABLE_SHARE) for v in self._statistics]
        return np.array(shares, self._network.dtype).repeat(
            [count_numbers(v) for v in self._statistics]
        )

    def _trace_constraints(self, x: Any) -> Any:
        pairs = zip(self._variables, unflatten(x, self._variables), strict=True)
        return _join([constrained(v, value) for v, value in pairs if v.trainable], x)

    def _trace_step(self, x: Any, X: Any, codes: Any, weights: Any, seeds: Any) -> tuple[Any, ...]:
        model = self._network.model
        values = dict(zip(map(id, self._variables), unflatten(x, self._variables), strict=True))
        values |= {id(v): tf.cast(seeds[k], v.dtype) for k, v in enumerate(self._seeds)}
        variables = [*model.trainable_variables, *model.non_trainable_variables]
        state = [(v, values.get(id(v), v.value)) for v in variables]
        with keras.StatelessScope(state, collect_losses=True) as scope:
            outputs, penalties = model(X, training=True), model.losses
        trainable = [scope.get_current_value(v) for v in model.trainable_variables]
        losses = tf.nn.sparse_softmax_cross_entropy_with_logits(
            codes, self._network.logits(outputs)
        )
        # Each row carries the penalty once, so uneven batches keep its balance with the loss.
        penalty = sum(tf.cast(tf.reduce_sum(term), x.dtype) for term in penalties)
        total = tf.reduce_sum(weights * losses + penalty)
        gradients = tf.gradients(
            total / self._batches.mean_size, trainable, unconnected_gradients="zero"
        )
        rewritten = _join(trainable, x) - x[: self._n_trainable] if self._rewrites else x[:0]
        statistics = [scope.get_current_value(v) for v in self._statistics]
        return total, _join(gradients, x), rewritten, _join(statistics, x)
