"""Training by gossip, as the solver that the fit template runs."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy import ndarray

from ..base import Attributes, Solver
from ..distributed import Snapshot
from ._trainer import CENTRALIZED, Epochs, Trainer


class Outcome(NamedTuple):
    """How training has ended."""

    parameters: ndarray
    first_step: float
    converged: bool


class GossipSolver(Solver):
    """Steps through ``epochs``. ``describe_model`` gives the attributes for some parameters."""

    step_name, describes_locally = "epoch", True

    def __init__(
        self,
        trainer: Trainer,
        epochs: Epochs[Outcome],
        describe_model: Callable[[ndarray], Attributes],
        most_steps: int,
    ) -> None:
        self._trainer, self._epochs, self._describe_model = trainer, epochs, describe_model
        self.most_steps, self.converged = most_steps, False
        self._outcome: Outcome | None = None

    def step(self) -> bool:
        try:
            self._average = next(self._epochs)
        except StopIteration as end:
            self._outcome = self._outcome or end.value
            return False
        return True

    def state(self) -> Snapshot:
        return self._trainer.journal.state()

    def restore(self, state: Snapshot) -> None:
        self._trainer.journal.restore(state)
        self.step()

    def status(self) -> str:
        return f"{self._trainer.n_epochs}: loss {self._trainer.history['loss'][-1]:.6g}"

    def describe(self) -> Attributes:
        trainer = self._trainer
        return self._describe_model(self._average) | {
            "n_iter_": trainer.n_epochs,
            "n_nodes_": trainer.nodes.count,
            "batch_size_": trainer.batches.size,
            "local_steps_": trainer.local_steps,
            "topology_": trainer.topology,
            "spectral_gap_": 1.0
            if trainer.algorithm in CENTRALIZED
            else trainer.topology.spectral_gap,
            "history_": {key: np.array(values) for key, values in trainer.history.items()},
        }

    def finish(self) -> Attributes:
        self._trainer.interrupted = True
        while self._outcome is None:
            self.step()
        self._average, first_step, self.converged = self._outcome
        return self.describe() | {"step_size_": first_step}
