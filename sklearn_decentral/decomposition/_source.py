"""The tensor that a team fits, whether each rank holds all of it or a shard."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._labels import Labels, Names, common_labels, has_repeats, mode_order, row_labels, same_labels
from .._threads import split_evenly
from ..distributed import Partition, Team, unite_labels
from ..distributed._unite import decode_labels, encode_labels
from ..tensor import SparseTensor
from ..tensor._block import Block
from ..tensor._convert import Tensor, relabel
from ..tensor._dense_block import DenseBlock
from ..tensor._labelled import Labelled
from ..tensor._layout import order_modes, split_rows
from ..tensor._sparse_block import SparseBlock
from ._data import Data, scale_block

_ENTRIES_A_ROUND, _MOST_ROUNDS = 1 << 19, 32


@dataclass(frozen=True)
class Source:
    """What this rank holds of a tensor, and the shape of the whole."""

    local: Tensor
    shape: tuple[int, ...]
    sharded: bool = False

    def split(self, team: Team, n_threads: int, only_listed: bool = False) -> Data:
        """Take this rank's share: samples if dense, rows of the longest mode if sparse."""
        X = self.local
        block: Block
        if isinstance(X, np.ndarray):
            if self.sharded:
                start = sum(team.share(len(X))[: team.rank])
                own = slice(start, start + len(X))
            else:
                own = split_evenly(len(X), team.size)[team.rank]
            mode, block = 0, DenseBlock(X if self.sharded else X[own], n_threads)
        else:
            mode = order_modes(X.shape)[0]
            if self.sharded:
                X, bounds = _send_to_owners(X, mode, team)
                if only_listed:
                    with team.together():
                        check_listed_once(X)
            else:
                bounds = split_rows(X.coords[mode], team.size, slice(0, X.shape[mode]))
            own = slice(*bounds[team.rank : team.rank + 2].tolist())
            block = SparseBlock(X, own, n_threads)
        return scale_block(block, Partition(team, self.shape, mode, own), n_threads, only_listed)


def check_listed_once(X: Tensor) -> None:
    """Refuse sums where every entry should be one observation."""
    if isinstance(X, SparseTensor) and X.summed_repeats:
        raise ValueError(
            "X lists some cells more than once, and their values were added up, which "
            "unlisted='missing' would take for one observation. Build it with "
            "SparseTensor.from_dataframe(..., aggregate='mean'), and give a cell to one shard."
        )


def local_data(X: Tensor, n_threads: int, only_listed: bool = False) -> Data:
    """Prepare a tensor for work on this process alone."""
    return Source(X, X.shape).split(Team(), n_threads, only_listed)


def encode_names(names: Names) -> list[int | str] | None:
    """Describe mode names in JSON."""
    return None if names is None else [n if isinstance(n, int) else str(n) for n in names]


