"""NumPy's masks, which a conversion to an array drops without a word."""

from typing import Any

import numpy as np


def has_mask(X: Any) -> bool:
    """Tell whether a cell is masked, in an array or anywhere in nested lists."""
    if not isinstance(X, list | tuple):
        return isinstance(X, np.ma.MaskedArray) and np.ma.is_masked(X)
    may_have = (list, tuple, np.ma.MaskedArray)
    return any(issubclass(kind, may_have) for kind in set(map(type, X))) and any(map(has_mask, X))


def masked_as_nan(X: Any) -> Any:
    """Return the same numbers, with NaN in the masked cells."""
    if not has_mask(X):
        return X
    if isinstance(X, list | tuple):
        return [masked_as_nan(part) for part in X]
    cells = X if X.dtype == np.float32 or X.dtype.kind == "c" else X.filled(0).astype(np.float64)
    return np.where(np.ma.getmask(X), np.nan, np.ma.getdata(cells))
