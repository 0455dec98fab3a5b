"""The parameters and set-up of the training loop, which all D-PSGD estimators share."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, Self

import numpy as np
from numpy import ndarray
from sklearn.base import is_classifier

from ..backends import get_backend
from ..base import FitContext, TrainingData, with_parameters
from ..base._estimator import DistributedEstimator
from ..compute._memory import check_memory
from ..distributed import Nodes, Shard, is_collection, on_cluster, on_dask, pooled_score, unwrap
from ..topology import Topology, complete, make_topology, star
from ..utils._checks import check_flag, check_integer, check_option, check_real, is_auto
from ._batches import Batches
from ._features import agree_on_features, describe_features
from ._targets import refuse_masked
from ._trainer import ALGORITHMS, CENTRALIZED, SCHEDULES, Trainer
from .algorithms._compression import check_compression
from .algorithms._device import HOST, Device

_USUAL_NODES = 8
_FEWEST_ROWS_A_NODE = 32
ROUNDS_AN_EPOCH = 64  # Few enough for backends whose rounds take milliseconds.
_COPIES_A_NODE = 6


def diverged(step_size: float) -> ValueError:
    """Return the error for a step that makes the loss grow."""
    cure = "Lower step_size, or rescale data of an extreme size."
    return ValueError(f"Training diverged with step_size={step_size:.3g}. {cure}")


def check_early_stopping(estimator: Any) -> None:
    check_flag("early_stopping", estimator.early_stopping)
    check_integer("n_iter_no_change", estimator.n_iter_no_change)
    check_real("validation_fraction", fraction := estimator.validation_fraction, positive=True)
    if fraction >= 1:
        raise ValueError(f"validation_fraction must be below 1, got {fraction}.")


@dataclass(kw_only=True)
class TrainingRows(TrainingData):
    """This rank's rows, with their targets and weights."""

    container: Any  # As the user gave it.
    X: Any
    targets: ndarray
    weights: ndarray  # Empty if all are 1.
    continues: bool  # From the fitted model.
    rows_by_rank: list[int] | None = None  # Of shards.


