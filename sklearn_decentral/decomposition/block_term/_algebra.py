"""Starts for block terms that are exact without noise.

If the factors A and B of two modes are square, every slice is A·(a block diagonal)·Bᵀ. Both methods
find matrices whose eigenvectors each lie in one term's columns, and sort those into terms.
"""

from collections.abc import Iterator
from itertools import combinations, cycle

import numpy as np
from numpy import ndarray
from numpy.linalg import eig, pinv
from numpy.random import Generator
from scipy.optimize import linear_sum_assignment

from ..tucker._hooi import Factors, leading_vectors, truncate, unfold

Term = tuple[ndarray, Factors]

_LARGEST_SLICE = 2500  # Cells. The commutant's time is cubic in this.


def algebraic_terms(
    cells: ndarray, ranks: list[tuple[int, ...]], generator: Generator
) -> Iterator[list[Term]]:
    """Yield estimates without end, by each method and pair of modes in turn; or none."""
    table, sources = np.array(ranks), []
    square = [mode for mode, length in enumerate(cells.shape) if table[:, mode].sum() == length]
    for pair in combinations(sorted(square, key=cells.shape.__getitem__), 2):
        moved, sizes = np.moveaxis(cells, pair, (-2, -1)), table[:, pair]
        slices = moved.reshape(-1, *moved.shape[-2:])
        if slices[0].size <= _LARGEST_SLICE:
            sources.append((pair, _by_commutant(slices, sizes, generator)))
        if (sizes[:, 0] == sizes[:, 1]).all():
            sources.append((pair, _by_pencil(slices, sizes[:, :1], generator)))
    for pair, bases in cycle(sources):
        yield _complete(cells, ranks, pair, next(bases))


def _by_commutant(slices: ndarray, sizes: ndarray, generator: Generator) -> Iterator[list[Factors]]:
    """Solve U·X = X·V for all slices X at once, by least squares.

    The solutions are U = A·Λ·A⁻¹ and Vᵀ = B·Λ·B⁻¹, where Λ has one eigenvalue for each term.
    """
    left, right = (_inverse_root(unfold(slices, mode)) for mode in (1, 2))
    products = np.einsum("kac,kbd->abcd", slices @ right, left @ slices, optimize=True)
    products = products.reshape(left.size, right.size)
    solutions = leading_vectors(products, len(sizes))
    while True:
        mixed = solutions @ generator.normal(size=len(sizes))
        U, V = mixed.reshape(left.shape) @ left, right @ (mixed @ products).reshape(right.shape)
        (first, A), (second, B) = eig(U), eig(V.T)
        closeness = [-np.abs(first[:, None] - values) for values in (first, second)]
        yield [[_span(A[:, a]), _span(B[:, b])] for a, b in _group(closeness, sizes)]


def _by_pencil(slices: ndarray, sizes: ndarray, generator: Generator) -> Iterator[list[Factors]]:
    """Diagonalize two mixtures of the slices, if the blocks are square (De Lathauwer, 2008)."""
    while True:
        first, second = np.tensordot(generator.normal(size=(2, len(slices))), slices, 1)
        A = eig(second @ pinv(first))[1]
        B = (pinv(A) @ first).T
        groups = _group([_affinity(pinv(A) @ slices @ pinv(B).T)], sizes)
        yield [[_span(A[:, own]), _span(B[:, own])] for (own,) in groups]


def _affinity(slices: ndarray) -> ndarray:
    """Two eigenvectors of one term are coupled in the slices, or else rise and fall together."""
    coupling = np.linalg.norm(slices, axis=0)
    lengths = coupling.diagonal().clip(1e-100)
    courses = np.diagonal(slices, axis1=1, axis2=2) / lengths
    return coupling * coupling.T / np.outer(lengths, lengths) + np.abs(courses.conj().T @ courses)


def _group(affinities: list[ndarray], sizes: ndarray) -> list[list[ndarray]]:
    """Give each term, from the largest down, the tightest cluster of its sizes that is left.

    Each matrix holds the affinity of one mode's eigenvectors, in columns, to the first mode's.
    """
    left, groups = [np.arange(matrix.shape[1]) for matrix in affinities], {}
    for term in np.argsort(-sizes.sum(axis=1), kind="stable"):
        among = [m[np.ix_(left[0], free)] for m, free in zip(affinities, left, strict=True)]
        pairs = list(zip(among, sizes[term], strict=True))
        centre = np.argmax(np.min([np.sort(m)[:, -size] for m, size in pairs], axis=0))
        chosen = [np.argsort(m[centre], kind="stable")[-size:] for m, size in pairs]
        groups[term], left = list(map(np.take, left, chosen)), list(map(np.delete, left, chosen))
    return [groups[term] for term in sorted(groups)]


def _complete(
    cells: ndarray, ranks: list[tuple[int, ...]], pair: tuple[int, int], bases: list[Factors]
) -> list[Term]:
    """Solve for the terms' blocks, given their factors in two modes, and cut them to the ranks."""
    left, right = (
        np.split(pinv(np.hstack(parts)), np.cumsum([part.shape[1] for part in parts[:-1]]))
        for parts in zip(*bases, strict=True)
    )
    moved = np.moveaxis(cells, pair, (-2, -1))
    blocks = [
        np.moveaxis(a @ moved @ b.T, (-2, -1), pair) for a, b in zip(left, right, strict=True)
    ]
    # Terms that are alike in those two modes may differ in the others.
    sizes = np.array(ranks)[:, pair]
    losses = np.array([_losses(block, ranks) for block in blocks]).T
    losses[(sizes[:, None] != sizes).any(axis=2)] = np.inf
    terms = []
    for term, found in zip(*linear_sum_assignment(losses), strict=True):
        factors = [np.eye(length) for length in cells.shape]
        factors[pair[0]], factors[pair[1]] = bases[found]
        terms.append(truncate(blocks[found], factors, ranks[term]))
    return terms


def _losses(block: ndarray, ranks: list[tuple[int, ...]]) -> list[float]:
    """Bound the energy that a block would lose at each term's ranks."""
    energies = [np.linalg.svdvals(unfold(block, mode)) ** 2 for mode in range(block.ndim)]
    return [sum(e[r:].sum() for e, r in zip(energies, term, strict=True)) for term in ranks]


def _span(vectors: ndarray) -> ndarray:
    """Complex eigenvectors come in conjugate pairs, whose span has a real basis."""
    return leading_vectors(np.hstack([vectors.real, vectors.imag]), vectors.shape[1])


def _inverse_root(rows: ndarray) -> ndarray:
    """Return the inverse square root of the rows' Gram matrix, which may be singular."""
    energies, vectors = np.linalg.eigh(rows @ rows.T)
    return vectors / np.sqrt(energies.clip(1e-12 * energies[-1])) @ vectors.T
