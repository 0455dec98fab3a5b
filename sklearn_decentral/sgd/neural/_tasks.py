"""Classification and regression by a network of any framework."""

import math
from collections.abc import Callable
from dataclasses import KW_ONLY, field
from typing import Any

import numpy as np
from numpy import ndarray
from scipy.special import log_softmax
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils import Tags

from ...base import Attributes, with_parameters
from ...distributed import Communicator, lazy_on_collections
from ...utils._checks import check_flag, is_auto
from .._base import PooledScore
from .._targets import check_class_weight, encode_classes, read_targets, weigh_classes
from ._base import NetworkDPSGD
from ._inputs import agree_on_shape
from ._setup import NetworkRows


@with_parameters
class NetworkClassifier(PooledScore, ClassifierMixin, NetworkDPSGD):
    """The network's outputs are logits, in the order of ``classes_``."""

    _losses = ("log_loss",)

    _: KW_ONLY
    class_weight: dict[Any, float] | str | None = None

    classes_: ndarray = field(init=False)

    @lazy_on_collections
    def decision_function(self, X: Any) -> ndarray:
        """Return a logit for each class, or for two classes the second one's log-odds."""
        logits = self._outputs(X)
        return logits[:, 1] - logits[:, 0] if len(self.classes_) == 2 else logits

    @lazy_on_collections
    def predict(self, X: Any) -> ndarray:
        """Return the most probable class."""
        best = self._outputs(X).argmax(axis=1)
        return self.classes_[best]

    @lazy_on_collections
    def predict_proba(self, X: Any) -> ndarray:
        """Return each class's probability."""
        return np.exp(self.predict_log_proba(X))

    @lazy_on_collections
    def predict_log_proba(self, X: Any) -> ndarray:
        """Return the logarithm of ``predict_proba``."""
        return log_softmax(self._outputs(X).astype(np.float64), axis=1)

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_class_weight(self.class_weight)

    def _read_targets(self, y: Any, sample_weight: Any, n_rows: int) -> tuple[ndarray, ndarray]:
        return read_targets(y, sample_weight, n_rows, numeric=False)

    def _encode_targets(self, data: NetworkRows, holders: Communicator) -> None:
        known = self.classes_ if data.continues else None
        classes, data.targets = encode_classes(data.targets, holders, known)
        data.weights = weigh_classes(
            self.class_weight, classes, data.targets, data.weights, holders
        )
        data.attributes["classes_"] = classes
        if held := data.validation:
            codes = encode_classes(held.targets, holders, classes)[1]
            weights = weigh_classes(self.class_weight, classes, codes, held.weights, holders)
            data.validation = held._replace(targets=codes, weights=weights)

    def _count_outputs(self, attributes: Attributes) -> int:
        return len(attributes["classes_"])

    def _loss_of_guessing(self, data: NetworkRows, holders: Communicator) -> float:
        return math.log(len(data.attributes["classes_"]))


@with_parameters
class NetworkRegressor(PooledScore, RegressorMixin, NetworkDPSGD):
    """The network's outputs are the targets, less ``target_mean_`` and over ``target_scale_``."""

    _losses = ("squared_error", "absolute_error", "huber")

    _: KW_ONLY
    loss: str | Callable[[Any, Any], Any] = "squared_error"
    scale_targets: bool | str = "auto"

    target_mean_: ndarray = field(init=False)
    target_scale_: ndarray = field(init=False)

    @lazy_on_collections
    def predict(self, X: Any) -> ndarray:
        """Return the targets, in the shape and units that ``fit`` was given."""
        outputs = self._outputs(X)
        outputs = outputs.reshape(len(outputs), *self.target_mean_.shape)
        return outputs * self.target_scale_ + self.target_mean_

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def _check_parameters(self) -> None:
        super()._check_parameters()
        if not is_auto(self.scale_targets):
            check_flag("scale_targets, unless 'auto',", self.scale_targets)

    def _read_targets(self, y: Any, sample_weight: Any, n_rows: int) -> tuple[ndarray, ndarray]:
        return read_targets(y, sample_weight, n_rows, numeric=True, several=True)

    def _encode_targets(self, data: NetworkRows, holders: Communicator) -> None:
        y, held = data.targets, data.validation
        y = y.reshape(len(y), *agree_on_shape(y.shape[1:], len(y), holders, "targets"))
        if data.continues:
            mean, scale = self.target_mean_, self.target_scale_
        elif not callable(self.loss) if is_auto(self.scale_targets) else self.scale_targets:
            mean = _pooled_mean(y, data.weights, holders)
            # In this unit no square overflows or vanishes.
            unit = np.ldexp(1.0, np.frexp(_pooled_mean(abs(y - mean), data.weights, holders))[1])
            scale = unit * np.sqrt(_pooled_mean(((y - mean) / unit) ** 2, data.weights, holders))
            scale = np.where(scale > 1e-14 * abs(mean), scale, 1.0)
        else:
            mean, scale = np.zeros(y.shape[1:]), np.ones(y.shape[1:])

        def encode(targets: ndarray, weights: ndarray) -> ndarray:
            if len(targets) and targets.shape[1:] != mean.shape:
                raise ValueError(f"y needs rows of shape {mean.shape}, got {targets.shape[1:]}.")
            columns = targets.reshape(len(targets), mean.size)
            return _counted((columns - mean.ravel()) / scale.ravel(), weights)

        with holders.together():
            data.targets = encode(y, data.weights)
            data.validation = held and held._replace(targets=encode(held.targets, held.weights))
        data.attributes |= {"target_mean_": mean, "target_scale_": scale}

    def _count_outputs(self, attributes: Attributes) -> int:
        return int(attributes["target_mean_"].size)

    def _loss_of_guessing(self, data: NetworkRows, holders: Communicator) -> float:
        return 1 + float(_pooled_mean(data.targets**2, data.weights, holders).mean())


def _counted(values: ndarray, weights: ndarray) -> ndarray:
    """Blank the rows of weight 0, whose values might overflow."""
    return np.where(weights > 0, values.T, 0).T if len(weights) else values


def _pooled_mean(values: ndarray, weights: ndarray, holders: Communicator) -> ndarray:
    weights = weights if len(weights) else np.ones(len(values))
    sums = holders.sum(np.append(weights @ _counted(values, weights), weights.sum()))
    return (sums[:-1] / (sums[-1] or 1)).reshape(values.shape[1:])
