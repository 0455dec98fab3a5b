"""What a fit notes about its inputs, and how later ones are made to match."""

from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy import ndarray

from ...base import Attributes
from ...distributed import Communicator, unwrap
from .._features import agree_on_features, align_features
from ._samples import Samples, as_given, by_name, for_each


def agree_on_shape(shape: Any, n_rows: int, holders: Communicator, what: str) -> Any:
    """Return that of a row in the shards that have rows, since an empty one may not know it."""
    shards = holders.share([n_rows, str(shape), list(by_name(shape).items())])
    filled = {rank: shard for rank, shard in enumerate(shards) if shard[0]} or {0: shards[0]}
    holders.require_same(what, {r: {"the shape of a sample": s[1]} for r, s in filled.items()})
    return as_given({name: tuple(sizes) for name, sizes in filled[min(filled)][2]})


def agree_on_inputs(samples: Samples, holders: Communicator) -> Samples:
    """Give an empty shard the form of the others."""
    shape = agree_on_shape(samples.sample_shape, len(samples), holders, "inputs")
    if shape == samples.sample_shape:
        return samples
    return Samples(for_each(by_name(shape), lambda sizes: np.empty((0, *sizes), np.float32)))


def describe_inputs(X: Any, samples: Samples, holders: Communicator, fitted: Any) -> Attributes:
    """Return the shapes and types of all shards' inputs, and the labels of those in a dict.

    ``fitted`` is the estimator, if this fit continues its model, and otherwise None.
    """
    own = [values.dtype.kind if len(samples) else "" for values in samples.inputs.values()]
    shards = holders.share(own)
    kinds = {name: {s[i] for s in shards} - {""} for i, name in enumerate(samples.inputs)}
    tables = {}
    for name, values in samples.inputs.items():
        if name is not None and len(values.shape) > 1:
            table = unwrap(X)[name] if isinstance(values, ndarray) and len(values) else None
            blank = np.broadcast_to(np.float32(0), values.shape)  # Only its labels are wanted.
            tables[name] = agree_on_features(
                table, blank, holders, fitted and _table(fitted, name)
            )[1]
    return {
        "_sample_shape": samples.sample_shape,
        "_integers": tuple(name for name, some in kinds.items() if "f" not in some),
        "_booleans": tuple(name for name, some in kinds.items() if some == {"b"}),
        "_tables": tables,
    }


def align(fitted: Any, X: Any, samples: Samples, what: str) -> Samples:
    """Check the shapes of the ``samples`` read from X, and order their columns as in ``fit``."""
    if not len(samples):
        return samples
    if samples.sample_shape != fitted._sample_shape:
        raise ValueError(
            f"{what} has samples of shape {samples.sample_shape}, but the model was fitted to "
            f"samples of shape {fitted._sample_shape}."
        )
    inputs = dict(samples.inputs)
    for name, values in inputs.items():
        if isinstance(values, ndarray) and values.ndim > 1:
            known = fitted if name is None else _table(fitted, name)
            inputs[name] = align_features(known, by_name(unwrap(X))[name], values)
    return Samples(inputs)


def _table(fitted: Any, name: str) -> SimpleNamespace:
    """Stand in for an estimator that was fitted to this input alone."""
    return SimpleNamespace(**fitted._tables[name])
