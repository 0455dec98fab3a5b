"""Direct fitting of PARAFAC2 (Kiers, ten Berge and Bro, 1999), for slices of any order.

Slice k is ``P[k] @ H @ diag(C[k]) @ V.T``, where P[k] has orthonormal columns and V is the
Khatri-Rao product of the shared modes' factors. A sweep solves for P, and then takes one sweep of
CP on the slices ``P[k].T @ X[k]``. Neither is ever formed: with ``Z[k] = X[k] @ V``, the best P[k]
is ``Z[k] @ E[k]`` for a small matrix E[k], and all else follows from the Gram matrix of Z[k].
"""

import itertools
import math
from collections.abc import Mapping
from dataclasses import replace
from types import MappingProxyType

import numpy as np
from numpy import ndarray

from ...compute._factor_products import multiply_segments, segment_grams
from ...compute._linalg import invert_gram, to_cosines
from ...compute._threads import run_on_rows
from .._contracts import Iterate, State
from .._imputation import Imputation
from .._kruskal import unfold
from .._least_squares import improve_rows, pack, solve_rows
from .._loop import Loop
from ..data._data import Data
from ..data._held_tensor import local_data

_MOST_FOLD_IN_STEPS = 500
_FLATTEST = {"float64": 2e-15, "float32": 1e-8}  # Ratios of squared singular values.


class Parafac2Sweeps:
    """The state of a sweep is C for this rank's slices, H, and the shared modes' factors."""

    split: Mapping[int, int] = MappingProxyType({})
    n_fixed = 0

    def __init__(self, data: Data) -> None:
        assert data.bounds is not None
        self.data, self.bounds, self.nonnegative = data, data.bounds, data.nonnegative

    def sweep(self, state: list[ndarray]) -> Iterate:
        data, comm = self.data, self.data.partition.comm
        state = [np.maximum(f, 0) if m in self.nonnegative else f for m, f in enumerate(state)]
        C, H, *shared = state
        Z = data.mttkrp([np.empty(0), *shared], 0)
        grams_of_Z = self._grams(Z)
        E = self._polar(grams_of_Z, C, H)
        projected = E.mT @ grams_of_Z  # P[k].T @ X[k] @ V

        grams = [data.gram(factor, mode) for mode, factor in enumerate(shared, 1)]
        C = self._solve_weights(projected, H, math.prod(grams, start=H.T @ H))
        product, gram_of_C = comm.sum(np.array([np.einsum("kir,kr->ir", projected, C), C.T @ C]))
        H = product @ self._invert(gram_of_C, *grams)

        # The shared modes see a CP model of the stacked slices, with these rows for its mode 0.
        factors = [multiply_segments(Z, self.bounds, E @ (H * C[:, None]), data.n_threads), *shared]
        grams.insert(0, gram_of_C * (H.T @ H))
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
        return Iterate([C, H, *factors[1:]], (state, factors[0]), error)

    def rebuild(self, iterate: Iterate) -> ndarray:
        """Return the dense model of the stacked slices."""
        left, right = unfold([iterate.derived[1], *iterate.state[2:]])
        return left @ right.T

    def projections(self, state: list[ndarray]) -> list[ndarray]:
        """Return the best P for a model. A slice shorter than the rank is padded with zeros."""
        C, H, *shared = state
        Z, rank = self.data.mttkrp([np.empty(0), *shared], 0), len(H)
        heights = np.diff(self.bounds)
        found: dict[int, ndarray] = {}
        for height in np.unique(heights):  # Slices of one height share a call to LAPACK.
            which = np.flatnonzero(heights == height)
            targets = np.zeros((len(which), max(height, rank), rank))
            targets[:, :height] = (
                Z[self.bounds[which, None] + np.arange(height)] * C[which, None]
            ) @ H.T
            left, _, right = np.linalg.svd(targets, full_matrices=False)
            found.update(zip(which, left @ right, strict=True))
        return [found[k] for k in range(len(heights))]

    def stacked_rows(self, state: State, projections: list[ndarray] | None = None) -> ndarray:
        """Return the factor of the stacked slices' mode 0, without the padding."""
        (C, H, *_), found = state, self.projections(state) if projections is None else projections
        triples = zip(found, np.diff(self.bounds), C, strict=True)
        return np.concatenate([np.empty((0, len(H))), *(P[:n] @ (H * c) for P, n, c in triples)])

    def solve_slices(self, guesses: ndarray, H: ndarray, shared: list[ndarray]) -> ndarray:
        """Return each slice's best weights, trying every row of ``guesses`` as a start."""
        data = self.data
        grams_of_Z = self._grams(data.mttkrp([np.empty(0), *shared], 0))
        gram = math.prod((data.gram(f, mode) for mode, f in enumerate(shared, 1)), start=H.T @ H)
        found = np.array([self._alternate(grams_of_Z, guess, H, gram) for guess in guesses])
        explained = ((found @ gram) * found).sum(axis=2)
        # The first of near ties, so that rounding does not choose.
        best = (explained >= (1 - 1e-9) * explained.max(axis=0)).argmax(axis=0)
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

    def _alternate(self, grams_of_Z: ndarray, guess: ndarray, H: ndarray, gram: ndarray) -> ndarray:
        """Solve for P and for C in turn, until each slice has settled."""
        C, moving = np.tile(guess, (len(grams_of_Z), 1)), np.arange(len(grams_of_Z))
        precision = np.finfo(self.data.dtype).eps ** 0.6
        for _ in range(_MOST_FOLD_IN_STEPS):
            old, grams = C[moving], grams_of_Z[moving]
            projected = self._polar(grams, old, H).mT @ grams
            C[moving] = new = self._solve_weights(projected, H, gram)
            moving = moving[np.abs(new - old).max(axis=1) > precision * np.abs(new).max(axis=1)]
            if len(moving) == 0:
                break
        return C

    def _solve_weights(self, projected: ndarray, H: ndarray, gram: ndarray) -> ndarray:
        product = np.einsum("kir,ir->kr", projected, H)
        if 0 not in self.nonnegative:
            return product @ self._invert(gram)
        lengths, cosines = to_cosines(gram)
        return solve_rows(pack(cosines), product / lengths, True, self.data.n_threads)[0] / lengths

    def _grams(self, Z: ndarray) -> ndarray:
        # In float32, squaring would lose every direction below a thousandth of the largest.
        return segment_grams(Z.astype(np.float64, copy=False), self.bounds, self.data.n_threads)

    def _polar(self, grams_of_Z: ndarray, C: ndarray, H: ndarray) -> ndarray:
        """Return E such that Z[k] @ E[k] is the orthonormal factor of Z[k] @ diag(C[k]) @ H.T."""

        def solve(part: slice) -> ndarray:
            mixing = C[part, :, None] * H.T
            values, vectors = np.linalg.eigh(mixing.mT @ grams_of_Z[part] @ mixing)
            # The directions that a short or flat slice lacks meet only zeros.
            present = values > _FLATTEST[self.data.dtype.name] * np.abs(values[:, -1:])
            scales = np.where(present, values, np.inf) ** -0.5
            return mixing @ (vectors * scales[:, None]) @ vectors.mT

        n_operations = 50 * grams_of_Z.size * len(H)
        return np.concatenate(run_on_rows(solve, len(C), n_operations, self.data.n_threads))

    def _invert(self, first: ndarray, *grams: ndarray) -> ndarray:
        return invert_gram(math.prod(grams, start=first), self.data.dtype)


