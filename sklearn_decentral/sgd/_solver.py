"""Training by gossip, as the solvers that the fit template runs."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray

from ..base import Attributes, Solver
from ..compute._simd import kernel
from ..distributed import Rows, Snapshot
from ._trainer import CENTRALIZED, Trainer

_HISTORY = ("loss", "consensus_distance", "bytes_sent", "bytes_received", "n_rounds")


class Validation(NamedTuple):
    """The loss of some parameters on rows that are not trained on, and when to give up."""

    loss: Callable[[ndarray], float]
    patience: int | None  # In epochs.
    tol: float


class GossipSolver(Solver):
    """Keeps the nodes' average and the history. A subclass says what an epoch is."""

    step_name, describes_locally = "epoch", True
    describe_model: Callable[[ndarray], Attributes]  # From the parameters.
    validation: Validation | None = None

    def __init__(self, trainer: Trainer, start: ndarray, step_size: float, n_epochs: int) -> None:
        self.trainer, self.average, self.step_size = trainer, start, step_size
        self.most_steps, self.converged, self.has_ended = n_epochs, False, False
        self.history: dict[str, list[float]] = {key: [] for key in _HISTORY}
        self._best = start  # On the validation rows.

    @property
    def n_epochs(self) -> int:
        return len(self.history["loss"])

    @abstractmethod
    def run_epoch(self) -> tuple[float, float]:
        """Update ``average``. Return its loss, and the nodes' mean squared distance from it."""

    def step(self) -> bool:
        if self.has_ended or self.n_epochs >= self.most_steps:
            return False
        trainer, first_round = self.trainer, self.trainer.n_rounds
        loss, distance = self.run_epoch()
        traffic = *trainer.count_bytes(first_round), trainer.n_rounds - first_round
        for key, entry in zip(_HISTORY, (loss, distance**0.5, *traffic), strict=True):
            self.history[key].append(entry)
        if self.validation:
            self._validate(*self.validation)
        return True

    def state(self) -> Snapshot:
        counts = {"n_nodes": self.trainer.nodes.count, "n_rounds": self.trainer.n_rounds}
        ends = {"converged": self.converged, "has_ended": self.has_ended}
        best = self._best if self.validation else None
        return counts | ends | {"history": self.history, "average": self.average, "best": best}

    def restore(self, state: Snapshot) -> None:
        self.history, self.trainer.n_rounds = state["history"], state["n_rounds"]
        self.converged, self.has_ended = self.converged or state["converged"], state["has_ended"]
        self.average = state["average"].fetch() if state["average"] else self.average
        self._best = state["best"].fetch() if state["best"] else self.average

    def status(self) -> str:
        return f"{self.n_epochs}: loss {self.history['loss'][-1]:.6g}"

    def describe(self) -> Attributes:
        trainer, is_centralized = self.trainer, self.trainer.algorithm in CENTRALIZED
        return self.describe_model(self.average) | {
            "n_iter_": self.n_epochs,
            "n_nodes_": trainer.nodes.count,
            "step_size_": self.step_size,
            "batch_size_": trainer.batches.size,
            "local_steps_": trainer.local_steps,
            "topology_": trainer.topology,
            "spectral_gap_": 1.0 if is_centralized else trainer.topology.spectral_gap,
            "history_": {key: np.array(values) for key, values in self.history.items()},
        }

    def finish(self) -> Attributes:
        if self.validation and self.validation.patience:
            self.average = self._best
        return self.describe()

    def _validate(self, loss: Callable[[ndarray], float], patience: int | None, tol: float) -> None:
        losses = self.history.setdefault("validation_loss", [])
        losses.append(self.trainer.nodes.comm.follow_first(loss(self.average)))
        if np.argmin(losses) == len(losses) - 1:
            self._best = self.average
        if patience and len(losses) > patience:
            best = min(losses[:-patience])
            is_stale = min(losses[-patience:]) > best - tol * abs(best)
            self.converged = self.converged or is_stale
            self.has_ended = self.has_ended or is_stale


class Descent(GossipSolver):
    """D-PSGD as in the source: each node goes on from its own model, through all of its rows."""

    keeps_nodes = False  # Whether they are wanted after the last epoch.

    def __init__(
        self, trainer: Trainer, problem: Any, start: ndarray, step_size: float, n_epochs: int
    ) -> None:
        super().__init__(trainer, start, step_size, n_epochs)
        self.problem, self.first_loss = problem, 0.0
        trainer.place(start)

    def run_epoch(self) -> tuple[float, float]:
        """The loss is the nodes' own, on their batches."""
        trainer, batches, epoch = self.trainer, self.trainer.batches, self.n_epochs
        steps = range(epoch * batches.n_steps, (epoch + 1) * batches.n_steps)
        sizes = trainer.step_sizes(self.step_size, steps, self.most_steps * batches.n_steps)
        losses = trainer.run(self.problem, batches.order(epoch), batches.bounds, sizes, steps.start)
        self.average, device = trainer.average(), trainer.device
        if device.is_host:
            distances = squared_distances(trainer.x, self.average)
        else:
            distances = device.get(device.sum((trainer.x - device.put(self.average)) ** 2, 1))
        sums = [np.cumsum(losses, axis=0, dtype=float)[-1], losses[0], distances]
        loss, first_loss, distance = trainer.nodes.total(np.column_stack(sums)).tolist()
        if epoch == 0:
            self.first_loss = first_loss / (trainer.nodes.count * batches.mean_size)
        return loss / batches.n_rows, distance / trainer.nodes.count

    def state(self) -> Snapshot:
        is_over = (self.has_ended or self.n_epochs >= self.most_steps) and not self.keeps_nodes
        nodes = [] if is_over else [Rows(array) for array in self.trainer.arrays()]
        return super().state() | {"nodes": nodes, "first_loss": self.first_loss}

    def restore(self, state: Snapshot) -> None:
        super().restore(state)
        self.first_loss = state["first_loss"]
        if state["nodes"]:
            self.trainer.restore(state["nodes"])
            self.average = self.trainer.average()
        else:
            self.trainer.place(self.average.astype(self.trainer.dtype))


@kernel
def squared_distances(x: ndarray, average: ndarray) -> ndarray:
    """Return each node's."""
    out = np.zeros(len(x))
    for node in range(len(x)):
        for j in range(len(average)):
            out[node] += np.float64(x[node, j] - average[j]) ** 2
    return out