def pool_labels(
    X: Labelled, team: Team, absent: float, form: dict[str, Any]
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
    shards = team.share(own if all(X.shape) else None)
    if not (filled := {rank: shard for rank, shard in enumerate(shards) if shard}):
        return X, form
    team.require_same("shards", {rank: shard["form"] for rank, shard in filled.items()})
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
    with team.together():
        labels = [row_labels(samples), *map(common_labels, shared)]
        if absent and _are_cut_across(labels, shared):
            raise ValueError("A sample is spread over several dense shards. Give it to one rank.")
        if team.rank not in filled:
            return Labelled(np.empty((0, 0)), tuple(labels), names), form
        X, sent = X.transpose(names), by_rank[team.rank]
        aligned = Labelled(X.tensor, tuple(sent)).align([None, *labels[1:]], absent)[0]
    # Labels that came through unchanged keep their own type.
    triples = zip(X.labels[1:], sent[1:], labels[1:], strict=True)
    labels[1:] = (ours if same_labels(as_sent, new) else new for ours, as_sent, new in triples)
    return Labelled(aligned.tensor, tuple(labels), names), form


def _are_cut_across(labels: list[Labels], shared: list[list[Labels]]) -> bool:
    """Tell whether samples repeat, while some shard lacks labels of another mode."""
    pairs = zip(labels[1:], shared, strict=True)
    lacks = any(
        np.size(own) < np.size(all_) for all_, parts in pairs for own in parts if own is not None
    )
    return lacks and labels[0] is not None and has_repeats(np.asarray(labels[0]))


def pool_shards(X: Tensor, team: Team, states_whole_shape: bool) -> Source:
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
    shards = team.share({"form": form, "shape": X.shape, "dtype": X.dtype.name, "size": n_entries})
    filled = {rank: shard for rank, shard in enumerate(shards) if shard["size"]} or {0: shards[0]}
    team.require_same("shards", {rank: shard["form"] for rank, shard in filled.items()})
    form = filled[min(filled)]["form"]
    dtype = np.result_type(*(shard["dtype"] for shard in filled.values()))

    if form["storage"] == "dense":
        shape = (sum(shard["shape"][0] for shard in filled.values()), *form["shape of a sample"])
        local = X if team.rank in filled else np.empty((0, *shape[1:]))
        return Source(np.asarray(local, dtype), shape, sharded=True)
    if X.ndim != form["order"] or isinstance(X, np.ndarray):  # An empty stand-in.
        X = SparseTensor(np.empty((form["order"], 0), int), [])
    tensor = _unite_sparse(X, team, form, dtype)
    return Source(tensor, tensor.shape, sharded=True)


def _unite_sparse(
    X: SparseTensor, team: Team, form: dict[str, Any], dtype: np.dtype
) -> SparseTensor:
    shape = np.max(team.share(X.shape), axis=0).tolist()
    labels: list[np.ndarray | None] = [None] * X.ndim
    for mode in form["labelled modes"]:
        own = np.empty(0) if (given := X.labels[mode]) is None else given
        if team.any(mode == 0 and has_repeats(own)):
            team.refuse(ValueError("A shard repeats a sample's label. Make the labels distinct."))
        labels[mode] = united = unite_labels(team, own, f"The labels of mode {mode}")
        shape[mode] = len(united)
    with team.together():
        X = relabel(X, labels)[0]
        return X._restate(shape, labels, form["mode names"], dtype)


def _send_to_owners(X: SparseTensor, mode: int, team: Team) -> tuple[SparseTensor, np.ndarray]:
    """Deal out the rows of the longest mode by their nonzeros, so that repeats meet and add up.

    A rank's rows come in several rounds, each sorted by itself, which keeps the temporaries small.
    """
    indices, length = X.coords[mode], X.shape[mode]
    own_starts = indices.searchsorted(np.arange(length + 1, dtype=indices.dtype))
    starts = team.sum(own_starts.astype(np.int64))
    n_rounds = int(np.clip(starts[-1] // (team.size * _ENTRIES_A_ROUND), 1, _MOST_ROUNDS))
    n_parts = team.size * n_rounds
    cuts = starts[1:].searchsorted(starts[-1] * np.arange(1, n_parts) // n_parts, side="right")
    cuts = np.array([0, *np.minimum(cuts, length), length])
    bounds, ends = cuts[::n_rounds], own_starts[cuts]

    def pieces() -> Iterator[SparseTensor]:
        for first in range(n_rounds):
            parts = [slice(*ends[k : k + 2]) for k in range(first, n_parts, n_rounds)]
            coords = np.concatenate(team.backend.alltoall([X.coords.T[part] for part in parts]))
            values = np.concatenate(team.backend.alltoall([X.values[part] for part in parts]))
            with team.together():
                piece = SparseTensor(coords.T, values, X.shape)
            yield piece

    most = starts[bounds[team.rank + 1]] - starts[bounds[team.rank]]
    return SparseTensor._join(pieces(), most), bounds
