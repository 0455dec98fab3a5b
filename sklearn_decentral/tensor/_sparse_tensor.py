"""The labelled sparse tensor."""

import math
import operator
from collections.abc import Hashable, Iterator, Mapping, Sequence
from functools import partial
from itertools import chain
from typing import Any, Self

import numpy as np
import scipy.sparse
from numpy.typing import ArrayLike

from ..compute._memory import check_memory
from ..compute._simd import read_only
from ..distributed import Events, is_collection
from ..utils._checks import check_option
from ..utils._labels import as_labels, find, has_missing, has_repeats, is_indexed_by
from ..utils._masks import has_mask
from ._frames import read_frame
from ._layout import arrange, order_modes


class SparseTensor:
    """A sparse tensor whose modes may carry labels. Mode 0 holds the samples.

    Parameters
    ----------
    coords : array-like of shape (order, nnz)
        Indices of the entries, counted from 0. Repeated coordinates add up.
    values : array-like of shape (nnz,)
        The entries. float32 is kept; other numbers become float64.
    shape : tuple of int, default=None
        By default each mode is as long as its labels, or as its largest index needs.
    labels : sequence, default=None
        For each mode, its labels or None.
    mode_names : sequence of str, default=None
        A name for each mode.

    Attributes
    ----------
    shape : tuple of int
    coords : ndarray of shape (order, nnz)
        Read-only, and in the order that the kernels want, not the one given.
    values : ndarray of shape (nnz,)
        May be replaced, as in ``X.values = np.log1p(X.values)``.
    labels : tuple
        For each mode, an array of labels or None.
    mode_names : tuple of str or None
    summed_repeats : bool
        Whether some coordinate was given more than once, and its values were added up.

    Examples
    --------
    >>> X = SparseTensor([[0, 1, 1], [0, 2, 2]], [1, 2, 3], labels=[["ann", "bob"], None])
    >>> X.toarray()
    array([[1., 0., 0.],
           [0., 0., 5.]])
    >>> X[[1]].labels[0]
    array(['bob'], dtype=object)
    """

    summed_repeats = False

    def __init__(
        self,
        coords: ArrayLike,
        values: ArrayLike,
        shape: Sequence[int] | None = None,
        labels: Sequence[Any] | None = None,
        *,
        mode_names: Sequence[Hashable] | None = None,
    ) -> None:
        if has_mask(coords):
            raise ValueError("coords has masked entries. Leave them out, with their values.")
        coords, values = np.asarray(coords), _check_values(values)
        _check_coords(coords, len(values))
        self.mode_names = None if mode_names is None else tuple(mode_names)
        self._labels = _check_labels(labels, len(coords))
        self._shape = _check_shape(shape, coords, self._labels)
        if self.mode_names is not None and len(set(self.mode_names)) != len(coords):
            raise ValueError(f"mode_names must be {len(coords)} distinct names, got {mode_names}.")
        self._coords, self._values = arrange(coords, values, self._shape)
        self.summed_repeats = self.nnz < len(values)

    @classmethod
    def from_dataframe(
        cls,
        frame: Any,
        modes: Sequence[str],
        values: str | None = None,
        labels: Mapping[str, Any] | Sequence[Any] | None = None,
        aggregate: str = "sum",
    ) -> Self:
        """Build a tensor from a table that has one row for each event.

        Parameters
        ----------
        frame : pandas, polars or Dask DataFrame
            From Dask's the result is lazy, and only good for a model with ``backend="dask"``.
        modes : list of str
            The columns that become modes, the samples first.
        values : str, default=None
            The column of numbers. By default rows are counted.
        labels : dict or sequence, default=None
            The labels of some modes, by name or by position, in the order wanted. Other modes
            get their column's distinct values, sorted; ordered categories keep their order.
        aggregate : {"sum", "mean"}, default="sum"
            How rows with the same labels are combined.

        Examples
        --------
        >>> import pandas as pd
        >>> sales = pd.DataFrame({"shop": ["b", "a", "b"], "item": ["tea", "jam", "tea"]})
        >>> SparseTensor.from_dataframe(sales, modes=["shop", "item"])
        SparseTensor(shop: 2 x item: 2, nnz=2, dtype=float64)
        """
        check_option("aggregate", aggregate, ("sum", "mean"))
        if is_collection(frame):
            return cls._from_dask(frame, modes, values, labels, aggregate)
        coords, numbers, labels = read_frame(frame, modes, values, labels)
        tensor = cls(coords, numbers, labels=labels, mode_names=modes)
        if aggregate == "mean":
            tensor.values /= cls(coords, np.ones(len(numbers)), tensor.shape).values
            tensor.summed_repeats = False
        return tensor

    @classmethod
    def _from_dask(
        cls, frame: Any, modes: Any, values: str | None, labels: Any, aggregate: str
    ) -> Any:
        settings = {"modes": modes, "values": values, "labels": labels, "aggregate": aggregate}
        used = [*modes, *([] if values is None else [values])]
        if absent := [name for name in used if name not in frame.columns]:
            raise ValueError(f"The frame has no column {absent[0]!r}, only {list(frame.columns)}.")
        events = Events(frame[used], modes[0], partial(cls.from_dataframe, **settings))
        return events.by_sample() if aggregate == "mean" else events  # Means do not add up.

    @property
    def shape(self) -> tuple[int, ...]:
        return self._shape

    @property
    def ndim(self) -> int:
        return len(self._shape)

    @property
    def nnz(self) -> int:
        return len(self._values)

    @property
    def dtype(self) -> np.dtype:
        return self._values.dtype

    @property
    def coords(self) -> np.ndarray:
        return read_only(self._coords)  # Kernels trust their order and bounds.

    @property
    def values(self) -> np.ndarray:
        return self._values

    @values.setter
    def values(self, values: ArrayLike) -> None:
        values = _check_values(values)
        if len(values) != self.nnz:
            raise ValueError(f"values must have length nnz={self.nnz}, got {len(values)}.")
        self._values = values.astype(np.float32 if values.dtype == np.float32 else np.float64)

    @property
    def labels(self) -> tuple[np.ndarray | None, ...]:
        return self._labels

    @labels.setter
    def labels(self, labels: Sequence[Any] | None) -> None:
        checked = _check_labels(labels, self.ndim)
        _check_shape(self.shape, self._coords, checked)
        self._labels = checked

    def toarray(self) -> np.ndarray:
        """Return the dense array."""
        n_bytes = math.prod(self.shape) * self.dtype.itemsize
        check_memory(n_bytes, f"A dense array of shape {self.shape}", "Keep the tensor sparse.")
        dense = np.zeros(self.shape, self.dtype)
        dense[tuple(self._coords)] = self._values
        return dense

    def to_scipy(self) -> scipy.sparse.coo_array:
        """Return a copy as SciPy's n-dimensional ``coo_array``, without the labels."""
        return scipy.sparse.coo_array((self._values, tuple(self._coords)), self.shape, copy=True)

    def align(self, series: Any) -> Any:
        """Put labelled targets in the order of mode 0.

        Parameters
        ----------
        series : pandas Series or DataFrame, or dict
            Targets, indexed by the labels of mode 0. Other labels are ignored.

        Returns
        -------
        The same pandas type, or an array for a dict, with one row for each sample.
        """
        if self.labels[0] is None:
            raise ValueError("Mode 0 has no labels to align with. Build the tensor with labels.")
        if not isinstance(series, Mapping) and not hasattr(series, "iloc"):
            raise TypeError(
                f"Need a pandas Series or a dict keyed by label, got {type(series).__name__}."
            )
        keys = as_labels(series.keys() if isinstance(series, Mapping) else series.index)
        if has_repeats(keys):
            raise ValueError("The targets' index repeats a label. Give each label one target.")
        rows = find(self.labels[0], among=keys)
        if len(absent := self.labels[0][rows < 0]):
            raise ValueError(
                f"{len(absent)} labels of mode 0 have no target, such as {absent[0]!r}. "
                "Add their targets, or leave those samples out with X[rows]."
            )
        if isinstance(series, Mapping):
            return np.array(list(series.values()))[rows]
        return series.iloc[rows]

    def __getitem__(self, rows: Any) -> Self:
        """Select samples. They keep their labels; unlabelled ones are labelled by position."""
        if hasattr(rows, "iloc") and rows.dtype == bool and is_indexed_by(rows, self.labels[0]):
            rows = self.align(rows)
        rows = _check_rows(rows, self.shape[0])
        by_row = np.argsort(rows, kind="stable")
        sorted_rows = rows[by_row]
        first = np.searchsorted(sorted_rows, self._coords[0], side="left")
        n_copies = np.searchsorted(sorted_rows, self._coords[0], side="right") - first
        picked = np.repeat(np.arange(self.nnz), n_copies)
        copy_number = np.arange(len(picked)) - (n_copies.cumsum() - n_copies)[picked]
        coords = np.vstack([by_row[first[picked] + copy_number], self._coords[1:, picked]])
        labels = (rows if self.labels[0] is None else self.labels[0][rows], *self.labels[1:])
        shape = (len(rows), *self.shape[1:])
        part = type(self)(coords, self._values[picked], shape, labels, mode_names=self.mode_names)
        part.summed_repeats = self.summed_repeats
        return part

    def _restate(
        self, shape: Sequence[int], labels: Sequence[Any], mode_names: Any, dtype: np.dtype
    ) -> Self:
        """Put the entries in a larger shape. They are shared, if their order suits it."""
        values = self._values.astype(dtype, copy=False)
        fits = order_modes(shape) == order_modes(self.shape) and max(shape) < 2**31
        given = slice(0 if fits else None)
        new = type(self)(
            self._coords[:, given], values[given], shape, labels, mode_names=mode_names
        )
        if fits:
            new._coords, new._values = self._coords, values
        return new

    @classmethod
    def _join(cls, pieces: Iterator[Self], most: int) -> Self:
        """Join tensors of one shape, which hold consecutive rows of its longest mode."""
        whole = next(pieces)
        coords, values = (
            np.empty((whole.ndim, most), whole.coords.dtype),
            np.empty(most, whole.dtype),
        )
        nnz = 0
        for piece in chain([whole], pieces):
            part, nnz = slice(nnz, nnz + piece.nnz), nnz + piece.nnz
            coords[:, part], values[part] = piece.coords, piece.values
        whole._coords, whole._values = coords[:, :nnz], values[:nnz]
        whole.summed_repeats = nnz < most
        return whole

    def __len__(self) -> int:
        return self.shape[0]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        raise TypeError("A SparseTensor is never densified implicitly. Call X.toarray().")

    def __repr__(self) -> str:
        prefixes = [f"{name}: " for name in self.mode_names or ()] or [""] * self.ndim
        modes = " x ".join(f"{prefix}{n}" for prefix, n in zip(prefixes, self.shape, strict=True))
        return f"SparseTensor({modes}, nnz={self.nnz}, dtype={self.dtype})"


