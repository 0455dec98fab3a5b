"""From shards of a tensor to one shape, one precision and one set of labels."""

from typing import Any

import numpy as np

from ...distributed import Communicator, unite_labels
from ...distributed._unite import decode_labels, encode_labels
from ...tensor import SparseTensor
from ...tensor._convert import Tensor, relabel
from ...tensor._labelled import Labelled
from ...utils._labels import (
    Labels,
    Names,
    common_labels,
    has_repeats,
    mode_order,
    row_labels,
    same_labels,
)
from ._held_tensor import HeldTensor


def encode_names(names: Names) -> list[int | str] | None:
    """Describe mode names in JSON."""
    return None if names is None else [n if isinstance(n, int) else str(n) for n in names]


def pool_labels(
    X: Labelled, comm: Communicator, absent: float, form: dict[str, Any]
) -> tuple[Labelled, dict[str, Any]]:
    """Align dense shards on their common labels. Mode 0 gets the labels of all ranks' samples.

    ``form`` must be the same on all ranks that have samples, and is returned to the others too.
    """
    is_dense = isinstance(X.tensor, np.ndarray)
    own = {
        "form": {"storage": "dense" if is_dense else "sparse", "order": X.tensor.ndim} | form,
        "labels": [encode_labels(labels) for labels in X.labels] if is_dense else [],
        "names": encode_names(X.names) if is_dense else None,
    }
    shards = comm.share(own if all(X.shape) else None)
    if not (filled := {rank: shard for rank, shard in enumerate(shards) if shard}):
        return X, form
    comm.require_same("shards", {rank: shard["form"] for rank, shard in filled.items()})
    form = filled[min(filled)]["form"]
    names = next((tuple(shard["names"]) for shard in filled.values() if shard["names"]), None)
    if not names and all(n is None for shard in filled.values() for n in shard["labels"]):
        return X, form
    by_rank = {
        rank: [
            decode_labels(shard["labels"][mode])
            for mode in mode_order(shard["names"], names) or range(form["order"])
        ]
        for rank, shard in filled.items()
    }
    samples, *shared = map(list, zip(*by_rank.values(), strict=True))
    with comm.together():
        labels = [row_labels(samples), *map(common_labels, shared)]
        if absent and _are_cut_across(labels, shared):
            raise ValueError("A sample is spread over several dense shards. Give it to one rank.")
        if comm.rank not in filled:
            return Labelled(np.empty((0, 0)), tuple(labels), names), form
        X, sent = X.transpose(names), by_rank[comm.rank]
        aligned = Labelled(X.tensor, tuple(sent)).align([None, *labels[1:]], absent)[0]
    # Labels that came through unchanged keep their own type.
    triples = zip(X.labels[1:], sent[1:], labels[1:], strict=True)
    labels[1:] = (ours if same_labels(as_sent, new) else new for ours, as_sent, new in triples)
    return Labelled(aligned.tensor, tuple(labels), names), form


def _are_cut_across(labels: list[Labels], shared: list[list[Labels]]) -> bool:
    """Tell whether samples repeat, while some shard lacks labels of another mode."""
    pairs: Any = zip(labels[1:], shared, strict=True)
    lacks = any(
        np.size(own) < np.size(all_) for all_, parts in pairs for own in parts if own is not None
    )
    return lacks and labels[0] is not None and has_repeats(np.asarray(labels[0]))


def pool_shards(X: Tensor, comm: Communicator, states_whole_shape: bool) -> HeldTensor:
    """Agree on the whole tensor's shape, labels and precision, and restate the shard in them."""
    # What must be the same on every rank that has data.
    form: dict[str, Any] = {"storage": "dense" if isinstance(X, np.ndarray) else "sparse"}
    if isinstance(X, np.ndarray):
        form["shape of a sample"] = X.shape[1:]
    else:
        form["order"] = X.ndim
        form["labelled modes"] = [m for m, labels in enumerate(X.labels) if labels is not None]
        form["mode names"] = encode_names(X.mode_names)
        form["shape of the whole tensor"] = X.shape if states_whole_shape else None
    n_entries = X.size if isinstance(X, np.ndarray) else X.nnz
    shards = comm.share({"form": form, "shape": X.shape, "dtype": X.dtype.name, "size": n_entries})
    filled = {rank: shard for rank, shard in enumerate(shards) if shard["size"]} or {0: shards[0]}
    comm.require_same("shards", {rank: shard["form"] for rank, shard in filled.items()})
    form = filled[min(filled)]["form"]
    dtype = np.result_type(*(shard["dtype"] for shard in filled.values()))

    if form["storage"] == "dense":
        shape = (sum(shard["shape"][0] for shard in filled.values()), *form["shape of a sample"])
        local = X if comm.rank in filled else np.empty((0, *shape[1:]))
        return HeldTensor(np.asarray(local, dtype), shape, sharded=True)
    if X.ndim != form["order"] or isinstance(X, np.ndarray):  # An empty stand-in.
        X = SparseTensor(np.empty((form["order"], 0), int), [])
    tensor = _unite_sparse(X, comm, form, dtype)
    return HeldTensor(tensor, tensor.shape, sharded=True)


def _unite_sparse(
    X: SparseTensor, comm: Communicator, form: dict[str, Any], dtype: np.dtype
) -> SparseTensor:
    shape = np.max(comm.share(X.shape), axis=0).tolist()
    labels: list[np.ndarray | None] = [None] * X.ndim
    for mode in form["labelled modes"]:
        own = np.empty(0) if (given := X.labels[mode]) is None else given
        if comm.any(mode == 0 and has_repeats(own)):
            comm.refuse(ValueError("A shard repeats a sample's label. Make the labels distinct."))
        labels[mode] = united = unite_labels(comm, own, f"The labels of mode {mode}")
        shape[mode] = len(united)
    with comm.together():
        X = relabel(X, labels)[0]
        return X._restate(shape, labels, form["mode names"], dtype)
