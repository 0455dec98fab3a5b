"""The table of ``select_n_components``."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from ..model_selection import RankSelection
from ._common import get_grid, scale_for

_TITLES = {
    "held_out_error": "Relative error on held-out cells",
    "core_consistency": "Core consistency, %",
    "agreement": "Agreement between starts",
}


class RankDisplay:
    """One panel for each measure, by the number of components, with the chosen number marked.

    Parameters
    ----------
    table : dict of ndarray
    best_n_components : int, default=None

    Attributes
    ----------
    axes_ : ndarray of matplotlib Axes
        A measure that does not apply to the model has none.
    figure_ : matplotlib Figure
    """

    def __init__(self, table: Mapping[str, Any], *, best_n_components: Any = None) -> None:
        self.table = table
        self.best_n_components = best_n_components

    @classmethod
    def from_selection(cls, selection: RankSelection, *, axes: Any = None) -> Self:
        """Plot the result of ``select_n_components``."""
        return cls(selection.table, best_n_components=selection.best_n_components).plot(axes)

    def plot(self, axes: Any = None) -> Self:
        """Draw on a row of ``axes``, or on a new figure."""
        ranks = list(self.table["n_components"])
        columns = {name: np.asarray(self.table[name], float) for name in _TITLES}
        columns = {name: values for name, values in columns.items() if not np.isnan(values).all()}
        (axes,) = get_grid(axes, (1, len(columns)), (3.6, 3))
        are_numbers = all(map(np.isscalar, ranks))
        places = ranks if are_numbers else list(map(_spelt, ranks))
        for ax, (name, values) in zip(axes, columns.items(), strict=True):
            # Consistency can fall to minus millions; all that matters is that it is below 0.
            ax.plot(places, np.maximum(values, 0), marker="o")
            ax.set(title=_TITLES[name], xlabel="Components")
            if name == "held_out_error":
                ax.set_yscale(scale_for(values))
            else:
                ax.set_ylim(np.array([-0.05, 1.05]) * (100 if name == "core_consistency" else 1))
            if name == "core_consistency":
                ax.set_yticks(range(0, 101, 20), ["≤ 0", *map(str, range(20, 101, 20))])
            if are_numbers:
                ax.locator_params(axis="x", integer=True, min_n_ticks=1)
            else:
                ax.tick_params(axis="x", labelrotation=45)
            if self.best_n_components in ranks:
                chosen = places[ranks.index(self.best_n_components)]
                ax.axvline(chosen, color="0.5", linestyle="--", label="Chosen")
        if self.best_n_components in ranks:
            axes[0].legend()
        self.axes_, self.figure_ = axes, axes[0].figure
        return self


def _spelt(rank: Any) -> str:
    """Write a core's ranks, or those of several terms."""
    if not np.iterable(rank):
        return str(rank or "all")
    return (" + " if any(map(np.iterable, rank)) else " x ").join(map(_spelt, rank))
