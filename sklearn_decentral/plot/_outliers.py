"""Residuals against leverage."""

from typing import Any, Self

import numpy as np
from scipy.special import betaincinv

from ..metrics import leverage, residuals
from ..utils._checks import check_integer
from ._common import as_text, get_axes, shortened

_DEVIATIONS, _MAD = 3.5, 1.4826


class OutlierDisplay:
    """Each index of a mode as a point, with the names of those beyond two dashed limits.

    A large residual means that the model fits it badly. A leverage near 1 means that it has drawn
    a component to itself. The limits are rules of thumb: the leverage that normal loadings would
    pass in one data set of 20, or half the way from the mean to 1; and 3.5 robust deviations above
    the median of the residuals' cube roots.

    Parameters
    ----------
    leverage, residuals : array-like
    labels : array-like, default=None
    n_labels : int, default=8
        The most points to name.

    Attributes
    ----------
    outliers_ : list
        The labels of all points beyond a limit, the furthest first.
    ax_ : matplotlib Axes
    figure_ : matplotlib Figure
    """

    def __init__(
        self, leverage: Any, residuals: Any, *, labels: Any = None, n_labels: int = 8
    ) -> None:
        self.leverage = leverage
        self.residuals = residuals
        self.labels = labels
        self.n_labels = n_labels

    @classmethod
    def from_estimator(
        cls, estimator: Any, X: Any, *, mode: int | str = 0, n_labels: int = 8, ax: Any = None
    ) -> Self:
        """Plot a decomposition, or a pipeline that ends in one, on the fitted data."""
        estimator = getattr(estimator, "best_estimator_", estimator)
        reach, misfit = leverage(estimator, mode), residuals(estimator, X, mode)
        labels = [own.index for own in (reach, misfit) if hasattr(own, "iloc")]
        if len(reach) != len(misfit) or (len(labels) == 2 and not labels[0].equals(labels[1])):
            raise ValueError("X has other samples than the model was fitted to. Pass those.")
        return cls(reach, misfit, labels=labels[0] if labels else None, n_labels=n_labels).plot(ax)

    def plot(self, ax: Any = None) -> Self:
        """Draw on ``ax``, or on a new figure."""
        check_integer("n_labels", self.n_labels, minimum=0)
        x, y = np.asarray(self.leverage, float), np.asarray(self.residuals, float)
        labels = list(range(len(x)) if self.labels is None else self.labels)
        middle = np.nanmedian(np.cbrt(y))
        spread = max(_MAD * np.nanmedian(np.abs(np.cbrt(y) - middle)), 0.02 * middle)
        limits = _leverage_limit(x), (middle + _DEVIATIONS * spread) ** 3
        excess = np.fmax(x / (limits[0] or 1), np.cbrt(y / (limits[1] or 1e-300)))
        is_outlying = excess > 1 + 1e-6
        outliers = np.argsort(-excess, kind="stable")[: is_outlying.sum()]
        self.outliers_ = [labels[index] for index in outliers]

        self.ax_ = ax = get_axes(ax)
        self.figure_ = ax.figure
        ax.scatter(x, y, 16, np.where(is_outlying, "C3", "C0"), alpha=0.8, linewidths=0)
        for line, limit in zip((ax.axvline, ax.axhline), limits, strict=True):
            line(limit, color="0.6", linestyle="--", linewidth=0.8)
        ax.set(xlabel="Leverage", ylabel="Residual")
        ax.spines[["top", "right"]].set_visible(False)
        ax.margins(0.08)
        named: list[np.ndarray] = []
        for index in outliers[: self.n_labels]:
            place = np.array([x[index] / np.ptp(ax.get_xlim()), y[index] / np.ptp(ax.get_ylim())])
            n_near = sum(bool(np.all(np.abs(place - other) < [0.12, 0.04])) for other in named)
            is_right = x[index] > np.mean(ax.get_xlim())
            ax.annotate(
                as_text(shortened(labels[index])),
                (x[index], y[index]),
                (-4 if is_right else 4, 4 + 11 * n_near),  # Neighbours' names are stacked.
                textcoords="offset points",
                fontsize="small",
                ha="right" if is_right else "left",
            )
            named.append(place)
        return self


def _leverage_limit(leverages: np.ndarray) -> float:
    n, rank = np.sum(~np.isnan(leverages)), np.nansum(leverages)
    by_chance = betaincinv(rank / 2, (n - rank) / 2, 1 - 0.05 / n)
    return float(np.fmin(by_chance, (1 + rank / n) / 2))
