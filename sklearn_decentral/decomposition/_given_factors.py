"""Factors as users pass them: in a list, in tables, or in another library's model."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.sparse import issparse

from ..tensor._convert import as_factor
from ..utils._labels import Labels


def list_factors(init: Any) -> Any:
    """Find the factors in a list of them, or in a model of tensorly or pyttb."""
    factors = getattr(init, "factor_matrices", getattr(init, "factors", init))
    if not hasattr(factors, "__len__"):
        raise TypeError(f"init must be the name of a start or a list of factors, got {init!r}.")
    if (
        len(factors) in (2, 3)
        and isinstance(factors[1], list | tuple)
        and np.ndim(factors[1][0]) == 2
    ):
        return factors[1]  # tensorly's (weights or core, factors, ...)
    return factors


def read_factors(init: Any, labels: Sequence[Labels], first: int = 1) -> list[Any]:
    """Copy a user's factors. From mode ``first`` on, tables are aligned with the labels."""
    by_mode = dict(enumerate(labels[first:], first))
    return [
        f if f is None or issparse(f) else as_factor(f, by_mode.get(mode))
        for mode, f in enumerate(list_factors(init))
    ]


def with_columns(factor: np.ndarray, n_columns: int, generator: np.random.Generator) -> np.ndarray:
    """Keep a factor's first columns, or add random ones of about their size."""
    further = generator.random((len(factor), max(n_columns - factor.shape[1], 0)))
    return np.hstack([factor[:, :n_columns], further * (np.abs(factor).mean() or 1)])
