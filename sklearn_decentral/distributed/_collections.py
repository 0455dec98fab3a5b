"""Dask's arrays, frames and bags: their partitions, and lazy functions of them."""

import math
from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, replace
from functools import partial, wraps
from itertools import chain, pairwise
from typing import Any

import numpy as np
import scipy.sparse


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
    return X.to_delayed()


def partitions_like(X: Any, y: Any, client: Any) -> list[Any]:
    """Cut targets or weights, which may be local, as X is cut."""
    import dask

    ours, known = partitions(X), _known_lengths(X)
    may_match = is_collection(y) and (not known or _known_lengths(y) in (None, known))
    if may_match and len(theirs := partitions(y)) == len(ours):
        return theirs
    lengths = known or client.gather(client.compute([dask.delayed(_length)(own) for own in ours]))
    y = client.compute(y).result() if is_collection(y) else y
    if len(y) != sum(lengths):
        raise ValueError(f"X has {sum(lengths)} samples, but its targets or weights {len(y)}.")
    rows = getattr(y, "iloc", y)
    cuts = pairwise(np.cumsum([0, *lengths]).tolist())
    return [dask.delayed(rows[start:stop], traverse=False) for start, stop in cuts]


def join(parts: list[Any]) -> Any:
    """Put partitions end to end."""
    first = parts[0]
    if not hasattr(first, "shape"):
        return list(chain.from_iterable(parts))
    if len(parts) == 1:
        return first
    if hasattr(first, "iloc"):
        import pandas as pd

        return pd.concat(parts)
    return (
        scipy.sparse.vstack(parts, "csr") if scipy.sparse.issparse(first) else np.concatenate(parts)
    )


def map_partitions(function: Callable[[Any], Any], X: Any, like: Any) -> Any:
    """Return a lazy array or frame of results. ``like`` is such a result, without rows."""
    import dask
    import dask.array

    once = dask.delayed(partial(_apply, function, like), traverse=False, pure=False)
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


def _length(part: Any) -> int:
    return part.shape[0] if hasattr(part, "shape") else len(part)


def _call(function: Callable[[Any], Any], part: Any) -> Any:
    return function(part)


def _by_name(estimator: Any, name: str, X: Any) -> Any:
    return getattr(estimator, name)(X)


def _apply(function: Callable[[Any], Any], like: Any, part: Any) -> Any:
    part = part if hasattr(part, "shape") else list(part)
    return function(part) if _length(part) else like
