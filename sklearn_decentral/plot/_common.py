"""What the displays share."""

from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

_LONGEST_LABEL = 24


def get_axes(ax: Any) -> Any:
    """Return ``ax``, or for None the axes of a new figure."""
    return _pyplot().subplots(layout="constrained")[1] if ax is None else ax


def get_grid(axes: Any, shape: tuple[int, int], panel_size: tuple[float, float]) -> np.ndarray:
    """Return ``axes`` in this shape, or for None those of a new figure."""
    if axes is None:
        size = panel_size[0] * shape[1], panel_size[1] * shape[0] + 0.4
        return _pyplot().subplots(*shape, figsize=size, squeeze=False, layout="constrained")[1]
    if np.size(axes) != shape[0] * shape[1]:
        raise ValueError(f"axes must be a grid of shape {shape}, got {np.size(axes)} axes.")
    return np.reshape(axes, shape)


def scale_for(values: np.ndarray) -> str:
    """Choose a logarithmic scale for positive values that span more than a factor of 20."""
    return "log" if 0 < 20 * values.min() < values.max() else "linear"


def _pyplot() -> Any:
    try:
        from matplotlib import pyplot
    except ImportError as error:
        raise ImportError(
            f"Plotting needs the plot extra ({error}). Install sklearn-decentral[plot]: in a "
            "clone, run `uv sync --extra plot`."
        ) from error
    return pyplot


def as_text(label: object) -> str:
    """Keep matplotlib from reading a label with dollar signs as a formula."""
    return str(label).replace("$", r"\$")


def final_estimator(estimator: Any, kind: type = object) -> Any:
    """Return a fitted estimator, a search's winner, or a pipeline's last step of some kind."""
    if isinstance(estimator, Pipeline):
        steps = [step for _, step in estimator.steps if isinstance(step, kind)]
        return final_estimator(steps[-1] if steps else estimator[-1], kind)
    if hasattr(estimator, "best_estimator_"):
        return final_estimator(estimator.best_estimator_, kind)
    check_is_fitted(estimator)
    return estimator


def fitted_attribute(estimator: Any, name: str) -> Any:
    """Read an attribute of an estimator, a pipeline's last step, or a search's winner."""
    estimator = final_estimator(estimator)
    if not hasattr(estimator, name):
        raise TypeError(f"{type(estimator).__name__} has no {name}. Pass an estimator that has.")
    return getattr(estimator, name)


def shortened(label: object) -> str:
    """Keep both ends, since addresses differ at the start and paths at the end."""
    text, half = " ".join(str(label).split()), _LONGEST_LABEL // 2
    return text if len(text) <= _LONGEST_LABEL else f"{text[:half]}…{text[1 - half :]}"
