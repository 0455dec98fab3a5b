"""Direct fitting of PARAFAC2 (Kiers, ten Berge and Bro, 1999), for slices of any order.

Slice k is ``P[k] @ H @ diag(C[k]) @ V.T``, where P[k] has orthonormal columns and V is the
Khatri-Rao product of the shared modes' factors. A sweep solves for P, and then takes one sweep of
CP on the slices ``P[k].T @ X[k]``. Neither is ever formed: with ``Z[k] = X[k] @ V``, the best P[k]
is ``Z[k] @ E[k]`` for a small matrix E[k], and all else follows from the Gram matrix of Z[k].

A slice with fewer rows than the rank has only some rows of P[k]. The others are missing cells,
filled in from the model. Their loadings, padded to a square, follow the slice's weights in C.
"""

import itertools
import math
from collections.abc import Mapping
from dataclasses import replace
from types import MappingProxyType
from typing import NamedTuple

import numpy as np
from numpy import ndarray

from ...compute._linalg import invert_gram, to_cosines
from ...compute._threads import run_on_rows
from ...compute.products._factor import gram, multiply_segments, segment_grams
from .._contracts import Iterate, State
from .._imputation import Imputation
from .._kruskal import unfold
from .._least_squares import improve_rows, pack, solve_rows
from .._loop import polish
from ..data._data import Data
from ..data._held_tensor import local_data
from ._polar import solve_polar

_COARSENESS = 0.05  # P takes up most of a move of the other factors, so a sweep gains little.
_MOST_FOLD_IN_STEPS = 500
_FLATTEST = {"float64": 1e-22, "float32": 1e-8}  # Ratios of squared singular values.


class Alignment(NamedTuple):
    """Each slice's best P."""

    E: ndarray
    projected: ndarray  # P[k].T @ X[k] @ V
    short: ndarray  # The slices that lack rows. The next two cover only those.
    real: ndarray  # The Gram matrix of Z's rows that are there.
    missing: ndarray  # Z's others, followed by zeros.

    def with_missing_rows(self, C: ndarray, mixing: ndarray) -> ndarray:
        """Append their loadings to the weights, given that Z[k] @ mixing[k] are all rows'."""
        rows = np.zeros(mixing.shape)
        rows[self.short] = self.missing @ mixing[self.short]
        return np.hstack([C, rows.reshape(len(C), C.shape[1] ** 2)])

    def gram_beyond_the_data(self, C: ndarray, H: ndarray) -> ndarray:
        """Where a tall slice is flat, P also has columns that Z lacks. Return their rows' Gram."""
        is_flat = np.einsum("kij,kji->k", self.projected, self.E) < len(H) - 0.5
        is_flat[self.short] = False
        loadings, covered = H * C[is_flat, None], self.projected[is_flat] @ self.E[is_flat]
        return np.sum(loadings.mT @ (np.eye(len(H)) - covered) @ loadings, axis=0)

    def explained_in_short(self, mixing: ndarray, G: ndarray) -> ndarray:
        mixing = mixing[self.short]
        return np.sum(mixing * (self.real @ (2 * np.eye(len(G)) - mixing @ G)), axis=(1, 2))


def _are_short(heights: ndarray, rank: int) -> ndarray:
    return (heights > 0) & (heights < rank)


