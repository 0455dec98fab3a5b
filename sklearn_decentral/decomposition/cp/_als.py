"""Alternating least squares for the CP model, on any number of processes.

With the other factors fixed, the best factor of mode n is ``M @ inverse(V)``: ``M`` is the MTTKRP,
and ``V`` the element-wise product of the other factors' Gram matrices (Kolda and Bader, 2009).
"""

import math

import numpy as np
from scipy.linalg.lapack import dtrtri

from ...compute._linalg import to_cosines
from ...compute.products._factor import divide, gram, multiply
from .._contracts import Iterate
from ..data._data import Data


class AlternatingLeastSquares:
    """The state of a sweep is the factors of modes 1 and up; mode 0 is solved first."""

    def __init__(self, data: Data) -> None:
        self.data = data
        self._known_grams: dict[int, tuple[np.ndarray, np.ndarray]] = {}

    def sweep(self, state: list[np.ndarray]) -> Iterate:
        """Solve for each factor in turn."""
        data, factors = self.data, [np.empty(0), *state]
        for mode in range(len(factors)):
            product = self._mttkrp(factors, mode)
            others = self._gram_of_others(factors, mode)
            is_last = mode == len(factors) - 1
            factors[mode] = divide(product, others, data.n_threads, overwrite=not is_last)

        # The error needs no pass over the data: |X - model|² = |X|² - 2 <X, model> + |model|².
        inner = np.einsum("ij,ij", product, factors[mode], dtype=np.float64)
        inner = data.partition.sum_over_rows(mode, inner)
        model = np.vdot(others, self._gram(mode, factors[mode]))
        error = data.relative_error(data.sum_of_squares - 2 * inner + model)
        return Iterate(factors[1:], factors[0], error)

    def complete(self, shared: list[np.ndarray], *, settle: bool) -> list[np.ndarray]:
        """Make a state of the factors of modes 1 and up."""
        return shared

    def factors(self, iterate: Iterate) -> list[np.ndarray]:
        """Return the rows held of all factors."""
        return [iterate.derived, *iterate.state]

    def solve_samples(
        self, state: list[np.ndarray], weights: np.ndarray | None = None
    ) -> np.ndarray:
        """Solve for mode 0 alone."""
        factors = [np.empty(0), *state]
        others = self._gram_of_others(factors, 0)
        return divide(self.data.mttkrp(factors, 0), others, self.data.n_threads)

    def orthogonalize(self, state: list[np.ndarray]) -> list[np.ndarray]:
        """Sweep with each factor made orthonormal, which keeps the components apart."""
        factors = [np.empty(0), *state]
        for mode in range(len(factors)):
            columns = self.data.mttkrp(factors, mode).astype(np.float64, copy=False)
            # Two damped passes part nearly parallel columns. One exact pass would also blow up the
            # rounding in dependent ones, and that differs between backends.
            for _ in range(2):
                lengths, cosines = _damped_cosines(self.data.gram(columns, mode))
                cholesky = np.linalg.cholesky(cosines)
                whitening = dtrtri(cholesky, lower=True)[0].T / lengths[:, None]
                columns = multiply(columns, whitening, self.data.n_threads)
                if cholesky.diagonal().min() > 0.05:
                    break
            factors[mode] = columns.astype(self.data.dtype, copy=False)
        return factors[1:]

    def prune(self, state: list[np.ndarray], n_components: int) -> list[np.ndarray]:
        """Drop, one at a time, the component that the others make up for best."""
        factors = [np.empty(0), *state]
        lengths, cosines = _damped_cosines(self._gram_of_others(factors, 0))
        products = self.data.gram(self.data.mttkrp(factors, 0), 0) / np.outer(lengths, lengths)
        kept, inverse = np.arange(len(lengths)), np.linalg.inv(cosines)
        loadings = inverse @ products @ inverse  # The Gram matrix of the samples' loadings.
        while len(kept) > n_components:
            losses = loadings.diagonal()[kept] / inverse.diagonal()[kept]
            # The first of near ties, so that rounding does not choose.
            k = kept[np.argmax(losses <= losses.min() + 1e-9 * losses.max())]
            kept, shares = kept[kept != k], inverse[k] / inverse[k, k]
            # The others take over these shares of its loadings.
            taken = np.outer(shares, loadings[k] - loadings[k, k] / 2 * shares)
            loadings -= taken + taken.T
            inverse -= np.outer(shares, inverse[k])
        kept = self.data.partition.comm.follow_first(kept)
        return [factor.take(kept, axis=1) for factor in state]

    def _mttkrp(self, factors: list[np.ndarray], mode: int) -> np.ndarray:
        """Right after the split mode, let its Gram matrix travel in the same message."""
        data, cut = self.data, self.data.partition.mode
        if data.partition.comm.size == 1 or mode != cut + 1 or data.dtype != np.float64:
            return data.mttkrp(factors, mode)
        own = gram(factors[cut], data.n_threads), data.block.mttkrp(factors, mode)
        total, product = np.split(data.partition.comm.sum(np.concatenate(own)), [len(own[0])])
        self._known_grams[cut] = factors[cut], total
        return product

    def _gram(self, mode: int, factor: np.ndarray) -> np.ndarray:
        if mode not in self._known_grams or self._known_grams[mode][0] is not factor:
            self._known_grams[mode] = factor, self.data.gram(factor, mode)
        return self._known_grams[mode][1]

    def _gram_of_others(self, factors: list[np.ndarray], mode: int) -> np.ndarray:
        first, *rest = (self._gram(m, factor) for m, factor in enumerate(factors) if m != mode)
        return math.prod(rest, start=first)


def _damped_cosines(products: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the columns' lengths and cosines, made safely invertible for dependent columns."""
    lengths, cosines = to_cosines(products)
    return lengths, cosines + 1e-4 * np.eye(len(products))
