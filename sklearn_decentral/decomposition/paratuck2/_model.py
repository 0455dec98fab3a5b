"""A fitted PARATUCK2 model."""

from dataclasses import dataclass

import numpy as np
from numpy import ndarray

from ...compute._memory import check_memory
from ...tensor._convert import Tensor
from .._contracts import Model
from ..data._cells import tucker_entries
from ..data._data import Data
from ..structured._solver import grams_of
from ..tucker._error import expand
from ._slices import fit_weights, gram_of, mix


@dataclass
class Paratuck2Model(Model):
    """A slice's loadings are the diagonal of its D, and then that of its E."""

    factors: list[ndarray]
    R: ndarray

    is_linear = False

    def evaluate(self, coords: ndarray) -> ndarray:
        return tucker_entries(self._cores(self.factors[0]), [None, *self.factors[1:]], coords)

    def fold_in(self, data: Data) -> ndarray:
        D, E, _ = self._solve(data)
        return np.hstack([np.ldexp(D, data.exponent), E], dtype=data.dtype)

    def explain(self, data: Data) -> float:
        return self._solve(data)[2]

    def rebuild(self, loadings: ndarray) -> ndarray:
        shared = [f.astype(loadings.dtype) for f in self.factors[1:]]
        return expand(self._cores(loadings).astype(loadings.dtype), [None, *shared])

    def sum_of_squares(self, scale: float) -> float:
        cores = scale * self._cores(self.factors[0].astype(float))
        grams = grams_of([None, *(f.astype(float) for f in self.factors[1:])])
        return float(np.vdot(cores, expand(cores, grams)))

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
