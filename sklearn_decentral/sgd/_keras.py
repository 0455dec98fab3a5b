"""The classifier that trains a Keras model. TensorFlow is imported only when it is fitted."""

import inspect
import random
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from os import PathLike
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy import ndarray
from scipy.special import log_softmax
from sklearn.base import ClassifierMixin
from sklearn.callback import with_callbacks
from sklearn.utils import Tags, check_array
from sklearn.utils.validation import check_is_fitted, validate_data

from .._checks import is_auto
from ..backends import Backend
from ..distributed import Shard, Team, agree_on_data, unwrap
from ._base import BaseDPSGD, UnmaskedScore, diverged
from ._features import agree_on_features, align_features
from ._loop import Trainer
from ._targets import check_class_weight, encode_classes, read_targets, refuse_masked, weigh_classes

if TYPE_CHECKING:
    from ._keras_problem import Network

_STEP_WITHOUT_MOMENTUM = 0.5
_LARGEST_AUTO_STEP = 0.1
_ROWS_TO_PREDICT_AT_ONCE = 256
_seeding = threading.RLock()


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

    classes_: ndarray
    model_: Any
    _network: "Network"

    def __init__(
        self,
        build_model: Callable[..., Any] | None = None,
        *,
        class_weight: dict[Any, float] | str | None = None,
        step_size: float | str = "auto",
        schedule: str = "linear",
        momentum: float = 0.9,
        batch_size: int | str = "auto",
        local_steps: int | str = "auto",
        max_iter: int = 20,
        n_nodes: int | str = "auto",
        topology: Any = "ring",
        algorithm: str = "dpsgd",
        compression: str | float | None = None,
        shuffle: bool = True,
        warm_start: bool = False,
        checkpoint: str | PathLike[str] | None = None,
        backend: str | Backend = "serial",
        n_threads: int | None = None,
        random_state: int | np.random.RandomState | None = None,
        verbose: int = 0,
    ) -> None:
        self.build_model = build_model
        self.class_weight = class_weight
        self.step_size = step_size
        self.schedule = schedule
        self.momentum = momentum
        self.batch_size = batch_size
        self.local_steps = local_steps
        self.max_iter = max_iter
        self.n_nodes = n_nodes
        self.topology = topology
        self.algorithm = algorithm
        self.compression = compression
        self.shuffle = shuffle
        self.warm_start = warm_start
        self.checkpoint = checkpoint
        self.backend = backend
        self.n_threads = n_threads
        self.random_state = random_state
        self.verbose = verbose

    @with_callbacks
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the model to an array of samples, or to this rank's samples in a ``Shard``."""
        continues = bool(self.warm_start) and hasattr(self, "model_")
        sharded = isinstance(X, Shard)
        with self._job(X, fitted=continues) as job, np.errstate(all="ignore"):
            team = job.team
            with team.together():
                from ._keras_problem import KerasProblem

                samples = self._check_samples(X, continues)
                labels, weights = read_targets(y, sample_weight, len(samples), numeric=False)
            agree_on_data(team, [samples, labels, weights], sharded)
            samples, described = agree_on_features(X, samples, team, self if continues else None)
            known = self.classes_ if continues else None
            classes, codes = encode_classes(labels, team, sharded, known)
            weights = weigh_classes(self.class_weight, classes, codes, weights, team, sharded)

            build = partial(self._build_network, samples.shape[1:], len(classes))
            if self.checkpoint is not None:
                with team.together(), _seeded(0):  # An unseeded fit's seed is in its checkpoint.
                    start = [build(0).contents(), continues and self.model_.get_weights()]
                self._open_checkpoint(job, X, [samples, labels, weights], start)
            with team.together():
                working, result = build(job.seed), build(job.seed)
                if working.model is result.model:
                    raise ValueError("build_model must return a new model each time it is called.")
                if continues:
                    working.model.set_weights(self.model_.get_weights())
            model_bytes = _share_weights(team, working)
            trainer = self._build_trainer(
                job, len(samples), sharded, model_bytes, lambda rows: min(max(rows // 16, 8), 32)
            )
            mean_weight = trainer.batches.mean_weight(weights)
            step_size = self._choose_step_size(mean_weight)
            with team.together(), _seeded(job.seed):
                problem = KerasProblem(
                    working, samples, codes, weights, trainer.batches, job.n_threads
                )

            def describe(parameters: ndarray, network: "Network") -> dict[str, Any]:
                problem.export(parameters, network)
                fitted = {"model_": network.model, "classes_": classes, "step_size_": step_size}
                return described | fitted | {"_network": network}

            progress = self._watch(
                trainer, X, y, lambda average: describe(average, build(job.seed))
            )
            average = trainer.run(problem, problem.start, step_size, self.max_iter)
            loss_of_guessing = mean_weight * np.log(len(classes))
            if _blew_up(trainer, loss_of_guessing) or not np.isfinite(average).all():
                team.refuse(diverged(step_size))
            self._finish(trainer, progress, describe(average, result))
        return self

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
            unwrap(X), allow_nd=True, ensure_min_samples=0 if isinstance(X, Shard) else 1,
            input_name="X",
        )  # fmt: skip
        if must_match:
            validate_data(self, unwrap(X), reset=False, skip_check_array=True)
            if samples.shape[1:] != (fitted := self._network.sample_shape):
                raise ValueError(
                    f"X has samples of shape {samples.shape[1:]}, but the model was fitted to "
                    f"samples of shape {fitted}."
                )
            return align_features(self, X, samples)
        return samples

    def _build_network(self, input_shape: tuple[int, ...], n_classes: int, seed: int) -> "Network":
        from ._keras_problem import Network, default_model

        build: Any = default_model if self.build_model is None else self.build_model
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


def _share_weights(team: Team, network: "Network") -> int:
    """Give all ranks the first one's weights, and return their size in bytes."""
    from ._keras_problem import assign, flatten

    variables = network.model.weights
    shapes = {
        "the shape of a sample": network.sample_shape,
        "the list of the weights' shapes": [tuple(v.shape) for v in variables],
    }
    team.require_same("models", dict(enumerate(team.share(shapes))))
    if team.size > 1:
        # A frozen table of integers or doubles would not survive float32.
        is_mixed = any(v.dtype != network.dtype.name for v in variables)
        weights = flatten(variables, np.float64 if is_mixed else network.dtype)
        assign(variables, team.backend.broadcast(weights))
    return network.model.count_params() * network.dtype.itemsize


def _blew_up(trainer: Trainer, loss_of_guessing: float) -> bool:
    """Tell whether the loss ended high, or soared: units that die of that leave it finite."""
    losses = np.array(trainer.history["loss"])
    usual = max(trainer.journal.first_loss, loss_of_guessing)
    return not (losses[-1] <= 5 * usual and losses.max() <= 100 * usual)
