"""Whether a decomposition can be believed, and how long gossip would take on a network."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.pipeline import Pipeline

from .backends import Backend
from .decomposition import Decomposition, NamedFactors
from .distributed import Shard, gather, pooling, unwrap
from .utils._checks import check_real
from .utils._labels import as_index

__all__ = [
    "core_consistency",
    "factor_match_score",
    "leverage",
    "pooled",
    "residuals",
    "time_to_loss_scorer",
]


def core_consistency(model: Decomposition, X: Any) -> float:
    """Return the core consistency of a CP model, in percent (Bro and Kiers, 2003).

    It compares the best Tucker core for the model's factors, with the weights in mode 0, to the
    diagonal of ones that CP assumes. It is near 100 if the components do not interact, and low,
    often far below 0, if there are too many. Missing cells are skipped. It is NaN for a matrix and
    for other losses than the squared error, where it means nothing.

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
    return _decomposition(model).core_consistency(X)


def residuals(model: Any, X: Any, mode: int | str = 0, *, normalize: bool = False) -> Any:
    """Return the squared error at each index of a mode; for another loss, the deviance.

    Missing cells are skipped, and an index with no other has NaN. Nothing is densified.

    Parameters
    ----------
    model : fitted decomposition, or a pipeline that ends in one
    X : the fitted tensor, or new samples
        New samples get their best loadings, as in ``transform``.
    mode : int or str, default=0
    normalize : bool, default=False
        Divide by the sum, as TLViz does.

    Returns
    -------
    ndarray, or a pandas Series if the mode has labels

    Examples
    --------
    >>> from sklearn_decentral import CPDecomposition
    >>> X = [[3, 0], [4, 0], [0, 2]]
    >>> residuals(CPDecomposition(1, random_state=0).fit(X), X).round(4)
    array([0., 0., 4.])
    """
    if isinstance(model, Pipeline):
        return residuals(
            model[-1], model[:-1].transform(X) if len(model) > 1 else X, mode, normalize=normalize
        )
    sums, labels = _decomposition(model).residuals(X, mode)
    return _by_label(
        sums / (np.nansum(sums) or 1) if normalize else sums, labels, model, mode, "residual"
    )


def leverage(model: Any, mode: int | str = 0) -> Any:
    """Return how much each index of a mode determines its own fit, from 0 to 1.

    This is the diagonal of the projection on the mode's factor, and sums to its rank. Near 1, an
    index has a component to itself.

    Parameters
    ----------
    model : fitted decomposition, or a pipeline that ends in one
    mode : int or str, default=0

    Returns
    -------
    ndarray, or a pandas Series if the mode has labels

    Examples
    --------
    >>> from sklearn_decentral import CPDecomposition
    >>> leverage(CPDecomposition(1, random_state=0).fit([[3, 3], [4, 4]])).round(4)
    array([0.36, 0.64])
    """
    model = _decomposition(model[-1] if isinstance(model, Pipeline) else model)
    named = model.named_factors()
    mode = named.find(mode)
    return _by_label(named.leverage(mode), model.labels_[mode], model, mode, "leverage")


def _decomposition(model: Any) -> Decomposition:
    if not isinstance(model, Decomposition):
        raise TypeError(f"model must be a fitted decomposition, got {type(model).__name__}.")
    return model


def _by_label(values: np.ndarray, labels: Any, model: Any, mode: int | str, name: str) -> Any:
    if labels is None:
        return values
    import pandas as pd

    names = model.mode_names_
    index = as_index(labels, names and (mode if mode in names else names[mode]))
    return pd.Series(values, index, name=name)


def factor_match_score(
    a: Any, b: Any, *, use_weights: bool = True, skip_mode: int | str | None = None
) -> float:
    """Return how alike two models' components are, from 0 to 1, in any order, sign or scaling.

    Two components score the product over the modes of their absolute cosines. Components are
    paired so that the mean score is highest; spare ones of the larger model are left out.

    Parameters
    ----------
    a, b : fitted CPDecomposition, PARAFAC2 or DEDICOM; or the factors of a CP model
        Factors may be a list, ``(weights, factors)``, or a model of tensorly or pyttb. Modes with
        names or labels in both models are aligned by them; a factor's labels are its index.
    use_weights : bool, default=True
        Also multiply by the smaller weight divided by the larger, unless a mode is left out.
    skip_mode : int or str, default=None
        A mode to leave out. Mode 0 is left out anyway if its labels or its length show that the
        models have different samples; pass 0 for equally many samples without labels.

    Examples
    --------
    >>> import numpy as np
    >>> factors = [np.eye(2), np.ones((3, 2))]
    >>> round(factor_match_score(factors, [-factor[:, ::-1] for factor in factors]), 9)
    1.0
    """
    ours, theirs = _named_factors(a), _named_factors(b)
    return ours.match(theirs, use_weights, None if skip_mode is None else ours.find(skip_mode))


def _named_factors(model: Any) -> NamedFactors:
    model = model[-1] if isinstance(model, Pipeline) else model
    if isinstance(model, Decomposition):
        return model.named_factors()
    if isinstance(model, BaseEstimator):
        raise TypeError(f"{type(model).__name__} has no separate components to match.")
    return NamedFactors.read(model)


def pooled(metric: Callable[..., Any], *, backend: str | Backend) -> Callable[..., Any]:
    """Return a metric over all shards, with the same result on every rank.

    The ranks gather the targets, predictions and any ``sample_weight``, so any metric is exact,
    such as the area under the ROC curve. Each rank passes its own; with Dask, pass collections.

    Parameters
    ----------
    metric : callable
        A function of ``y_true`` and ``y_pred``, as in ``sklearn.metrics``.
    backend : str or Backend

    Examples
    --------
    >>> from sklearn.metrics import f1_score
    >>> pooled(f1_score, backend="serial")([0, 1, 1, 0], [0, 1, 0, 1], average="binary")
    0.5
    """
    return partial(_pool_metric, metric, backend)


def _pool_metric(metric: Any, backend: Any, y_true: Any, y_pred: Any, **options: Any) -> Any:
    given = y_true, y_pred, options.pop("sample_weight", None)
    with pooling(backend) as comm:
        y_true, y_pred, weights = [gather(comm, partial(unwrap, own)) for own in given]
    return metric(
        y_true, y_pred, **options, **({} if weights is None else {"sample_weight": weights})
    )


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
