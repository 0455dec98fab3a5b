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

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Protocol

import numpy as np
from numpy import ndarray

from ..topology import Topology
from ._batches import Batches
from ._gossip import Gossip
from ._optimizer import Optimizer

CENTRALIZED = ("allreduce", "parameter-server")
ALGORITHMS = ("dpsgd", "dpsgd-step-first", "gradient-tracking", *CENTRALIZED)
SCHEDULES = ("linear", "constant")
_HISTORY = ("loss", "consensus_distance", "bytes_sent", "bytes_received")


class Problem(Protocol):
    """What the loop needs of a model."""

    def gradients(
        self, x: ndarray, order: ndarray, starts: ndarray, ends: ndarray, out: ndarray
    ) -> ndarray:
        """Put node ``i``'s gradient on the rows ``order[starts[i]:ends[i]]`` into ``out[i]``.

        Returns each node's summed loss.
        """

    def after_step(self, x: ndarray, step_size: float) -> None:
        """Make, in place, the changes that no gradient describes.

        ``step_size`` is how far a steady gradient moves, which includes the momentum.
        """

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
    n_threads: int
    # Gets the nodes' average after each epoch, and returns True to stop.
    report: Callable[[ndarray], bool] | None = None
    history: dict[str, list[float]] = field(default_factory=lambda: {key: [] for key in _HISTORY})
    interrupted: bool = False

    def __post_init__(self) -> None:
        self.nodes = self.batches.nodes
        self._gossips = [Gossip(W, self.nodes, self.n_threads) for W in self.topology.matrices]
        self._n_rounds = 0

    @property
    def n_epochs(self) -> int:
        return len(self.history["loss"])

    @cached_property
    def stability_limit(self) -> float:
        """Bound step size times curvature. Mixing that overlaps the gradient can flip its sign."""
        lowest = 0.0
        if self.algorithm == "dpsgd":
            lowest = min(
                np.linalg.eigvalsh((W + W.T).toarray() / 2)[0] for W in self.topology.matrices
            )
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
    ) -> ndarray:
        """Start all nodes from the same parameters, and return their average after ``n_epochs``.

        Stops early, and returns NaN, if an epoch's loss is not below ``ceiling``.
        """
        batches, bounds = self.batches, self.batches.bounds
        x = np.tile(start, (len(self.nodes.own), 1))
        gradient, spare = np.empty_like(x), np.empty_like(x)
        optimizer = Optimizer(
            x, self.momentum, self.algorithm == "gradient-tracking", self.n_threads
        )
        n_steps = n_epochs * batches.n_steps
        for epoch in range(n_epochs):
            order, losses, first_round = (
                batches.order(self.n_epochs),
                np.zeros(len(x)),
                self._n_rounds,
            )
            for batch in range(batches.n_steps):
                t = epoch * batches.n_steps + batch
                step = step_size * (1 - t / n_steps if self.schedule == "linear" else 1)
                ends_round = (t + 1) % self.local_steps == 0
                gossip = self._gossips[self._n_rounds % len(self._gossips)]
                overlaps = ends_round and self.algorithm == "dpsgd"

                finish_mixing = gossip.start(x, spare) if overlaps else None
                losses += problem.gradients(x, order, bounds[batch], bounds[batch + 1], gradient)
                if finish_mixing:
                    x, spare = finish_mixing(), x
                optimizer.descend(x, gradient, step)
                problem.after_step(x, step / (1 - self.momentum))

                if ends_round and self.algorithm in CENTRALIZED:
                    x[:] = self.nodes.average(x, on_server=self.algorithm == "parameter-server")
                elif ends_round and not overlaps:
                    finish_mixing = gossip.start(x, spare)
                    optimizer.track(gossip, self.local_steps)
                    x, spare = finish_mixing(), x
                self._n_rounds += ends_round
            average = self._record(problem, x, losses, self._n_rounds - first_round)
            if not self.history["loss"][-1] < ceiling:
                return np.full_like(start, np.nan)
            self.interrupted = self.report is not None and self.report(average)
            if self.interrupted or stop():
                break
        return average

    def _record(self, problem: Problem, x: ndarray, losses: ndarray, n_rounds: int) -> ndarray:
        average = self.nodes.average(x)
        distances = [np.square(row - average, dtype=np.float64).sum() for row in x]
        loss, distance = self.nodes.total(np.column_stack([losses, distances]))
        sent, received = self._busiest_traffic(self._n_rounds - n_rounds, n_rounds) * average.nbytes
        entries = (
            loss / self.batches.n_rows + problem.penalty(average),
            np.sqrt(distance / self.nodes.count),
            round(sent),
            round(received),
        )
        for key, entry in zip(_HISTORY, entries, strict=True):
            self.history[key].append(entry)
        return average

    def _busiest_traffic(self, first_round: int, n_rounds: int) -> ndarray:
        """Count the models sent and received, as if each node had a host of its own."""
        n_others = self.nodes.count - 1
        if self.algorithm in CENTRALIZED:
            each_way = (
                2 * n_others / self.nodes.count if self.algorithm == "allreduce" else n_others
            )
            return np.full(2, n_rounds * each_way)
        links = self.topology.n_links
        traffic = links[np.arange(first_round, first_round + n_rounds) % len(links)].sum(axis=0)
        return traffic[:, traffic.sum(axis=0).argmax()] * (
            1 + (self.algorithm == "gradient-tracking")
        )
