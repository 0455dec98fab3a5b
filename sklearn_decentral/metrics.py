"""Whether a decomposition can be believed, and how long gossip would take on a network."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.pipeline import Pipeline

from .decomposition import Decomposition, NamedFactors
from .distributed import Shard
from .utils._checks import check_real

__all__ = ["core_consistency", "factor_match_score", "time_to_loss_scorer"]


def core_consistency(model: Decomposition, X: Any) -> float:
    """Return the core consistency of a CP model, in percent (Bro and Kiers, 2003).

    It compares the best Tucker core for the model's factors, with the weights in mode 0, to the
    diagonal of ones that CP assumes. It is near 100 if the components do not interact, and low,
    often far below 0, if there are too many. Missing cells are skipped.

    Parameters
    ----------
    model : fitted CPDecomposition
    X : the whole tensor that it was fitted to

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_decentral import CPDecomposition
    >>> X = np.einsum("ir,jr,kr->ijk", *np.random.default_rng(0).normal(size=(3, 6, 2)))
    >>> round(core_consistency(CPDecomposition(2, random_state=0).fit(X), X))
    100
    """
    if isinstance(X, Shard):
        raise TypeError("core_consistency needs the whole tensor, not a Shard.")
    if not isinstance(model, Decomposition) or math.isnan(percent := model.core_consistency(X)):
        raise TypeError(f"model must be a fitted CPDecomposition, got {type(model).__name__}.")
    return percent


def factor_match_score(a: Any, b: Any, *, use_weights: bool = True) -> float:
    """Return how alike two models' components are, from 0 to 1, in any order, sign or scaling.

    Two components score the product over the modes of their absolute cosines. Components are
    paired so that the mean score is highest; spare ones of the larger model are left out.

    Parameters
    ----------
    a, b : fitted CPDecomposition, PARAFAC2 or DEDICOM; or the factors of a CP model
        Factors may be a list, ``(weights, factors)``, or a model of tensorly or pyttb. Modes with
        names or labels in both models are aligned by them; a factor's labels are its index.
    use_weights : bool, default=True
        Also multiply by the smaller weight divided by the larger.

    Examples
    --------
    >>> import numpy as np
    >>> factors = [np.eye(2), np.ones((3, 2))]
    >>> round(factor_match_score(factors, [-factor[:, ::-1] for factor in factors]), 9)
    1.0
    """
    return _named_factors(a).match(_named_factors(b), use_weights)


def _named_factors(model: Any) -> NamedFactors:
    if isinstance(model, Decomposition):
        return model.named_factors()
    if isinstance(model, BaseEstimator):
        raise TypeError(f"{type(model).__name__} has no separate components to match.")
    return NamedFactors.read(model)


def time_to_loss_scorer(loss: float, *, latency: float, bandwidth: float) -> Callable[..., float]:
    """Return a scorer for searches over the topology, algorithm or step size of D-PSGD.

    The score is minus the seconds that a fit would have spent on the network until its training
    loss fell to ``loss``, if each node had its own host; minus infinity if it never did. A hop
    takes the latency, and the busiest node's bytes take their time. Each epoch adds an allreduce.

    Parameters
    ----------
    loss : float
        In the units of ``history_["loss"]``.
    latency : float
        One way, in seconds.
    bandwidth : float
        In bits a second.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn_decentral import DPSGDClassifier
    >>> X, y = load_iris(return_X_y=True)
    >>> scorer = time_to_loss_scorer(0.2, latency=0.005, bandwidth=1e6)
    >>> -1 < scorer(DPSGDClassifier(random_state=0).fit(X, y), X, y) < 0
    True
    """
    check_real("loss", loss)
    check_real("latency", latency)
    check_real("bandwidth", bandwidth, positive=True)
    return partial(_score_time_to_loss, loss=loss, latency=latency, bandwidth=bandwidth)


def _score_time_to_loss(
    model: Any, *_: Any, loss: float, latency: float, bandwidth: float, **__: Any
) -> float:
    while isinstance(model, Pipeline):
        model = model[-1]
    if "n_rounds" not in (history := getattr(model, "history_", {})):
        raise TypeError(f"Only a fitted D-PSGD estimator has a time to a loss, not {model!r}.")
    n_nodes = model.n_nodes_
    around = 2 * (n_nodes - 1)  # The hops of an allreduce.
    hops = min({"allreduce": around, "parameter-server": 2}.get(model.algorithm, 1), around)
    weights = (
        [model.coef_, model.intercept_] if hasattr(model, "coef_") else model.model_.get_weights()
    )
    n_bytes = np.maximum(history["bytes_sent"], history["bytes_received"])
    n_bytes = n_bytes + around / n_nodes * sum(array.nbytes for array in weights)
    seconds = np.cumsum((hops * history["n_rounds"] + around) * latency + 8 * n_bytes / bandwidth)
    return -float(seconds[history["loss"] <= loss].min(initial=math.inf))
