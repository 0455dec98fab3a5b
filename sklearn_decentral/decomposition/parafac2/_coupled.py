"""PARAFAC2 under constraints, with each slice's profiles B[k] as a factor of their own.

B[k] must be ``P[k] @ H``. If it has constraints too, it and that product are two copies that ADMM
draws together (Roald et al., 2022). Here their distance is measured as the data would measure it,
so where no constraint binds, a step is nearly one of the direct fit.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from itertools import pairwise, starmap

import numpy as np
from numpy import ndarray

from ...compute._linalg import invert_gram
from ...compute.products._factor import multiply_segments, segment_grams
from ...constraints import Constraint, Fixed, SameAs, Simplex
from ...utils._labels import Labels
from .._kruskal import hadamard
from ..constrained._descent import BlockDescent, Components
from ..constrained._misfit import Misfit, SquaredMisfit
from ..constrained._quadratic import Quadratic, improve
from ..constrained._rules import Rules
from ..data._data import Data
from ._polar import solve_polar

_EVEN_PULL = 0.05  # The share of the coupling that holds even where a slice has no weight.


@dataclass
class SliceRules(Rules):
    """The rules of the stacked profiles, which hold in each slice."""

    slices: list[tuple[slice, Rules]] = field(default_factory=list)
    by_height: list[tuple[ndarray, Rules]] = field(default_factory=list)  # Rows, a slice a column.

    @classmethod
    def of(
        cls, given: list[Constraint], heights: ndarray, rank: int, labels: Labels
    ) -> "SliceRules":
        if any(isinstance(c, SameAs | Fixed) or c == Simplex() for c in given):
            raise ValueError("PARAFAC2's mode 1 cannot be Fixed, SameAs or a Simplex of columns.")
        known = {n: Rules.bind((1,), given, (n, rank), labels) for n in set(heights.tolist()) - {0}}
        rows = starmap(slice, pairwise(bounds := np.append(0, heights.cumsum())))
        slices = [(own, known[n]) for own, n in zip(rows, heights, strict=True) if n]
        by_height = [(np.arange(n)[:, None] + bounds[:-1][heights == n], known[n]) for n in known]
        first = slices[0][1]
        return cls((1,), first.parts, first.nonnegative, slices=slices, by_height=by_height)

    def in_units(self, exponent: int) -> "SliceRules":
        slices = [(rows, rules.in_units(exponent)) for rows, rules in self.slices]
        return replace(self, exponent=exponent, slices=slices)

    def beside(self, weights: ndarray) -> "SliceRules":
        return replace(self, slices=[(rows, rules.beside(weights)) for rows, rules in self.slices])

    def penalty(self, factor: ndarray) -> float:
        return sum(rules.penalty(factor[rows]) for rows, rules in self.slices)

    def ridges(self, factor: ndarray) -> ndarray:
        return np.sum([rules.ridges(factor[rows]) for rows, rules in self.slices], axis=0)

    def project(self, factor: ndarray) -> ndarray:
        return self.each(lambda rules, rows: rules.project(factor[rows]))

    def settle(self, factor: ndarray) -> ndarray:
        return self.each(lambda rules, rows: rules.settle(factor[rows]))

    def each(self, function: Callable[[Rules, slice], ndarray]) -> ndarray:
        return np.concatenate([function(rules, rows) for rows, rules in self.slices])


class SliceMisfit(Misfit):
    """The factors are the slices' weights, the stacked profiles, and the shared modes'."""

    is_quadratic = True

    def __init__(self, data: Data, heights: ndarray) -> None:
        self.data, self.stacked, self.heights = data, SquaredMisfit(data), heights
        self.bounds = np.append(0, heights.cumsum())

    def approximate(self, factors: list[ndarray], mode: int) -> Quadratic:
        """For modes 0 and 2 up."""
        if mode:
            return self.stacked.approximate(self._stack(factors), mode - 1)
        rows, B = self.stacked.approximate(factors[1:], 0), np.ascontiguousarray(factors[1])
        if rows.gram.ndim == 2:
            grams = segment_grams(B, self.bounds, self.data.n_threads) * rows.gram
        else:
            grams = self._sum_by_slice(rows.gram * B[:, None] * B[..., None])
        return Quadratic(self._sum_by_slice(rows.product * B), grams)

    def of_profiles(self, factors: list[ndarray]) -> tuple[ndarray, ndarray]:
        """Return the profiles' product, and each slice's Gram matrix. The model fills the gaps."""
        C, stacked = factors[0], self._stack(factors)
        rows = self.stacked.approximate(stacked, 0)
        whole = hadamard(self.stacked.gram(f, m) for m, f in enumerate(stacked) if m)
        if rows.gram.ndim == 3:
            rows = Quadratic.around(stacked[0], rows.pull(stacked[0]), whole)
        return rows.product * C.repeat(self.heights, axis=0), whole * C[:, None] * C[..., None]

    def value(self, factors: list[ndarray]) -> float:
        return self.stacked.value(self._stack(factors))

    def squared_error(self, factors: list[ndarray]) -> float:
        return self.stacked.squared_error(self._stack(factors))

    def times(self, rows: ndarray, matrices: ndarray) -> ndarray:
        """Multiply each slice's rows by its own matrix."""
        rows = np.ascontiguousarray(rows)
        return multiply_segments(rows, self.bounds, matrices, self.data.n_threads)

    def _stack(self, factors: list[ndarray]) -> list[ndarray]:
        return [factors[1] * factors[0].repeat(self.heights, axis=0), *factors[2:]]

    def _sum_by_slice(self, rows: ndarray) -> ndarray:
        sums = np.zeros((len(self.heights), *rows.shape[1:]))
        sums[self.heights > 0] = np.add.reduceat(rows, self.bounds[:-1][self.heights > 0])
        return sums


