"""A decomposition's components, mode by mode."""

from collections.abc import Hashable, Iterable, Mapping
from itertools import product
from typing import Any, Self

import numpy as np

from ..decomposition import Decomposition, find_mode
from ..losses import SquaredError
from ..utils._checks import check_integer
from ..utils._labels import definite
from ._common import as_text, final_estimator, get_grid
from ._panels import draw_bars, draw_curves, read_mode

_MOST_SLICES = 50


class ComponentsDisplay:
    """A grid with one row for each component and one column for each mode.

    Dates and measurements are a curve, and so are integers or positions that count up evenly, if
    neighbours have like loadings. Names and identifiers show the largest absolute loadings as bars;
    ordered categories keep their order.

    Parameters
    ----------
    modes : dict of name to (labels, factor)
        The labels may be None. A list of factors is drawn as one curve for each.
    components : list of int, default=None
        The columns to show; by default the first 10.
    n_labels : int, default=8
        The most bars in one panel.
    overlay : bool, default=False
        Draw all components in one row, each in its colour.
    curves : dict of name to bool, default=None
        For some modes, whether they are a curve after all.
    shares : dict of name to array, default=None
        For some modes, each component's share of the fit.
    title : str, default=None

    Attributes
    ----------
    axes_ : ndarray of matplotlib Axes, of shape (n_components or 1, n_modes)
    figure_ : matplotlib Figure
    """

    def __init__(
        self,
        modes: Mapping[Hashable, tuple[Any, Any]],
        *,
        components: Iterable[int] | None = None,
        n_labels: int = 8,
        overlay: bool = False,
        curves: Mapping[Hashable, bool] | None = None,
        shares: Mapping[Hashable, Any] | None = None,
        title: str | None = None,
    ) -> None:
        self.modes = modes
        self.components = None if components is None else list(components)
        self.n_labels = n_labels
        self.overlay = overlay
        self.curves = curves or {}
        self.shares = shares or {}
        self.title = title

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        *,
        modes: Iterable[int | str] | None = None,
        components: Iterable[int] | None = None,
        n_labels: int = 8,
        overlay: bool = False,
        curves: Mapping[int | str, bool] | None = None,
        axes: Any = None,
    ) -> Self:
        """Plot a fitted decomposition. ``modes`` and ``curves`` take positions or names."""
        model = final_estimator(estimator, Decomposition)
        if not isinstance(model, Decomposition):
            raise TypeError(f"{type(model).__name__} has no components. Pass a decomposition.")
        named = model.named_factors()
        factors: dict[int, Any] = named.factors | ({1: named.profiles} if named.profiles else {})
        titles = [
            f"Mode {m}" if named.name(m) == m else named.name(m) for m in range(len(named.labels))
        ]

        def find(mode: int | str) -> int:
            position = find_mode(mode, len(titles), named.names)
            return position if position in factors else named.find(mode)

        wanted = [modes] if isinstance(modes, str | int | np.integer) else modes
        chosen = sorted(factors) if wanted is None else list(map(find, wanted))
        return cls(
            {titles[m]: (definite(named.labels[m]), factors[m]) for m in chosen},
            components=components,
            n_labels=n_labels,
            overlay=overlay,
            curves={titles[find(mode)]: is_curve for mode, is_curve in (curves or {}).items()},
            shares={titles[m]: named.shares.get(m, named.shares.get(0)) for m in chosen},
            title=_headline(model),
        ).plot(axes)

    def plot(self, axes: Any = None) -> Self:
        """Draw on a grid of ``axes``, or on a new figure."""
        check_integer("n_labels", self.n_labels)
        rank = max((np.shape(factor[0])[-1] for _, factor in self.modes.values()), default=0)
        components = list(range(min(rank, 10))) if self.components is None else self.components
        if not components or not set(components) <= set(range(rank)):
            raise ValueError(f"components must be some of 0 to {rank - 1}, got {components}.")
        rows = [components] if self.overlay else [[component] for component in components]
        size = 3.6, (0.6 + 0.16 * max(self.n_labels, 7)) * (1 + self.overlay)
        is_own_figure, axes = axes is None, get_grid(axes, (len(rows), len(self.modes)), size)
        for column, name in zip(axes.T, self.modes, strict=True):
            self._draw_mode(column, name, rows)
        self.axes_, self.figure_ = axes, axes[0, 0].figure
        self._name_components(components)
        if is_own_figure and self.title:
            self.figure_.suptitle(as_text(self.title), fontsize="medium")
        return self

    def _draw_mode(self, axes: Any, name: Hashable, rows: list[list[int]]) -> None:
        labels, factor = self.modes[name]
        is_one, rank = not isinstance(factor, list), np.shape(factor[0])[-1]
        slices = [factor] if is_one else factor[:: -(-len(factor) // _MOST_SLICES)]
        wanted = self.curves.get(name) if is_one else True
        labels, is_curve = read_mode(name, labels, max(slices, key=len), wanted)
        axes[0].set_title(as_text(name))
        for ax, components in zip(axes, rows, strict=True):
            ax.tick_params(labelsize="small")
            ax.spines[["top", "right"]].set_visible(False)
            # Tucker's modes differ in rank.
            colours = [f"C{place}" for place, own in enumerate(components) if own < rank]
            components = [own for own in components if own < rank]
            if not components:
                ax.set_axis_off()
            elif not is_curve:
                draw_bars(
                    ax,
                    labels,
                    factor[:, components],
                    self.n_labels,
                    colours if self.overlay else None,
                )
            else:
                style = {} if is_one else {"linewidth": 0.8, "alpha": 0.5, "marker": ""}
                for (component, colour), own in product(
                    zip(components, colours, strict=True), slices
                ):
                    draw_curves(ax, labels[: len(own)], own[:, component], color=colour, **style)

    def _name_components(self, components: list[int]) -> None:
        """A share that all modes have in common is given once, and else in each panel."""
        from matplotlib.patches import Patch

        shares: list[Any] = [self.shares.get(name) for name in self.modes]
        are_common = all(own is not None and np.array_equal(own, shares[0]) for own in shares)
        names = [f"Component {own}" for own in components]
        if are_common:
            names = [
                f"{name}\n{shares[0][own]:.1%} of the fit"
                for name, own in zip(names, components, strict=True)
            ]
        if self.overlay:
            patches = [Patch(color=f"C{place}") for place in range(len(components))]
            self.axes_[0, -1].legend(
                patches,
                names,
                fontsize="small",
                frameon=False,
                loc="upper left",
                bbox_to_anchor=(1, 1),
            )
            for ax, own in zip(self.axes_[0], shares, strict=True):
                if not are_common and own is not None:
                    listed = ", ".join(f"{own[c]:.0%}" for c in components if c < len(own))
                    ax.set_xlabel(f"{ax.get_xlabel()}\nShares of the fit: {listed}".strip())
            return
        for row, name, component in zip(self.axes_, names, components, strict=True):
            row[0].set_ylabel(name)
            for ax, own in zip(row, shares, strict=True):
                if not are_common and own is not None and component < len(own):
                    ax.set_title(f"{own[component]:.1%}", loc="right", fontsize="small")
        self.figure_.align_ylabels(self.axes_[:, 0])


def _headline(model: Any) -> str:
    """Under another loss, the objective is the root of the share of the deviance that is left."""
    error, of_what = model.relative_error_, "sum of squares"
    if type(getattr(model, "loss_", SquaredError())) is not SquaredError:
        error, of_what = model.history_["objective"][-1], "deviance"
    return f"{type(model).__name__} explains {1 - error**2:.2%} of the {of_what}"
