"""A decomposition's components, mode by mode."""

import re
from collections.abc import Hashable, Iterable, Mapping
from contextlib import suppress
from typing import Any, Self

import numpy as np

from ..decomposition import Decomposition
from ..utils._checks import check_integer
from ..utils._labels import as_labels
from ._common import as_text, final_estimator, get_grid

_LONGEST_LABEL = 24
_MOST_MARKERS = 30
_NUMBER = re.compile(r"\d{1,4}")
_DATE = re.compile(r"(1[5-9]|2[01])\d\d-\d\d(-\d\d)?")


class ComponentsDisplay:
    """A grid with one row for each component and one column for each mode.

    A mode with dates, measurements or no labels is a curve. A mode with names, or with integers
    that do not count up evenly, shows the labels with the largest absolute loadings as bars.

    Parameters
    ----------
    modes : dict of name to (labels, factor)
        The labels may be None.
    components : list of int, default=None
        The columns to show; by default the first 10.
    n_labels : int, default=8
        The most bars in one panel.

    Attributes
    ----------
    axes_ : ndarray of matplotlib Axes, of shape (n_components, n_modes)
    figure_ : matplotlib Figure
    """

    def __init__(
        self,
        modes: Mapping[Hashable, tuple[Any, np.ndarray]],
        *,
        components: Iterable[int] | None = None,
        n_labels: int = 8,
    ) -> None:
        self.modes = modes
        self.components = None if components is None else list(components)
        self.n_labels = n_labels

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        *,
        modes: Iterable[int | str] | None = None,
        components: Iterable[int] | None = None,
        n_labels: int = 8,
        axes: Any = None,
    ) -> Self:
        """Plot a fitted decomposition. ``modes`` picks some by position or name."""
        model = final_estimator(estimator, Decomposition)
        if not isinstance(model, Decomposition):
            raise TypeError(f"{type(model).__name__} has no components. Pass a decomposition.")
        named, shown = model.named_factors(), {}
        wanted = [modes] if isinstance(modes, str | int | np.integer) else modes
        for mode in map(named.find, named.factors if wanted is None else wanted):
            title = f"Mode {mode}" if named.name(mode) == mode else named.name(mode)
            shown[title] = model.labels_[mode], named.factors[mode]
        return cls(shown, components=components, n_labels=n_labels).plot(axes)

    def plot(self, axes: Any = None) -> Self:
        """Draw on a grid of ``axes``, or on a new figure."""
        check_integer("n_labels", self.n_labels)
        rank = max((factor.shape[1] for _, factor in self.modes.values()), default=0)
        components = list(range(min(rank, 10))) if self.components is None else self.components
        if not components or not set(components) <= set(range(rank)):
            raise ValueError(f"components must be some of 0 to {rank - 1}, got {components}.")
        size = 3.6, 0.5 + 0.16 * max(self.n_labels, 7)
        axes = get_grid(axes, (len(components), len(self.modes)), size)
        for column, (name, (labels, factor)) in zip(axes.T, self.modes.items(), strict=True):
            labels = np.arange(len(factor)) if labels is None else _read_scale(as_labels(labels))
            column[0].set_title(as_text(name))
            for ax, component in zip(column, components, strict=True):
                ax.tick_params(labelsize="small")
                ax.spines[["top", "right"]].set_visible(False)
                if component >= factor.shape[1]:  # Tucker's modes differ in rank.
                    ax.set_axis_off()
                elif _is_a_scale(labels):
                    _draw_curve(ax, labels, factor[:, component])
                else:
                    _draw_bars(ax, labels, factor[:, component], self.n_labels)
        for ax, component in zip(axes[:, 0], components, strict=True):
            ax.set_ylabel(f"Component {component}")
        self.axes_, self.figure_ = axes, axes[0, 0].figure
        self.figure_.align_ylabels(axes[:, 0])
        return self


def _read_scale(labels: np.ndarray) -> np.ndarray:
    """Turn periods, durations, and the dates and numbers that a CSV file leaves as text."""
    if labels.dtype.kind == "m":
        return labels / np.timedelta64(1, "s")
    if hasattr(labels[0], "to_timestamp"):
        return as_labels(period.to_timestamp() for period in labels)
    for pattern, dtype in (_DATE, "datetime64[D]"), (_NUMBER, "int64"):
        if all(isinstance(label, str) and pattern.fullmatch(label) for label in labels):
            with suppress(ValueError):
                return labels.astype(dtype) if _is_a_scale(labels.astype(dtype)) else labels
    return labels


def _is_a_scale(labels: np.ndarray) -> bool:
    if labels.dtype.kind in "iu":  # Years and hours count up evenly, with few gaps at most.
        steps = np.diff(np.sort(labels).astype(np.uint64))
        return len(steps) > 0 and bool(np.mean(steps == steps.min()) >= 0.7)
    return labels.dtype.kind in "fM"


def _draw_curve(ax: Any, labels: np.ndarray, loadings: np.ndarray) -> None:
    from matplotlib.dates import ConciseDateFormatter

    order = np.argsort(labels, kind="stable")
    ax.axhline(0, color="0.8", linewidth=0.8)
    ax.plot(labels[order], loadings[order], marker="." if len(labels) <= _MOST_MARKERS else "")
    if labels.dtype.kind == "M":
        ax.xaxis.set_major_formatter(ConciseDateFormatter(ax.xaxis.get_major_locator()))
    else:
        ax.locator_params(axis="x", nbins=5, integer=labels.dtype.kind != "f")


def _draw_bars(ax: Any, labels: np.ndarray, loadings: np.ndarray, n_labels: int) -> None:
    top = np.argsort(-np.abs(loadings), kind="stable")[:n_labels]
    top = top[~np.isnan(loadings[top])]
    ax.barh(range(len(top)), loadings[top], color=np.where(loadings[top] < 0, "C1", "C0"))
    ax.set_yticks(range(len(top)), [as_text(_shortened(label)) for label in labels[top]])
    ax.set_ylim(len(top) - 0.4, -0.6)
    ax.tick_params(axis="y", length=0)


def _shortened(label: object) -> str:
    """Keep both ends, since addresses differ at the start and paths at the end."""
    text, half = " ".join(str(label).split()), _LONGEST_LABEL // 2
    return text if len(text) <= _LONGEST_LABEL else f"{text[:half]}…{text[1 - half :]}"
