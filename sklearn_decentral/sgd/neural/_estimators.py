"""The four network estimators. Each imports its framework only when it is used."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import KW_ONLY
from textwrap import indent
from typing import Any

from ...base import with_parameters
from ._network import Network
from ._tasks import NetworkClassifier, NetworkRegressor

_REFERENCE = """
Every node trains a copy of the model and averages with its neighbours; the result is their mean.

Parameters
----------
build_model : callable, default=None
    Returns a new model. It needs no arguments, but is given ``input_shape`` (of one sample),
    ``n_outputs`` and, by a classifier, ``n_classes`` if it has parameters with these names.
    By default, a perceptron with 100 hidden units.
{parameters}
optimizer : {{"adam", "adamw", "sgd", "auto"}}
    "auto" is Adam, or SGD if ``step_size`` is a number. It is the default of
    ``DPSGDKerasClassifier``, and "adam" that of the others.
step_size : float or "auto", default="auto"
    The largest step. "auto" suits inputs of about unit scale; with Adam it warms up, and each
    layer gets a step in proportion to its weights.
schedule : {{"linear", "constant"}}, default="linear"
    Whether the step falls to zero.
momentum : float, default=0.9
    For Adam, the decay of the first moment.
weight_decay : float or "auto", default="auto"
    AdamW shrinks the weights by it, and the others add it to the gradient as an L2 penalty.
    "auto" is 0.01 for AdamW, and else 0.
batch_size : int or "auto", default="auto"
    Rows that one node takes in a step. "auto" is 128, for SGD 32, or down to 8 for small data.
local_steps : int or "auto", default="auto"
    Steps in a round of gossip.
max_iter : int, default=20
    The number of epochs.
topology : str, matrix, graph or Topology, default="auto"
    "auto" is "one-peer-exponential", or "ring" for an asynchronous fit.
algorithm : str, default="auto"
    "auto" is "dpsgd-step-first", "gradient-tracking" if the nodes' data may differ, or
    "push-sum" if the graph needs it.
early_stopping : bool, default=False
    Stop when the validation loss has not fallen by the share ``tol`` in ``n_iter_no_change``
    epochs, and keep the best model. Without ``X_val``, ``validation_fraction`` of X is held out.
keep_nodes : bool, default=False
    Whether to fill ``node_models_``.
device : str, default="auto"
    "cpu", or a GPU such as "cuda" or "cuda:1". "auto" takes a GPU if there is one.
n_nodes, compression, shuffle, checkpoint, backend, verbose
    As for :class:`DPSGDClassifier`.
warm_start : bool, default=False
    Start from the weights of ``model_``.
n_threads : int, default=None
    How many nodes a CPU evaluates at once.
random_state : int or RandomState, default=None
    Fixes the initial weights, the batches and the dropout.

Attributes
----------
model_ : model
    The nodes' average.
node_models_ : list of models, or None
    Each node's own, after the last epoch.
{attributes}
history_ : dict of ndarray
    By epoch: ``loss``, ``consensus_distance``, ``bytes_sent``, ``bytes_received``, ``n_rounds``
    and, with validation rows, ``validation_loss``.
step_size_, batch_size_, local_steps_, n_nodes_, topology_, algorithm_, optimizer_
    The values used.
spectral_gap_ : float
n_iter_ : int
"""
_OF_CLASSIFIERS = {
    "parameters": """loss : "log_loss" or callable, default="log_loss"
    A function gets the logits and the classes' numbers, in the order of the framework's own
    losses, and returns each row's loss.
class_weight : dict or "balanced", default=None""",
    "attributes": "classes_ : ndarray\n    In the order of the model's outputs.",
}
_OF_REGRESSORS = {
    "parameters": """loss : {"squared_error", "absolute_error", "huber"} or callable
    The first by default. A function gets outputs and targets, a column for each target, in the
    order of the framework's own losses, and returns each row's loss.
scale_targets : bool or "auto", default="auto"
    Whether the network learns standardized targets. "auto" does for the built-in losses.""",
    "attributes": """target_mean_, target_scale_ : ndarray
    A prediction is the model's output times the scale, plus the mean.""",
}


def _documented[Estimator](task: dict[str, str]) -> Callable[[type[Estimator]], type[Estimator]]:
    def complete(kind: type[Estimator]) -> type[Estimator]:
        kind.__doc__ = f"{kind.__doc__}\n{indent(_REFERENCE.format(**task), '    ')}"
        return kind

    return complete


class _OnKeras:
    @staticmethod
    def _adapter() -> type[Network]:
        from .keras._network import KerasNetwork

        return KerasNetwork


class _OnTorch:
    @staticmethod
    def _adapter() -> type[Network]:
        from .torch._network import TorchNetwork

        return TorchNetwork

    def __getstate__(self) -> dict[str, Any]:
        """Store copies on the CPU, so that the pickle opens without a GPU."""
        state = super().__getstate__()
        assert isinstance(state, dict)
        if "model_" in state:
            nodes = state["node_models_"]
            state["model_"] = deepcopy(state["model_"]).cpu()
            state["node_models_"] = nodes and [deepcopy(model).cpu() for model in nodes]
        return state


@_documented(_OF_CLASSIFIERS)
@with_parameters
class DPSGDKerasClassifier(_OnKeras, NetworkClassifier):
    """Keras classifier trained by decentralized parallel SGD. Needs the ``tensorflow`` extra."""

    _: KW_ONLY
    optimizer: str = "auto"  # Scripts for release 0.1.0 chose their step_size for SGD.


@_documented(_OF_REGRESSORS)
class DPSGDKerasRegressor(_OnKeras, NetworkRegressor):
    """Keras regressor trained by decentralized parallel SGD. Needs the ``tensorflow`` extra."""


@_documented(_OF_CLASSIFIERS)
class DPSGDTorchClassifier(_OnTorch, NetworkClassifier):
    """PyTorch classifier trained by decentralized parallel SGD. Needs the ``torch`` extra."""


@_documented(_OF_REGRESSORS)
class DPSGDTorchRegressor(_OnTorch, NetworkRegressor):
    """PyTorch regressor trained by decentralized parallel SGD. Needs the ``torch`` extra."""
