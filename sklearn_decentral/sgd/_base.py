"""The parameters and set-up of the training loop, which all D-PSGD estimators share."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy import ndarray

from .._checks import check_flag, check_integer, check_memory, check_option, check_real, is_auto
from .._estimator import DistributedEstimator, Job, Progress
from ..distributed import Nodes
from ..topology import Topology, complete, make_topology, star
from ._batches import Batches
from ._compression import check_compression
from ._loop import ALGORITHMS, CENTRALIZED, SCHEDULES, Trainer
from ._targets import refuse_masked

_USUAL_NODES = 8
_FEWEST_ROWS_A_NODE = 32
_ROUNDS_AN_EPOCH = 64  # Few enough for backends whose rounds take milliseconds.
_COPIES_A_NODE = 6


def diverged(step_size: float) -> ValueError:
    """Return the error for a step that makes the loss grow."""
    cure = "Lower step_size, or rescale data of an extreme size."
    return ValueError(f"Training diverged with step_size={step_size:.3g}. {cure}")


class UnmaskedScore:
    """Goes before scikit-learn's mixin, whose ``score`` would count values under a mask."""

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return a classifier's accuracy, or a regressor's R²."""
        refuse_masked(y=y, sample_weight=sample_weight)
        return super().score(X, y, sample_weight)  # type: ignore[misc]


class BaseDPSGD(DistributedEstimator):
    """Base of the estimators that train by gossip."""

    algorithm: str
    batch_size: int | str
    compression: str | float | None
    local_steps: int | str
    momentum: float
    n_nodes: int | str
    schedule: str
    shuffle: bool
    step_size: float | str
    topology: Any

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_option("algorithm", self.algorithm, ALGORITHMS)
        check_option("schedule", self.schedule, SCHEDULES)
        check_compression(self.compression, self.algorithm in CENTRALIZED)
        check_flag("shuffle", self.shuffle)
        for name in ("batch_size", "local_steps", "n_nodes"):
            if not is_auto(value := getattr(self, name)):
                check_integer(f"{name}, unless 'auto',", value)
        if not is_auto(self.step_size):
            check_real("step_size, unless 'auto',", self.step_size, positive=True)
        check_real("momentum", self.momentum)
        if self.momentum >= 1:
            raise ValueError(f"momentum must be below 1, got {self.momentum}.")
        make_topology(self.topology, 1 if isinstance(self.topology, str) else None)

    def _build_trainer(
        self, job: Job, n_local_rows: int, sharded: bool, model_bytes: int,
        choose_batch_size: Callable[[int], int],
    ) -> Trainer:  # fmt: skip
        """Lay out nodes and batches. ``choose_batch_size`` gets the rows that a node has."""
        team = job.team
        rows_by_rank = team.share(n_local_rows) if sharded else None
        n_rows = sum(rows_by_rank or [n_local_rows])
        n_holders = np.count_nonzero(rows_by_rank or [1])
        with team.together():
            topology = self._choose_topology(job, n_rows, int(n_holders))
            n_nodes = topology.n_nodes
            if rows_by_rank is None:
                nodes = Nodes.evenly(team, n_nodes)
            else:
                nodes = Nodes.by_load(team, n_nodes, rows_by_rank)
            n_bytes = _COPIES_A_NODE * len(nodes.own) * model_bytes
            check_memory(
                n_bytes, f"Training on {n_nodes} nodes", "Lower n_nodes, or the model's size."
            )
        size = (
            choose_batch_size(-(-n_rows // n_nodes))
            if is_auto(self.batch_size)
            else self.batch_size
        )
        batches = Batches(nodes, rows_by_rank, n_rows, int(size), self.shuffle, job.seed)
        local_steps = self.local_steps
        if is_auto(local_steps):  # Nodes with unlike data drift apart between rounds.
            local_steps = -(-batches.n_steps // _ROUNDS_AN_EPOCH) if batches.nodes_are_alike else 1
        settings = self.algorithm, self.schedule, self.momentum, int(local_steps)
        return Trainer(
            batches, topology, *settings, self.compression, job.n_threads, job.checkpoint
        )

    def _choose_topology(self, job: Job, n_rows: int, n_holders: int) -> Topology:
        n_nodes = None if is_auto(self.n_nodes) else int(self.n_nodes)
        if saved := job.checkpoint.saved:  # "auto" may have had other processes to fill.
            n_nodes = saved["n_nodes"]
        if n_nodes is None and isinstance(self.topology, str):
            n_nodes = max(
                min(max(_USUAL_NODES, job.team.size), n_rows // _FEWEST_ROWS_A_NODE), n_holders
            )
        topology = make_topology(self.topology, n_nodes)
        if topology.n_nodes < n_holders:
            raise ValueError(
                f"{n_holders} ranks hold a shard, and each needs a node, but n_nodes is "
                f"{topology.n_nodes}. Raise n_nodes."
            )
        if self.algorithm in CENTRALIZED:
            return (complete if self.algorithm == "allreduce" else star)(topology.n_nodes)
        _ = topology.matrices  # Too many links are refused here, where all ranks hear of it.
        return topology

    def _describe_training(self, trainer: Trainer) -> dict[str, Any]:
        """Return the fitted attributes that the loop determines."""
        return {
            "n_iter_": trainer.n_epochs,
            "n_nodes_": trainer.nodes.count,
            "batch_size_": trainer.batches.size,
            "local_steps_": trainer.local_steps,
            "topology_": trainer.topology,
            "spectral_gap_": 1.0
            if self.algorithm in CENTRALIZED
            else trainer.topology.spectral_gap,
            "history_": {key: np.array(values) for key, values in trainer.history.items()},
        }

    def _watch(
        self, trainer: Trainer, X: Any, y: Any, describe: Callable[[ndarray], dict[str, Any]]
    ) -> Progress:
        """Report each epoch. ``describe`` gives the fitted attributes for some parameters."""
        team = trainer.nodes.team
        progress = Progress(self, team, self.max_iter, X, y)

        def report(average: ndarray) -> bool:
            if self.verbose and team.rank == 0:
                print(f"Epoch {trainer.n_epochs}: loss {trainer.history['loss'][-1]:.6g}")
            return progress.watched and progress.step(
                "epoch", lambda: describe(average) | self._describe_training(trainer)
            )

        trainer.report = report
        return progress

    def _finish(self, trainer: Trainer, progress: Progress, model: dict[str, Any]) -> None:
        trainer.checkpoint.save_last(trainer.journal.describe, finished=not trainer.interrupted)
        self._store(model | self._describe_training(trainer))
        progress.finish()
