"""The training loop of every D-PSGD estimator (Lian et al., 2017).

``x`` has one row of parameters for each node of this rank. With mixing matrix W, gradients G and
step size γ, a step that ends a round is

=====================  ==========================================================================
dpsgd                  x ← W x - γ G(x), where the exchange overlaps the gradient
dpsgd-step-first       x ← W (x - γ G(x))
gradient-tracking      the same, with G corrected toward the gradient of all nodes' data
allreduce              x ← mean(x - γ G(x))
parameter-server       the same, with the mean taken by node 0
=====================  ==========================================================================

and the ``local_steps - 1`` steps before it are x ← x - γ G(x).
"""  # noqa: RUF002

from collections.abc import Callable, Generator
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np
from numpy import ndarray

from ..compute._simd import kernel
from ..topology import Topology
from ._batches import Batches
from ._journal import Journal, NodeState
from .algorithms._compression import Codec
from .algorithms._gossip import Gossip
from .algorithms._mixing import Average, CompressedAverage, CompressedGossip, Mixer, PlainGossip
from .algorithms._optimizer import Optimizer

CENTRALIZED = ("allreduce", "parameter-server")
ALGORITHMS = ("dpsgd", "dpsgd-step-first", "gradient-tracking", *CENTRALIZED)
SCHEDULES = ("linear", "constant")


type Epochs[Result] = Generator[ndarray, None, Result]  # Yields the nodes' average after each.


class Problem(Protocol):
    """What the loop needs of a model."""

    def gradients(
        self, x: ndarray, order: ndarray, starts: ndarray, ends: ndarray, out: ndarray
    ) -> ndarray:
        """Put node ``i``'s gradient on the rows ``order[starts[i]:ends[i]]`` into ``out[i]``.

        Returns each node's summed loss.
        """

    def start_epoch(self, epoch: int) -> None:
        """Set any random streams, so that a resumed fit has the same."""

    def units(self) -> ndarray:
        """Return the size of a typical change in each parameter, up to a common factor."""

    def after_step(self, x: ndarray, step_size: float) -> None:
        """Make, in place, the changes that no gradient describes.

        ``step_size`` is how far a steady gradient moves, which includes the momentum.
        """

    def constrain(self, x: ndarray) -> None:
        """Put the nodes' rows, in place, back where they may be. Gossip can move them too."""

    def penalty(self, parameters: ndarray) -> float:
        """Return what the objective adds to the mean loss."""


