"""Turning what users pass into one of two forms: a SparseTensor or a C-contiguous array."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.sparse
from sklearn.utils import check_array

from ..utils._labels import Labels, match, read_labels
from ..utils._masks import masked_as_nan
from ._sparse_tensor import SparseTensor

Tensor = np.ndarray | SparseTensor

_FLOATS = (np.float64, np.float32)


def as_sparse_tensor(X: Any) -> SparseTensor | None:
    """Convert any library's sparse tensor, without importing it. Return None for dense data."""
    if isinstance(X, SparseTensor):
        return X
    if scipy.sparse.issparse(X):
        coo = X.tocoo()
        coords, values = coo.coords, coo.data
    elif hasattr(X, "asformat") and hasattr(X, "fill_value"):  # pydata sparse
        if X.fill_value != 0:
            raise ValueError(f"A sparse array's fill_value must be 0, got {X.fill_value}.")
        coo = X.asformat("coo")
        coords, values = coo.coords, coo.data
    elif hasattr(X, "subs") and hasattr(X, "vals"):  # pyttb
        coords, values = X.subs.reshape(-1, len(X.shape)).T, X.vals.ravel()
    else:
        return None
    if len(X.shape) < 2:
        raise ValueError(f"X must have at least 2 modes, got shape {X.shape}. Reshape your data.")
    return SparseTensor(coords, values, X.shape)


def is_plain_array(X: Any) -> bool:
    """Tell an array that needs no conversion. scikit-learn's takes longer than a small call."""
    return type(X) is np.ndarray and X.ndim > 1 and X.dtype in _FLOATS and X.flags.c_contiguous


def as_tensor(X: Any, *, ensure_2d: bool = True) -> Tensor:
    """Convert input of any kind. Masked cells become NaN; infinity is not yet refused."""
    if is_plain_array(X):
        return X
    if (sparse := as_sparse_tensor(X)) is not None:
        return sparse
    if type(X).__module__.startswith("pyttb"):
        X = X.double()
    X = check_array(
        masked_as_nan(X),
        dtype=_FLOATS,
        order="C",
        allow_nd=True,
        ensure_2d=ensure_2d,
        ensure_all_finite=False,
        ensure_min_samples=0,
        ensure_min_features=0,
        input_name="X",
    )
    return np.asarray(X)


def as_factor(given: Any, labels: Labels = None, what: str = "init") -> np.ndarray:
    """Convert a factor, with NaN for a mask. A table's rows are put in the order of ``labels``."""
    factor, own = np.array(masked_as_nan(given), np.float64), read_labels(given)[0]
    # A default index is what a table gets that was made from the bare factor.
    if not own or isinstance(own[0], range) or (rows := match(labels, among=own[0])) is None:
        return factor
    if (rows < 0).any():
        absent = np.asarray(labels)[rows < 0]
        raise ValueError(f"{what} has no row for {len(absent)} labels, such as {absent[0]!r}.")
    return factor[rows]


def as_dense(X: Tensor) -> np.ndarray:
    """Undo ``from_dense``."""
    return X if isinstance(X, np.ndarray) else X.toarray()


def fold(X: Tensor, sample_shape: Sequence[int] | None) -> Tensor:
    """Give each row of a matrix the shape ``sample_shape``."""
    if sample_shape is None or X.shape[1:] == (sample_shape := tuple(map(int, sample_shape))):
        return X
    if X.shape[1:] != (math.prod(sample_shape),):
        raise ValueError(
            f"sample_shape={sample_shape} folds rows of {math.prod(sample_shape)} "
            f"features, but X has shape {X.shape}."
        )
    shape = (X.shape[0], *sample_shape)
    if isinstance(X, np.ndarray):
        return X.reshape(shape)
    coords = np.array([X.coords[0], *np.unravel_index(X.coords[1], sample_shape)])
    return SparseTensor(coords, X.values, shape, [X.labels[0], *[None] * len(sample_shape)])


def relabel(X: SparseTensor, labels: Sequence[Labels]) -> tuple[SparseTensor, int]:
    """Renumber the modes that have labels on both sides, so that they follow ``labels``.

    Returns the tensor without the entries whose label is not there, and the number of such labels.
    """
    moves = {
        mode: positions
        for mode, (old, new) in enumerate(zip(X.labels, labels, strict=True))
        if (positions := match(old, among=new)) is not None
    }
    if not moves:
        return X, 0
    coords, shape = X.coords.copy(), list(X.shape)
    new_labels: list[Labels] = list(X.labels)
    for mode, positions in moves.items():
        coords[mode] = positions.astype(coords.dtype)[coords[mode]]
        new_labels[mode] = labels[mode]
        shape[mode] = len(labels[mode])  # type: ignore[arg-type]  # Modes in moves have labels.
    n_unseen = sum(int((positions < 0).sum()) for positions in moves.values())
    kept = (coords >= 0).all(axis=0) if n_unseen else slice(None)
    moved = SparseTensor(
        coords[:, kept], X.values[kept], shape, new_labels, mode_names=X.mode_names
    )
    return moved, n_unseen


def from_dense(X: np.ndarray, labels: Sequence[Any] | None) -> SparseTensor:
    """Put labels on a dense tensor, by listing its nonzeros and NaN."""
    coords = np.nonzero(X)
    return SparseTensor(coords, X[coords], X.shape, labels)


def contents(X: Tensor) -> list[Any]:
    """List the arrays and values that make a tensor what it is."""
    return (
        [X] if isinstance(X, np.ndarray) else [X.shape, *X.coords, X.values, X.labels, X.mode_names]
    )
