"""What training has done so far, which is all of its state.

A resumed fit repeats its decisions from the top. Runs that had ended return their result at once,
and the one that had not goes on from its last saved epoch.
"""

from dataclasses import dataclass
from typing import Any

from numpy import ndarray

from ..distributed import Nodes, Rows, Snapshot
from .algorithms._mixing import Mixer
from .algorithms._optimizer import Optimizer

_HISTORY = ("loss", "consensus_distance", "bytes_sent", "bytes_received")


@dataclass
class NodeState:
    """What this rank's nodes carry from one epoch of a run to the next."""

    x: ndarray
    optimizer: Optimizer
    mixers: list[Mixer]  # Used in turn.
    trackers: list[Mixer]  # The same, for gradient tracking.

    def arrays(self) -> list[ndarray]:
        public = [m.public for m in self.mixers + self.trackers if m.public is not None]
        return [self.x, *self.optimizer.arrays, *public]


class Journal:
    """Keeps the history, the count of rounds and the mean loss of the first batches."""

    def __init__(self, nodes: Nodes) -> None:
        self._nodes = nodes
        self._to_recall: list[dict[str, Any]] = []
        self._runs: list[dict[str, Any]] = []  # Only the last may be unfinished.
        self.history: dict[str, list[float]] = {key: [] for key in _HISTORY}
        self.n_rounds, self.first_loss = 0, 0.0

    def restore(self, state: Snapshot) -> None:
        self._to_recall, self._saved_history = list(state["runs"]), state["history"]
        self.first_loss = state["first_loss"]

    @property
    def is_caught_up(self) -> bool:
        """Whether no saved run is left to recall."""
        return not self._to_recall

    def recall(self, length: int) -> ndarray | None:
        """Return the result of the next run, if it had ended."""
        if (run := self._take(length, "average")) is None:
            return None
        self._runs.append(run | {"average": run["average"].fetch()})
        return self._runs[-1]["average"]

    def resume(self, length: int, state: NodeState) -> int:
        """Restore the next run, if it had begun, and return the number of its epochs so far."""
        run = self._take(length, "nodes")
        self._to_recall.clear()
        if run is None:
            return 0
        for array, entry in zip(state.arrays(), run["nodes"], strict=True):
            array[:] = entry.fetch(len(array))
        self._runs.append(run | {"nodes": [Rows(array) for array in state.arrays()]})
        for mixer in state.mixers + state.trackers:
            mixer.refresh()
        return int(run["epoch"])

    def end_epoch(self, length: int, epoch: int, state: NodeState) -> None:
        self._note(length, epoch=epoch, nodes=[Rows(array) for array in state.arrays()])

    def end_run(self, length: int, average: ndarray) -> None:
        self._note(length, average=average)

    def state(self) -> Snapshot:
        """Return the state for a checkpoint."""
        counts = {"n_nodes": self._nodes.count, "first_loss": self.first_loss}
        return counts | {"history": self.history, "runs": self._runs}

    def _note(self, length: int, **state: Any) -> None:
        if self._runs and "nodes" in self._runs[-1]:
            self._runs.pop()
        counts = {
            "length": length,
            "n_epochs": len(self.history["loss"]),
            "n_rounds": self.n_rounds,
        }
        self._runs.append(counts | state)

    def _take(self, length: int, key: str) -> dict[str, Any] | None:
        # The length can differ only if another type of CPU has rounded to another decision.
        if not (self._to_recall and key in (run := self._to_recall[0]) and run["length"] == length):
            return None
        for name, values in self.history.items():
            values[:] = self._saved_history[name][: run["n_epochs"]]
        self.n_rounds = run["n_rounds"]
        return self._to_recall.pop(0)
