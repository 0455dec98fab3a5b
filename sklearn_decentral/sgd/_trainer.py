"""The training loop of every D-PSGD estimator (Lian et al., 2017).

``x`` has one row of parameters for each node of this rank. With mixing matrix W, gradients G and
step size γ, a step that ends a round is

=====================  ==========================================================================
dpsgd                  x ← W x - γ G(x), where the exchange overlaps the gradient
dpsgd-step-first       x ← W (x - γ G(x))
gradient-tracking      the same, with G corrected toward the gradient of all nodes' data
dpsgd-delayed          x ← x - γ G(x) + ⅔ (W - I) y, where y is x as the round began, so that
                       the exchange overlaps all steps of the round
push-sum               x ← W (m x - γ G(x)) / W m and m ← W m, for a directed graph
asynchronous           x ← x - γ G(x), and pairs of nodes draw together whenever they can
allreduce              x ← mean(x - γ G(x))
parameter-server       the same, with the mean taken by node 0
=====================  ==========================================================================

and the ``local_steps - 1`` steps before it are x ← x - γ G(x).
"""  # noqa: RUF002

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import numpy as np
from numpy import ndarray

from ..distributed import SavedArray
from ..topology import Topology
from ._batches import Batches
from .algorithms._asynchronous import AsynchronousGossip
from .algorithms._compression import Codec
from .algorithms._device import HOST, Array, Device
from .algorithms._gossip import Gossip
from .algorithms._mixing import (
    Average,
    CompressedAverage,
    CompressedGossip,
    Masses,
    Mixer,
    PlainGossip,
    average_by_library,
)
from .algorithms._optimizer import Optimizer, Rule

CENTRALIZED = ("allreduce", "parameter-server")
_GOSSIPING = ("dpsgd", "dpsgd-step-first", "dpsgd-delayed", "gradient-tracking", "push-sum")
ALGORITHMS = (*_GOSSIPING, "asynchronous", *CENTRALIZED)
SCHEDULES = ("linear", "constant")
_DELAYED_PACE = 2 / 3  # A late pull overshoots. This much of it leaves a ring stable.
_MASS_ROUNDS = 200  # In which the lightest node is looked for.


class Problem(Protocol):
    """What the loop needs of a model. Methods may change the rows in place, and return them."""

    def gradients(
        self, x: Array, order: Array, starts: ndarray, ends: ndarray, out: Array
    ) -> tuple[Array, Array]:
        """Return each node's summed loss, and its gradient, which may be put into ``out``.

        Node ``i`` takes the rows ``order[starts[i]:ends[i]]``.
        """

    def after_step(self, x: Array, step_size: float | ndarray) -> Array:
        """Make the changes that no gradient describes.

        ``step_size`` is how far a steady gradient moves, which includes the momentum.
        """
        return x

    def constrain(self, x: Array) -> Array:
        """Put the nodes' rows back where they may be. Gossip can move them too."""
        return x

    def run_at_once(self, x: ndarray, batches: Any, rule: Any) -> bool:
        """If it is quicker, take steps of plain ``dpsgd`` within one process in one kernel call."""
        return False


