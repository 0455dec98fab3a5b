"""Calling code that is written for ranks from a script that is none."""

import warnings
from collections.abc import Callable, Mapping
from contextlib import suppress
from copy import copy
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from sklearn import config_context, get_config

from ..backends import Backend, DaskBackend
from ..backends.dask._backend import this_rank
from ._collections import Events, is_collection, join, length, partition_alike
from ._shard import OwnSamples, Shard

_BY_SAMPLE = "X", "y", "sample_weight"


def on_cluster(
    backend: Backend, function: Callable[..., Any], arguments: Mapping[str, Any], **options: Any
) -> Any:
    """Return rank 0's ``function(**arguments)``. A Dask collection arrives as a ``Shard``."""
    if isinstance(arguments["X"], Shard):
        raise TypeError(
            "With backend='dask', pass the whole data or a Dask collection, not a Shard."
        )
    job = (backend if isinstance(backend, DaskBackend) else DaskBackend()).job()
    X = arguments["X"]
    columns = {name: arguments[name] for name in _BY_SAMPLE if _has_rows(arguments.get(name))}
    columns = columns if is_collection(X) else {}
    shared = {
        name: job.client.compute(value).result() if is_collection(value) else value
        for name, value in arguments.items()
        if name not in columns
    }
    call = _Call(function, list(columns), X.build if isinstance(X, Events) else None, get_config())

    def run(measure: bool) -> Any:
        cut = partition_alike(columns, job.client, measure=measure) if columns else {}
        pieces = [list(own) for own in zip(*cut.values(), strict=True)] or None
        return job.run(call, shared, pieces, returns_all=False, **options)[0]

    with suppress(_CutDifferentlyError):
        return run(measure=False)
    return run(measure=True)


def _has_rows(value: Any) -> bool:
    return value is not None and not np.isscalar(value)


class _CutDifferentlyError(ValueError):
    """Partitions of X and y that were taken to match do not."""


@dataclass
class _Call:
    function: Callable[..., Any]
    names: list[str]  # Of the arguments that come in partitions.
    build: Callable[[Any], Any] | None
    config: dict[str, Any]  # scikit-learn's, in the caller.

    def __call__(self, shared: dict[str, Any], parts: Any) -> Any:
        with config_context(**self.config):
            return self.function(**shared, **(self._join(parts) if parts else {}))

    def _join(self, parts: list[list[Any]]) -> dict[str, Any]:
        if any(len(set(map(length, pieces))) > 1 for pieces in parts):
            raise _CutDifferentlyError("X's partitions change their lengths between computations.")
        # Each piece is taken out of its list, which would keep it alive beside the joined copy.
        own = {name: join([pieces.pop(0) for pieces in parts]) for name in self.names}
        return own | {"X": OwnSamples(self.build(own["X"]) if self.build else own["X"])}


def warn_caller(warning: Warning) -> None:
    """Warn the user, who does not see a Dask worker's own warnings."""
    if rank := this_rank.get():
        rank.warnings.append(warning)
    else:
        warnings.warn(warning, skip_file_prefixes=(str(Path(__file__).parents[1]),))


def on_dask(estimator: Any) -> Any:
    """Return a copy that pools over the ranks of a Dask job, whichever backend has fitted it."""
    twin = copy(estimator)
    twin.backend = twin.backend if isinstance(twin.backend, DaskBackend) else "dask"
    return twin