class Parafac2Sweeps:
    """The state of a sweep is C for this rank's slices, H, and the shared modes' factors."""

    split: Mapping[int, int] = MappingProxyType({})
    n_fixed = 0

    def __init__(self, data: Data) -> None:
        assert data.bounds is not None
        self.data, self.bounds, self.nonnegative = data, data.bounds, data.nonnegative
        self._heights = np.diff(data.bounds)

    def sweep(self, state: list[ndarray]) -> Iterate:
        data, comm, rank = self.data, self.data.partition.comm, len(state[1])
        C, H, *shared = state
        C = np.hstack([np.maximum(C[:, :rank], 0), C[:, rank:]]) if 0 in self.nonnegative else C
        shared = [np.maximum(f, 0) if m in self.nonnegative else f for m, f in enumerate(shared, 2)]
        origin, Z = [C, H, *shared], data.mttkrp([np.empty(0), *shared], 0)
        grams = [data.gram(factor, mode) for mode, factor in enumerate(shared, 1)]
        aligned = self._align(self._grams(Z), self._heights, C, H, np.prod(grams, axis=0))

        C = self._solve_weights(aligned.projected, H, math.prod(grams, start=H.T @ H))
        product = np.einsum("kir,kr->ir", aligned.projected, C)
        product, gram_of_C = comm.sum(np.array([product, C.T @ C]))
        H = product @ self._invert(gram_of_C, *grams)

        # The shared modes see a CP model of the stacked slices, with these rows for its mode 0.
        mixing = aligned.E @ (H * C[:, None])
        factors = [multiply_segments(Z, self.bounds, mixing, data.n_threads), *shared]
        own = gram(factors[0].astype(np.float64, copy=False), data.n_threads)
        grams.insert(0, comm.sum(own + aligned.gram_beyond_the_data(C, H)))
        for mode in range(1, len(factors)):
            product = data.mttkrp(factors, mode)
            others = math.prod(grams[1:mode] + grams[mode + 1 :], start=grams[0])
            nonnegative = mode + 1 in self.nonnegative
            factors[mode] = improve_rows(
                factors[mode], product, others, nonnegative, data.n_threads
            )
            grams[mode] = data.gram(factors[mode], mode)
        inner = np.einsum("ij,ij", product, factors[-1], dtype=np.float64)
        error = data.relative_error(data.sum_of_squares - 2 * inner + np.sum(math.prod(grams)))
        C = aligned.with_missing_rows(C, mixing) if self._has_short_slices(rank) else C
        return Iterate([C, H, *factors[1:]], (origin, factors[0]), error, _COARSENESS)

    def rebuild(self, iterate: Iterate) -> ndarray:
        """Return the dense model of the stacked slices."""
        left, right = unfold([iterate.derived[1], *iterate.state[2:]])
        return left @ right.T

    def projections(self, state: list[ndarray]) -> list[ndarray]:
        """Return the best P for a model. That of a slice shorter than the rank is square."""
        (C, H, *shared), heights, rank = state, self._heights, len(state[1])
        Z = self.data.mttkrp([np.empty(0), *shared], 0)
        if (is_short := _are_short(heights, rank)).any():
            aligned = self._align(self._grams(Z), heights, C, H, self._gram_of(shared))
        found: dict[int, ndarray] = {}
        for height in np.unique(heights):  # Slices of one height share a call to LAPACK.
            which = np.flatnonzero(heights == height)
            rows = np.zeros((len(which), max(height, rank), rank))
            rows[:, :height] = Z[self.bounds[which, None] + np.arange(height)]
            if is_short[which[0]]:
                rows[:, height:] = aligned.missing[
                    aligned.short.searchsorted(which), : rank - height
                ]
            left, _, right = np.linalg.svd(
                (rows * C[which, None, :rank]) @ H.T, full_matrices=False
            )
            P = left @ right
            if is_short[which[0]]:  # Any basis of the rest fits. Do not let rounding choose one.
                P[:, height:] = np.linalg.qr(P[:, :height].mT, "complete").Q.mT[:, height:]
            found.update(zip(which, P, strict=True))
        return [found[k] for k in range(len(heights))]

    def stacked_rows(self, state: State, projections: list[ndarray] | None = None) -> ndarray:
        """Return the factor of the stacked slices' mode 0, without the padding."""
        (C, H, *_), found = state, self.projections(state) if projections is None else projections
        triples = zip(found, self._heights, C[:, : len(H)], strict=True)
        return np.concatenate([np.empty((0, len(H))), *(P[:n] @ (H * c) for P, n, c in triples)])

    def choose_signs(self, state: State) -> State:
        """Sign each slice's weights so that its free profiles correlate as the columns of H do."""
        C, H, *shared = state
        C, inverse = C[:, : len(H)], self._invert(self._gram_of(shared))
        free = inverse @ self._grams(self.data.mttkrp([np.empty(0), *shared], 0)) @ inverse
        agreement = free * (H.T @ H) * (1 - np.eye(len(H))) * C[:, None] * C[..., None]
        leading = np.linalg.eigh(agreement)[1][..., -1]
        flips = leading * np.sum(leading * np.abs(C), axis=1, keepdims=True) < 0
        return [np.where(flips, -C, C), H, *shared]

    def solve_slices(self, guesses: ndarray, H: ndarray, shared: list[ndarray]) -> ndarray:
        """Return each slice's best weights, trying every row of ``guesses`` as a start."""
        grams_of_Z, G = (
            self._grams(self.data.mttkrp([np.empty(0), *shared], 0)),
            self._gram_of(shared),
        )
        tries = [self._alternate(grams_of_Z, guess, H, G) for guess in guesses]
        found, explained = map(np.array, zip(*tries, strict=True))
        # The first of near ties, so that rounding does not choose.
        best = (explained >= (best := explained.max(axis=0)) - 1e-9 * np.abs(best)).argmax(axis=0)
        return found[best, np.arange(len(best))]

    def fill_in(self, guesses: ndarray, H: ndarray, shared: list[ndarray]) -> None:
        """Replace the missing cells of new slices by their best model's, one slice at a time."""
        data, cells = self.data, self.data.block.values.copy()
        assert data.observed is not None
        for rows in itertools.starmap(slice, itertools.pairwise(self.bounds)):
            if not (observed := data.observed.values[rows]).all():
                piece = local_data(np.where(observed, cells[rows], np.nan), 1)
                bounds = np.array([0, len(observed)])
                solver = _SliceSolver(replace(piece, bounds=bounds, nonnegative=data.nonnegative))
                cells[rows] = piece.unscale(solver.complete(guesses, H, shared))
        self.data = replace(data, block=data.block.with_values(cells), observed=None)

    def _alternate(
        self, grams_of_Z: ndarray, guess: ndarray, H: ndarray, G: ndarray
    ) -> tuple[ndarray, ndarray]:
        """Solve for P and C in turn until each slice settles. Also return what C explains."""
        rank, normal, moving = len(H), G * (H.T @ H), np.arange(len(grams_of_Z))
        has_short, precision = (
            _are_short(self._heights, rank).any(),
            np.finfo(self.data.dtype).eps ** 0.6,
        )
        old, explained = np.tile(guess, (len(moving), 1)), np.zeros(len(moving))
        C = np.zeros((len(moving), rank + has_short * rank**2))
        for _ in range(_MOST_FOLD_IN_STEPS):
            aligned = self._align(grams_of_Z[moving], self._heights[moving], old, H, G)
            new = weights = self._solve_weights(aligned.projected, H, normal)
            explained[moving] = ((weights @ normal) * weights).sum(axis=1)
            if has_short:
                new = aligned.with_missing_rows(
                    weights, mixing := aligned.E @ (H * weights[:, None])
                )
                explained[moving[aligned.short]] = aligned.explained_in_short(mixing, G)
            C[moving], change = new, np.abs(new[:, : old.shape[1]] - old).max(axis=1)
            moving = moving[change > precision * np.abs(weights).max(axis=1)]
            if len(old := C[moving]) == 0:
                break
        return C, explained

    def _align(
        self, grams_of_Z: ndarray, heights: ndarray, C: ndarray, H: ndarray, G: ndarray
    ) -> Alignment:
        """Solve for P. G is the Gram matrix of V."""
        rank, short = len(H), np.flatnonzero(_are_short(heights, len(H)))
        real, weights, missing = grams_of_Z[short], C[:, :rank], np.empty((0, rank, rank))
        if len(short):
            if C.shape[1] > rank:
                missing = C[short, rank:].reshape(-1, rank, rank) @ G
            else:
                missing = self._guess_missing(real, heights[short], weights[short], H, G)
            grams_of_Z = grams_of_Z.copy()
            grams_of_Z[short] += missing.mT @ missing
        E = self._polar(grams_of_Z, weights, H)
        return Alignment(E, E.mT @ grams_of_Z, short, real, missing)

    def _guess_missing(
        self, real: ndarray, heights: ndarray, C: ndarray, H: ndarray, G: ndarray
    ) -> ndarray:
        """Give them the directions that the real rows leave, at the real rows' scale."""
        E = self._polar(real, C, H)
        rows = np.linalg.eigh(E.mT @ real @ E)[1].mT @ (H * C[:, None]) @ G
        is_missing = (np.arange(len(H)) < len(H) - heights[:, None])[..., None]
        modelled = np.sum(rows**2, axis=(1, 2), where=~is_missing)
        squares = real.trace(axis1=1, axis2=2) / np.where(modelled > 0, modelled, np.inf)
        return rows * is_missing * np.sqrt(squares)[:, None, None]

    def _has_short_slices(self, rank: int) -> bool:
        """Tell whether any rank has one."""
        if not hasattr(self, "_any_short"):
            self._any_short = self.data.partition.comm.any(
                bool(_are_short(self._heights, rank).any())
            )
        return self._any_short

    def _gram_of(self, shared: list[ndarray]) -> ndarray:
        first, *others = (self.data.gram(factor, mode) for mode, factor in enumerate(shared, 1))
        return math.prod(others, start=first)

    def _solve_weights(self, projected: ndarray, H: ndarray, normal: ndarray) -> ndarray:
        product = np.einsum("kir,ir->kr", projected, H)
        if 0 not in self.nonnegative:
            return product @ self._invert(normal)
        lengths, cosines = to_cosines(normal)
        return solve_rows(pack(cosines), product / lengths, True, self.data.n_threads)[0] / lengths

    def _grams(self, Z: ndarray) -> ndarray:
        # In float32, squaring would lose every direction below a thousandth of the largest.
        return segment_grams(Z.astype(np.float64, copy=False), self.bounds, self.data.n_threads)

    def _polar(self, grams_of_Z: ndarray, C: ndarray, H: ndarray) -> ndarray:
        E, flattest = np.empty(grams_of_Z.shape), _FLATTEST[self.data.dtype.name]
        C, H = np.ascontiguousarray(C, float), np.ascontiguousarray(H, float)
        run_on_rows(
            lambda part: solve_polar(grams_of_Z[part], C[part], H, flattest, E[part]),
            len(C),
            20 * E.size * len(H),
            self.data.n_threads,
        )
        return E

    def _invert(self, first: ndarray, *grams: ndarray) -> ndarray:
        return invert_gram(math.prod(grams, start=first), self.data.dtype)


