"""Targets and weights of this rank's rows, with classes united over the shards."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy import ndarray
from sklearn.utils import check_array, column_or_1d
from sklearn.utils.multiclass import check_classification_targets

from ..distributed import Communicator, unite_labels, unwrap
from ..utils._labels import as_labels, find


def refuse_masked(**arrays: Any) -> None:
    """Refuse masked values, whose mask scikit-learn's validation would silently drop."""
    for name, values in arrays.items():
        values = unwrap(values)
        rows = values if isinstance(values, list | tuple) else [values]
        if any(np.ma.is_masked(row) for row in rows if isinstance(row, np.ma.MaskedArray)):
            raise ValueError(f"{name} has masked values. Fill them in, or drop those rows.")


def read_targets(
    y: Any, sample_weight: Any, n_rows: int, numeric: bool, several: bool = False
) -> tuple[ndarray, ndarray]:
    """Validate the targets, of which a row may have ``several``, and the weights, if any."""
    if y is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")
    refuse_masked(y=y, sample_weight=sample_weight)
    dtype = np.float64 if numeric else None
    y = check_array(unwrap(y), ensure_2d=False, dtype=dtype, ensure_min_samples=0, input_name="y")
    y = y if several and y.ndim == 2 else column_or_1d(y, warn=True)
    if len(y) != n_rows:
        raise ValueError(f"X and y have inconsistent numbers of samples: {n_rows} and {len(y)}.")
    if not numeric and n_rows and y.dtype.kind not in "biuU":
        check_classification_targets(y)
    if sample_weight is None:
        return y, np.empty(0)
    weights = np.array(unwrap(sample_weight), np.float64)
    if weights.shape not in ((), (n_rows,)):
        raise ValueError(f"sample_weight must have shape ({n_rows},), got {weights.shape}.")
    if not (np.isfinite(weights) & (weights >= 0)).all():
        raise ValueError("sample_weight must be finite and nonnegative.")
    return y, weights * np.ones(n_rows)


def hold_out(targets: ndarray, fraction: float, seed: int) -> ndarray:
    """Return the numbers of a stratified share of the rows, but never of all."""
    n_rows = len(targets)
    n_held = min(math.ceil(fraction * n_rows), max(n_rows - 1, 0))
    shuffled = np.random.default_rng(seed).permutation(n_rows)
    by_target = shuffled[targets[shuffled].argsort(kind="stable")]
    return np.sort(by_target[(2 * np.arange(n_held) + 1) * n_rows // (2 * max(n_held, 1))])


def encode_classes(
    y: ndarray, holders: Communicator, known: ndarray | None
) -> tuple[ndarray, ndarray]:
    """Return the sorted classes, unless they are ``known``, and each row's number among them."""
    present = np.unique(y)
    classes = known
    if classes is None:
        classes = (
            unite_labels(holders, as_labels(present), "The classes")
            if holders.size > 1
            else present
        )
    with holders.together():
        numbers = find(as_labels(present), among=as_labels(classes))
        if len(strangers := present[numbers < 0]):
            raise ValueError(f"y holds {strangers[0]!r}, which is not among the classes {classes}.")
        if len(classes) < 2:
            raise ValueError(f"A classifier needs at least two classes, got one class: {classes}.")
    return classes, numbers[np.searchsorted(present, y)]


def weigh_classes(
    class_weight: Any, classes: ndarray, codes: ndarray, weights: ndarray, holders: Communicator
) -> ndarray:
    """Multiply the rows' weights by their classes'."""
    if class_weight is None:
        return weights
    if isinstance(class_weight, str):
        totals = np.bincount(codes, weights if len(weights) else None, len(classes)).astype(float)
        totals = holders.sum(totals)
        by_class = totals.sum() / (len(classes) * np.where(totals > 0, totals, 1))
    else:
        by_class = np.array([class_weight.get(name, np.nan) for name in classes], float)
        unmatched = len(class_weight) - np.count_nonzero(~np.isnan(by_class))
        if unmatched and np.isnan(by_class).any():
            holders.refuse(
                ValueError(f"class_weight has keys that are not among the classes {classes}.")
            )
        by_class = np.nan_to_num(by_class, nan=1)
    return by_class[codes] * (weights if len(weights) else 1)


def check_class_weight(class_weight: Any) -> None:
    """Refuse anything but None, "balanced", or nonnegative weights by class."""
    if isinstance(class_weight, Mapping):
        valid = all(0 <= weight < np.inf for weight in class_weight.values())
    else:
        valid = class_weight is None or (
            isinstance(class_weight, str) and class_weight == "balanced"
        )
    if not valid:
        raise ValueError(
            f"class_weight must be None, 'balanced' or weights by class, got {class_weight!r}."
        )
