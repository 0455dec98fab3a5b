"""Taking the numbers out of a user's container, and putting changed ones back into its like."""

from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from scipy.sparse import issparse

from ..utils._labels import Names, mode_order, read_labels
from ._convert import as_tensor
from ._labelled import Labelled, align_pieces
from ._sparse_tensor import SparseTensor


def read_any(X: Any, names: Names) -> Labelled:
    """Like ``Labelled.read``, but slices may differ in height, and are then padded with NaN."""
    if not _are_slices(X):
        return Labelled.read(X, names)
    pieces = [Labelled.of(as_tensor(piece), piece) for piece in X]
    slices, labels, names = align_pieces(X, pieces, 1, names, np.nan)
    if not all(isinstance(piece, np.ndarray) for piece in slices):
        raise TypeError("Sparse slices must come as one SparseTensor, with the slices as mode 0.")
    shape = len(slices), max(map(len, slices)), *slices[0].shape[1:]
    cells = np.full(shape, np.nan, np.result_type(*(piece.dtype for piece in slices)))
    for own, piece in zip(cells, slices, strict=True):
        own[: len(piece)] = piece
    return Labelled(cells, labels, names)


def refill(container: Any, X: Labelled) -> Any:
    """Return a container like one that ``read_any`` has read, with X's numbers."""
    if _are_slices(container):
        filled = []
        for piece, cells in zip(container, X.tensor, strict=True):  # type: ignore[arg-type]
            own = Labelled.read(piece, X.names and X.names[1:])
            rows = Labelled(cells[: len(own.tensor)], (None, *X.labels[2:]), own.names)
            filled.append(refill(piece, rows.align((None, *own.labels[1:]))[0]))
        return filled
    if isinstance(cells := X.tensor, SparseTensor):
        return cells.to_scipy().asformat(container.format) if issparse(container) else cells
    if order := mode_order(X.names, read_labels(container)[1]):
        cells = cells.transpose(order)
    if hasattr(container, "iloc"):
        return type(container)(cells, container.index, container.columns)
    if hasattr(container, "dims"):
        return container.copy(data=cells)
    if nw.dependencies.is_into_dataframe(container):
        frame = nw.from_native(container)
        return nw.from_numpy(cells, frame.columns, backend=frame.implementation).to_native()
    return np.ma.masked_invalid(cells) if np.ma.isMaskedArray(container) else cells


def _are_slices(X: Any) -> bool:
    is_list = isinstance(X, list | tuple) and len(X) > 0
    return is_list and all(getattr(piece, "ndim", 2 * hasattr(piece, "columns")) > 1 for piece in X)
