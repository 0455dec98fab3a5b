"""The curves of ``history_``."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from ..utils._checks import check_option
from ._common import as_text, fitted_attribute, get_axes, scale_for

_AXIS_LABELS = {
    "loss": "Training loss",
    "validation_loss": "Validation loss",
    "n_rounds": "Rounds in an epoch",
    "objective": "Objective, relative to the data",
    "consensus_distance": "Nodes' distance from their average",
    "bytes_sent": "Bytes sent by the busiest node in an epoch",
    "bytes_received": "Bytes received by the busiest node in an epoch",
}
_MOST_MARKERS = 30


class ConvergenceDisplay:
    """One quantity of a fit's history, by epoch or by sweep.

    Parameters
    ----------
    history : dict of ndarray
        An estimator's ``history_``.
    quantity : str, default=None
        A key of the history. By default D-PSGD's "loss", or a decomposition's "objective".
    name : str, default=None
        The curve's entry in the legend.

    Attributes
    ----------
    line_ : matplotlib Line2D
    ax_ : matplotlib Axes
    figure_ : matplotlib Figure
    """

    def __init__(
        self, history: Mapping[str, Any], *, quantity: str | None = None, name: str | None = None
    ) -> None:
        self.history = history
        self.quantity = quantity
        self.name = name

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        *,
        quantity: str | None = None,
        name: str | None = None,
        ax: Any = None,
        **line_kwargs: Any,
    ) -> Self:
        """Plot the history of a fitted estimator, which may be in a pipeline or a search."""
        history = fitted_attribute(estimator, "history_")
        return cls(history, quantity=quantity, name=name).plot(ax, **line_kwargs)

    def plot(self, ax: Any = None, **line_kwargs: Any) -> Self:
        """Add the curve to ``ax``, or to a new figure. ``line_kwargs`` go to ``Axes.plot``."""
        known = [name for name in _AXIS_LABELS if name in self.history]
        quantity = next(iter(known), "loss") if self.quantity is None else self.quantity
        check_option("quantity", quantity, known)
        values = np.asarray(self.history[quantity])
        ax = get_axes(ax)
        style = {"marker": "." if len(values) <= _MOST_MARKERS else ""}
        if self.name is not None:
            # The legend would skip a label that starts with an underscore.
            style["label"] = " " * str(self.name).startswith("_") + as_text(self.name)
        (self.line_,) = ax.plot(np.arange(1, len(values) + 1), values, **style | line_kwargs)
        drawn = np.concatenate([line.get_ydata() for line in ax.lines])
        ax.set(
            xlabel="Sweep" if quantity == "objective" else "Epoch", ylabel=_AXIS_LABELS[quantity]
        )
        ax.set_yscale(scale_for(drawn))
        if ax.get_xscale() == "linear":
            ax.locator_params(axis="x", integer=True, min_n_ticks=1)
        if ax.get_legend_handles_labels()[0]:
            ax.legend()
        self.ax_, self.figure_ = ax, ax.figure
        return self
