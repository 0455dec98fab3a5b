"""A fitted PARATUCK2 model."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy import ndarray

from ...compute._memory import check_memory
from ...tensor._convert import Tensor
from ..analysis._forms import CoreTimesFactors
from ..data._data import Data
from ..tucker._error import expand
from ._slices import fit_weights, gram_of, mix


@dataclass
class Paratuck2Model(CoreTimesFactors):
    """A slice's loadings are the diagonal of its D, and then that of its E."""

    factors: list[ndarray]
    R: ndarray

    is_linear = False

    def as_tucker(self) -> tuple[ndarray, list[Any]]:
        return self._cores(self.factors[0]), [None, *self.factors[1:]]

    def fold_in(self, data: Data) -> ndarray:
        D, E, _ = self._solve(data)
        return np.hstack([np.ldexp(D, data.exponent), E], dtype=data.dtype)

    def explain(self, data: Data) -> float:
        return self._solve(data)[2]

    def rebuild(self, loadings: ndarray) -> ndarray:
        shared = [f.astype(loadings.dtype) for f in self.factors[1:]]
        return expand(self._cores(loadings).astype(loadings.dtype), [None, *shared])

    def component_shares(self, mode: int) -> ndarray | None:
        return super().component_shares(mode) if mode else None  # Mode 0 has both sets.

    def for_samples(self, data: Data) -> "Paratuck2Model":
        return replace(self, factors=[self.fold_in(data), *self.factors[1:]])

    def further_parts(self) -> dict[str, tuple[Sequence[Any], ndarray]]:
        return {"R": ([("component", 1), ("component", 2)], self.R)}

    def n_loadings(self) -> int:
        return sum(self.R.shape)

    def check_room(self, samples: Tensor) -> None:
        check_size(samples.shape, *self.R.shape)

    def _cores(self, loadings: ndarray) -> ndarray:
        D, E = np.hsplit(loadings, [len(self.R)])
        cores = mix(self.R, D, E)
        return cores if len(self.factors) == 3 else cores[:, :, 0]

    def _solve(self, data: Data) -> tuple[ndarray, ndarray, float]:
        """Return the best weights of new slices, and the sum of squares explained."""
        R, shared = self.R.astype(float), [f.astype(data.dtype) for f in self.factors[1:]]
        A, B = [*(f.astype(float) for f in shared), np.ones((1, 1))][:2]
        seen = data.block.project([None, *shared]).reshape(-1, *R.shape)
        if data.observed is None:
            gram = gram_of(A, B)
        else:
            observed = data.observed.values.reshape(-1, len(A), len(B))
            gram = np.einsum("kij,ip,ir,jq,js->kpqrs", observed, A, A, B, B, optimize=True)
        D, E = fit_weights(seen, gram, R)
        return D, E, float(np.vdot(mix(R, D, E), seen))


def check_size(shape: tuple[int, ...], P: int, Q: int) -> None:
    """Refuse a model that the memory cannot hold."""
    n_numbers = 12 * (shape[0] + P * Q) * P * Q + 10 * sum(shape) * (P + Q)
    check_memory(
        8 * n_numbers, f"A model of ranks {(P, Q)} and shape {shape}", "Lower n_components."
    )