@dataclass
class Trainer:
    """Holds this rank's nodes, and takes their steps."""

    batches: Batches
    topology: Topology
    algorithm: str
    schedule: str
    momentum: float
    local_steps: int
    compression: str | float | None
    n_threads: int
    is_exact: bool  # Whether every bit must be the same on any number of ranks.
    device: Device = HOST
    rule: Rule = Rule()  # noqa: RUF009

    def __post_init__(self) -> None:
        self.nodes, self.n_rounds = self.batches.nodes, 0
        matrices = self.topology.matrices if self.algorithm in _GOSSIPING else ()
        self._gossips = [Gossip(W, self.nodes, self.n_threads, self.device) for W in matrices]
        if self.algorithm == "asynchronous":
            self._pairs = AsynchronousGossip(self.topology, self.nodes, self.n_threads, self.device)

    @cached_property
    def stability_limit(self) -> float:
        """Bound step size times curvature. Mixing that overlaps the gradient can flip its sign."""
        overlaps = self.algorithm in ("dpsgd", "dpsgd-delayed")
        lowest = self.topology._lowest_eigenvalue if overlaps else 0.0
        masses, lightest = np.ones(self.nodes.count), 1.0
        for turn in range(_MASS_ROUNDS * (self.algorithm == "push-sum")):
            masses = self.topology.matrices[turn % len(self._gossips)] @ masses
            lightest = min(lightest, float(masses.min()))  # It takes the longest steps.
        return min(max(1 + lowest, 0.05), 2 / 3) * (1 + self.momentum) * lightest

    @property
    def _shares_gradients(self) -> bool:
        """Adam is not linear, so a mean of its steps differs from its step on the mean gradient."""
        is_plain = self.local_steps == 1 and self.compression is None
        return self.algorithm in CENTRALIZED and self.rule.name != "sgd" and is_plain

    def place(self, start: ndarray) -> None:
        """Start all nodes from the same parameters."""
        nodes, device, codec = self.nodes, self.device, None
        if self.compression is not None and nodes.count > 1:
            codec = Codec.create(self.compression, start, device)
        self._message_bytes = codec.message.itemsize if codec else start.nbytes

        def mixers(first: ndarray) -> list[Mixer]:
            if self.algorithm in CENTRALIZED:
                on_server = self.algorithm == "parameter-server"
                if codec:
                    return [CompressedAverage(nodes, on_server, codec, first)]
                return [Average(nodes, device, on_server, self.is_exact)]
            return [
                CompressedGossip(gossip, codec, first, len(nodes.own))
                if codec
                else PlainGossip(gossip)
                for gossip in self._gossips
            ]

        self.x, self.dtype = device.tile(start, len(nodes.own)), start.dtype
        tracks, momentum = self.algorithm == "gradient-tracking", start.dtype.type(self.momentum)
        self._optimizer = Optimizer(self.x, self.rule, momentum, tracks, self.n_threads, device)
        self._mixers, self._trackers = mixers(start), mixers(0 * start) if tracks else []
        self._masses = None
        if self.algorithm == "push-sum":
            self._masses = Masses(nodes, codec.pace if codec else 1.0, start.dtype, device)

    def average(self) -> ndarray:
        """Return the nodes' mean, which gossip keeps."""
        rows = self._masses.weigh(self.x) if self._masses else self.x
        if self.is_exact:
            return self.nodes.average(rows)
        return average_by_library(self.nodes, self.device, rows)

    def arrays(self) -> list[ndarray]:
        """List all that the nodes carry from one step to the next, with a row for each."""
        public = [m.public for m in self._mixers + self._trackers if m.public is not None]
        arrays = list(map(self.device.get, [self.x, *self._optimizer.arrays, *public]))
        return [*arrays, self._masses.own] if self._masses else arrays

    def restore(self, saved: list[SavedArray]) -> None:
        fetched = (entry.fetch(len(self.nodes.own)) for entry in saved)
        arrays = (self.device.put(np.array(array, self.dtype)) for array in fetched)
        self.x = next(arrays)
        self._optimizer.arrays = [next(arrays) for _ in self._optimizer.arrays]
        for mixer in self._mixers + self._trackers:
            if mixer.public is not None:
                mixer.public = next(arrays)
            mixer.refresh()
        if self._masses:
            self._masses.restore(next(fetched))

    def step_sizes(self, first: float, steps: range, n_in_all: int) -> ndarray:
        """Return the schedule's sizes for some of the steps."""
        sizes = first * (1 - np.array(steps) / n_in_all * (self.schedule == "linear"))
        return sizes * np.minimum((np.array(steps) + 1) / max(self.rule.warm_up * n_in_all, 1), 1)

    def run(
        self, problem: Problem, order: Array, bounds: ndarray, sizes: ndarray, first: int = 0
    ) -> ndarray:
        """Take steps ``first`` and up, on batches as ``Batches`` has them. Return their losses."""
        if self.algorithm == "asynchronous":
            return self._run_freely(problem, order, bounds, sizes, first)
        x, device, losses = self.x, self.device, []
        is_plain = (self.algorithm, self.local_steps, self.compression) == ("dpsgd", 1, None)
        if is_plain and device.is_host and self.nodes.comm.size == len(self._gossips) == 1:
            moving = self._optimizer.velocity, self._optimizer.momentum, sizes.astype(x.dtype)
            if problem.run_at_once(x, (order, bounds), (self._gossips[0].links, *moving)):
                self.n_rounds += len(sizes)
                return np.zeros((len(sizes), len(x)))
        gradient, spare = device.zeros_like(x), device.zeros_like(x)
        is_delayed, finish = self.algorithm == "dpsgd-delayed", None
        for batch, size in enumerate(sizes.tolist()):
            count, turn = first + batch + 1, self.n_rounds % len(self._mixers)
            # No exchange may be under way when the caller looks at the nodes.
            ends_round = count % self.local_steps == 0 or (is_delayed and batch + 1 == len(sizes))
            if is_delayed and not finish:
                finish = self._mixers[turn].start(sent := device.copy(x), spare)
            elif ends_round and self.algorithm == "dpsgd":
                finish = self._mixers[turn].start(x, spare)

            loss, gradient = problem.gradients(x, order, bounds[batch], bounds[batch + 1], gradient)
            losses.append(loss[None])
            if self._shares_gradients:
                gradient = self._mixers[0].start(gradient, spare)()
            if finish and not is_delayed:
                x, spare, finish = finish(), x, None
            x = self._descend(problem, x, gradient, size, count)

            if finish and ends_round:
                x += _DELAYED_PACE * (finish() - sent)
                finish = None
            elif ends_round and self.algorithm != "dpsgd" and not self._shares_gradients:
                x, spare = self._mix(x, spare, turn), x
            x = problem.constrain(x)
            self.n_rounds += ends_round
        self.x = x
        return device.get(device.join(losses))

    def _descend(self, problem: Problem, x: Array, gradient: Array, size: Any, count: int) -> Array:
        size = size / self._masses.own if self._masses else size
        x = self._optimizer.descend(x, gradient, size, count)
        return problem.after_step(x, size / (1 - self.momentum))

    def _mix(self, x: Array, out: Array, turn: int) -> Array:
        if self._masses:
            return self._masses.mix(self._mixers[turn], self.topology.matrices[turn], x, out)
        finish = self._mixers[turn].start(x, out)
        if self._trackers:
            self._optimizer.track(self._trackers[turn], self.local_steps)
        return finish()

    def _run_freely(
        self, problem: Problem, order: Array, bounds: ndarray, sizes: ndarray, first: int
    ) -> ndarray:
        """Step at this rank's own pace, until all nodes together have taken their steps."""
        x, device, pairs, n_steps = self.x, self.device, self._pairs, len(sizes)
        gradient = device.zeros_like(x)
        losses: list[Array] = []
        pairs.begin()
        while len(x) and (not losses or pairs.has_time(n_steps)):
            batch, position = pairs.n_steps_ever % n_steps, min(int(pairs.mean_steps), n_steps - 1)
            loss, gradient = problem.gradients(x, order, bounds[batch], bounds[batch + 1], gradient)
            losses.append(loss[None])
            # Where the nodes' data differ, a fast rank's rows must not count more.
            size = float(sizes[position]) * (
                1 if self.batches.nodes_are_alike else pairs.fair_share
            )
            x = self._descend(problem, x, gradient, size, first + position + 1)
            ends_round = (pairs.n_steps_ever + 1) % self.local_steps == 0
            x = problem.constrain(pairs.after_step(x, ends_round))
        self.x = problem.constrain(pairs.end(x))
        self.n_rounds += (first + n_steps) // self.local_steps - first // self.local_steps
        mean = device.get(device.join(losses)).mean(axis=0) if losses else np.zeros(0)
        return np.tile(mean, (n_steps, 1))

    def count_bytes(self, first_round: int) -> list[int]:
        """Count what the busiest node has sent and received, as if each had a host of its own."""
        n_rounds, n_others = self.n_rounds - first_round, self.nodes.count - 1
        if self.algorithm in CENTRALIZED:
            share = 2 / self.nodes.count if self.algorithm == "allreduce" else 1
            return [round(n_rounds * n_others * share * self._message_bytes)] * 2
        links = self.topology.n_links
        traffic = links[np.arange(first_round, self.n_rounds) % len(links)].sum(axis=0)
        n_bytes = (1 + bool(self._trackers)) * self._message_bytes
        return (n_bytes * traffic[:, traffic.sum(axis=0).argmax()]).tolist()
