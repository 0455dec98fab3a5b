"""A network as the training loop sees it: one flat row of numbers for each node."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray

from ...compute._threads import run_each, split_evenly
from .._batches import Batches
from .._trainer import Problem
from ..algorithms._device import Array, Device
from ._network import Loss
from ._samples import Inputs, Samples, for_each

# Where a step replaces a value, gossip that overlaps it would make the nodes swing ever further
# apart. Giving each of the two half its effect is stable for any mixing matrix.
STABLE_SHARE = 0.5
_SHARE_FOR_DATA = 0.5  # Of a device's free memory.
_ROWS_FOR_STATISTICS = 8


class Examples(NamedTuple):
    samples: Samples
    targets: ndarray
    weights: ndarray  # Empty if all are 1.

    def select(self, rows: ndarray) -> "Examples":
        weights = self.weights[rows] if len(self.weights) else self.weights
        return Examples(self.samples.select(rows), self.targets[rows], weights)

    def with_stand_ins(self) -> "Examples":
        """Put other rows in the places of weight 0, which still enter a batch's statistics."""
        if self.weights.all():
            return self
        rows, counted = np.arange(len(self.weights)), np.flatnonzero(self.weights)
        if not len(counted):
            return self.select(counted)
        rows[self.weights == 0] = np.resize(counted, len(rows) - len(counted))
        return self.select(rows)._replace(weights=self.weights)


class Batch(NamedTuple):
    """A node's rows, on the device. Inputs beyond the last target only fill the batch up."""

    inputs: Inputs
    targets: Array
    weights: Array


class Evaluation(NamedTuple):
    """What a node's batch gives."""

    loss: Array  # The sum.
    gradient: Array  # A whole row. None if it was written to the host's row that was offered.
    statistics: Array
    rewritten: Array = None  # What the call itself added to the trainable weights.


class NetworkProblem(Problem, ABC):
    """A row holds the trainable weights, then the statistics that a training call updates.

    Frozen weights stay in the model, and are never sent. ``network`` serves only as a function to
    evaluate, and should not be used for anything else afterwards.
    """

    start: ndarray
    n_trainable: int

    def __init__(
        self,
        network: Any,
        examples: Examples,
        loss: Loss,
        batches: Batches,
        device: Device,
        n_threads: int,
    ) -> None:
        self.network, self.loss, self.batches, self.device = network, loss, batches, device
        self.n_threads, n_own = n_threads, len(batches.nodes.own)
        # Nodes that ran at once would multiply a GPU's memory use, and gain nothing.
        self.parts = split_evenly(n_own, max(min(n_threads, n_own), 1) if device.is_host else 1)
        self._memory = device.put(self.lay_out())
        # A small shard's batch may be a single row, which batch normalization cannot take.
        self._fewest_rows = max(min(batches.size // 2, _ROWS_FOR_STATISTICS), 2)
        self._samples, targets, weights = examples
        weights = (weights if len(weights) else np.ones(len(targets))).astype(network.dtype)
        targets = targets.astype(np.int64 if network.signature.classifies else network.dtype)
        self._targets, self._weights = device.put(targets), device.put(weights)
        self._resident = None
        if self._samples.n_bytes < _SHARE_FOR_DATA * device.free_bytes():
            self._resident = for_each(self._samples.inputs, device.put)

    @abstractmethod
    def lay_out(self) -> ndarray:
        """Set the two attributes above. Return the share of each statistic that a step keeps.

        A step consumes a batch on every node. Forgetting for only one of them would leave the
        statistics of a short fit near their initial values.
        """

    @abstractmethod
    def evaluate(
        self, part: int, row: Array, batch: Batch, stream: np.random.Generator, out: Array
    ) -> Evaluation:
        """Differentiate a batch's loss over ``batches.mean_size``, on the thread of a part."""

    @abstractmethod
    def export(self, row: ndarray, network: Any) -> None:
        """Give a network of the same architecture these parameters, and the frozen weights."""

    @contextmanager
    def epoch(self, number: int) -> Iterator[None]:
        """Set the random streams, so that a resumed fit has the same."""
        seed, own = self.batches.seed, self.batches.nodes.own
        self._streams = [np.random.default_rng([seed, node, number, 1]) for node in own]
        self._order: Any = None
        yield

    def gradients(
        self, x: Array, order: ndarray, starts: ndarray, ends: ndarray, out: Array
    ) -> tuple[Array, Array]:
        device, n = self.device, self.n_trainable
        if self._order is None:  # Once an epoch, so that no step waits for a transfer.
            rows = np.resize(order, len(order) and len(order) + self._fewest_rows)
            self._order = rows, device.put(rows), device.put(self._samples.locate(rows))
        if not len(x):
            return device.sum(x, 1), out
        # Stored data may not be read from several threads.
        batches = [self._fetch(*pair) for pair in zip(starts, ends, strict=True)]

        def evaluate(part: int, i: int) -> Evaluation:
            if starts[i] == ends[i]:
                zeros = device.zeros_like(x[i])
                return Evaluation(zeros[0], zeros, x[i, n:])
            return self.evaluate(part, x[i], batches[i], self._streams[i], out[i])

        def work(part: int) -> list[Evaluation]:
            results = [evaluate(part, i) for i in range(len(x))[self.parts[part]]]
            for i, result in enumerate(results, self.parts[part].start):
                if device.is_host and result.gradient is not None:
                    out[i] = result.gradient
            return results

        results = [result for some in run_each(work, range(len(self.parts))) for result in some]
        if not device.is_host:
            out = device.join([result.gradient[None] for result in results])
        self._inflow, self._rewritten = None, None
        if len(self._memory):
            self._inflow = device.join([r.statistics[None] for r in results])
            self._inflow -= self._memory * x[:, n:]
        if any(result.rewritten is not None for result in results):
            none = device.zeros_like(x[:1, :n])
            changes = [none if r.rewritten is None else r.rewritten[None] for r in results]
            self._rewritten = device.join(changes)
        return device.join([device.reshape(result.loss, 1) for result in results]), out

    def after_step(self, x: Array, step_size: float | ndarray) -> Array:
        """Blend the batch's statistics into those that gossip may have changed meanwhile."""
        device, n = self.device, self.n_trainable
        if len(x) and self._inflow is not None:
            x = device.add_to_columns(x, n, self._inflow + (self._memory - 1) * x[:, n:])
        if len(x) and self._rewritten is not None:
            share = STABLE_SHARE if self.batches.nodes.count > 1 else 1
            x = device.add_to_columns(x, 0, share * self._rewritten)
        return x

    def _fetch(self, start: int, end: int) -> Batch:
        device, (order, rows, places) = self.device, self._order
        filled = slice(start, max(end, start + self._fewest_rows) if end > start else end)
        if self._resident:
            inputs = for_each(self._resident, lambda values: device.take(values, places[filled]))
        else:
            inputs = for_each(self._samples.take(order[filled]), device.put)
        own = rows[start:end]
        return Batch(inputs, device.take(self._targets, own), device.take(self._weights, own))
