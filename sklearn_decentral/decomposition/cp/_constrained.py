"""Least squares for the CP model with missing cells, nonnegative factors or a ridge.

With missing cells every row has its own Gram matrix, over its observed cells. Packed, these are the
MTTKRP of the observed cells' indicator with the factors' pair products, so the same kernels serve.
"""

import math
from collections.abc import Collection
from functools import partial

import numpy as np
from numpy import ndarray

from ...compute.products._factor import scale_columns
from ...tensor.blocks._dense import DenseBlock
from .._contracts import Iterate
from .._imputation import filled_with_means
from .._kruskal import make_nonnegative
from .._least_squares import improve_rows, pack, pair_products, solve_rows
from ..data._data import Data
from ._als import AlternatingLeastSquares
from ._start import orthogonal_start, random_start, with_spares

# A ridge that fades over the first sweeps, relative to a typical row's Gram matrix. It keeps a poor
# start from fitting the observed cells with components that are huge everywhere else.
_SEARCHING, _SETTLING = np.geomspace(2, 0.1, 24), np.geomspace(0.3, 0.003, 5)
_FEW_OBSERVED = 0.2


class ConstrainedLeastSquares(AlternatingLeastSquares):
    """The state of a sweep is all factors."""

    def __init__(self, data: Data, nonnegative: Collection[int], alpha: float) -> None:
        super().__init__(data)
        self.nonnegative, self._alpha = nonnegative, float(alpha)
        self._ridge = ridge_in_fit(alpha, data)
        self._known_pairs: dict[int, tuple[ndarray, ndarray]] = {}

    def complete(self, shared: list[ndarray], *, settle: bool) -> list[ndarray]:
        """Make a state of the factors of modes 1 and up. ``settle`` is for a rough start."""
        state = make_nonnegative(
            [super().solve_samples(shared), *shared], self.nonnegative, self.data
        )
        if settle and self.data.observed is not None:
            mostly_observed = self._share_observed() > 0.5
            state = self._settle(state, _SETTLING[2::2] if mostly_observed else _SETTLING)
        return self.balance(state) if self._ridge else state

    def orthogonal_start(
        self, rank: int, generator: np.random.Generator, *, is_first: bool
    ) -> list[ndarray]:
        """Return the factors of modes 1 and up of the default start."""
        plain = AlternatingLeastSquares(self.data)
        if self.data.observed is None:
            return orthogonal_start(plain, rank, generator)
        # Means lead to much the same start every time, so later starts do without them.
        if (
            is_first
            and isinstance(self.data.block, DenseBlock)
            and self._share_observed() > _FEW_OBSERVED
        ):
            plain.data = filled_with_means(self.data)
            return orthogonal_start(plain, rank, generator)
        # Few cells say little about the leading directions. Keep the strongest of many.
        shared = random_start(plain, with_spares(rank), generator)
        state = self.balance(self._settle([plain.solve_samples(shared), *shared], _SEARCHING))
        kept = np.argsort(-self._gram(0, state[0]).diagonal(), kind="stable")[:rank]
        kept = self.data.partition.comm.follow_first(kept)
        return [factor.take(kept, axis=1) for factor in state[1:]]

    def sweep(self, state: list[ndarray], caution: float = 0) -> Iterate:
        """Improve each factor in turn. The error includes the ridge's penalty."""
        data, ridge = self.data, 0 if caution else self._ridge
        factors = [np.maximum(f, 0) if m in self.nonnegative else f for m, f in enumerate(state)]
        for mode in range(len(factors)):
            factors[mode], explained = self._improve(factors, mode, ridge, caution)
        squared_error = data.sum_of_squares - explained
        if ridge:
            squared_error -= ridge * self._gram(mode, factors[mode]).trace()
            factors = self.balance(factors)
            squared_error += ridge * sum(self._gram(*pair).trace() for pair in enumerate(factors))
        error = data.relative_error(squared_error)
        return Iterate(factors, None, error)

    def factors(self, iterate: Iterate) -> list[ndarray]:
        return iterate.state

    def solve_samples(self, state: list[ndarray], weights: ndarray | None = None) -> ndarray:
        """Solve exactly for mode 0, given unit columns and the fitted weights."""
        factors, ridges = [np.empty(0), *state], np.zeros(state[0].shape[1])
        if weights is not None and self._alpha:
            # The penalty is that of a model whose weights are spread evenly over the modes.
            sizes = np.where(weights > 0, weights, np.inf).astype(float)
            with np.errstate(over="ignore"):
                ridges = np.minimum(self._alpha * sizes ** (2 / len(factors) - 2), 1e30)
        return self._solve(factors, 0, np.diag(ridges))[0]

    def _share_observed(self) -> float:
        return self.data.n_observed / math.prod(self.data.partition.shape)

    def _settle(self, state: list[ndarray], cautions: ndarray) -> list[ndarray]:
        for caution in cautions * self._share_observed():
            state = self.sweep(state, caution).state
        return state

    def _improve(
        self, factors: list[ndarray], mode: int, ridge: float, caution: float
    ) -> tuple[ndarray, float]:
        """Return a better factor, and how much lower its objective is than a factor of zeros'."""
        data, others = self.data, self._gram_of_others(factors, mode)
        penalty = ridge * np.eye(len(others))
        if data.observed is not None:
            return self._solve(factors, mode, penalty + caution * np.diag(others.diagonal()))
        product, gram = data.mttkrp(factors, mode), others + penalty
        factor = improve_rows(
            factors[mode], product, gram, mode in self.nonnegative, data.n_threads
        )
        if mode < len(factors) - 1:
            return factor, math.nan
        inner = np.einsum("ij,ij", product, factor, dtype=np.float64)
        inner = data.partition.sum_over_rows(mode, inner)
        return factor, 2 * inner - np.vdot(gram, self._gram(mode, factor))

    def _solve(self, factors: list[ndarray], mode: int, penalty: ndarray) -> tuple[ndarray, float]:
        data, others = self.data, self._gram_of_others(factors, mode)
        scales = np.where(others.diagonal() > 0, others.diagonal(), np.inf) ** -0.5
        if data.observed is None:
            grams = pack(others)
        else:
            pairs = [np.empty(0) if m == mode else self._pairs(m, f) for m, f in enumerate(factors)]
            grams = data.partition.sum_over_entries(mode, data.observed.mttkrp(pairs, mode))
        grams = np.add(grams, pack(penalty), dtype=grams.dtype, order="C")
        grams *= pair_products(scales[None])
        product = np.multiply(data.mttkrp(factors, mode), scales, dtype=data.dtype, order="C")
        rows, explained = solve_rows(grams, product, mode in self.nonnegative, data.n_threads)
        rows *= scales
        return rows, float(data.partition.sum_over_rows(mode, np.array([explained]))[0])

    def _pairs(self, mode: int, factor: ndarray) -> ndarray:
        if mode not in self._known_pairs or self._known_pairs[mode][0] is not factor:
            self._known_pairs[mode] = factor, pair_products(factor)
        return self._known_pairs[mode][1]

    def balance(self, factors: list[ndarray]) -> list[ndarray]:
        """Give a component the same length in every mode, which is its least penalty."""
        lengths = np.sqrt([self._gram(*pair).diagonal() for pair in enumerate(factors)])
        target = np.prod(lengths ** (1 / len(factors)), axis=0)
        scales = np.where(target > 1e-12 * target.max(), target, 0) / np.where(
            target > 0, lengths, 1
        )
        balanced = list(map(partial(scale_columns, n_threads=self.data.n_threads), factors, scales))
        for mode, (factor, own) in enumerate(zip(balanced, scales, strict=True)):
            self._known_grams[mode] = factor, self._gram(mode, factors[mode]) * np.outer(own, own)
        return balanced


def is_wild(data: Data, factors: list[ndarray]) -> bool:
    """Tell whether a model is huge at the missing cells."""
    grams = (data.gram(factor, mode) for mode, factor in enumerate(factors))
    return data.is_outgrown_by(float(np.sum(math.prod(grams))))


def ridge_in_fit(alpha: float, data: Data) -> float:
    """Restate a ridge in the units of the scaled tensor."""
    with np.errstate(over="ignore"):
        scale = np.exp2(data.exponent * (2 / len(data.partition.shape) - 2))
        return min(alpha * scale, 1e30) if alpha else 0
