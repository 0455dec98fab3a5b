"""The solver of all networks."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy import ndarray

from ...base import Attributes
from ...base._migrations import upgrade_training
from ...distributed import Snapshot
from .._base import diverged
from .._solver import Descent


class NetworkDescent(Descent):
    """Refuses a loss that ends high, or soars: units that die of that leave it finite."""

    loss_of_guessing: float  # Infinite for a user's loss, whose scale is unknown.
    make_model: Callable[[ndarray], Any]

    def run_epoch(self) -> tuple[float, float]:
        with self.problem.epoch(self.n_epochs):
            loss, distance = super().run_epoch()
        usual = max(self.first_loss, self.loss_of_guessing)
        ceiling = usual * (5 if self.n_epochs + 1 == self.most_steps else 100)
        if not (loss <= ceiling and np.isfinite(loss) and np.isfinite(self.average).all()):
            self.trainer.nodes.comm.refuse(diverged(self.step_size))
        return loss, distance

    def restore(self, state: Snapshot) -> None:
        super().restore(upgrade_training(state))

    def describe(self) -> Attributes:
        return super().describe() | {"algorithm_": self.trainer.algorithm, "node_models_": None}

    def finish(self) -> Attributes:
        attributes, trainer = super().finish(), self.trainer
        if self.keeps_nodes:
            rows = trainer.nodes.gather(trainer.device.get(trainer.x))
            attributes["node_models_"] = [self.make_model(row) for row in rows]
        return attributes
