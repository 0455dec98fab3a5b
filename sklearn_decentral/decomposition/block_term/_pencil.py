"""An algebraic start, for terms that have equal ranks in two modes (De Lathauwer, 2008).

If the factors A and B of those modes are square, every slice is A·(a block diagonal)·Bᵀ. So each
eigenvector of a pencil of two slices lies in one term, and it remains to sort them into terms.
"""

from itertools import combinations

import numpy as np
from numpy import ndarray

from ..tucker._hooi import Factors, leading_vectors, truncate

Term = tuple[ndarray, Factors]


def pencil_terms(
    cells: ndarray, ranks: list[tuple[int, ...]], generator: np.random.Generator
) -> list[Term] | None:
    """Return each term's core and factors from a random pencil, or None if no two modes suit."""
    by_mode = list(zip(*ranks, strict=True))
    square = [mode for mode, sizes in enumerate(by_mode) if sum(sizes) == cells.shape[mode]]
    pairs = [(m, n) for m, n in combinations(square, 2) if by_mode[m] == by_mode[n]]
    if not pairs:
        return None
    pair = max(pairs, key=lambda pair: cells.shape[pair[0]])
    moved, sizes = np.moveaxis(cells, pair, (-2, -1)), by_mode[pair[0]]
    slices = moved.reshape(-1, *moved.shape[-2:])
    A, B = _bases(slices, sizes, generator)
    blocks, terms = np.linalg.pinv(A) @ moved @ np.linalg.pinv(B).T, []
    for term_ranks, end, size in zip(ranks, np.cumsum(sizes), sizes, strict=True):
        own = slice(end - size, end)
        factors = [np.eye(length) for length in cells.shape]
        factors[pair[0]], factors[pair[1]] = A[:, own], B[:, own]
        terms.append(
            truncate(np.moveaxis(blocks[..., own, own], (-2, -1), pair), factors, term_ranks)
        )
    return terms


def _bases(slices: ndarray, sizes: tuple[int, ...], generator: np.random.Generator) -> Factors:
    """Return A and B, with the terms' columns side by side."""
    first, second = np.tensordot(generator.normal(size=(2, len(slices))), slices, 1)
    A = np.linalg.eig(second @ np.linalg.pinv(first))[1]
    B = (np.linalg.pinv(A) @ first).T
    groups = _group(_affinity(np.linalg.pinv(A) @ slices @ np.linalg.pinv(B).T), sizes)
    # Complex eigenvectors come in conjugate pairs, whose span has a real basis.
    return [
        np.hstack(
            [leading_vectors(np.hstack([f[:, g].real, f[:, g].imag]), len(g)) for g in groups]
        )
        for f in (A, B)
    ]


def _affinity(slices: ndarray) -> ndarray:
    """Two eigenvectors of one term are coupled in the slices, or else rise and fall together."""
    coupling = np.linalg.norm(slices, axis=0)
    lengths = coupling.diagonal().clip(1e-100)
    courses = np.diagonal(slices, axis1=1, axis2=2) / lengths
    return coupling * coupling.T / np.outer(lengths, lengths) + np.abs(courses.conj().T @ courses)


def _group(affinity: ndarray, sizes: tuple[int, ...]) -> list[ndarray]:
    """Give each term, from the largest down, the tightest set of its size that is left."""
    left, groups = np.arange(len(affinity)), {}
    for term in np.argsort(sizes, kind="stable")[::-1]:
        among = affinity[np.ix_(left, left)]
        np.fill_diagonal(among, np.inf)
        nearest = np.argsort(-among, axis=1, kind="stable")[:, : sizes[term]]
        chosen = nearest[np.argmax(among[np.arange(len(left)), nearest[:, -1]])]
        groups[term], left = left[chosen], np.delete(left, chosen)
    return [groups[term] for term in sorted(groups)]
