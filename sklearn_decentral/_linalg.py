"""Small and tall-and-skinny linear algebra on factor matrices."""

from collections.abc import Sequence

import numpy as np
from scipy.linalg import lapack

from ._simd import aligned_empty
from ._threads import run_each, split_evenly, worthwhile_threads

_CACHED_ELEMENTS = 1 << 14


def khatri_rao(factors: Sequence[np.ndarray]) -> np.ndarray:
    """Return the column-wise Kronecker product, the last factor's rows varying fastest."""
    product = factors[0]
    for factor in factors[1:]:
        product = (product[:, None] * factor).reshape(-1, factor.shape[1])
    return product


def to_cosines(gram: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Split a Gram matrix into its columns' lengths (1 for a zero column) and their cosines."""
    lengths = np.sqrt(gram.diagonal())
    lengths[lengths == 0] = 1
    return lengths, gram / (lengths[:, None] * lengths)


def invert_gram(gram: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Invert a Gram matrix, ignoring the directions that rounding in ``dtype`` has swamped."""
    cutoff = 4 * len(gram) * np.finfo(dtype).eps
    lengths, cosines = to_cosines(gram)
    scale = lengths[:, None] * lengths
    cholesky, failed = lapack.dpotrf(cosines)
    if not failed:
        half = lapack.dtrtri(cholesky)[0]
        inverse = half @ half.T
        if inverse.trace() * cutoff < 1:  # The trace bounds 1 / (the least eigenvalue).
            return inverse / scale
    eigenvalues, vectors = np.linalg.eigh(cosines)
    kept = eigenvalues > cutoff
    return (vectors[:, kept] / eigenvalues[kept]) @ vectors[:, kept].T / scale


def multiply_with_gram(
    tall: np.ndarray, small: np.ndarray, n_threads: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return ``tall @ small`` and its Gram matrix in float64, in one pass through the cache."""
    small = small.astype(tall.dtype, copy=False)
    width = small.shape[1]
    product = aligned_empty((len(tall), width), tall.dtype)
    step = max(_CACHED_ELEMENTS // width, 256)

    def multiply(part: slice) -> np.ndarray:
        gram = np.zeros((width, width))
        for start in range(part.start, part.stop, step):
            rows = slice(start, min(start + step, part.stop))
            block = np.matmul(tall[rows], small, out=product[rows])
            gram += block.T @ block
        return gram

    n_parts = worthwhile_threads(tall.size * width // 4, n_threads)
    first, *others = run_each(multiply, split_evenly(len(tall), n_parts))
    return product, sum(others, first)
