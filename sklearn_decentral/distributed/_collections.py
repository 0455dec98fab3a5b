"""Dask's arrays, frames and bags: their partitions, and lazy functions of them."""

import math
from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, replace
from functools import partial, wraps
from itertools import chain, pairwise
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import scipy.sparse
from sklearn import config_context, get_config


@dataclass(frozen=True, repr=False)
class Events:
    """A sparse tensor that is still a Dask frame of events. Each rank builds its own part."""

    frame: Any
    samples: str  # The column of mode 0.
    build: Callable[[Any], Any]

    def by_sample(self) -> "Events":
        """Bring each sample's events into one partition."""
        return replace(self, frame=self.frame.shuffle(self.samples, shuffle_method="tasks"))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        raise TypeError("This tensor is on a Dask cluster. Fit it with backend='dask'.")

    def __repr__(self) -> str:
        return f"<SparseTensor of the events in {self.frame.npartitions} Dask partitions>"


def is_collection(X: Any) -> bool:
    """Tell a Dask array, frame or bag, without importing Dask."""
    return isinstance(X, Events) or (hasattr(type(X), "to_delayed") and hasattr(X, "npartitions"))


def partitions(X: Any) -> list[Any]:
    """Return the delayed runs of whole samples."""
    X = X.frame if isinstance(X, Events) else X
    if hasattr(type(X), "chunks"):
        X = X.rechunk(dict.fromkeys(range(1, X.ndim), -1)) if X.npartitions > X.numblocks[0] else X
        return list(X.to_delayed(optimize_graph=False).ravel())
    # Simplified, a frame reads only the columns it needs. A full optimization would also merge
    # files and fuse tasks, differently for X and y, whose partitions would then no longer match.
    return (X.simplify() if hasattr(type(X), "divisions") else X).to_delayed(optimize_graph=False)


def partition_alike(columns: dict[str, Any], client: Any, *, measure: bool) -> dict[str, list[Any]]:
    """Cut targets and weights, which may be local, as ``columns["X"]`` is cut.

    Measuring a partition computes it. So without ``measure``, collections with as many partitions
    as X are taken to match it unless they are known not to, and the ranks have to check.
    """
    cut = {name: _cut(own) for name, own in columns.items()}
    X = cut.pop("X")
    return {"X": X.parts} | {
        name: own.parts
        if own.may_match(X) and not measure
        else own.recut(X.measure(client), client)
        for name, own in cut.items()
    }


@dataclass
class _Cut:
    """Partitions, with their lengths once those are known."""

    parts: list[Any]
    lengths: list[int] | None
    is_local: bool = False  # Then there is one part, which is not delayed.

    def may_match(self, other: "_Cut") -> bool:
        if self.is_local or len(self.parts) != len(other.parts):
            return False
        return not (self.lengths and other.lengths) or self.lengths == other.lengths

    def measure(self, client: Any) -> list[int]:
        import dask

        if self.lengths is None:
            tasks = [dask.delayed(length)(part) for part in self.parts]
            self.lengths = client.gather(client.compute(tasks, optimize_graph=False))
        return self.lengths

    def recut(self, lengths: list[int], client: Any) -> list[Any]:
        """Return delayed partitions of other lengths. A collection stays on the cluster."""
        import dask

        starts, cuts = np.cumsum([0, *self.measure(client)]), np.cumsum([0, *lengths])
        if starts[-1] != cuts[-1]:
            raise ValueError(f"X has {cuts[-1]} samples, but its targets or weights {starts[-1]}.")
        recut = []
        for start, stop in pairwise(cuts.tolist()):
            first = int(starts[1:-1].searchsorted(start, "right"))
            parts = self.parts[first : max(first + 1, starts.searchsorted(stop))]
            rows = start - int(starts[first]), stop - int(starts[first])
            recut.append(
                dask.delayed(_take(parts, *rows), traverse=False)
                if self.is_local
                else dask.delayed(_take)(parts, *rows)
            )
        return recut


def _cut(X: Any) -> _Cut:
    if is_collection(X):
        return _Cut(partitions(X), _known_lengths(X))
    return _Cut([X if hasattr(X, "shape") else np.asarray(X)], [len(X)], is_local=True)


def _take(parts: list[Any], start: int, stop: int) -> Any:
    whole = join(list(parts))
    return getattr(whole, "iloc", whole)[start:stop]