def _check_values(values: Any) -> np.ndarray:
    if has_mask(values):
        raise ValueError("values has masked entries. Leave them out, with their coordinates.")
    values = np.asarray(values)
    if values.ndim != 1 or values.dtype.kind not in "biuf":
        raise ValueError(
            "values must be a one-dimensional array of real numbers, "
            f"got shape {values.shape} and dtype {values.dtype}."
        )
    return values


def _check_coords(coords: np.ndarray, nnz: int) -> None:
    if coords.ndim != 2 or len(coords) < 2 or coords.shape[1] != nnz:
        raise ValueError(
            f"coords must have shape (order, {nnz}), one row for each of at least 2 modes, got "
            f"{coords.shape}. If each row is one entry's coordinate, pass coords.T."
        )
    if nnz and coords.dtype.kind not in "iu":
        raise TypeError(
            f"coords must be integers, got dtype {coords.dtype}. Convert them with astype(int), "
            "or build the tensor from labels with SparseTensor.from_dataframe."
        )
    if nnz and coords.min() < 0:
        raise ValueError(f"coords count from 0, got the negative index {coords.min()}.")


def _check_labels(labels: Sequence[Any] | None, order: int) -> tuple[np.ndarray | None, ...]:
    if labels is None:
        return (None,) * order
    if isinstance(labels, Mapping) or len(labels) != order:
        raise ValueError(f"labels must be a list with labels, or None, for each of {order} modes.")
    checked = tuple(None if names is None else as_labels(names) for names in labels)
    for mode, names in enumerate(checked):
        if names is None:
            continue
        if has_missing(names):
            raise ValueError(f"Mode {mode} has a missing label (None or NaN). Give it a name.")
        if mode > 0 and has_repeats(names):  # Samples may repeat, as in a bootstrap.
            raise ValueError(f"Mode {mode} repeats a label. Make its labels distinct.")
    return checked


