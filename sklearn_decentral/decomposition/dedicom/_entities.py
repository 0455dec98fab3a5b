"""DEDICOM's last two modes, which hold the same entities."""

from dataclasses import replace

import numpy as np
from numpy import ndarray

from ...compute._threads import split_evenly
from ...distributed import Communicator
from ...tensor._convert import as_dense, from_dense
from ...tensor._labelled import Labelled
from ...utils._labels import Labels, has_repeats, same_labels, sorted_union
from ..data._held_tensor import HeldTensor
from ..data._shards import pool_shards


def label_both(labels: tuple[Labels, ...], shape: tuple[int, ...]) -> tuple[Labels, ...]:
    """Lend one entity mode's labels to the other, if that has none and is as long."""
    *slices, senders, receivers = labels
    if isinstance(senders, range) and receivers is not None:
        senders = senders if set(receivers) <= set(senders) else None
    if shape[-1] == shape[-2] and (senders is None or receivers is None):
        senders = receivers = receivers if senders is None else senders
    return *slices, senders, receivers


def unite_entities(X: Labelled, shape: tuple[int, ...]) -> Labelled:
    """Give the last two modes the same labels. X may be a shard of a tensor of this shape."""
    if len(shape) in (2, 3):
        if isinstance(X.tensor, ndarray):
            X = replace(X, labels=label_both(X.labels, shape))
        *slices, senders, receivers = X.labels
        if senders is not None and receivers is not None and not same_labels(senders, receivers):
            both = [np.asarray(senders), np.asarray(receivers)]
            if has_repeats(both[0]):
                raise ValueError("An entity's label repeats in mode 0. Make the labels distinct.")
            everyone = sorted_union(both)
            X = replace(X, labels=(*slices, *both))
            return X.align([*[None] * len(slices), everyone, everyone], absent=0)[0]
    if len(shape) not in (2, 3) or shape[-1] != shape[-2]:
        raise ValueError(
            "DEDICOM needs the shape (slices, entities, entities) or (entities, entities), got "
            f"{shape}. Put the slices first, and give both entity modes labels or one length."
        )
    return X


def pool_tables(
    source: HeldTensor, labels: tuple[Labels, ...], comm: Communicator
) -> tuple[HeldTensor, tuple[Labels, ...]]:
    """Add up the shards of a labelled matrix, whose rows may belong anywhere in the whole."""
    rows, columns = map(np.asarray, labels)
    start = sum(comm.share(len(source.local))[: comm.rank])
    with comm.together():
        own = from_dense(as_dense(source.local), [rows[start:][: len(source.local)], columns])
    source = pool_shards(own, comm, states_whole_shape=False)
    with comm.together():
        united = unite_entities(Labelled.read(source.local), source.shape)
    local = united.tensor
    if comm.any(bool(np.isnan(own.values).any())):  # Only an array can have gaps.
        local = comm.sum(as_dense(local))[split_evenly(len(local), comm.size)[comm.rank]]
    return HeldTensor(local, united.shape, sharded=True), united.labels
