"""Alternating least squares for block terms (De Lathauwer and Nion, 2008).

A sum of Tucker terms is one Tucker model, with the terms' factors side by side and their cores
along its diagonal. The state is the factors, and then the entries of those cores.
"""

import math
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy import ndarray

from ...base import Attributes
from ...compute._linalg import invert_gram, khatri_rao
from .._contracts import Iterate, State
from ..structured._search import Step, Structure, factor_jacobians, metric, search, unflatten
from ..structured._solver import StructuredSolver, grams_of
from ..tucker._error import expand
from ..tucker._form import canonical_form
from ..tucker._hooi import Factors, sum_of_squares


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

    def linearize(self, state: State, residual: ndarray) -> Step:
        core, factors = self.as_tucker(state)
        by_core = khatri_rao([f[:, at] for f, at in zip(factors, self.entries, strict=True)])
        jacobian = np.hstack([*factor_jacobians(core, factors), by_core])
        curvature, slope = jacobian.T @ jacobian, residual @ jacobian
        scales = metric(curvature.diagonal(), state)
        return lambda damping: unflatten(
            np.linalg.solve(curvature + damping * scales, slope), state
        )

    def cost(self, shape: tuple[int, ...]) -> float:
        return math.prod(shape) * float(np.dot(shape, self.widths) + len(self.entries[0])) ** 2

    def split(self, core: ndarray, factors: Factors) -> list[tuple[ndarray, Factors]]:
        """List each term's core and factors."""
        return [
            (core[place], [f[:, columns] for f, columns in zip(factors, place, strict=True)])
            for place in self.places
        ]


@dataclass
class BlockTermSolver(StructuredSolver):
    blocks: Blocks

    def start(self, number: int, generator: np.random.Generator) -> State:
        if self.given:
            return self.given
        ranks = list(map(min, self.data.partition.shape, self.blocks.widths))
        cells, bases, noise = self.compress(ranks, generator)
        *factors, entries = search(self.blocks, cells, noise, generator)
        return self.agree([*map(np.matmul, bases, factors), entries])

    def sweep(self, state: State) -> Iterate:
        core, factors = self.blocks.as_tucker(state)
        for mode in range(core.ndim):
            factor = self.best_factor(core, factors, mode)
            # The core is solved for below, so only the last factor's scale would have mattered.
            factors[mode] = factor / (np.linalg.norm(factor) or 1)
        seen, entries = self.project(factors), self.blocks.entries
        pairs = zip(grams_of(factors), entries, strict=True)
        gram = np.prod([gram[np.ix_(at, at)] for gram, at in pairs], axis=0)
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


def _orthonormal(core: ndarray, factors: Factors) -> tuple[ndarray, Factors]:
    bases, triangles = zip(*map(np.linalg.qr, factors), strict=True)
    return canonical_form(expand(core, list(triangles)), list(bases), ())


def attainable(ranks: tuple[int, ...], shape: tuple[int, ...]) -> tuple[int, ...]:
    """Lower each rank to its mode's length, and to the product of the others."""
    ranks = tuple(map(min, ranks, shape))
    return tuple(min(rank, math.prod(ranks) // rank) for rank in ranks)
