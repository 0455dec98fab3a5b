"""A fitted DEDICOM model."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy import ndarray

from ...compute._memory import check_memory
from ...tensor._convert import Tensor
from .._signs import signs_of_sums
from ..analysis._forms import CoreTimesFactors
from ..data._data import Data
from ._als import mix
from ._fold_in import fold_in_rows, fold_in_slices


@dataclass
class DedicomModel(CoreTimesFactors):
    """Loadings are a slice's strengths; for a matrix, the L that fit rows by ``L @ R @ A.T``."""

    factors: list[ndarray]
    R: ndarray
    D: ndarray
    nonnegative: bool

    is_linear = False

    def as_tucker(self) -> tuple[ndarray, list[Any]]:
        if len(self.factors) == 2:
            return self.R, self.factors
        return mix(self.R, self.D), [None, *self.factors[1:]]

    def fold_in(self, data: Data) -> ndarray:
        return self._solve(data)[0].astype(data.dtype)

    def explain(self, data: Data) -> float:
        return self._solve(data)[1]

    def rebuild(self, loadings: ndarray) -> ndarray:
        A = self.factors[-1]
        return (A @ mix(self.R, loadings) if len(self.factors) == 3 else loadings @ self.R) @ A.T

    def component_shares(self, mode: int) -> ndarray:
        """A component counts half as a sender and half as a receiver."""
        last, shares = len(self.factors) - 1, super().component_shares
        return np.mean([shares(last - 1), shares(last)], axis=0)  # type: ignore[arg-type]

    def for_samples(self, data: Data) -> "DedicomModel":
        loadings = self.fold_in(data)
        return replace(self, factors=[loadings, *self.factors[1:]], D=loadings)

    def further_parts(self) -> dict[str, tuple[Sequence[Any], ndarray]]:
        return {"relations": ([("component", 0), ("receiving component", 0)], self.R)}

    def component_weights(self) -> ndarray:
        return np.hypot.reduce(np.hypot(self.R, self.R.T))

    def check_room(self, samples: Tensor) -> None:
        check_size(samples.shape, len(self.R))

    def _solve(self, data: Data) -> tuple[ndarray, float]:
        """Return the best weights of new samples, and the sum of squares explained."""
        A, R = self.factors[-1].astype(np.float64), self.R.astype(np.float64)
        peak = np.abs(R).max() or 1
        R, ratio = R / peak, math.ldexp(1 / peak, data.exponent)
        if len(self.factors) == 2:
            rows, explained = fold_in_rows(data, A, R, self.nonnegative)
            return rows * ratio, explained
        fitted = self.D.astype(float)
        D, explained = fold_in_slices(data, A, R, fitted, self.nonnegative)
        return D * signs_of_sums(D) * math.sqrt(ratio), explained


def check_size(shape: tuple[int, ...], rank: int) -> None:
    """Refuse a model that the memory cannot hold."""
    n_slices = shape[0] if len(shape) == 3 else 1
    n_bytes = 8 * (10 * shape[-1] * rank + 30 * n_slices * rank**2 + 5 * rank**4)
    cure = "Lower n_components, or number the indices in use afresh, as from_dataframe does."
    check_memory(n_bytes, f"A model of rank {rank} and shape {shape}", cure)
