"""Alternating least squares for block terms (De Lathauwer and Nion, 2008).

A sum of Tucker terms is one Tucker model, with the terms' factors side by side and their cores
along its diagonal. The state is the factors, and then the entries of those cores.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations, pairwise

import numpy as np
from numpy import ndarray
from scipy.linalg.lapack import dposv

from ...base import Attributes
from ...compute._linalg import invert_gram
from .._contracts import Iterate, State
from ..structured._search import Step, Structure, metric, search, unflatten
from ..structured._solver import StructuredSolver, all_but, count_free, grams_of
from ..tucker._error import expand
from ..tucker._form import canonical_form
from ..tucker._hooi import Factors, Ranks, sum_of_squares, unfold
from ._algebra import Term, algebraic_terms


class Blocks(Structure):
    """Where the terms lie in the core."""

    def __init__(self, ranks: list[tuple[int, ...]]) -> None:
        corners = np.cumsum([[0] * len(ranks[0]), *ranks], axis=0).tolist()
        self.ranks, self.widths = ranks, tuple(corners[-1])
        self.places = [tuple(map(slice, first, last)) for first, last in pairwise(corners)]
        inside = np.zeros(self.widths, bool)
        for place in self.places:
            inside[place] = True
        self.entries = np.nonzero(inside)

    def draw(self, shape: tuple[int, ...], generator: np.random.Generator) -> State:
        pairs, size = zip(shape, self.widths, strict=True), len(self.entries[0])
        factors = [generator.normal(0, n**-0.5, (n, width)) for n, width in pairs]
        return [*factors, generator.normal(0, size**-0.5, size)]

    def as_tucker(self, state: State) -> tuple[ndarray, Factors]:
        core = np.zeros(self.widths)
        core[self.entries] = state[-1]
        return core, state[:-1]

    def estimates(self, cells: ndarray, generator: np.random.Generator) -> Iterator[State]:
        for terms in algebraic_terms(cells, self.ranks, generator):
            cores, factors = zip(*terms, strict=True)
            yield [*map(np.hstack, zip(*factors, strict=True)), np.concatenate(cores, axis=None)]

    def linearize(self, state: State, residual: ndarray) -> Step:
        core, factors = self.as_tucker(state)
        residual = residual.reshape([len(f) for f in factors])
        back = [f.T for f in factors]
        slopes = [
            unfold(expand(residual, all_but(back, mode)), mode) @ unfold(core, mode).T
            for mode in range(core.ndim)
        ]
        slope = np.concatenate([*slopes, expand(residual, back)[self.entries]], axis=None)
        curvature = self._curvature(core, factors)
        scales = metric(curvature.diagonal(), state)

        def step(damping: float) -> State:
            damped = np.array(curvature, order="F")
            np.fill_diagonal(damped, curvature.diagonal() + damping * scales)
            return unflatten(dposv(damped, slope, overwrite_a=True)[1], state)

        return step

    def n_free(self, shape: tuple[int, ...]) -> int:
        return sum(count_free(shape, ranks) for ranks in self.ranks)

    def cost(self, shape: tuple[int, ...]) -> float:
        return float(np.dot(shape, self.widths) + len(self.entries[0])) ** 3

    def core_gram(self, grams: Factors) -> ndarray:
        """Return the inner products of the tensors that the cores' entries multiply."""
        pairs = zip(grams, self.entries, strict=True)
        return np.prod([gram[np.ix_(at, at)] for gram, at in pairs], axis=0)

    def _curvature(self, core: ndarray, factors: Factors) -> ndarray:
        """Return the upper triangle of JᵀJ from the factors' Gram matrices, without forming J."""
        grams, ends = grams_of(factors), np.cumsum([0, *(f.size for f in factors)])
        own, last = [slice(*pair) for pair in pairwise(ends)], slice(ends[-1], None)
        out = np.zeros((ends[-1] + len(self.entries[0]),) * 2, order="F")
        out[last, last] = self.core_gram(grams)
        for m, factor in enumerate(factors):
            weighted = expand(core, all_but(grams, m))
            rows = np.arange(ends[m], ends[m + 1]).reshape(factor.shape)  # They do not interact.
            out[rows[:, :, None], rows[:, None]] = unfold(core, m) @ unfold(weighted, m).T
            others = tuple(at for n, at in enumerate(self.entries) if n != m)
            by_entry = factor[:, None, self.entries[m]] * np.moveaxis(weighted, m, 0)[:, *others]
            out[own[m], last] = by_entry.reshape(factor.size, -1)
        for m, n in combinations(range(core.ndim), 2):
            rest = [k for k in range(core.ndim) if k not in (m, n)]
            pairs = np.tensordot(core, expand(core, all_but(grams, m, n)), (rest, rest))
            block = expand(pairs, [None, factors[n], factors[m], None]).transpose(2, 0, 1, 3)
            out[own[m], own[n]] = block.reshape(factors[m].size, -1)
        return out

    def split(self, core: ndarray, factors: Factors) -> list[Term]:
        """List each term's core and factors."""
        return [
            (core[place], [f[:, columns] for f, columns in zip(factors, place, strict=True)])
            for place in self.places
        ]


@dataclass
class BlockTermSolver(StructuredSolver):
    blocks: Blocks

    def free_ranks(self) -> Ranks:
        return list(map(min, self.data.partition.shape, self.blocks.widths))

    def start(self, number: int, generator: np.random.Generator) -> State:
        if self.given:
            return self.given
        cells, bases, noise = self.compress(generator)
        *factors, entries = search(self.blocks, cells, noise, generator)
        return self.agree([*map(np.matmul, bases, factors), entries])

    def sweep(self, state: State) -> Iterate:
        core, factors = self.blocks.as_tucker(state)
        for mode in range(core.ndim):
            factor = self.best_factor(core, factors, mode)
            # The core is solved for below, so only the last factor's scale would have mattered.
            factors[mode] = factor / (np.linalg.norm(factor) or 1)
        seen, entries = self.project(factors), self.blocks.entries
        gram = self.blocks.core_gram(grams_of(factors))
        core[entries] = invert_gram(gram, self.data.dtype) @ seen[entries]
        return self.conclude([*factors, core[entries]], core, factors, seen)

    def describe(self, iterate: Iterate) -> Attributes:
        blocks, dtype = self.blocks, self.data.dtype
        terms = [_orthonormal(*term) for term in blocks.split(*iterate.derived)]
        terms.sort(key=lambda term: -sum_of_squares(term[0]))
        core, in_order = np.zeros(blocks.widths, dtype), []
        for ranks, place in zip(blocks.ranks, blocks.places, strict=True):
            core[place], factors = terms.pop([t[0].shape for t in terms].index(ranks))
            in_order.append(factors)
        factors = [np.hstack(parts, dtype=dtype) for parts in zip(*in_order, strict=True)]
        error = self.exact_error(core.astype(float), factors)
        return {"core_": self.data.unscale(core), "factors_": factors, "relative_error_": error}


def _orthonormal(core: ndarray, factors: Factors) -> Term:
    bases, triangles = zip(*map(np.linalg.qr, factors), strict=True)
    return canonical_form(expand(core, list(triangles)), list(bases), ())


def attainable(ranks: tuple[int, ...], shape: tuple[int, ...]) -> tuple[int, ...]:
    """Lower each rank to its mode's length, and to the product of the others."""
    ranks = tuple(map(min, ranks, shape))
    return tuple(min(rank, math.prod(ranks) // rank) for rank in ranks)
