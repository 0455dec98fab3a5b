"""Results that carry labels: tables by mode, and the index of ``set_output``."""

from collections.abc import Hashable
from functools import wraps
from typing import Any

import numpy as np

from ..distributed import Shard, is_collection, keeps_shards, unwrap
from ..utils._labels import as_index, mode_order, read_labels, read_list_labels

TIED_SAMPLES = (
    "The constraints on mode 0 tie the samples together, and a shard has only some. Pass them all, "
    "or read the fitted samples' loadings from factors_[0]."
)


class ByMode(dict):
    """Keyed by the modes' names, and answers to their positions too."""

    names: tuple[Hashable, ...] = ()

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)

    def __missing__(self, mode: Any) -> Any:
        if mode in range(len(self.names)) and self.names[mode] in self:
            return self[self.names[mode]]
        raise KeyError(mode)


def keeps_labels(cls: Any) -> Any:
    """Index ``set_output("pandas")``'s tables by the samples' labels, and keep Shards."""
    unlabelled_transform = cls.transform

    @wraps(unlabelled_transform)
    def transform(self: Any, X: Any) -> Any:
        part, fitted = unwrap(X), getattr(self, "mode_names_", None)
        if hasattr(X, "iloc") and fitted and mode_order(read_labels(X)[1], fitted):
            X = part = X.T  # scikit-learn takes the result's index from this table.
        result = unlabelled_transform(self, X)
        if not hasattr(result, "iloc"):
            return result
        if hasattr(part, "iloc"):
            return result.set_axis(part.index)
        labels, name = read_list_labels(part) if isinstance(part, list | tuple) else (None, None)
        by_mode, names = read_labels(part)
        if by_mode:
            mode = (mode_order(names, fitted) or [0])[0]
            labels, name = by_mode[mode], names[mode] if names else None
        return result if labels is None else result.set_axis(as_index(np.asarray(labels), name))

    cls.transform = transform
    sharded_transform = keeps_shards(cls).transform

    @wraps(sharded_transform)
    def checked_transform(self: Any, X: Any) -> Any:
        is_split = isinstance(X, Shard) or is_collection(X)
        if is_split and hasattr(self, "factors_") and self._as_model().ties_samples:
            raise ValueError(TIED_SAMPLES)
        return sharded_transform(self, X)

    cls.transform = checked_transform
    return cls