class PooledScore:
    """Goes before scikit-learn's mixin, whose ``score`` knows neither shards nor masks."""

    backend: Any

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return a classifier's accuracy, or a regressor's R².

        For a ``Shard`` it is that of all shards, so every rank must call it.
        """
        if is_collection(X):
            arguments = {"X": X, "y": y, "sample_weight": sample_weight}
            return on_cluster(
                get_backend(self.backend), on_dask(self).score, arguments, keeps_order=False
            )
        refuse_masked(y=y, sample_weight=sample_weight)
        if isinstance(X, Shard):
            name = "accuracy" if is_classifier(self) else "r2"
            return pooled_score(name, self, self.backend, X, unwrap(y), unwrap(sample_weight))
        return super().score(X, y, sample_weight)  # type: ignore[misc]


@with_parameters
class BaseDPSGD(DistributedEstimator):
    """Base of the estimators that train by gossip."""

    _repeats_every_bit: ClassVar[bool] = True  # On whole data, for any number of ranks.

    _: KW_ONLY
    step_size: float | str = "auto"
    schedule: str = "linear"
    momentum: float = 0.8
    batch_size: int | str = "auto"
    local_steps: int | str = "auto"
    n_nodes: int | str = "auto"
    topology: Any = "ring"
    algorithm: str = "dpsgd"
    compression: str | float | None = None
    shuffle: bool = True

    def _fit(self, X: Any, y: Any, params: Any, method: str = "fit", **arguments: Any) -> Self:
        with np.errstate(all="ignore"):  # A step that diverges gets an error of its own.
            return super()._fit(X, y, params, method, **arguments)

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_option("algorithm", self.algorithm, ("auto", *ALGORITHMS))
        check_option("schedule", self.schedule, SCHEDULES)
        check_compression(self.compression, self.algorithm in CENTRALIZED)
        if self.algorithm == "asynchronous" and self.compression is not None:
            raise ValueError("algorithm='asynchronous' sends whole models. Set compression=None.")
        check_flag("shuffle", self.shuffle)
        for name in ("batch_size", "local_steps", "n_nodes"):
            if not is_auto(value := getattr(self, name)):
                check_integer(f"{name}, unless 'auto',", value)
        if not is_auto(self.step_size):
            check_real("step_size, unless 'auto',", self.step_size, positive=True)
        check_real("momentum", self.momentum)
        if self.momentum >= 1:
            raise ValueError(f"momentum must be below 1, got {self.momentum}.")
        if not is_auto(self.topology):
            topology = make_topology(self.topology, 1 if isinstance(self.topology, str) else None)
            if topology.needs_push_sum and self.algorithm not in ("auto", "push-sum", *CENTRALIZED):
                raise ValueError(
                    f"algorithm={self.algorithm!r} would not find the nodes' average on this "
                    "directed graph. Set algorithm='push-sum'."
                )

    def _prepare(self, data: Any, context: FitContext) -> None:
        fitted, holders = self if data.continues else None, context.holders
        data.X, data.attributes = agree_on_features(data.container, data.X, holders, fitted)
        if context.sharded:
            data.rows_by_rank = holders.share(data.X.shape[0])
        else:
            data.settings["features"] = describe_features(data.attributes)

    def _build_trainer(
        self,
        data: TrainingRows,
        context: FitContext,
        model_bytes: int,
        choose_size: Callable[[int], int],
        device: Device = HOST,
    ) -> Trainer:
        """Lay out nodes and batches, sending nothing. ``choose_size`` gets the rows of a node."""
        comm, rows_by_rank = context.comm, data.rows_by_rank
        if self.algorithm == "asynchronous" and comm.size > 1:
            comm.backend.require_mail("algorithm='asynchronous'")
        n_rows, n_holders = (
            sum(rows_by_rank or [data.X.shape[0]]),
            np.count_nonzero(rows_by_rank or [1]),
        )
        topology = self._choose_topology(context, n_rows, int(n_holders))
        n_nodes = topology.n_nodes
        nodes = (
            Nodes.by_load(comm, n_nodes, rows_by_rank)
            if rows_by_rank
            else Nodes.evenly(comm, n_nodes)
        )
        n_bytes = _COPIES_A_NODE * (len(nodes.own) if device.is_host else 1) * model_bytes
        check_memory(n_bytes, f"Training on {n_nodes} nodes", "Lower n_nodes, or the model's size.")
        size = choose_size(-(-n_rows // n_nodes)) if is_auto(self.batch_size) else self.batch_size
        batches = Batches(nodes, rows_by_rank, n_rows, int(size), self.shuffle, context.seed)
        local_steps = self.local_steps
        if is_auto(local_steps):  # Nodes with unlike data drift apart between rounds.
            local_steps = -(-batches.n_steps // ROUNDS_AN_EPOCH) if batches.nodes_are_alike else 1
        algorithm = self.algorithm
        if is_auto(algorithm):
            algorithm = "push-sum" if topology.needs_push_sum else self._usual_algorithm(batches)
        settings = algorithm, self.schedule, self.momentum, int(local_steps), self.compression
        is_exact = self._repeats_every_bit and not rows_by_rank
        return Trainer(batches, topology, *settings, context.n_threads, is_exact, device)

    def _usual_algorithm(self, batches: Batches) -> str:
        return "dpsgd"

    def _usual_topology(self) -> str:
        return "ring"

    def _choose_topology(self, context: FitContext, n_rows: int, n_holders: int) -> Topology:
        n_nodes = None if is_auto(self.n_nodes) else int(self.n_nodes)
        if saved := context.saved:  # "auto" may have had other processes to fill.
            n_nodes = saved["n_nodes"]
        if n_nodes is None and isinstance(self.topology, str):
            n_nodes = max(
                min(max(_USUAL_NODES, context.comm.size), n_rows // _FEWEST_ROWS_A_NODE), n_holders
            )
        topology = make_topology(
            self._usual_topology() if is_auto(self.topology) else self.topology, n_nodes
        )
        if topology.n_nodes < n_holders:
            raise ValueError(
                f"{n_holders} ranks hold a shard, and each needs a node, but n_nodes is "
                f"{topology.n_nodes}. Raise n_nodes."
            )
        if self.algorithm in CENTRALIZED:
            return (complete if self.algorithm == "allreduce" else star)(topology.n_nodes)
        return topology
