"""The classifier that trains a Keras model. TensorFlow is imported only when it is fitted."""

import inspect
import random
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import KW_ONLY, field
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy import ndarray
from scipy.special import log_softmax
from sklearn.base import ClassifierMixin
from sklearn.utils import Tags, check_array
from sklearn.utils.validation import check_is_fitted, validate_data

from ...base import Attributes, FitContext, Solver, with_parameters
from ...base._migrations import upgrade_training
from ...distributed import Communicator, Shard, Snapshot, describe_settings, fingerprint, unwrap
from ...utils._checks import is_auto
from .._base import BaseDPSGD, TrainingRows, UnmaskedScore, diverged
from .._features import align_features
from .._solver import Descent
from .._targets import (
    check_class_weight,
    encode_classes,
    read_targets,
    refuse_masked,
    weigh_classes,
)

if TYPE_CHECKING:
    from ._network import Network

_STEP_WITHOUT_MOMENTUM = 0.5
_LARGEST_AUTO_STEP = 0.1
_ROWS_TO_PREDICT_AT_ONCE = 256
_seeding = threading.RLock()


@with_parameters
class DPSGDKerasClassifier(UnmaskedScore, ClassifierMixin, BaseDPSGD):
    """Neural network trained by decentralized parallel SGD. Needs the ``tensorflow`` extra.

    Every node trains a copy of a Keras model and averages with its neighbours; the result is their
    mean. The objective is the mean cross-entropy plus the model's own regularization losses.

    Parameters
    ----------
    build_model : callable, default=None
        Returns a new Keras model, which need not be compiled. It needs no arguments, but is given
        ``input_shape`` (of one sample) and ``n_classes`` if it has parameters with these names.
        It returns logits, probabilities or their logarithms; for two classes one will do.
        By default, a perceptron with 100 hidden units.
    class_weight : dict or "balanced", default=None
    step_size : float or "auto", default="auto"
        The first step. "auto" is ``min(0.1, (1 - momentum) / 2)`` over the rows' mean weight, which
        suits inputs of about unit scale.
    schedule : {"linear", "constant"}, default="linear"
        Whether the step falls to zero.
    momentum : float, default=0.9
    batch_size : int or "auto", default="auto"
        Rows that one node takes in a step. "auto" is 32, or down to 8 for small data.
    local_steps : int or "auto", default="auto"
        Steps in a round; the last one communicates.
    max_iter : int, default=20
        The number of epochs.
    n_nodes, topology, algorithm, compression, shuffle, checkpoint, backend, verbose
        As for :class:`DPSGDClassifier`.
    warm_start : bool, default=False
        Start from the weights of ``model_``.
    n_threads : int, default=None
        How many nodes are evaluated at once. TensorFlow's own thread pools are left as they are.
    random_state : int or RandomState, default=None
        Fixes the initial weights, the batches and the dropout.

    Attributes
    ----------
    classes_ : ndarray
    model_ : keras.Model
        The nodes' average. Its outputs follow the order of ``classes_``.
    history_ : dict of ndarray
        By epoch: ``loss``, ``consensus_distance``, ``bytes_sent`` and ``bytes_received``.
    step_size_, batch_size_, local_steps_, n_nodes_, topology_
        The values used.
    spectral_gap_ : float
    n_iter_ : int
    """

    build_model: Callable[..., Any] | None = None
    _: KW_ONLY
    class_weight: dict[Any, float] | str | None = None
    momentum: float = 0.9
    max_iter: int = 20

    classes_: ndarray = field(init=False)
    model_: Any = field(init=False)
    _sample_shape: tuple[int, ...] = field(init=False)
    _output_kind: Any = field(init=False)

    def fit(self, X: Any, y: Any, sample_weight: Any = None, **params: Any) -> Self:
        """Fit the model to an array of samples, or to this rank's samples in a ``Shard``."""
        return self._fit(X, y, params, sample_weight=sample_weight)

    def decision_function(self, X: Any) -> ndarray:
        """Return a logit for each class, or for two classes the second one's log-odds."""
        logits = self._logits(X)
        return logits[:, 1] - logits[:, 0] if len(self.classes_) == 2 else logits

    def predict(self, X: Any) -> ndarray:
        """Return the most probable class."""
        best = self._logits(X).argmax(axis=1)
        return self.classes_[best]

    def predict_proba(self, X: Any) -> ndarray:
        """Return each class's probability."""
        return np.exp(self.predict_log_proba(X))

    def predict_log_proba(self, X: Any) -> ndarray:
        """Return the logarithm of ``predict_proba``."""
        return log_softmax(self._logits(X).astype(np.float64), axis=1)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        return tags

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "_network"}

    @cached_property
    def _network(self) -> "Network":
        from ._network import Network

        network = Network(self.model_, self._sample_shape, len(self.classes_))
        network.output_kind = self._output_kind
        return network

    def _read_training_data(
        self, X: Any, y: Any, context: FitContext, sample_weight: Any = None
    ) -> TrainingRows:
        from . import _network  # noqa: F401  # Says which extra is missing.

        samples = self._check_samples(X, warm := self._is_warm())
        labels, weights = read_targets(y, sample_weight, len(samples), numeric=False)
        arrays = [samples, labels, weights]
        return TrainingRows(
            contents=arrays, container=X, X=samples, targets=labels, weights=weights, continues=warm
        )

    def _prepare(self, data: TrainingRows, context: FitContext) -> None:
        super()._prepare(data, context)
        known, holders = self.classes_ if data.continues else None, context.holders
        classes, codes = encode_classes(labels := data.targets, holders, known)
        data.weights = weigh_classes(self.class_weight, classes, codes, data.weights, holders)
        data.contents, data.targets = [data.X, labels, data.weights], codes
        data.attributes |= {"classes_": classes, "_sample_shape": data.X.shape[1:]}

    def _identify(self, data: TrainingRows) -> tuple[Any, Any]:
        with _seeded(0):  # An unseeded fit's seed is in its checkpoint.
            network = self._build_network(data, 0).contents()
        return data.contents, [network, data.continues and self.model_.get_weights()]

    def _make_solver(self, data: TrainingRows, context: FitContext) -> Solver:
        from ._problem import KerasProblem

        comm, build = context.comm, partial(self._build_network, data, context.seed)
        with comm.together() as networks:
            working = build()
            if working.model is build().model:
                raise ValueError("build_model must return a new model each time it is called.")
            if data.continues:
                working.model.set_weights(self.model_.get_weights())
            networks.own = _describe_weights(working) if comm.size > 1 else ({}, None)
        _share_weights(comm, working, networks.all)
        with comm.together(), _seeded(context.seed):
            n_bytes = working.model.count_params() * working.dtype.itemsize
            trainer = self._build_trainer(
                data, context, n_bytes, lambda n: min(max(n // 16, 8), 32)
            )
            rows = data.X, data.targets, data.weights
            problem = KerasProblem(working, *rows, trainer.batches, context.n_threads)
        mean_weight = trainer.batches.mean_weight(data.weights)
        step_size = self._choose_step_size(mean_weight)

        def describe(parameters: ndarray) -> Attributes:
            problem.export(parameters, network := build())
            model = {
                "model_": network.model,
                "_network": network,
                "_output_kind": network.output_kind,
            }
            return data.attributes | model

        solver = NetworkDescent(trainer, problem, problem.start, step_size, self.max_iter)
        solver.describe_model, solver.converged = describe, True
        solver.loss_of_guessing = mean_weight * np.log(working.n_classes)
        return solver

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_class_weight(self.class_weight)
        is_model = hasattr(type(self.build_model), "trainable_variables")
        if is_model or not (self.build_model is None or callable(self.build_model)):
            raise TypeError(
                f"build_model must be a function that builds a model, got {self.build_model!r}."
            )

    def _check_samples(self, X: Any, must_match: bool) -> ndarray:
        refuse_masked(X=X)
        # The dtype stays, so that images of bytes are widened only a batch at a time.
        samples = check_array(
            unwrap(X),
            allow_nd=True,
            ensure_min_samples=0 if isinstance(X, Shard) else 1,
            input_name="X",
        )
        if must_match:
            validate_data(self, unwrap(X), reset=False, skip_check_array=True)
            if samples.shape[1:] != (fitted := self._sample_shape):
                raise ValueError(
                    f"X has samples of shape {samples.shape[1:]}, but the model was fitted to "
                    f"samples of shape {fitted}."
                )
            return align_features(self, X, samples)
        return samples

    def _build_network(self, data: TrainingRows, seed: int) -> "Network":
        from ._network import Network, default_model

        build: Any = default_model if self.build_model is None else self.build_model
        input_shape, n_classes = data.X.shape[1:], len(data.attributes["classes_"])
        offered = {"input_shape": input_shape, "n_classes": n_classes}
        wanted = inspect.signature(build).parameters
        with _seeded(seed):
            model = build(**{name: value for name, value in offered.items() if name in wanted})
            return Network(model, input_shape, n_classes)

    def _choose_step_size(self, mean_weight: float) -> float:
        if not is_auto(self.step_size):
            return float(self.step_size)
        return min(_LARGEST_AUTO_STEP, _STEP_WITHOUT_MOMENTUM * (1 - self.momentum)) / mean_weight

    def _logits(self, X: Any) -> ndarray:
        check_is_fitted(self)
        samples = self._check_samples(X, must_match=True)
        return self._network.predict_logits(samples, _ROWS_TO_PREDICT_AT_ONCE)


@contextmanager
def _seeded(seed: int) -> Iterator[None]:
    """Seed Python's generator, from which Keras seeds its layers, and put its state back after."""
    with _seeding:
        state = random.getstate()
        random.seed(seed)
        try:
            yield
        finally:
            random.setstate(state)


def _describe_weights(network: "Network") -> tuple[dict[str, Any], str]:
    """Return what all ranks' networks must have in common, and the weights' fingerprint."""
    weights = network.model.get_weights()
    shapes = {
        "the shape of a sample": network.sample_shape,
        "the list of the weights' shapes": [array.shape for array in weights],
    }
    return describe_settings(shapes), fingerprint(weights)


def _share_weights(comm: Communicator, network: "Network", described: list[Any]) -> None:
    """Give all ranks the first one's weights, unless they have them."""
    from ._network import assign, flatten

    shapes, prints = zip(*described, strict=True)
    comm.require_same("models", dict(enumerate(shapes)))
    if len(set(prints)) > 1:
        # A frozen table of integers or doubles would not survive float32.
        variables = network.model.weights
        is_mixed = any(v.dtype != network.dtype.name for v in variables)
        weights = flatten(variables, np.float64 if is_mixed else network.dtype)
        assign(variables, comm.backend.broadcast(weights))


class NetworkDescent(Descent):
    """Refuses a loss that ends high, or soars: units that die of that leave it finite."""

    loss_of_guessing: float

    def run_epoch(self) -> tuple[float, float]:
        self.problem.start_epoch(self.n_epochs)
        loss, distance = super().run_epoch()
        usual = max(self.first_loss, self.loss_of_guessing)
        ceiling = usual * (5 if self.n_epochs + 1 == self.most_steps else 100)
        if not (loss <= ceiling and np.isfinite(self.average).all()):
            self.trainer.nodes.comm.refuse(diverged(self.step_size))
        return loss, distance

    def restore(self, state: Snapshot) -> None:
        super().restore(upgrade_training(state))