class _SliceSolver(Parafac2Sweeps):
    """Fits P and the weights of one slice with missing cells; the rest of the model is fixed."""

    def complete(self, guesses: ndarray, H: ndarray, shared: list[ndarray]) -> ndarray:
        """Return the slice with its missing cells filled in."""
        self._G = self._gram_of(shared)
        gaps = Imputation(self)
        values, tol = gaps.guess(), np.finfo(self.data.dtype).eps ** 0.7
        for _ in range(2):  # The weights' signs are chosen again once the gaps are well filled.
            start = [self.solve_slices(guesses, H, shared), H, *shared, values]
            values = gaps.fill(polish(gaps.sweep, start, _MOST_FOLD_IN_STEPS, tol=tol).state[-1])
        return self.data.block.values

    def sweep(self, state: list[ndarray]) -> Iterate:
        C, H, *shared = state
        Z = self.data.mttkrp([np.empty(0), *shared], 0)
        aligned = self._align(self._grams(Z), self._heights, C, H, self._G)
        C = self._solve_weights(aligned.projected, H, self._G * (H.T @ H))
        mixing = aligned.E @ (H * C)
        C = aligned.with_missing_rows(C, mixing) if len(aligned.short) else C
        return Iterate([C, H, *shared], (state, Z @ mixing[0]), math.nan)
