"""The marker for data of which each rank holds only a part."""

import inspect
from collections.abc import Sized
from functools import wraps
from typing import Any, NoReturn

from ._collections import lazy_on_collections


class Shard:
    """This rank's part of the data, for ``fit(Shard(X), y)``.

    Dense data is split by samples. A sparse tensor may be split anyhow: labels are united, indices
    of unlabelled modes are those of the whole tensor, and a coordinate on two ranks adds up.
    Shards may be uneven or empty.

    Parameters
    ----------
    data : anything that the estimator takes
    """

    def __init__(self, data: Any) -> None:
        self.data = unwrap(data)

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError(
            "A Shard is one rank's part of the data, and only sklearn_decentral's estimators can "
            "pool it. A scaler or a search would fit each part alone, and be silently wrong. Use "
            "preprocessing.Pooled or ShardedSearchCV, or shard.data for work that is to be local."
        )

    __array__ = __iter__ = __len__ = _refuse

    def __bool__(self) -> bool:
        return True

    def __repr__(self) -> str:
        return f"Shard({self.data!r})"


class OwnSamples(Shard):
    """A shard whose rows are known to be this rank's samples, even if it is sparse."""


def unwrap(X: Any) -> Any:
    """Return the data, whether or not it is a Shard's."""
    return X.data if isinstance(X, Shard) else X


def is_empty_shard(X: Any) -> bool:
    """Tell whether X is a Shard without samples."""
    if not isinstance(X, Shard):
        return False
    if hasattr(X.data, "shape"):
        return bool(X.data.shape[0] == 0)
    return isinstance(X.data, Sized) and len(X.data) == 0


def keeps_shards(cls: Any) -> Any:
    """Make a transformer, whose ``fit_transform`` calls ``transform``, return a Shard for a Shard.

    scikit-learn's ``set_output`` wraps both methods when the class is made, and needs an array.
    """
    local_transform = cls.transform

    @lazy_on_collections
    @wraps(local_transform)
    def transform(self: Any, X: Any) -> Any:
        result = local_transform(self, X if is_empty_shard(X) else unwrap(X))
        return Shard(result) if isinstance(X, Shard) else result

    cls.transform, cls.fit_transform = transform, inspect.unwrap(cls.fit_transform)
    return cls