@dataclass(frozen=True)
class Coupling:
    """Its matrices are in the scale of the stacked profiles."""

    H: ndarray
    debts: ndarray  # ADMM's scaled multipliers.
    strength: float
    gap: float = 0  # Between the two copies, relative to their size.
    cost: float = 0  # What that adds to the objective.


def sweep_coupled(
    descent: BlockDescent, model: Components, coupling: Coupling
) -> tuple[Components, Coupling]:
    """Improve the profiles, whose rules come first, and then the other factors."""
    misfit, (rules, *others) = descent.misfit, descent.rules
    assert isinstance(misfit, SliceMisfit)
    assert isinstance(rules, SliceRules)
    B, scales = descent.variable(model, rules), model.weights if rules.scalable else 1
    product, grams = misfit.of_profiles(model.weighted(1 if rules.scalable else 0))
    grams = grams + np.diag(descent.ridges(model, rules))
    H, debts, gap, cost = coupling.H * scales, coupling.debts * scales, 0.0, 0.0
    is_fixed = descent.pinned is not None
    if not (rules.parts or rules.nonnegative):
        B, H = _couple(misfit, product, grams, B, H, is_fixed)
    else:
        squares = np.einsum("krr->kr", grams).max(axis=1, keepdims=True)
        even = (
            _EVEN_PULL
            * np.where(squares > 0, squares, 1e-6 * squares.max())
            * _shares(model, rules)
        )
        metric = coupling.strength * (grams + even[..., None] * np.eye(len(H)))
        copy, H = _couple(misfit, misfit.times(B + debts, metric), metric, B, H, is_fixed)
        product = product + misfit.times(copy - debts, metric)
        B = _improve_profiles(misfit, rules.beside(model.weights), B, product, grams + metric)
        apart = B - copy
        pull = misfit.times(apart, metric)
        cost, debts = float(np.vdot(pull, apart + 2 * debts)), debts + apart
        gap = math.sqrt(np.vdot(apart, apart) / (np.vdot(B, B) or 1))
    model = descent.place(model, rules, misfit.data.partition.comm.follow_first(B))
    scales = np.where(model.weights > 0, model.weights, np.inf) if rules.scalable else 1
    for rules in others:
        model = descent.update(model, rules)
    return model, Coupling(H / scales, debts / scales, coupling.strength, gap, cost)


def _shares(model: Components, rules: Rules) -> ndarray:
    """Return how much a move of each column matters, at equal loadings of the slice."""
    squares = np.ones_like(model.weights) if rules.scalable else model.weights**2
    return squares / (squares.max() or 1)


def _improve_profiles(
    misfit: SliceMisfit, rules: SliceRules, B: ndarray, product: ndarray, grams: ndarray
) -> ndarray:
    if (
        rules.all("by_row")
        and rules.all("by_column")
        and rules.all("_steps_by_row")
        and len(rules.parts) < 2
    ):
        problem = Quadratic(product, grams.repeat(misfit.heights, axis=0))
        return improve(B, problem, rules.slices[0][1], misfit.data.n_threads)
    is_one_shape = len(rules.parts) == 1 and not rules.penalties and not rules.all("_turns")
    if is_one_shape and rules.all("by_column"):
        return _project_columns(misfit.heights, rules, B, product, grams)
    own = iter(grams[misfit.heights > 0])
    return rules.each(lambda one, rows: improve(B[rows], Quadratic(product[rows], next(own)), one))


def _project_columns(
    heights: ndarray, rules: SliceRules, B: ndarray, product: ndarray, grams: ndarray
) -> ndarray:
    """One pass of coordinate descent. Slices of one height stand side by side, as columns."""
    B = B.copy()
    for r in range(B.shape[1]):
        gram = grams[:, r].repeat(heights, axis=0)
        pull = product[:, r] - np.einsum("is,is->i", B, gram)
        free = B[:, r] + pull / np.where(gram[:, r] > 0, gram[:, r], np.inf)
        for rows, own in rules.by_height:
            B[rows, r] = own.project(free[rows])
    return B


def _couple(
    misfit: SliceMisfit, product: ndarray, grams: ndarray, B: ndarray, H: ndarray, is_fixed: bool
) -> tuple[ndarray, ndarray]:
    """Lower the slices' quadratics among the stacked ``P[k] @ H``. Return those, and H."""
    squares = segment_grams(np.ascontiguousarray(product), misfit.bounds, misfit.data.n_threads)
    for k in np.flatnonzero(misfit.heights < len(H)):  # The model stands in for rows it lacks.
        rows = complete_projection(B[slice(*misfit.bounds[k : k + 2])], H)[misfit.heights[k] :]
        squares[k] += (lacking := rows @ H @ grams[k]).T @ lacking
    E = np.empty_like(squares)
    solve_polar(squares, np.ones(squares.shape[:2]), np.ascontiguousarray(H), 1e-22, E)
    if not is_fixed:
        H = np.sum(E.mT @ squares, axis=0) @ invert_gram(grams.sum(axis=0), H.dtype)
    return misfit.times(product, E @ H), H


def complete_projection(profiles: ndarray, H: ndarray) -> ndarray:
    """Return a slice's P, padded to a square if it is short, such that P @ H is its profiles."""
    own = profiles @ np.linalg.pinv(H, 1e-10)
    left, _, right = np.linalg.svd(own, full_matrices=False)
    P = left @ right
    P += (profiles - P @ H) @ np.linalg.pinv(H, 1e-10)
    if len(P) >= len(H):
        return P
    return np.vstack([P, np.linalg.qr(right.T, "complete").Q.T[len(P) :]])
