"""A model's components as tables, or as one xarray Dataset."""

from collections.abc import Hashable
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from numpy import ndarray

from ...utils._labels import as_index
from .._contracts import Model
from .._named_factors import NamedFactors
from .._output import ByMode

_RESERVED = "component", "weight", "share", "profiles", "core", "relations", "R", "offset"


def to_frames(named: NamedFactors, library: str) -> dict[Hashable, Any]:
    frames = ByMode()
    frames.names = named.names or ()
    for mode, factor in named.factors.items():
        labels = {"label": named.labels_of(mode, len(factor))}
        frames[named.name(mode)] = _frame(factor, labels, [named.name(mode)], library)
    if named.profiles:
        heights = np.array(list(map(len, named.profiles)))
        slices, rows = np.nonzero(np.arange(heights.max()) < heights[:, None])
        labels = {
            "slice": named.labels_of(0, len(heights))[slices],
            "label": named.labels_of(1, heights.max())[rows],
        }
        names = [named.name(0), named.name(1)]
        frames[names[1]] = _frame(np.concatenate(named.profiles), labels, names, library)
    return frames


def _frame(factor: ndarray, labels: dict[str, ndarray], names: list[Hashable], library: str) -> Any:
    columns = {f"component {r}": column.copy() for r, column in enumerate(factor.T)}
    if library == "polars":
        return nw.from_dict(labels | columns, backend="polars").to_native()
    indexes = [
        as_index(own, name).to_flat_index() if len(names) > 1 else as_index(own, name)
        for own, name in zip(labels.values(), names, strict=True)
    ]
    return nw.from_dict(columns, backend="pandas").to_native().set_index(indexes)


def to_xarray(named: NamedFactors, model: Model) -> Any:
    import xarray

    def index(mode: int) -> Hashable:
        name = named.name(mode)
        return f"mode_{name}" if name in (mode, *_RESERVED) else name

    def axis(kind: str, mode: int) -> Hashable:
        """Where components cannot be told apart, each mode has a set of its own."""
        if kind == "index" or named.weights is not None:
            return index(mode) if kind == "index" else kind.replace(" ", "_")
        return f"{index(mode) if mode < len(named.labels) else mode}_component"

    parts: dict[str, Any] = {}
    for mode, factor in named.factors.items():
        components = axis("component", mode)
        parts[f"{index(mode)}_loadings"] = (index(mode), components), factor
        if (shares := named.shares[mode]) is not None:
            parts["share" if named.weights is not None else f"{index(mode)}_share"] = (
                components,
                shares,
            )
    if named.weights is not None:
        parts["weight"] = "component", named.weights
    if named.profiles:
        height = max(map(len, named.profiles))
        padded = [
            np.pad(own, [(0, height - len(own)), (0, 0)], constant_values=np.nan)
            for own in named.profiles
        ]
        parts["profiles"] = (index(0), index(1), "component"), np.array(padded)
    for name, (axes, array) in model.further_parts().items():
        parts[name] = [axis(*pair) for pair in axes], array
    dataset = xarray.Dataset(parts).copy(deep=True)
    labels = {index(m): named.labels_of(m, n) for m, n in enumerate(model.shape())}
    return dataset.assign_coords(
        {dim: labels.get(dim, np.arange(n)) for dim, n in dataset.sizes.items()}
    )


def to_table(names: list[Hashable], columns: list[ndarray], library: Any) -> Any:
    """Only pandas takes names that are not text."""
    table = nw.from_dict(
        dict(zip(map(str, names), columns, strict=True)), backend=library
    ).to_native()
    return table.set_axis(names, axis=1) if library == "pandas" else table
