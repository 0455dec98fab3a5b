"""Calling code that is written for ranks from a script that is none."""

from collections.abc import Callable, Mapping
from copy import copy
from dataclasses import dataclass
from typing import Any

from ..backends import Backend, DaskBackend
from ._collections import Events, is_collection, join, partitions, partitions_like
from ._shard import Shard


def on_cluster(
    backend: Backend, function: Callable[..., Any], arguments: Mapping[str, Any], **options: Any
) -> Any:
    """Return rank 0's ``function(**arguments)``. A Dask collection arrives as a ``Shard``."""
    if isinstance(arguments["X"], Shard):
        raise TypeError(
            "With backend='dask', pass the whole data or a Dask collection, not a Shard."
        )
    job = (backend if isinstance(backend, DaskBackend) else DaskBackend()).job()
    X, columns = arguments["X"], {}
    if is_collection(X):
        columns["X"] = partitions(X)
        for name in ("y", "sample_weight"):
            if arguments.get(name) is not None:
                columns[name] = partitions_like(X, arguments[name], job.client)
    shared = {
        name: job.client.compute(value).result() if is_collection(value) else value
        for name, value in arguments.items()
        if name not in columns
    }
    call = _Call(function, list(columns), X.build if isinstance(X, Events) else None)
    pieces = [list(own) for own in zip(*columns.values(), strict=True)] or None
    return job.run(call, shared, pieces, returns_all=False, **options)[0]


@dataclass
class _Call:
    function: Callable[..., Any]
    names: list[str]  # Of the arguments that come in partitions.
    build: Callable[[Any], Any] | None

    def __call__(self, shared: dict[str, Any], parts: Any) -> Any:
        own = {name: join([pieces[n] for pieces in parts]) for n, name in enumerate(self.names)}
        if own:
            own["X"] = Shard(self.build(own["X"]) if self.build else own["X"])
        return self.function(**shared, **own)


def on_dask(estimator: Any) -> Any:
    """Return a copy that pools over the ranks of a Dask job, whichever backend has fitted it."""
    twin = copy(estimator)
    twin.backend = twin.backend if isinstance(twin.backend, DaskBackend) else "dask"
    return twin