@dataclass
class Trainer:
    """Runs epochs, and keeps their history."""

    batches: Batches
    topology: Topology
    algorithm: str
    schedule: str
    momentum: float
    local_steps: int
    compression: str | float | None
    n_threads: int
    interrupted: bool = False  # Set from outside, between two epochs.

    def __post_init__(self) -> None:
        self.nodes = self.batches.nodes
        matrices = () if self.algorithm in CENTRALIZED else self.topology.matrices
        self._gossips = [Gossip(W, self.nodes, self.n_threads) for W in matrices]
        self.journal = Journal(self.nodes)
        self.history = self.journal.history
        self._traffic: dict[tuple[int, int], list[float]] = {}

    @property
    def n_epochs(self) -> int:
        return len(self.history["loss"])

    @cached_property
    def stability_limit(self) -> float:
        """Bound step size times curvature. Mixing that overlaps the gradient can flip its sign."""
        lowest = self.topology._lowest_eigenvalue if self.algorithm == "dpsgd" else 0.0
        return min(max(1 + lowest, 0.05), 2 / 3) * (1 + self.momentum)

    def run(
        self,
        problem: Problem,
        start: ndarray,
        step_size: float,
        n_epochs: int,
        *,
        ceiling: float = np.inf,
        stop: Callable[[], bool] = lambda: False,
    ) -> Epochs[ndarray]:
        """Start all nodes from the same parameters, and return their average after ``n_epochs``.

        Stops early, and returns NaN, if an epoch's loss is not below ``ceiling``. A restored
        fit first yields the epoch that was saved.
        """
        journal = self.journal
        if (average := journal.recall(n_epochs)) is not None:
            if journal.is_caught_up:
                yield average
            return average
        state, average = self._begin(problem, start), start
        if first := journal.resume(n_epochs, state):
            yield (average := self.nodes.average(state.x))
        for epoch in range(first, n_epochs):
            if self.interrupted:
                break
            average = self._run_epoch(problem, state, step_size, epoch, n_epochs)
            if not self.history["loss"][-1] < ceiling:
                journal.end_run(n_epochs, average := np.full_like(start, np.nan))
                break
            if has_ended := epoch + 1 == n_epochs or stop():
                journal.end_run(n_epochs, average)
            else:
                journal.end_epoch(n_epochs, epoch + 1, state)
            yield average
            if has_ended:
                break
        return average

    def _begin(self, problem: Problem, start: ndarray) -> NodeState:
        nodes, tracks = self.nodes, self.algorithm == "gradient-tracking"
        codec = None
        if self.compression is not None and nodes.count > 1:
            codec = Codec.create(self.compression, problem.units())
        self._message_bytes = codec.coder.n_bytes if codec else start.nbytes

        def mixers(first: ndarray) -> list[Mixer]:
            if self.algorithm in CENTRALIZED:
                where = nodes, self.algorithm == "parameter-server"
                return [CompressedAverage(*where, codec, first) if codec else Average(*where)]
            return [
                CompressedGossip(gossip, codec, first, len(x)) if codec else PlainGossip(gossip)
                for gossip in self._gossips
            ]

        x = np.tile(start, (len(nodes.own), 1))
        optimizer = Optimizer(x, self.momentum, tracks, self.n_threads)
        return NodeState(x, optimizer, mixers(start), mixers(0 * start) if tracks else [])

    def _run_epoch(
        self, problem: Problem, state: NodeState, step_size: float, epoch: int, n_epochs: int
    ) -> ndarray:
        """Return the nodes' average."""
        batches, bounds, journal = self.batches, self.batches.bounds, self.journal
        order, first_round = batches.order(self.n_epochs), journal.n_rounds
        problem.start_epoch(self.n_epochs)
        x, losses = state.x, np.empty((batches.n_steps, len(state.x)))
        gradient, spare = np.empty_like(x), np.empty_like(x)
        for batch in range(batches.n_steps):
            t = epoch * batches.n_steps + batch
            step = step_size * (1 - t / (n_epochs * batches.n_steps) * (self.schedule == "linear"))
            ends_round = (t + 1) % self.local_steps == 0
            turn = journal.n_rounds % len(state.mixers)
            overlaps = ends_round and self.algorithm == "dpsgd"

            finish_mixing = state.mixers[turn].start(x, spare) if overlaps else None
            losses[batch] = problem.gradients(x, order, bounds[batch], bounds[batch + 1], gradient)
            if finish_mixing:
                x, spare = finish_mixing(), x
            state.optimizer.descend(x, gradient, step)
            problem.after_step(x, step / (1 - self.momentum))

            if ends_round and not overlaps:
                finish_mixing = state.mixers[turn].start(x, spare)
                if state.trackers:
                    state.optimizer.track(state.trackers[turn], self.local_steps)
                x, spare = finish_mixing(), x
            problem.constrain(x)
            journal.n_rounds += ends_round
        state.x = x
        return self._record(problem, x, losses, range(first_round, journal.n_rounds))

    def _record(self, problem: Problem, x: ndarray, losses: ndarray, rounds: range) -> ndarray:
        average = self.nodes.average(x)
        loss, distance, first_loss = self.nodes.total(_summarize(x, average, losses)).tolist()
        if self.n_epochs == 0:
            self.journal.first_loss = first_loss / (self.nodes.count * self.batches.mean_size)
        if (turns := (rounds.start % (len(self._gossips) or 1), len(rounds))) not in self._traffic:
            self._traffic[turns] = self._count_messages(*turns)
        sent, received = self._traffic[turns]
        entries = (
            loss / self.batches.n_rows + problem.penalty(average),
            (distance / self.nodes.count) ** 0.5,
            round(sent * self._message_bytes),
            round(received * self._message_bytes),
        )
        for values, entry in zip(self.history.values(), entries, strict=True):
            values.append(entry)
        return average

    def _count_messages(self, first_round: int, n_rounds: int) -> list[float]:
        """Count what the busiest node sends and receives, as if each had a host of its own."""
        n_others = self.nodes.count - 1
        if self.algorithm in CENTRALIZED:
            share = 2 / self.nodes.count if self.algorithm == "allreduce" else 1
            return [n_rounds * n_others * share] * 2
        links = self.topology.n_links
        traffic = links[np.arange(first_round, first_round + n_rounds) % len(links)].sum(axis=0)
        n_channels = 1 + (self.algorithm == "gradient-tracking")
        return (n_channels * traffic[:, traffic.sum(axis=0).argmax()]).tolist()


@kernel
def _summarize(x: ndarray, average: ndarray, losses: ndarray) -> ndarray:
    """Return each node's loss, its squared distance from the average, and its first loss."""
    out = np.zeros((len(x), 3))
    for node in range(len(x)):
        for batch in range(len(losses)):
            out[node, 0] += losses[batch, node]
        distance = 0.0
        for j in range(len(average)):
            distance += np.float64(x[node, j] - average[j]) ** 2
        out[node, 1], out[node, 2] = distance, losses[0, node]
    return out
