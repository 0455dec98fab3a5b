"""A fitted Tucker model."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy.sparse
from numpy import ndarray

from ...compute._memory import check_memory
from ...tensor._convert import Tensor
from .._least_squares import pack, solve_observed, solve_rows
from ..analysis._forms import CoreTimesFactors
from ..data._data import Data
from ._error import expand
from ._hooi import Factors, sum_of_squares, unfold


@dataclass
class TuckerModel(CoreTimesFactors):
    """Loadings are coordinates along the core's unit slices; or flat cores, if mode 0 is whole."""

    core: ndarray
    factors: list[Any]
    nonnegative: frozenset[int]
    is_oblique: bool = False  # Whether even the free factors and slices are not orthogonal.

    def as_tucker(self) -> tuple[ndarray, list[Any]]:
        return self.core, [f if isinstance(f, ndarray) else None for f in self.factors]

    def explain(self, data: Data) -> float:
        return self._solve(data)[1]

    def rebuild(self, loadings: ndarray) -> ndarray:
        slices = self._unit_slices()
        cores = loadings if slices is None else loadings @ slices.astype(loadings.dtype)
        cores = cores.reshape(len(cores), *self.core.shape[1:])
        return expand(cores, self._shared_factors(cores.dtype))

    def for_samples(self, data: Data) -> "TuckerModel":
        loadings, slices = np.ldexp(self._solve(data)[0], data.exponent), self._unit_slices()
        if slices is None:
            core, first = loadings, scipy.sparse.eye_array(len(loadings))
        else:
            core, first = slices.astype(loadings.dtype), loadings
        core = core.reshape(-1, *self.core.shape[1:])
        return replace(self, core=core, factors=[first, *self.factors[1:]])

    def further_parts(self) -> dict[str, tuple[Sequence[Any], ndarray]]:
        named = self.named_modes()
        axes = [("component" if m in named else "index", m) for m in range(self.core.ndim)]
        return {"core": (axes, self.core)}

    def n_loadings(self) -> int:
        is_whole = not isinstance(self.factors[0], ndarray)
        return math.prod(self.core.shape[1:]) if is_whole else len(self.core)

    def check_room(self, samples: Tensor) -> None:
        n_bytes = 2 * len(samples) * math.prod(self.core.shape[1:]) * samples.dtype.itemsize
        check_memory(n_bytes, f"The cores of {len(samples)} samples", "Transform fewer at once.")

    def fold_in(self, data: Data) -> ndarray:
        loadings, reduced = (np.ldexp(self._solve(data)[0], data.exponent), self.named_modes())
        if data.observed is None or 0 in reduced:
            return loadings
        # Along whole modes, a sample's core has parts that only their own cells determine.
        seen = data.observed.values.any(axis=tuple(reduced), keepdims=True)
        cores = loadings.reshape(len(loadings), *self.core.shape[1:])
        return np.where(seen, cores, np.nan).reshape(loadings.shape)

    def _solve(self, data: Data) -> tuple[ndarray, float]:
        """Return the loadings of new samples, and the sum of squares explained."""
        size, slices = math.prod(self.core.shape[1:]), self._unit_slices()
        product = unfold(data.block.project(self._shared_factors(data.dtype)), 0)
        if slices is not None:
            product = product @ slices.T.astype(data.dtype)
        modes = self.nonnegative
        if not (modes or self.is_oblique) and data.observed is None:
            return product, sum_of_squares(product)
        whole = slices is None
        n_bytes = (
            24 * product.shape[1] * (size if data.observed is None else math.prod(self.shape()[1:]))
        )
        check_memory(n_bytes, "The samples' basis", "Lower n_components.")
        slices = np.eye(size) if slices is None else slices
        nonnegative = bool(modes) and modes.issuperset(self.named_modes()) if whole else 0 in modes
        if data.observed is None:
            gram = pack(slices @ self._times_grams(slices).T)
            return solve_rows(gram, product, nonnegative, data.n_threads)
        cores = slices.reshape(-1, *self.core.shape[1:])
        basis = unfold(expand(cores, self._shared_factors(cores.dtype)), 0)
        observed = unfold(data.observed.values, 0)
        return solve_observed(basis, observed, product, nonnegative, data.n_threads)

    def _shared_factors(self, dtype: np.dtype) -> Factors:
        return [
            None,
            *(
                f.astype(dtype, copy=False) if isinstance(f, ndarray) else None
                for f in self.factors[1:]
            ),
        ]

    def _unit_slices(self) -> ndarray | None:
        """Return the core's flattened slices along mode 0, at unit length; None if it is whole."""
        if not isinstance(self.factors[0], ndarray):
            return None
        slices = unfold(self.core, 0).astype(np.float64)
        slices /= np.abs(slices).max() or 1
        lengths = np.sqrt(np.sum(slices * self._times_grams(slices), axis=1, keepdims=True))
        # A slice at the level of rounding has no direction.
        return slices / np.where(
            lengths > np.finfo(self.core.dtype).eps ** 0.7 * lengths.max(), lengths, np.inf
        )

    def _times_grams(self, cores: ndarray) -> ndarray:
        """Multiply flattened cores by the shared factors' Gram matrices, to take inner products."""
        if not (self.nonnegative or self.is_oblique):
            return cores
        grams = [f if f is None else f.T @ f for f in self._shared_factors(np.dtype(float))]
        return expand(cores.reshape(-1, *self.core.shape[1:]), grams).reshape(cores.shape)
