"""scikit-learn's scalers and imputer, fitted to all shards.

Each pools the shards' statistics, and fits the real transformer to a row or two that have them.
"""

from numbers import Real
from typing import Any

import numpy as np
import scipy.sparse
from numpy import ndarray
from sklearn.preprocessing import StandardScaler
from sklearn.utils import check_array, get_tags
from sklearn.utils.sparsefuncs import min_max_axis

from ..distributed import Communicator

_LARGEST = np.iinfo(np.int64).max


def read_numbers(comm: Communicator, transformer: Any, X: Any) -> Any:
    """Return this rank's rows, as wide and as precise as the others' even if it has none."""
    with comm.together() as forms:
        if X is not None:
            finite = "allow-nan" if get_tags(transformer).input_tags.allow_nan else True
            X = check_array(X, "csr", dtype=(np.float64, np.float32), ensure_all_finite=finite)
            forms.own = X.shape[1], X.dtype.name
    widths, dtypes = zip(*filter(None, forms.all), strict=True)
    dtype = np.result_type(*dtypes)
    return np.empty((0, widths[0]), dtype) if X is None else X.astype(dtype, copy=False)


def fit_standard(comm: Communicator, scaler: Any, X: Any, sample_weight: Any = None) -> None:
    """Chan's formula adds up variances without losing digits to a large mean."""
    X = read_numbers(comm, scaler, X)
    own = np.zeros((3, X.shape[1]))
    with comm.together():
        if scipy.sparse.issparse(X) and scaler.with_mean:
            raise ValueError("Cannot center sparse matrices: pass `with_mean=False` instead.")
        if X.shape[0] and (sample_weight is None or np.any(sample_weight)):
            with np.errstate(invalid="ignore", divide="ignore"):
                local = StandardScaler(with_mean=False).fit(X, sample_weight=sample_weight)
            own[0], own[1], own[2] = local.n_samples_seen_, local.mean_, local.var_
    count, means, variances = np.nan_to_num(own)
    total, weighted = comm.sum(np.array([count, count * means]))
    if not total.any() and comm.any(sample_weight is not None):
        raise ValueError("Sample weights must contain at least one non-zero number.")
    with np.errstate(invalid="ignore", divide="ignore"):
        mean = weighted / total
        variance = comm.sum(count * (variances + (means - mean) ** 2)) / total
    scaler.fit(np.zeros((1, X.shape[1])))
    scaler.n_samples_seen_ = total if np.ptp(total) else total[0]
    scaler.mean_ = mean if scaler.with_mean or scaler.with_std else None
    if scaler.with_std:
        is_constant = variance <= (total * mean * np.finfo(float).eps) ** 2
        scaler.var_, scaler.scale_ = variance, np.where(is_constant, 1, np.sqrt(variance))


def fit_extremes(comm: Communicator, scaler: Any, X: Any) -> None:
    """For ``MinMaxScaler`` and ``MaxAbsScaler``."""
    X = read_numbers(comm, scaler, X)
    if scipy.sparse.issparse(X):
        own = np.array(min_max_axis(X, 0, ignore_nan=True))
    else:
        own = np.array([side.reduce(X, initial=np.nan) for side in (np.fmin, np.fmax)])
    scaler.fit(comm.concatenate(own.astype(X.dtype)))
    scaler.n_samples_seen_ = sum(comm.share(X.shape[0]))


def fit_robust(comm: Communicator, scaler: Any, X: Any) -> None:
    X = read_numbers(comm, scaler, X)
    low, middle, high = quantiles(comm, X, [scaler.quantile_range[0], 50, scaler.quantile_range[1]])
    # These rows have a spread of 1, so they leave the scale with only its adjustments.
    steps = np.linspace(0, 100 / (np.ptp(scaler.quantile_range) or 100), 101)
    scaler.fit(steps[:, None].repeat(X.shape[1], axis=1))
    if scaler.with_centering:
        scaler.center_ = middle.astype(X.dtype)
    if scaler.with_scaling:
        scaler.scale_ *= np.where(high - low < 10 * np.finfo(float).eps, 1, high - low)


def fit_imputer(comm: Communicator, imputer: Any, X: Any) -> None:
    X, marker = read_numbers(comm, imputer, X).copy(), imputer.missing_values
    marker = float(marker) if isinstance(marker, Real) else np.nan
    values = X.data if scipy.sparse.issparse(X) else X
    values[values == marker] = np.nan
    gaps = X.copy() if scipy.sparse.issparse(X) else np.isnan(X)
    if scipy.sparse.issparse(X):
        gaps.data = np.isnan(values)
    n_gaps = comm.sum(np.ravel(gaps.sum(axis=0)).astype(np.int64))
    n_present = sum(comm.share(X.shape[0])) - n_gaps
    if imputer.strategy == "median":
        (typical,) = quantiles(comm, X, [50])
    else:
        np.nan_to_num(values, copy=False)
        typical = comm.sum(np.ravel(X.astype(float).sum(axis=0))) / n_present.clip(1)
    present = float(marker == 0)  # Not the typical value, which may happen to be the marker.
    imputer.fit(np.where([n_present > 0, n_gaps == 0], present, marker).astype(X.dtype))
    np.copyto(imputer.statistics_, typical, where=n_present > 0)


def quantiles(comm: Communicator, X: Any, percents: list[float]) -> ndarray:
    """Return ``np.nanpercentile`` of the pooled columns, exactly, by bisection on their bits."""
    if comm.any(scipy.sparse.issparse(X)):
        comm.refuse(TypeError("Pooled finds quantiles only of dense data."))
    cells = np.array(X.T, np.float64, order="C")
    counts = comm.sum(np.sum(~np.isnan(cells), axis=1, dtype=np.int64))
    columns = np.sort(np.where(np.isnan(cells), _LARGEST, _flip(cells.view(np.int64))))
    places = np.outer(counts - 1, percents) / 100
    wanted = np.hstack([np.floor(places), np.ceil(places)])
    low, high = (np.full(wanted.shape, bound) for bound in (-_LARGEST, _LARGEST))
    for _ in range(64):
        middle = (low >> 1) + (high >> 1) + (low & high & 1)
        own = [
            column.searchsorted(row, "right") for column, row in zip(columns, middle, strict=True)
        ]
        is_enough = comm.sum(np.array(own, np.int64)) > wanted
        low, high = np.where(is_enough, low, middle + 1), np.where(is_enough, middle, high)
    below, above = np.hsplit(_flip(high).view(np.float64), 2)
    return np.where(counts > 0, (below + (above - below) * (places % 1)).T, np.nan)


def _flip(bits: ndarray) -> ndarray:
    """Turn the bits of floats into integers in the same order, or back."""
    return bits ^ ((bits >> 63) & _LARGEST)
