"""The share of new samples that a model explains, over all shards."""

import math
from dataclasses import dataclass

import numpy as np
from numpy import ndarray

from ...distributed import Communicator, unite_labels
from ...losses import Loss, SquaredError
from ...tensor import SparseTensor
from ...tensor._convert import Tensor
from .._contracts import Model
from ..data._data import Data
from ..data._held_tensor import local_data
from ._residuals import cell_deviances, slab_deviances


@dataclass
class Scored:
    """A rank's samples: laid out in the fitted modes, and before unseen labels were left out."""

    data: Data
    aligned: Tensor
    whole: Tensor


def share_explained(
    model: Model, own: Scored | None, comm: Communicator, only_listed: bool
) -> float:
    """``own`` is None for an empty shard."""
    if type(loss := model.loss_function()) is not SquaredError:
        return _share_of_deviance(model, loss, own, comm, only_listed)
    with comm.together() as parts:
        if own:
            everything = own.data if own.aligned is own.whole else local_data(own.whole, 1)
            explained = math.ldexp(
                model.explain(own.data), 2 * (own.data.exponent - everything.exponent)
            )
            parts.own = (
                explained,
                everything.sum_of_squares,
                everything.exponent,
                everything.n_observed,
            )
    if not (filled := [part for part in parts.all if part]):
        return math.nan
    *sums, exponents, counts = np.array(filled).T
    if own and not counts.any() and everything.observed is not None:
        everything.require_observations()
    explained, total = np.ldexp(sums, 2 * (exponents - exponents.max()).astype(int)).sum(axis=1)
    return float(explained / total) if total else 1.0


def _share_of_deviance(
    model: Model, loss: Loss, own: Scored | None, comm: Communicator, only_listed: bool
) -> float:
    """The deviance to explain is that of a model that expects the data's mean in every cell."""

    def of_mean(X: Tensor | None, factor: float = 1) -> float:
        values, n_zeros = _observed(X, only_listed)
        total, count = np.sum(comm.share([values.sum(), len(values) + n_zeros]), axis=0)
        mean = np.array([factor * total / max(count, 1)])
        deviance = cell_deviances(loss, values, mean.repeat(len(values))).sum()
        deviance += n_zeros and n_zeros * cell_deviances(loss, np.zeros(1), mean)[0]
        return sum(comm.share(float(deviance)))

    with comm.together() as parts:
        if own:
            own.data.require_observations()
            best = model.for_samples(own.data)
            parts.own = float(slab_deviances(best, own.aligned, 0, only_listed=only_listed).sum())
    if all(part is None for part in parts.all):
        return math.nan
    aligned, whole = (own.aligned, own.whole) if own else (None, None)
    null, of_whole = of_mean(aligned), of_mean(whole)
    null = max(null, of_mean(aligned, 1.03) - null) or 1.0  # For constant data.
    return (null - sum(filter(None, parts.all))) / max(null, of_whole)


def _observed(X: Tensor | None, only_listed: bool) -> tuple[ndarray, float]:
    """Return the cells that are given, and how many further ones are zeros."""
    if isinstance(X, SparseTensor):
        return X.values.astype(float), 0.0 if only_listed else float(math.prod(X.shape) - X.nnz)
    return (np.empty(0) if X is None else X[~np.isnan(X)].astype(float)), 0.0


def check_samples_are_whole(X: object, comm: Communicator) -> None:
    """Refuse shards of a sparse tensor that have parts of the same sample."""
    rows = np.empty(0, int)
    if isinstance(X, SparseTensor) or getattr(X, "format", None) == "coo":
        rows, labels = np.unique(X.coords[0]), getattr(X, "labels", [None])[0]  # type: ignore[attr-defined]
        rows = rows if labels is None else labels[rows]
    if (
        sum(comm.share(len(rows))) > len(unite_labels(comm, rows, "The samples' labels"))
        and comm.size > 1
    ):
        comm.refuse(
            ValueError("Some samples are spread over several shards. Give each to one rank.")
        )
