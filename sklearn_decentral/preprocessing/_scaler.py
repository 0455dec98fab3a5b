"""Centring and scaling that keep a tensor's multilinear structure (Bro and Smilde, 2003)."""

import math
from copy import copy
from dataclasses import dataclass, replace
from typing import Any, Self

import narwhals.stable.v2 as nw
import numpy as np
from numpy import ndarray
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from ..compute._memory import check_memory
from ..decomposition import check_not_empty, find_mode
from ..distributed import Shard
from ..tensor import SparseTensor
from ..tensor._containers import read_any, refill
from ..tensor._labelled import Labelled
from ..utils._checks import check_option
from ..utils._labels import Labels, definite, match


@dataclass
class _Statistic:
    """An array that broadcasts against a tensor, with the labels of the modes that it varies in."""

    values: ndarray
    labels: dict[int, Labels]
    neutral: float  # For labels that it does not know.

    def follow(self, X: Labelled) -> ndarray:
        """Return the values in the order of X's labels."""
        values = self.values
        for mode, known in self.labels.items():
            if (rows := match(X.labels[mode], among=known)) is not None:
                if mode == 0 and (rows < 0).any():
                    break
                is_known = np.expand_dims(
                    rows >= 0, tuple(m for m in range(values.ndim) if m != mode)
                )
                values = np.where(is_known, values.take(rows, mode), self.neutral)
            elif values.shape[mode] != X.shape[mode]:
                break
        else:
            return values
        if mode == 0:
            raise ValueError(
                "Each sample has its own statistics, so only fitted ones can be undone."
            )
        raise ValueError(
            f"Mode {mode} has length {X.shape[mode]}, but had {values.shape[mode]} in fit."
        )


