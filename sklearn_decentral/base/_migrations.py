"""All that is needed to open what release 0.1.0 stored. Its tables never change."""

import inspect
import math
import sys
from collections.abc import Iterator, Mapping
from itertools import product, zip_longest
from types import ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from ._parameters import is_default

_PACKAGE = "sklearn_decentral"
# The private modules that its pickles name, and that have moved since.
_MOVED = """
    backends._ring decomposition._cp decomposition._dedicom decomposition._parafac2
    decomposition._tucker embedding._evaluation embedding._wordrank sgd._classifier sgd._columns
    sgd._keras sgd._keras_problem sgd._regressor
"""
_HELPERS = "Columns", "Network"  # They open as bare attributes, which ``upgrade_state`` reads.

_SWEEPS = {"n_components": 2, "tol": 1e-7, "init": "orthogonal", "nonnegative": False}
_STARTS = _SWEEPS | {"max_iter": 2000, "n_init": 1, "extrapolate": True}
_CP = {"max_iter": 1000, "loss": "squared_error", "alpha": 0, "unlisted": "zero"}
_TUCKER = {"max_iter": 500, "init": "hosvd", "max_error": None}
_GOSSIP = (
    dict.fromkeys(["step_size", "batch_size", "local_steps", "n_nodes"], "auto")
    | {"schedule": "linear", "topology": "ring", "algorithm": "dpsgd"}
    | {"compression": None, "shuffle": True}
)
_LINEAR = (
    _GOSSIP
    | {"penalty": "l2", "alpha": 1e-4, "l1_ratio": 0.15, "fit_intercept": True}
    | {"momentum": 0.8, "precondition": True, "tol": 3e-3, "max_iter": 5000}
)
_KERAS = {"build_model": None, "class_weight": None, "momentum": 0.9, "max_iter": 20}
_WORDRANK = (
    {"n_components": 100, "window": 15, "min_count": 5, "max_vocabulary": None, "tokenizer": None}
    | {"loss": "hinge", "rank_transform": "log", "rank_scale": 100, "rank_offset": "auto"}
    | {"xi": "sampled", "step_size": "auto", "max_iter": 22, "n_nodes": "auto"}
)
_DEFAULTS: dict[str, Mapping[str, Any]] = {
    "CPDecomposition": _STARTS | _CP | {"sample_shape": None},
    "TuckerDecomposition": _SWEEPS | _TUCKER | {"sample_shape": None},
    "PARAFAC2": _STARTS,
    "DEDICOM": _STARTS,
    "DPSGDClassifier": _LINEAR | {"loss": "log_loss", "class_weight": None},
    "DPSGDRegressor": _LINEAR | {"loss": "squared_error", "epsilon": 0.1},
    "DPSGDKerasClassifier": _GOSSIP | _KERAS,
    "WordRankEmbedding": _WORDRANK,
}

# What it always did, where there is a parameter now.
_IMPLIED = {"DPSGDKerasClassifier": {"optimizer": "sgd"}}


def released_parameters(kind: type, parameters: dict[str, Any]) -> Iterator[tuple[Any, Any]]:
    """Yield the parameters by which the same script may have named its checkpoint then.

    That name hashed every parameter. Each set comes with the old defaults that it assumes.
    """
    for ours in (base for base in kind.__mro__ if base.__name__ in _DEFAULTS):
        yield from _undo_changes(ours, parameters)


def _undo_changes(ours: type, parameters: dict[str, Any]) -> Iterator[tuple[Any, Any]]:
    old = {"warm_start": False, "random_state": None, **_DEFAULTS[ours.__name__]}
    left_out = [name for name, value in parameters.items() if is_default(ours, name, value)]
    known = {n: value for n, value in parameters.items() if n in old or n not in left_out}
    changed = [name for name in left_out if name in old and not is_default(ours, name, old[name])]
    for picks in product([False, True], repeat=len(changed)):  # A script may spell out a default.
        assumed = {name: old[name] for name, pick in zip(changed, picks, strict=True) if pick}
        yield known | assumed, assumed | _IMPLIED.get(ours.__name__, {})


def upgrade_state(kind: type, state: dict[str, Any]) -> dict[str, Any]:
    """Return a pickled estimator's attributes as this release has them."""
    parameters = inspect.signature(kind).parameters.values()
    if "vocabulary_" in state and "weighting" not in state:
        state = dict(state, weighting="count", whitening=0)
    state = {p.name: p.default for p in parameters if p.default is not p.empty} | state
    if "labels_" in state and "_labels" not in state:
        _upgrade_labels(state)
    if "weights_" in state and "alpha" in state:
        alpha = 0.0 if state["alpha"] == "auto" else state["alpha"]
        state = {"alpha_": alpha, "offset_": 0.0, "biases_": None} | state
    if "vocabulary_" in state:
        state.setdefault("_n_carried", 0)
    if "topology_" in state:
        state.setdefault("_feature_labels", ((), None))
    if isinstance(state.get("_columns"), SimpleNamespace):
        state["_stream"] = {"n_rows": state.pop("_columns").n_rows}
    if isinstance(state.get("_network"), SimpleNamespace):
        network = state.pop("_network")  # Its outputs are read as they were trained.
        state["_sample_shape"] = network.sample_shape
        state["_output_kind"] = "distribution" if network._sums_to_one else "logits"
    return state


def upgrade_training(state: dict[str, Any]) -> dict[str, Any]:
    """Return a checkpoint of gossip, which was a list of runs, as the last of them."""
    if "runs" not in state:
        return state
    last, n_epochs = state["runs"][-1], len(state["history"]["loss"])
    history = state["history"] | {"n_rounds": [last["n_rounds"] // n_epochs] * n_epochs}
    blank = dict.fromkeys(["converged", "has_ended", "best", "average", "nodes"], False)
    return state | blank | last | {"history": history}


def _upgrade_labels(state: dict[str, Any]) -> None:
    of_table = state.pop("_table_labels", ())
    pairs = zip_longest(state["labels_"], of_table)
    state["labels_"] = tuple(table if own is None else own for own, table in pairs)
    labels = list(state["labels_"])
    if "projections_" in state:
        labels[1] = state.pop("_row_labels", None)
        state.setdefault("_heights", np.array([len(P) for P in state["projections_"]]))
    was_table = "feature_names_in_" in state or any(t is not None for t in of_table)
    absent = math.nan if was_table and "relations_" not in state else 0
    state |= {"_labels": tuple(labels), "_absent": absent, "_unobserved": {}}


class _MovedModule(ModuleType):
    """Finds a class among the exports of the family that the module was in."""

    def __getattr__(self, name: str) -> Any:
        family = sys.modules.get(self.__name__.rpartition(".")[0])
        if name in getattr(family, "__all__", ()):
            return getattr(family, name)
        if name in _HELPERS:
            return SimpleNamespace
        raise AttributeError(name)


for _name in _MOVED.split():
    sys.modules[f"{_PACKAGE}.{_name}"] = _MovedModule(f"{_PACKAGE}.{_name}")
