"""Tables without rows, which stand in for empty shards and tell Dask what to expect."""

from collections.abc import Iterator
from importlib import import_module
from itertools import chain, islice
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import scipy.sparse

from ..distributed import Communicator


def peek(X: Any) -> tuple[Any, Any]:
    """Return the first sample, as X would hold it, and then all of X. An empty X gives two None."""
    if scipy.sparse.issparse(X):
        first = X.tocsr()[:1].asformat(X.format)
    elif hasattr(X, "shape"):
        first = getattr(X, "iloc", X)[:1]
    else:
        first = [] if X is None else list(islice(X, 1))
        X = chain(first, X) if isinstance(X, Iterator) else X
    return (first, X) if (first.shape[0] if hasattr(first, "shape") else first) else (None, None)


def agree_on_form(comm: Communicator, table: Any) -> Any:
    """Return a table without rows, like that of the first rank whose own is not None."""
    forms = comm.share(None if table is None else _describe(table))
    return _build(*next(filter(None, forms)))


def as_container(nothing: Any, library: Any, names: np.ndarray) -> Any:
    """Restate a dense table without rows as ``set_output(transform=library)`` would."""
    cells = np.asarray(nothing)
    if library == "default":
        return cells
    return nw.from_dict(dict(zip(names, cells.T, strict=True)), backend=library).to_native()


def _describe(table: Any) -> tuple[str, list[Any], Any]:
    if hasattr(table, "iloc"):
        return "pandas", table.columns.tolist(), list(map(str, table.dtypes))
    if nw.dependencies.is_polars_dataframe(table):
        return "polars", table.columns, [column.to_numpy().dtype.str for column in table]
    if scipy.sparse.issparse(table):
        return type(table).__name__, list(table.shape[1:]), table.dtype.str
    table = np.asarray(table)
    return "numpy", list(table.shape[1:]), table.dtype.str


def _build(kind: str, columns: list[Any], dtypes: Any) -> Any:
    if kind in ("pandas", "polars"):
        library = import_module(kind)
        return library.DataFrame(
            {
                name: library.Series(dtype=dtype) if kind == "pandas" else np.empty(0, dtype)
                for name, dtype in zip(columns, dtypes, strict=True)
            }
        )
    nothing = np.empty((0, *columns), dtypes)
    return nothing if kind == "numpy" else getattr(scipy.sparse, kind)(nothing)
