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

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import numpy as np
from numpy import ndarray

from ..distributed import SavedArray
from ..topology import Topology
from ._batches import Batches
from .algorithms._compression import Codec
from .algorithms._gossip import Gossip
from .algorithms._mixing import Average, CompressedAverage, CompressedGossip, Mixer, PlainGossip
from .algorithms._optimizer import Optimizer

CENTRALIZED = ("allreduce", "parameter-server")
ALGORITHMS = ("dpsgd", "dpsgd-step-first", "gradient-tracking", *CENTRALIZED)
SCHEDULES = ("linear", "constant")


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
        return

    def constrain(self, x: ndarray) -> None:
        """Put the nodes' rows, in place, back where they may be. Gossip can move them too."""
        return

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

    def __post_init__(self) -> None:
        self.nodes, self.n_rounds = self.batches.nodes, 0
        matrices = () if self.algorithm in CENTRALIZED else self.topology.matrices
        self._gossips = [Gossip(W, self.nodes, self.n_threads) for W in matrices]

    @cached_property
    def stability_limit(self) -> float:
        """Bound step size times curvature. Mixing that overlaps the gradient can flip its sign."""
        lowest = self.topology._lowest_eigenvalue if self.algorithm == "dpsgd" else 0.0
        return min(max(1 + lowest, 0.05), 2 / 3) * (1 + self.momentum)

    def place(self, start: ndarray) -> None:
        """Start all nodes from the same parameters."""
        nodes, tracks, codec = self.nodes, self.algorithm == "gradient-tracking", None
        if self.compression is not None and nodes.count > 1:
            codec = Codec.create(self.compression, start)
        self._message_bytes = codec.coder.n_bytes if codec else start.nbytes

        def mixers(first: ndarray) -> list[Mixer]:
            if self.algorithm in CENTRALIZED:
                where = nodes, self.algorithm == "parameter-server"
                return [CompressedAverage(*where, codec, first) if codec else Average(*where)]
            return [
                CompressedGossip(gossip, codec, first, len(nodes.own))
                if codec
                else PlainGossip(gossip)
                for gossip in self._gossips
            ]

        self.x = np.tile(start, (len(nodes.own), 1))
        self._optimizer = Optimizer(self.x, self.momentum, tracks, self.n_threads)
        self._mixers, self._trackers = mixers(start), mixers(0 * start) if tracks else []

    def arrays(self) -> list[ndarray]:
        """List all that the nodes carry from one step to the next, with a row for each."""
        public = [m.public for m in self._mixers + self._trackers if m.public is not None]
        return [self.x, *self._optimizer.arrays, *public]

    def restore(self, saved: list[SavedArray]) -> None:
        for array, entry in zip(self.arrays(), saved, strict=True):
            array[:] = entry.fetch(len(array))
        for mixer in self._mixers + self._trackers:
            mixer.refresh()

    def step_sizes(self, first: float, steps: range, n_in_all: int) -> ndarray:
        """Return the schedule's sizes for some of the steps."""
        return first * (1 - np.array(steps) / n_in_all * (self.schedule == "linear"))

    def run(
        self, problem: Problem, order: ndarray, bounds: ndarray, sizes: ndarray, first: int = 0
    ) -> ndarray:
        """Take steps ``first`` and up, on batches as ``Batches`` has them. Return their losses."""
        x, losses = self.x, np.zeros((len(sizes), len(self.x)))
        is_plain = (self.algorithm, self.local_steps, self.compression) == ("dpsgd", 1, None)
        if is_plain and self.nodes.comm.size == len(self._gossips) == 1:
            moving = self._optimizer.velocity, self._optimizer.momentum, sizes.astype(x.dtype)
            if problem.run_at_once(x, (order, bounds), (self._gossips[0].links, *moving)):
                self.n_rounds += len(sizes)
                return losses
        gradient, spare = np.empty_like(x), np.empty_like(x)
        for batch, step in enumerate(sizes.tolist()):
            ends_round = (first + batch + 1) % self.local_steps == 0
            turn = self.n_rounds % len(self._mixers)
            overlaps = ends_round and self.algorithm == "dpsgd"

            finish_mixing = self._mixers[turn].start(x, spare) if overlaps else None
            losses[batch] = problem.gradients(x, order, bounds[batch], bounds[batch + 1], gradient)
            if finish_mixing:
                x, spare = finish_mixing(), x
            self._optimizer.descend(x, gradient, step)
            problem.after_step(x, step / (1 - self.momentum))

            if ends_round and not overlaps:
                finish_mixing = self._mixers[turn].start(x, spare)
                if self._trackers:
                    self._optimizer.track(self._trackers[turn], self.local_steps)
                x, spare = finish_mixing(), x
            problem.constrain(x)
            self.n_rounds += ends_round
        self.x = x
        return losses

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
