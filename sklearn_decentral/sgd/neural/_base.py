"""What all network estimators share, whatever their framework and their targets."""

import inspect
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import KW_ONLY, field
from functools import cached_property
from types import SimpleNamespace
from typing import Any, ClassVar, Self

import numpy as np
from numpy import ndarray
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from ...base import Attributes, FitContext, Solver, with_parameters
from ...distributed import Communicator, unwrap
from ...utils._checks import check_flag, check_option, check_real, is_auto
from .._base import BaseDPSGD, check_early_stopping
from .._batches import Batches
from .._features import describe_features
from ..algorithms._optimizer import OPTIMIZERS
from ._inputs import agree_on_inputs, align, describe_inputs
from ._network import Network, Signature
from ._problem import Examples
from ._samples import Samples
from ._setup import NetworkRows, NetworkSetup


@with_parameters
class NetworkDPSGD(BaseDPSGD):
    """Base of the networks. A task says what the targets are, and an estimator adds a framework."""

    _losses: ClassVar[tuple[str, ...]]
    _repeats_every_bit = False  # The frameworks' own rounding depends on their threads.

    build_model: Callable[..., Any] | None = None
    _: KW_ONLY
    loss: str | Callable[[Any, Any], Any] = "log_loss"
    optimizer: str = "adam"
    weight_decay: float | str = "auto"
    momentum: float = 0.9
    max_iter: int = 20
    topology: Any = "auto"
    algorithm: str = "auto"
    early_stopping: bool = False
    validation_fraction: float = 0.1
    n_iter_no_change: int = 5
    tol: float = 1e-3
    keep_nodes: bool = False
    device: str = "auto"

    model_: Any = field(init=False)
    _sample_shape: Any = field(init=False)
    _output_kind: Any = field(init=False)

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
        **params: Any,
    ) -> Self:
        """Fit the model to samples, or to this rank's samples in a ``Shard``.

        X is an array, an HDF5 or Zarr array, a data set with ``__len__`` and ``__getitem__``, or
        for several inputs a dict of these. The loss on ``X_val`` goes into ``history_``, and
        ``early_stopping`` uses it in place of a share of X.
        """
        validation = {"X_val": X_val, "y_val": y_val, "sample_weight_val": sample_weight_val}
        return self._fit(X, y, params, sample_weight=sample_weight, **validation)

    @staticmethod
    @abstractmethod
    def _adapter() -> type[Network]:
        """Import the framework, or say which extra is missing."""

    @abstractmethod
    def _read_targets(self, y: Any, sample_weight: Any, n_rows: int) -> tuple[ndarray, ndarray]:
        """Validate this rank's targets and weights."""

    @abstractmethod
    def _encode_targets(self, data: NetworkRows, holders: Communicator) -> None:
        """Put all targets into the network's terms, and add the attributes that describe them."""

    @abstractmethod
    def _count_outputs(self, attributes: Attributes) -> int:
        """Return the number of classes, or of the targets' columns."""

    @abstractmethod
    def _loss_of_guessing(self, data: NetworkRows, holders: Communicator) -> float:
        """Return the loss of a network whose outputs are all 0, or a bound on it."""

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        return tags

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "_network"}

    @cached_property
    def _network(self) -> Network:
        network = self._adapter()(self.model_, self._signature(dict(vars(self))))
        network.output_kind = self._output_kind
        return network

    def _check_parameters(self) -> None:
        super()._check_parameters()
        kind = type(self.build_model)
        is_model = hasattr(kind, "trainable_variables") or hasattr(kind, "named_parameters")
        if is_model or not (self.build_model is None or callable(self.build_model)):
            raise TypeError(
                f"build_model must be a function that builds a model, got {self.build_model!r}."
            )
        if not callable(self.loss):
            check_option("loss, unless a function,", self.loss, self._losses)
        check_option("optimizer", self.optimizer, ("auto", *OPTIMIZERS))
        if not is_auto(self.weight_decay):
            check_real("weight_decay, unless 'auto',", self.weight_decay)
        check_real("tol", self.tol)
        check_flag("keep_nodes", self.keep_nodes)
        check_early_stopping(self)

    def _choose_optimizer(self) -> str:
        if is_auto(self.optimizer):
            return "adam" if is_auto(self.step_size) else "sgd"
        return self.optimizer

    def _usual_algorithm(self, batches: Batches) -> str:
        return "dpsgd-step-first" if batches.nodes_are_alike else "gradient-tracking"

    def _usual_topology(self) -> str:
        return "ring" if self.algorithm == "asynchronous" else "one-peer-exponential"

    def _read_training_data(
        self, X: Any, y: Any, context: FitContext, **arguments: Any
    ) -> NetworkRows:
        self._adapter()
        samples = self._read_samples(X, self if (warm := self._is_warm()) else None)
        targets, weights = self._read_targets(y, arguments["sample_weight"], len(samples))
        rows = {"container": X, "X": samples, "targets": targets, "weights": weights}
        data = NetworkRows(contents=[samples.contents(), targets, weights], continues=warm, **rows)
        X_val, y_val = arguments["X_val"], arguments["y_val"]
        if (X_val is None) != (y_val is None):
            raise ValueError("X_val and y_val go together. Pass both.")
        data.settings["parameters"] = {"X_val is None": X_val is None}
        if X_val is not None:
            held, given = Samples.read(X_val), arguments["sample_weight_val"]
            data.validation = Examples(held, *self._read_targets(y_val, given, len(held)))
            data.validation_container = X_val
            data.contents.append([held.contents(), *data.validation[1:]])
        return data

    def _prepare(self, data: NetworkRows, context: FitContext) -> None:
        holders, given = context.holders, data.container
        samples = agree_on_inputs(data.X, holders)
        if (plain := samples.plain) is None:  # Only a single array in memory names the features.
            data.container = plain = np.broadcast_to(np.float32(0), samples.shape)
        data.X = plain
        super()._prepare(data, context)
        data.X = samples if samples.plain is None else Samples({None: data.X})
        data.attributes |= describe_inputs(given, data.X, holders, self if data.continues else None)
        if not context.sharded:
            for name, table in data.attributes["_tables"].items():
                data.settings[f"features in {name!r}"] = describe_features(table)
        with holders.together():
            if data.validation:
                held, known = data.validation.samples, SimpleNamespace(**data.attributes)
                held = align(known, data.validation_container, held, "X_val")
                data.validation = data.validation._replace(samples=held)
        data.contents[0] = data.X.contents()
        self._encode_targets(data, holders)
        data.contents[2] = data.weights

    def _identify(self, data: NetworkRows) -> tuple[Any, Any]:
        with self._adapter().seeded(0):  # An unseeded fit's seed is in its checkpoint.
            network = self._build_network(data, 0)
            contents = network.contents()
            losses = network.probe_loss(self.loss, data.targets)  # Its name says too little.
        rows = [*data.contents, losses] if len(losses) else data.contents
        return rows, [contents, data.continues and self._network.get_weights()]

    def _make_solver(self, data: NetworkRows, context: FitContext) -> Solver:
        return NetworkSetup(self, data, context).solver()

    def _signature(self, attributes: Attributes) -> Signature:
        outputs = self._count_outputs(attributes), "classes_" in attributes
        kinds = attributes.get("_integers", ()), attributes.get("_booleans", ())
        return Signature(attributes["_sample_shape"], *outputs, *kinds)

    def _build_network(self, data: NetworkRows, seed: int) -> Network:
        adapter, signature = self._adapter(), self._signature(data.attributes)
        offered = {"input_shape": signature.sample_shape, "n_outputs": signature.n_outputs}
        offered |= {"n_classes": signature.n_outputs} if signature.classifies else {}
        with adapter.seeded(seed):
            if self.build_model is None:
                return adapter(adapter.default_model(signature), signature)
            wanted = inspect.signature(self.build_model).parameters
            arguments = {name: value for name, value in offered.items() if name in wanted}
            return adapter(self.build_model(**arguments), signature)

    def _read_samples(self, X: Any, fitted: Any) -> Samples:
        samples = Samples.read(X)
        if fitted is None:
            return samples
        if samples.plain is not None and not isinstance(self._sample_shape, dict):
            validate_data(self, unwrap(X), reset=False, skip_check_array=True)
        return align(fitted, X, samples, "X")

    def _outputs(self, X: Any) -> ndarray:
        check_is_fitted(self)
        outputs = self._network.predict(self._read_samples(X, self))
        if (rows := np.isnan(outputs).any(axis=1).nonzero()[0]).size:
            raise ValueError(
                f"The network returns NaN for {rows.size} samples, first for row {rows[0]}. Check "
                f"that X is finite, and small enough for {outputs.dtype}."
            )
        return outputs