class TensorScaler(  # type: ignore[call-arg]
    OneToOneFeatureMixin, TransformerMixin, BaseEstimator, auto_wrap_output_keys=None
):
    """Centre a tensor across one mode, and then scale it within one.

    Centring across a mode subtracts each fibre's mean along it. Scaling within a mode divides each
    of its slabs by that slab's root mean square. Missing cells are ignored and stay missing, and
    the result is the same kind of container, with the same labels. On a matrix the defaults are
    ``StandardScaler``'s. To centre or scale in further modes, chain several in a pipeline.

    Parameters
    ----------
    center : int, str or None, default=0
        The mode to centre across. A sparse tensor takes None, unless ``unlisted="missing"``.
    scale : int, str or None, default=1
        The mode to scale within.
    unlisted : {"zero", "missing"}, default="zero"
        What the cells are that a sparse tensor does not list.

    Attributes
    ----------
    mean_, scale_ : ndarray or None
        Shaped to broadcast against X. Those that differ from sample to sample are computed anew by
        ``transform``, and ``inverse_transform`` then takes only the fitted samples: by their
        labels, or else all of them in their order.

    Examples
    --------
    >>> import numpy as np
    >>> X = np.array([[[1.0, 10.0]], [[3.0, 30.0]]])
    >>> TensorScaler(center=0, scale=2).fit_transform(X).ravel()
    array([-1., -1.,  1.,  1.])
    """

    def __init__(self, center: Any = 0, scale: Any = 1, *, unlisted: str = "zero") -> None:
        self.center = center
        self.scale = scale
        self.unlisted = unlisted

    def fit(self, X: Any, y: Any = None) -> Self:
        """Find the means and the scales. X is anything that a decomposition takes."""
        check_option("unlisted", self.unlisted, ("zero", "missing"))
        given = self._read(X, reset=True)
        self._names, self._order = given.names, len(given.shape)
        self._across, self._within = (
            None if mode is None else find_mode(mode, self._order, given.names, name)
            for name, mode in (("center", self.center), ("scale", self.scale))
        )
        self._mean = self._find_mean(given)
        self._scale = self._find_scale(_apply(np.subtract, given, self._mean))
        self.mean_, self.scale_ = (own and own.values for own in (self._mean, self._scale))
        return self

    def transform(self, X: Any) -> Any:
        """Return X centred and scaled. Labels that ``fit`` has not seen are left as they are."""
        check_is_fitted(self)
        given = self._read(X, reset=False)
        centred = _apply(np.subtract, given, self._find_mean(given) if self._across else self._mean)
        scale = self._find_scale(centred) if self._within == 0 else self._scale
        return refill(X, _apply(np.divide, centred, scale))

    def inverse_transform(self, X: Any) -> Any:
        """Return X in the original units, such as a model's ``inverse_transform``."""
        check_is_fitted(self)
        given = read_any(X, self._names)
        self._check_order(given)
        return refill(X, _apply(np.add, _apply(np.multiply, given, self._scale), self._mean))

    def set_output(self, *, transform: str | None = None) -> Self:
        """Do nothing: the result is always the kind of container that was given."""
        return self

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = tags.input_tags.allow_nan = True
        tags.input_tags.sparse = self.center is None or self.unlisted == "missing"
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def _read(self, X: Any, *, reset: bool) -> Labelled:
        if isinstance(X, Shard):
            raise TypeError("TensorScaler needs the whole data, not a Shard.")
        given = read_any(X, None if reset else self._names)
        check_not_empty(given.shape)
        is_sparse = isinstance(given.tensor, SparseTensor)
        if is_sparse and self.center is not None and self.unlisted == "zero":
            raise ValueError(
                "Centring would fill a sparse tensor. Pass center=None, or unlisted='missing'."
            )
        if np.isinf(getattr(given.tensor, "values", given.tensor)).any():
            raise ValueError("X contains infinity. Replace it, or mark it as missing with NaN.")
        if len(given.shape) == 2 and (reset or definite(given.labels[1]) is None):
            table = X if nw.dependencies.is_into_dataframe(X) else given.tensor
            validate_data(self, table, reset=reset, skip_check_array=True)
        if not reset:
            self._check_order(given)
        return given

    def _check_order(self, given: Labelled) -> None:
        if len(given.shape) != self._order:
            raise ValueError(f"X has {len(given.shape)} modes, but had {self._order} in fit.")

    def _find_mean(self, X: Labelled) -> _Statistic | None:
        if self._across is None:
            return None
        modes = [mode for mode in range(self._order) if mode != self._across]
        return _Statistic(self._average(X, modes, 1), {m: X.labels[m] for m in modes}, 0)

    def _find_scale(self, X: Labelled) -> _Statistic | None:
        if self._within is None:
            return None
        sizes = self._average(X, [self._within], 2)
        return _Statistic(np.where(sizes > 0, sizes, 1), {self._within: X.labels[self._within]}, 1)

    def _average(self, X: Labelled, modes: list[int], power: int) -> ndarray:
        """Return the mean, or for power 2 the root mean square, at each index of some modes."""
        tensor, others = X.tensor, tuple(m for m in range(self._order) if m not in modes)
        if isinstance(tensor, ndarray):
            return _dense_average(tensor, others, power)
        shape = [n if m in modes else 1 for m, n in enumerate(X.shape)]
        check_memory(24 * (size := math.prod(shape)), "The fibres' means", "Pass center=None.")
        places = np.ravel_multi_index(
            [c * (m in modes) for m, c in enumerate(tensor.coords)], shape
        )
        counts = (
            np.bincount(places, minlength=size)
            if self.unlisted == "missing"
            else math.prod(X.shape) / size
        )
        np.maximum.at(peaks := np.full(size, 1e-300), places, np.abs(tensor.values))
        means = np.bincount(places, (tensor.values / peaks[places]) ** power, size) / np.maximum(
            counts, 1
        )
        return (means ** (1 / power) * peaks).reshape(shape)


def _dense_average(cells: ndarray, axes: tuple[int, ...], power: int) -> ndarray:
    """In units of the largest cell, squares stay in range, and the mean of equal cells is exact."""
    is_observed = ~np.isnan(cells)
    peaks = np.abs(cells, dtype=float).max(axes, keepdims=True, where=is_observed, initial=1e-300)
    sums = np.sum((cells / peaks) ** power, axes, keepdims=True, where=is_observed)
    return (sums / is_observed.sum(axes, keepdims=True).clip(1)) ** (1 / power) * peaks


def _apply(operation: np.ufunc, X: Labelled, statistic: _Statistic | None) -> Labelled:
    if statistic is None:
        return X
    tensor, numbers = X.tensor, statistic.follow(X)
    if isinstance(tensor, ndarray):
        return replace(X, tensor=operation(tensor, numbers).astype(tensor.dtype, copy=False))
    own = numbers[tuple(c * (n > 1) for c, n in zip(tensor.coords, numbers.shape, strict=True))]
    (changed := copy(tensor)).values = operation(tensor.values, own).astype(tensor.dtype)
    return replace(X, tensor=changed)
