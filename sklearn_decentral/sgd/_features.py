"""The ranks' agreement on the columns of their rows."""

from typing import Any

import numpy as np

from .._labels import as_labels
from ..distributed import Team


def agree_on_features(X: Any, names: list[str] | None, team: Team) -> tuple[Any, dict[str, Any]]:
    """Check that the shards have the same columns, and give them one precision."""
    widths = team.share({"number of features": X.shape[1]})
    team.require_same("features", dict(enumerate(widths)))
    shards = team.share({"names": names, "dtype": X.dtype.name} if X.shape[0] else None)
    filled = {rank: shard for rank, shard in enumerate(shards) if shard}
    if not filled:
        team.refuse(ValueError("Found 0 samples in all shards, while a minimum of 1 is required."))
    team.require_same("features", {r: {"column names": s["names"]} for r, s in filled.items()})
    described: dict[str, Any] = {"n_features_in_": X.shape[1]}
    if (names := filled[min(filled)]["names"]) is not None:
        described["feature_names_in_"] = as_labels(names)
    dtype = np.result_type(*(shard["dtype"] for shard in filled.values()))
    return X.astype(dtype, copy=False), described
