"""A fitted CP model."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np
from numpy import ndarray

from ...tensor._convert import Tensor
from ...tensor.blocks._sparse import SparseBlock
from .._kruskal import squared_distance, unfold
from .._least_squares import pair_places, pair_products, solve_rows
from ..analysis._forms import SumOfComponents, as_shares, kruskal_shares
from ..data._cells import cp_entries
from ..data._data import Data
from ._consistency import measure_core
from ._solver import choose_method
from ._start import check_size, check_size_with_gaps


@dataclass
class CPModel(SumOfComponents):
    weights: ndarray
    factors: list[ndarray]
    loss: str
    alpha: float
    nonnegative: frozenset[int]
    only_listed: bool

    zeroes_unobserved = True

    def evaluate(self, coords: ndarray) -> ndarray:
        first, second, *others = self.factors
        return cp_entries([first, second * self.weights, *others], coords)

    def fold_in(self, data: Data) -> ndarray:
        return np.ldexp(self._solve(data)[0], data.exponent)

    def explain(self, data: Data) -> float:
        return data.sum_of_squares - squared_distance(data, self._solve(data))

    def rebuild(self, loadings: ndarray) -> ndarray:
        left, right = unfold([loadings, *(f.astype(loadings.dtype) for f in self.factors[1:])])
        return left @ right.T

    def can_turn(self) -> bool:
        return len(self.factors) == 2 and not (self.nonnegative or self.loss_function().nonnegative)

    def component_shares(self, mode: int) -> ndarray:
        if not self.loss_function().counts:
            return kruskal_shares(self.weights, self.factors)
        return as_shares(math.prod((f.sum(axis=0) for f in self.factors), start=self.weights))

    def for_samples(self, data: Data) -> "CPModel":
        loadings = self.fold_in(data) / np.where(self.weights > 0, self.weights, 1)
        return replace(self, factors=[loadings, *self.factors[1:]])

    def measure_core(self, data: Data) -> float:
        """A matrix's components can be turned at will, and the best core is a least-squares one."""
        if len(self.factors) == 2 or self.loss != "squared_error":
            return math.nan
        return measure_core(self.weights, self.factors, self.without_biases(data))

    def component_weights(self) -> ndarray:
        return self.weights

    def as_components(self) -> tuple[ndarray, list[ndarray]]:
        return self.weights, self.factors

    def without_biases(self, data: Data) -> Data:
        """Return what the components are to explain of the fitted samples."""
        return data

    def check_room(self, samples: Tensor) -> None:
        check_size(samples.dtype, samples.shape, len(self.weights))
        if self.loss == "squared_error":
            check_size_with_gaps(samples, self.only_listed, sum(samples.shape), len(self.weights))

    def _solve(self, data: Data) -> list[ndarray]:
        """Return the factors of new samples' best model."""
        method = choose_method(replace(data, nonnegative=self.nonnegative), self.loss, self.alpha)
        used = self.weights > 0
        state = [
            (f if used.all() else f * used).astype(data.dtype, copy=False) for f in self.factors[1:]
        ]
        return [method.solve_samples(state, self.weights), *state]


