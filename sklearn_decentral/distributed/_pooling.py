"""Results over all shards, which every rank gets alike."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
from numpy import ndarray
from sklearn.metrics import get_scorer, mean_squared_error

from ..backends import Backend, get_backend
from ..utils._labels import as_labels, factorize, find
from ._agreement import compare_data
from ._collections import is_collection
from ._communicator import Communicator
from ._shard import Shard, is_empty_shard, unwrap
from ._unite import unite_labels

# Scores that are a mean over the samples, so that a mean over the shards gives them.
_MEANS = "accuracy", "neg_mean_absolute_error", "neg_mean_squared_error"


@contextmanager
def pooling(backend: str | Backend) -> Iterator[Communicator]:
    """Hold a backend, and refuse one that would leave each of several shards to itself."""
    with Communicator.assemble(get_backend(backend)) as comm:
        if comm.size == 1:
            compare_data(comm, [], sharded=True)
        yield comm


def gather(comm: Communicator, compute: Callable[[], Any]) -> ndarray | None:
    """Put end to end what each rank computes, such as its targets. None adds nothing."""
    with comm.together() as forms:
        own = compute()
        own = None if own is None else np.asarray(own.compute() if is_collection(own) else own)
        forms.own = [own.dtype.str, own.shape[1:]] if own is not None and len(own) else None
    if not (filled := {rank: form for rank, form in enumerate(forms.all) if form}):
        return None
    comm.require_same(
        "shards", {rank: {"shape of a row": form[1]} for rank, form in filled.items()}
    )
    dtypes, shape = [np.dtype(form[0]) for form in filled.values()], filled[min(filled)][1]
    own = own if comm.rank in filled else np.empty((0, *shape), dtypes[0])
    assert own is not None
    if comm.size == 1 or all(dtype.kind in "biuf" for dtype in dtypes):
        return comm.concatenate(np.ascontiguousarray(own, np.result_type(*dtypes)))
    with comm.together():
        distinct, codes = factorize(as_labels(own.ravel()))
    labels = unite_labels(comm, distinct, "The labels")
    return labels[comm.concatenate(find(distinct, labels)[codes].astype(np.int64))].reshape(
        -1, *shape
    )


def pooled_score(
    scoring: Any, estimator: Any, backend: Any, X: Shard, y: Any, sample_weight: Any = None
) -> Any:
    """Apply a scorer, or the one that ``scoring`` names, to the predictions for all shards."""
    if scoring in (*_MEANS, "r2"):
        with pooling(backend) as comm:
            return _score_by_sums(comm, scoring, estimator, X, y, sample_weight)
    with pooling(backend) as comm:
        all_y, weights = gather(comm, lambda: y), gather(comm, lambda: sample_weight)
    options = {} if weights is None else {"sample_weight": weights}
    return get_scorer(scoring)(_Gathering(estimator, backend, y), X, all_y, **options)


def _score_by_sums(
    comm: Communicator, name: str, estimator: Any, X: Shard, y: Any, weights: Any
) -> float:
    """Only a few numbers travel, however many samples there are."""
    with comm.together() as shards:
        if not is_empty_shard(X) and (weights is None or np.any(weights)):
            if y is None:
                raise ValueError("There is nothing to score: y is None.")
            total = float(len(y) if weights is None else np.sum(weights))
            if name == "r2":
                shards.own = total, _moments(y, estimator.predict(X.data), weights)
            else:
                shards.own = total, get_scorer(name)(estimator, X.data, y, sample_weight=weights)
    if not any(shards.all):
        comm.refuse(ValueError("There is nothing to score: no shard has a sample with a weight."))
    totals, values = map(np.array, zip(*filter(None, shards.all), strict=True))
    average = partial(np.average, axis=0, weights=totals)
    if name != "r2":
        return float(average(values))
    errors, means, variances = values.swapaxes(0, 1)
    means = means - means[0]  # So that constant targets keep a variance of exactly 0.
    error, variance = average(errors), average(variances + (means - average(means)) ** 2)
    unexplained = np.divide(error, variance, out=np.sign(error), where=variance > 0)
    return float(np.mean(1 - unexplained))


def _moments(y: Any, predictions: Any, weights: Any) -> list[list[float]]:
    """Return each output's mean squared error, and its targets' mean and variance."""
    error = mean_squared_error(y, predictions, sample_weight=weights, multioutput="raw_values")
    y = np.asarray(y, float).reshape(len(y), -1)
    mean = y[0] + np.average(y - y[0], axis=0, weights=weights)
    return np.array([error, mean, np.average((y - mean) ** 2, axis=0, weights=weights)]).tolist()


class _Gathering:
    """Stands for an estimator, and predicts for the samples of all ranks."""

    def __init__(self, estimator: Any, backend: Any, own_y: Any) -> None:
        self._estimator, self._backend, self._own_y = estimator, backend, own_y

    def score(self, X: Shard, y: Any = None) -> float:
        """It pools by itself, so it needs this rank's targets, where a scorer passes all."""
        return self._estimator.score(X, self._own_y)

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._estimator, name)
        if not name.startswith(("predict", "decision_function")):
            return found

        def method(X: Shard) -> Any:
            with pooling(self._backend) as comm:
                return gather(comm, lambda: None if is_empty_shard(X) else unwrap(found(X.data)))

        method.__name__ = name  # Scorers tell by it what they have called.
        return method
