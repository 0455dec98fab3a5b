"""What the displays share."""

from typing import Any

from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted


def get_axes(ax: Any) -> Any:
    """Return ``ax``, or for None the axes of a new figure."""
    if ax is not None:
        return ax
    try:
        from matplotlib import pyplot
    except ImportError as error:
        raise ImportError(
            f"Plotting needs the plot extra ({error}). Install sklearn-decentral[plot]: in a "
            "clone, run `uv sync --extra plot`."
        ) from error
    return pyplot.subplots(layout="constrained")[1]


def as_text(label: object) -> str:
    """Keep matplotlib from reading a label with dollar signs as a formula."""
    return str(label).replace("$", r"\$")


def fitted_attribute(estimator: Any, name: str) -> Any:
    """Read an attribute of an estimator, a pipeline's last step, or a search's winner."""
    if isinstance(estimator, Pipeline):
        return fitted_attribute(estimator[-1], name)
    if hasattr(estimator, "best_estimator_"):
        return fitted_attribute(estimator.best_estimator_, name)
    check_is_fitted(estimator)
    if not hasattr(estimator, name):
        raise TypeError(f"{type(estimator).__name__} has no {name}. Pass a D-PSGD estimator.")
    return getattr(estimator, name)