def _check_shape(
    shape: Sequence[int] | None, coords: np.ndarray, labels: Sequence[np.ndarray | None]
) -> tuple[int, ...]:
    needed = [int(indices.max()) + 1 if len(indices) else 0 for indices in coords]
    if shape is None:
        shape = [
            n if names is None else len(names) for n, names in zip(needed, labels, strict=True)
        ]
    shape = tuple(map(operator.index, shape))
    if len(shape) != len(coords) or not all(0 <= length < 2**63 for length in shape):
        raise ValueError(f"shape must be {len(coords)} lengths from 0 to 2**63 - 1, got {shape}.")
    for mode, (length, names) in enumerate(zip(shape, labels, strict=True)):
        if needed[mode] > length:
            raise ValueError(
                f"Mode {mode} has length {length} but holds the index {needed[mode] - 1}. "
                "Indices count from 0."
            )
        if names is not None and len(names) != length:
            raise ValueError(f"Mode {mode} has length {length} but {len(names)} labels.")
    return shape


def _check_rows(key: Any, n_rows: int) -> np.ndarray:
    if isinstance(key, tuple):  # scikit-learn asks for X[rows, ...].
        if not all(
            rest is ... or (isinstance(rest, slice) and rest == slice(None)) for rest in key[1:]
        ):
            raise IndexError("A SparseTensor is indexed along mode 0 only, as X[rows].")
        key = key[0]
    if isinstance(key, slice):
        return np.arange(*key.indices(n_rows))
    if has_mask(key):
        raise IndexError("Some rows are masked. Fill them in, or leave them out.")
    rows = np.atleast_1d(key)
    if rows.dtype == bool and rows.shape == (n_rows,):
        return np.flatnonzero(rows)
    if rows.ndim != 1 or (rows.size and rows.dtype.kind not in "iu"):
        raise IndexError(f"rows must be positions, a slice or a mask of length {n_rows}.")
    rows = rows.astype(np.int64)
    if len(outside := rows[(rows < -n_rows) | (rows >= n_rows)]):
        raise IndexError(f"Row {outside[0]} is out of range for {n_rows} samples.")
    return np.where(rows < 0, rows + n_rows, rows)