class _SliceSolver(Parafac2Sweeps):
    """Fits P and the weights of one slice with missing cells; the rest of the model is fixed."""

    def complete(self, guesses: ndarray, H: ndarray, shared: list[ndarray]) -> ndarray:
        """Return the slice with its missing cells filled in."""
        grams = (self.data.gram(f, mode) for mode, f in enumerate(shared, 1))
        self._gram = math.prod(grams, start=H.T @ H)
        gaps = Imputation(self)
        values, tol = gaps.guess(), np.finfo(self.data.dtype).eps ** 0.7
        for _ in range(2):  # The weights' signs are chosen again once the gaps are well filled.
            start = [self.solve_slices(guesses, H, shared), H, *shared, values]
            values = gaps.fill(
                Loop([start].__getitem__, gaps.sweep, _MOST_FOLD_IN_STEPS, tol).run()[-1]
            )
        return self.data.block.values

    def sweep(self, state: list[ndarray]) -> Iterate:
        C, H, *shared = state
        Z = self.data.mttkrp([np.empty(0), *shared], 0)
        grams_of_Z = self._grams(Z)
        E = self._polar(grams_of_Z, C, H)
        C = self._solve_weights(E.mT @ grams_of_Z, H, self._gram)
        return Iterate([C, H, *shared], (state, Z @ E[0] @ (H * C)), math.nan)
