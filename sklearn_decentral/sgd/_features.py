"""The columns of X: the ranks' agreement on them, and their order in later calls."""

from typing import Any

import numpy as np

from ..base import Attributes
from ..distributed import Communicator, fingerprint, unwrap
from ..distributed._unite import decode_labels, encode_labels
from ..utils._labels import Labels, Names, as_labels, column_names, match, mode_order, read_labels


def align_features(estimator: Any, X: Any, values: Any) -> Any:
    """Put the ``values`` of X in the order of the labels that the estimator was fitted with."""
    fitted, fitted_names = estimator._feature_labels
    labels, names = _read(X)
    if mode_order(names, fitted_names):
        raise ValueError(f"X has the modes {names}, but fit had {fitted_names}. Transpose it.")
    for axis, (ours, theirs) in enumerate(zip(labels, fitted, strict=False), start=1):
        if (positions := match(ours, among=theirs)) is None:
            continue
        if len(missing := np.setdiff1d(np.arange(values.shape[axis]), positions)):
            unseen = np.asarray(ours)[positions < 0][:5].tolist()
            raise ValueError(
                f"X has other labels along axis {axis} than in fit: it lacks "
                f"{np.asarray(theirs)[missing[:5]].tolist()} and adds {unseen}. Give it the same "
                "labels, once each, or pass an array to pair them by position."
            )
        values = values.take(np.argsort(positions), axis)
    return values


def agree_on_features(
    X: Any, values: Any, comm: Communicator, fitted: Any
) -> tuple[Any, dict[str, Any]]:
    """Check that the shards have the same columns, and give their ``values`` one precision.

    ``fitted`` is the estimator, if this fit continues its model, and otherwise None.
    """
    (labels, modes), names = _read(X), column_names(unwrap(X))
    if fitted is not None and any(some is not None for some in fitted._feature_labels[0]):
        labels, modes = fitted._feature_labels  # The values were aligned with these.
        names = list(getattr(fitted, "feature_names_in_", [])) or None
    own = {"names": names, "dtype": values.dtype.name, "shape": values.shape, "modes": modes}
    shards = comm.share(own | {"labels": [_describe(some) for some in labels if comm.size > 1]})
    widths = {rank: {"number of features": s["shape"][1]} for rank, s in enumerate(shards)}
    comm.require_same("features", widths)
    filled = {rank: shard for rank, shard in enumerate(shards) if shard["shape"][0]}
    if not filled:
        comm.refuse(ValueError("Found 0 samples in all shards, while a minimum of 1 is required."))
    comm.require_same("features", {r: {"column names": s["names"]} for r, s in filled.items()})
    if comm.size > 1:
        labels, modes = _agree_on_labels(comm, shards, labels)
    described = {"n_features_in_": values.shape[1], "_feature_labels": (labels, modes)}
    if (names := filled[min(filled)]["names"]) is not None:
        described["feature_names_in_"] = as_labels(names)
    dtype = np.result_type(*(shard["dtype"] for shard in filled.values()))
    return values.astype(dtype, copy=False), described


def describe_features(attributes: Attributes) -> dict[str, Any]:
    """Return what ranks with the same whole data must have in common, beside its values."""
    labels = [some for some in attributes["_feature_labels"][0] if isinstance(some, np.ndarray)]
    return {"the labelling": labels}


def _read(X: Any) -> tuple[tuple[Labels, ...], Names]:
    """Return the labels of all modes but the rows', which pair with y by position."""
    labels, names = read_labels(unwrap(X))
    return tuple(labels[1:]), tuple(map(str, names)) if names else None


def _describe(labels: Labels) -> Any:
    if labels is None or isinstance(labels, range):
        return labels and len(labels)
    return fingerprint(labels.astype(object))[:12]


def _agree_on_labels(
    comm: Communicator, shards: list[dict[str, Any]], own: tuple[Labels, ...]
) -> tuple[tuple[Labels, ...], Names]:
    """Refuse shards with different labels. Ranks without any get the others'."""
    holders = {rank: s for rank, s in enumerate(shards) if s["shape"][0] and s["labels"]}
    if not holders:
        return (), None
    comm.require_same("features", {r: {"the labelling": s["labels"]} for r, s in holders.items()})
    named = {r: {"the modes' order": s["modes"]} for r, s in holders.items() if s["modes"]}
    names = [tuple(shards[rank]["modes"]) for rank in named]
    if any(mode_order(theirs, names[0]) for theirs in names):
        comm.require_same("features", named)
    source = min(holders)
    if any(shard["labels"] != shards[source]["labels"] for shard in shards):
        message = list(map(encode_labels, own)) if comm.rank == source else None
        own = tuple(map(decode_labels, comm.share(message)[source]))
    return own, names[0] if names else None