@dataclass
class BiasedModel(CPModel):
    """With an offset and biases. What is known of the other modes' loadings is uncertain."""

    offset: float
    biases: list[ndarray]
    ridges: ndarray  # For a sample's loadings, and its bias.
    variances: list[ndarray]  # Of the factors of modes 1 and up.

    is_linear, predicts_strangers = False, True

    def evaluate(self, coords: ndarray) -> ndarray:
        baseline = sum(
            bias[index] * (index >= 0) for bias, index in zip(self.biases, coords, strict=True)
        )
        return super().evaluate(coords) * (coords >= 0).all(axis=0) + baseline + self.offset

    def fold_in(self, data: Data) -> ndarray:
        return np.ldexp(self._solve_with_biases(data)[0], data.exponent).astype(data.dtype)

    def explain(self, data: Data) -> float:
        return data.sum_of_squares - data.sum_squares(self._solve_with_biases(data)[1])

    def rebuild(self, loadings: ndarray) -> ndarray:
        """The loadings do not tell a sample's own bias."""
        cells = super().rebuild(loadings).reshape(len(loadings), *self.shape()[1:])
        cells += reduce(np.add.outer, self.biases[1:]) + self.offset
        return cells

    def as_components(self) -> tuple[ndarray, list[ndarray]]:
        biases, factors = [self.biases[0] + self.offset, *self.biases[1:]], []
        for mode, (factor, bias) in enumerate(zip(self.factors, biases, strict=True)):
            factors.append(
                np.hstack([factor, np.where(np.arange(len(biases)) == mode, bias[:, None], 1)])
            )
        return np.append(self.weights, np.ones(len(biases), self.weights.dtype)), factors

    def for_samples(self, data: Data) -> "BiasedModel":
        loadings, _, biases = self._solve_with_biases(data)
        first = np.ldexp(loadings, data.exponent) / np.where(self.weights > 0, self.weights, 1)
        biases = np.ldexp(biases, data.exponent)
        return replace(self, factors=[first, *self.factors[1:]], biases=[biases, *self.biases[1:]])

    def further_parts(self) -> dict[str, tuple[Sequence[Any], ndarray]]:
        biases = {f"bias_{m}": ([("index", m)], bias) for m, bias in enumerate(self.biases)}
        return {"offset": ([], np.array(self.offset)), **biases}

    def scorer(self, mode: int) -> Callable[[ndarray], ndarray]:
        """An index of -1 finds a last row of zeros, as a stranger has."""
        factors = [
            f if m == mode else np.pad(f, [(0, 1), (0, 0)]) for m, f in enumerate(self.factors)
        ]
        biases = [
            b if m == mode else np.append(b, b.dtype.type(0)) for m, b in enumerate(self.biases)
        ]
        return SumOfComponents.scorer(replace(self, factors=factors, biases=biases), mode)

    def without_biases(self, data: Data, first_mode: int = 0) -> Data:
        everywhere = data.observed or data.block.with_values(np.ones_like(data.block.values))
        data = replace(data, observed=everywhere).as_sparse()
        assert isinstance(data.block, SparseBlock)
        pairs = list(zip(self.biases, data.block.indices(), strict=True))[first_mode:]
        baseline = np.ldexp(
            self.offset + sum(bias[index].astype(float) for bias, index in pairs), -data.exponent
        )
        values = (data.block.values - baseline).astype(data.dtype)
        return replace(
            data, block=data.block.with_values(values), sum_of_squares=data.sum_squares(values)
        )

    def _solve_with_biases(self, data: Data) -> tuple[ndarray, ndarray, ndarray]:
        """Return new samples' loadings, the residuals, and their biases, which go first."""
        data, rank = self.without_biases(data, 1), len(self.weights)
        block, observed = data.block, data.observed
        assert isinstance(block, SparseBlock)
        assert observed is not None
        factors = [np.empty(0), *(f * (self.weights > 0).astype(float) for f in self.factors[1:])]
        pairs, diagonal = (
            [np.empty(0), *map(pair_products, factors[1:])],
            pair_places(rank).diagonal(),
        )
        for pair, variance in zip(pairs[1:], self.variances, strict=True):
            pair[:, diagonal] += variance
        samples, n_samples = block.indices()[0], block.shape[0]
        shares = 1 / (np.bincount(samples, minlength=n_samples) + self.ridges[-1])
        totals, sums = np.bincount(samples, block.values, n_samples), observed.mttkrp(factors, 0)
        grams = observed.mttkrp(pairs, 0) - pair_products(sums) * shares[:, None]
        grams[:, diagonal] += self.ridges[:-1]
        product = block.mttkrp(factors, 0) - sums * (totals * shares)[:, None]
        factors[0] = solve_rows(grams, product, 0 in self.nonnegative, data.n_threads)[0]
        biases = (totals - np.sum(sums * factors[0], axis=1)) * shares
        return factors[0], block.values - block.model_values(factors) - biases[samples], biases
