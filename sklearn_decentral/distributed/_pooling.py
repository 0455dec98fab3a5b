"""Results over all shards, which every rank gets alike."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy import ndarray

from ..backends import Backend, get_backend
from ..utils._labels import as_labels, factorize, find
from ._agreement import compare_data
from ._collections import is_collection
from ._communicator import Communicator
from ._shard import Shard, is_empty_shard, unwrap
from ._unite import unite_labels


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
    scorer: Any, estimator: Any, backend: Any, X: Shard, y: Any, sample_weight: Any = None
) -> Any:
    """Apply any of scikit-learn's scorers to the predictions for all shards."""
    with pooling(backend) as comm:
        y, weights = gather(comm, lambda: y), gather(comm, lambda: sample_weight)
        if y is None:
            comm.refuse(
                ValueError("There is nothing to score: y is None, or all shards are empty.")
            )
        options = {} if weights is None else {"sample_weight": weights}
        try:
            return scorer(_Gathering(estimator, comm), X, y, **options)
        except Exception as error:  # All ranks have the same numbers, and fail alike.
            comm.refuse(error)


class _Gathering:
    """Stands for an estimator, and predicts for the samples of all ranks."""

    def __init__(self, estimator: Any, comm: Communicator) -> None:
        self._estimator, self._comm = estimator, comm

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._estimator, name)
        if not name.startswith(("predict", "decision_function")):
            return found

        def method(X: Shard) -> Any:
            return gather(self._comm, lambda: None if is_empty_shard(X) else unwrap(found(X.data)))

        method.__name__ = name  # Scorers tell by it what they have called.
        return method
