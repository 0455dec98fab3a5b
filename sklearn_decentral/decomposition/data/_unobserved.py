"""The indices at which a fit saw no cell, where a model's numbers mean nothing."""

from collections.abc import Iterable

import numpy as np
from numpy import ndarray

from ...tensor import SparseTensor
from ...tensor._convert import Tensor, as_dense
from ...tensor.blocks._sparse import SparseBlock
from ._data import Data

# For one mode, or several taken together, True where every cell is missing. Most modes have none.
Masks = dict[tuple[int, ...], ndarray]


def find_unobserved(data: Data, joint: Iterable[int] = ()) -> Masks:
    """Look along each mode, and along the ``joint`` modes together."""
    observed, partition = data.observed, data.partition
    if observed is None:
        return {}
    modes = range(len(partition.shape))
    groups = dict.fromkeys(group for group in [*((m,) for m in modes), tuple(joint)] if group)
    seen = [np.zeros([partition.shape[m] for m in group], np.int64) for group in groups]
    for group, whole in zip(groups, seen, strict=True):
        held = whole[tuple(map(partition.rows, group))]
        if isinstance(observed, SparseBlock):
            indices = observed.indices()
            held[tuple(indices[m] for m in group)] = 1
        else:
            held[...] = observed.values.any(axis=tuple(m for m in modes if m not in group))
    unseen = partition.comm.sum(np.concatenate([whole.ravel() for whole in seen])) == 0
    masks = np.split(unseen, np.cumsum([whole.size for whole in seen])[:-1])
    triples = zip(groups, masks, seen, strict=True)
    return {group: mask.reshape(whole.shape) for group, mask, whole in triples if mask.any()}


def is_unobserved(masks: Masks, coords: ndarray) -> ndarray:
    """Tell which cells have such an index."""
    found = np.zeros(coords.shape[1], bool)
    for modes, mask in masks.items():
        found |= mask[tuple(coords[mode] for mode in modes)]
    return found


def blank(masks: Masks, cells: ndarray) -> ndarray:
    """Write NaN at those indices of a dense tensor."""
    for modes, mask in masks.items():
        np.moveaxis(cells, modes, range(len(modes)))[mask] = np.nan
    return cells


def leave_out(masks: Masks, X: Tensor, *, rows_are_zero: bool = False) -> Tensor:
    """Keep new data's cells at those indices from its loadings.

    Only an array can have gaps. ``rows_are_zero`` says that the factors ignore those cells anyway.
    """
    if not masks:
        return X
    if isinstance(X, SparseTensor) and rows_are_zero:
        kept = ~is_unobserved(masks, X.coords)
        return SparseTensor(X.coords[:, kept], X.values[kept], X.shape)
    return blank(masks, as_dense(X).copy())
