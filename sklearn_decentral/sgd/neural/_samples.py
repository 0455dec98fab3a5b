"""A network's inputs: one array or several, in memory or read a batch at a time."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy import ndarray
from scipy.sparse import issparse
from sklearn.utils import assert_all_finite, check_array

from ...distributed import Shard, unwrap
from .._targets import refuse_masked

Inputs = dict[str | None, Any]  # By name. A single input has None.
_ROWS_TO_IDENTIFY = 256


def for_each(inputs: Inputs, function: Callable[[Any], Any]) -> Inputs:
    return {name: function(value) for name, value in inputs.items()}


def as_given(inputs: Inputs) -> Any:
    """Return the single input itself, or the dict of several."""
    return inputs.get(None, inputs)


def by_name(given: Any) -> Inputs:
    """Undo ``as_given``."""
    return dict(given) if isinstance(given, Mapping) else {None: given}


class Stored:
    """Rows that stay where they are: in HDF5 or Zarr, or behind a data set's ``__getitem__``."""

    def __init__(self, source: Any) -> None:
        self._source, self._takes_lists = source, hasattr(source, "shape")
        n_rows = source.shape[0] if self._takes_lists else len(source)
        first = source if self._takes_lists else source[0] if n_rows else np.zeros(1)
        if isinstance(first, tuple | Mapping):
            raise ValueError(
                "A data set's items must be single arrays. Pass the targets as y, and several "
                "inputs as a dict of data sets."
            )
        like = first if self._takes_lists else np.asarray(first)[None]
        self.shape, self.dtype = (n_rows, *like.shape[1:]), np.dtype(like.dtype)

    def __getitem__(self, rows: ndarray) -> ndarray:
        if not len(rows):
            return np.empty((0, *self.shape[1:]), self.dtype)
        if self._takes_lists:
            rising, back = np.unique(rows, return_inverse=True)  # HDF5 takes no other order.
            batch = np.asarray(self._source[rising])[back]
        else:
            batch = np.stack([np.asarray(self._source[row]) for row in rows.tolist()])
        assert_all_finite(batch, input_name="X")
        return batch


def _is_stored(X: Any) -> bool:
    if isinstance(X, ndarray | list | tuple | str) or issparse(X) or not hasattr(X, "__getitem__"):
        return False
    if hasattr(X, "shape"):  # Data frames and xarray's arrays have labels to follow.
        return hasattr(X, "chunks") and not hasattr(X, "coords")
    return hasattr(X, "__len__") and not hasattr(X, "__array__")


def _is_stream(X: Any) -> bool:
    """Such as a DataLoader, a ``tf.data.Dataset`` or a generator."""
    return isinstance(X, Iterable) and not hasattr(X, "__getitem__") and not hasattr(X, "shape")


@dataclass(frozen=True)
class Samples:
    """The inputs of some rows."""

    inputs: Inputs
    rows: ndarray | None = None  # Of the inputs, unless all of them count.

    @classmethod
    def read(cls, X: Any) -> "Samples":
        """Validate an array, a stored array or data set, or a dict of these."""

        given = unwrap(X)
        is_several = isinstance(given, Mapping) and not issparse(given)  # A DOK matrix is a dict.
        if is_several and not (given and all(isinstance(name, str) for name in given)):
            raise ValueError(f"Several inputs need names, got a dict with the keys {list(given)}.")
        options = {"ensure_2d": not is_several, "ensure_min_samples": int(not isinstance(X, Shard))}

        def check(values: Any) -> Any:
            if _is_stored(values):
                return Stored(values)
            if _is_stream(values):
                raise TypeError(
                    f"X is a {type(values).__name__}, which gives its rows only in its own order. "
                    "Pass an array, or a data set with __len__ and __getitem__."
                )
            refuse_masked(X=values)
            # The dtype stays, so that images of bytes are widened only a batch at a time.
            return check_array(values, allow_nd=True, input_name="X", **options)

        inputs = for_each(dict(sorted(given.items())) if is_several else {None: given}, check)
        if len(set((counts := for_each(inputs, lambda a: a.shape[0])).values())) > 1:
            raise ValueError(f"The inputs have different numbers of samples: {counts}.")
        if not (any(counts.values()) or isinstance(X, Shard)):
            raise ValueError("X has 0 samples, while a minimum of 1 is required.")
        return cls(inputs)

    @property
    def _first(self) -> Any:
        return next(iter(self.inputs.values()))

    def __len__(self) -> int:
        return self._first.shape[0] if self.rows is None else len(self.rows)

    @property
    def shape(self) -> tuple[int, ...]:
        """Those of the first input, with at least one feature."""
        return len(self), *(self._first.shape[1:] or (1,))

    @property
    def sample_shape(self) -> Any:
        return as_given(for_each(self.inputs, lambda values: tuple(values.shape[1:])))

    @property
    def plain(self) -> ndarray | None:
        """The array, if there is just one and it can have labels."""
        return values if isinstance(values := self.inputs.get(None), ndarray) else None

    @property
    def n_bytes(self) -> float:
        """Infinite if some rows have to be fetched."""
        sizes = (a.nbytes if isinstance(a, ndarray) else np.inf for a in self.inputs.values())
        return sum(sizes)

    def select(self, rows: ndarray) -> "Samples":
        """Keep some rows, without a copy."""
        return replace(self, rows=self.locate(rows))

    def locate(self, rows: ndarray) -> ndarray:
        return rows if self.rows is None else self.rows[rows]

    def take(self, rows: ndarray) -> Inputs:
        return for_each(self.inputs, lambda values: values[self.locate(rows)])

    def contents(self) -> Any:
        """Return what tells these samples from others. Stored ones are only looked into."""

        def describe(values: Any) -> Any:
            if isinstance(values, ndarray):
                return values
            n_rows = values.shape[0]
            return [values.shape, values[np.arange(0, n_rows, 1 + n_rows // _ROWS_TO_IDENTIFY)]]

        return as_given(for_each(self.inputs, describe))
