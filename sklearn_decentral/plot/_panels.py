"""One mode of one or several components, drawn as its labels deserve."""

import re
from contextlib import suppress
from typing import Any

import numpy as np
from numpy import ndarray

from ..utils._labels import as_labels, stated_order
from ._common import as_text, shortened

_MOST_MARKERS, _MOST_CATEGORIES, _FEW = 30, 31, 8
_UNITS: dict[Any, str] = {
    "D": "Days",
    "h": "Hours",
    "m": "Minutes",
    "s": "Seconds",
    "ms": "Milliseconds",
}
_NUMBER = re.compile(r"\d{1,4}")
_DATE = re.compile(r"(1[5-9]|2[01])\d\d-\d\d(-\d\d)?")
# What a mode's name says of its integers.
_IDENTIFIER = re.compile(r"(?i:(^|[ _])(id|code|sample|subject|patient|user|item)s?)$|[a-z]I[dD]$")
_TIME = re.compile(r"(^|[ _])(time|minute|hour|day|week|month|year)s?($|[ _])", re.IGNORECASE)


def read_mode(
    name: Any, labels: Any, factor: ndarray, is_curve: bool | None
) -> tuple[ndarray, bool]:
    """Return a mode's labels, and whether it is a scale that a curve can follow."""
    given = np.arange(len(factor)) if labels is None else as_labels(labels)
    scale = _read_scale(given)
    if is_curve is None and scale.dtype.kind in "iu":
        is_curve = not _IDENTIFIER.search(str(name)) and bool(
            _TIME.search(str(name)) or _count_steadily(scale, factor)
        )
    is_curve = scale.dtype.kind in "fmM" if is_curve is None else is_curve
    return scale if is_curve else given, is_curve


def _read_scale(labels: ndarray) -> ndarray:
    """Turn periods, and the dates and numbers that a CSV file leaves as text."""
    if hasattr(labels[0], "to_timestamp"):
        return as_labels(period.to_timestamp() for period in labels)
    for pattern, dtype in (_DATE, "datetime64[D]"), (_NUMBER, "int64"):
        if all(isinstance(label, str) and pattern.fullmatch(label) for label in labels):
            with suppress(ValueError):
                return labels.astype(dtype)
    return labels


def _count_steadily(labels: ndarray, factor: ndarray) -> bool:
    """Years and channels count up evenly, and their neighbours are alike. Identifiers' are not."""
    steps = np.diff(np.sort(labels).astype(np.uint64))
    if not len(steps) or np.mean(steps == steps.min()) < 0.7:
        return False
    rows = np.nan_to_num(factor[np.argsort(labels)].astype(float))
    rows -= rows.mean(axis=0)
    # Between unrelated rows this ratio is near 1, give or take 1 / sqrt(n).
    jumps, spread = np.sum(np.diff(rows, axis=0) ** 2), 2 * np.sum(rows**2)
    return bool(jumps <= spread * min(0.6, 1 - 2 / len(rows) ** 0.5))


def draw_curves(ax: Any, labels: ndarray, loadings: ndarray, **style: Any) -> None:
    from matplotlib.dates import ConciseDateFormatter

    if labels.dtype.kind == "m":
        fits = (unit for unit in _UNITS if np.abs(labels).max() >= np.timedelta64(3, unit))
        unit: Any = next(fits, "ms")
        labels = np.divide(labels, np.timedelta64(1, unit))
        ax.set_xlabel(_UNITS[unit])
    is_numeric = labels.dtype.kind in "iufM"
    order = np.argsort(labels, kind="stable") if is_numeric else stated_order(labels)
    order = np.arange(len(labels)) if order is None else order
    places = labels[order] if is_numeric else [as_text(shortened(own)) for own in labels[order]]
    if not ax.lines:
        ax.axhline(0, color="0.8", linewidth=0.8)
    ax.plot(
        places, loadings[order], **{"marker": "." if len(labels) <= _MOST_MARKERS else ""} | style
    )
    if labels.dtype.kind == "M":
        ax.xaxis.set_major_formatter(ConciseDateFormatter(ax.xaxis.get_major_locator()))
    elif is_numeric:
        ax.locator_params(axis="x", nbins=5, integer=labels.dtype.kind != "f")


def draw_bars(
    ax: Any, labels: ndarray, loadings: ndarray, n_labels: int, colours: list[str] | None
) -> None:
    """Show the largest loadings, the largest first unless the labels have an order of their own."""
    sizes = np.abs(loadings) / np.fmax.reduce(np.abs(loadings), initial=1e-300)
    ranks = np.argsort(np.argsort(-np.nan_to_num(sizes, nan=-1), 0, kind="stable"), 0).min(axis=1)
    top = np.lexsort([-sizes.max(axis=1), ranks])[:n_labels]
    order = stated_order(labels)
    if order is None and len(labels) <= n_labels and (colours or labels.dtype.kind in "iu"):
        order = np.arange(len(labels))
    if order is not None:
        top = order if len(order) <= _MOST_CATEGORIES else order[np.isin(order, top)]
    elif colours:  # Each component's labels stand together.
        top = top[np.argsort(sizes[top].argmax(axis=1), kind="stable")]
    top, places = (top := top[~np.isnan(loadings[top, 0])]), np.arange(len(top))
    is_upright = order is not None and len(top) > _FEW
    width = 0.8 / loadings.shape[1]
    for number, own in enumerate(loadings[top].T):
        colour = colours[number] if colours else np.where(own < 0, "C1", "C0")
        (ax.bar if is_upright else ax.barh)(
            places - 0.4 + (number + 0.5) * width, own, width, color=colour
        )
    texts = [as_text(shortened(label)) for label in labels[top]]
    if is_upright:
        ax.set_xticks(places, texts, rotation=90)
    else:
        ax.set_yticks(places, texts)
        ax.set_ylim(len(top) - 0.4, -0.6)
        ax.tick_params(axis="y", length=0)