def join(parts: list[Any]) -> Any:
    """Put partitions end to end. The list is used up, so that each is freed once it is copied."""
    if not hasattr(parts[0], "shape"):
        return list(chain.from_iterable(parts))
    if len(parts) == 1:
        return parts.pop()
    if hasattr(parts[0], "iloc"):
        import pandas as pd

        return pd.concat(parts)
    if scipy.sparse.issparse(parts[0]):
        return scipy.sparse.vstack(parts, "csr")
    if any(isinstance(part, np.ma.MaskedArray) for part in parts):
        return np.ma.concatenate(parts)
    if {type(part) for part in parts} != {np.ndarray} or len({p.shape[1:] for p in parts}) > 1:
        return np.concatenate(parts)
    stop = sum(map(len, parts))
    whole = np.empty((stop, *parts[0].shape[1:]), np.result_type(*{part.dtype for part in parts}))
    while parts:
        start = stop - len(parts[-1])
        whole[start:stop], stop = parts.pop(), start
    return whole


def length(part: Any) -> int:
    """Count a partition's samples."""
    return part.shape[0] if hasattr(part, "shape") else len(part)


def map_partitions(function: Callable[[Any], Any], X: Any, like: Any) -> Any:
    """Return a lazy array or frame of results. ``like`` is such a result, without rows."""
    import dask
    import dask.array

    if nw.dependencies.is_polars_dataframe(like):
        raise TypeError("Dask has no frames of polars. Call set_output(transform='pandas').")
    apply = partial(_apply, function, like, get_config())
    once = dask.delayed(apply, traverse=False, pure=False)
    tasks = [dask.delayed(_call)(once, own) for own in partitions(X)]
    if hasattr(like, "iloc"):
        import dask.dataframe

        return dask.dataframe.from_delayed(tasks, like, verify_meta=False)
    pairs = zip(tasks, _known_lengths(X) or [math.nan] * len(tasks), strict=True)
    return dask.array.concatenate(
        [dask.array.from_delayed(task, (n, *like.shape[1:]), meta=like) for task, n in pairs]
    )


def lazy_on_collections[Method: Callable[..., Any]](method: Method) -> Method:
    """Let a method that works sample by sample take a Dask collection."""

    @wraps(method)
    def lazy(self: Any, X: Any) -> Any:
        if not is_collection(X):
            return method(self, X)
        function = partial(_by_name, copy(self), method.__name__)  # A later fit must not change it.
        if isinstance(X, Events):
            return _map_events(function, X, self.get_feature_names_out())
        example = function(_example(X))
        return map_partitions(function, X, getattr(example, "iloc", example)[:0])

    return lazy  # type: ignore[return-value]


def _map_events(function: Callable[[Any], Any], X: Events, columns: np.ndarray) -> Any:
    """The samples come in no order, so the result is a frame with their labels as its index."""
    import pandas as pd

    index = pd.Index([], X.frame.dtypes[X.samples], name=X.samples)
    like = pd.DataFrame(np.empty((0, len(columns))), index, columns)
    return map_partitions(partial(_label_rows, function, X.build, like), X.by_sample(), like)


def _label_rows(function: Any, build: Any, like: Any, events: Any) -> Any:
    rows = type(like)(np.asarray(function(tensor := build(events))), tensor.labels[0], like.columns)
    return rows.rename_axis(like.index.name)


def _example(X: Any) -> Any:
    """Make up samples of the right form, so that nothing has to be computed."""
    if hasattr(type(X), "chunks"):
        return np.full((2, *X.shape[1:]), "a" if X.dtype.kind in "OU" else 1, X.dtype)
    if hasattr(X, "divisions"):
        from dask.dataframe.utils import make_meta, meta_nonempty

        example = meta_nonempty(make_meta(X))
        return example.iloc[[0, 0]].reset_index(drop=True)
    return ["a"]


def _known_lengths(X: Any) -> list[Any] | None:
    lengths = list(X.chunks[0]) if hasattr(type(X), "chunks") else [math.nan]
    return None if np.isnan(lengths).any() else lengths


def _call(function: Callable[[Any], Any], part: Any) -> Any:
    return function(part)


def _by_name(estimator: Any, name: str, X: Any) -> Any:
    return getattr(estimator, name)(X)


def _apply(function: Callable[[Any], Any], like: Any, config: Any, part: Any) -> Any:
    """``config`` is scikit-learn's in the caller, which the workers know nothing of."""
    part = part if hasattr(part, "shape") else list(part)
    if not length(part):
        return like
    container = "pandas" if hasattr(like, "iloc") else "default"
    with config_context(**config | {"transform_output": container}):
        return function(part)
