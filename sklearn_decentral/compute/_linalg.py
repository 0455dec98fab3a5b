"""Small linear algebra on factor matrices."""

from collections.abc import Sequence

import numpy as np
from scipy.linalg.lapack import dpotrf, dtrtri

from ._simd import kernel

_SMALL = 64  # Up to here, a plain loop inverts faster than LAPACK is called.
_EPSILON = {4: float(np.finfo(np.float32).eps), 8: float(np.finfo(np.float64).eps)}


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
    cutoff = 4 * len(gram) * _EPSILON[dtype.itemsize]
    if len(gram) <= _SMALL and _invert_in_place(inverse := gram.copy(), cutoff):
        return inverse
    lengths, cosines = to_cosines(gram)
    if len(gram) > _SMALL and not (cholesky := dpotrf(cosines))[1]:
        root = dtrtri(cholesky[0])[0]
        if np.vdot(root, root) * cutoff < 1:  # That bounds 1 / (the least eigenvalue).
            root /= lengths[:, None]
            return root @ root.T
    eigenvalues, vectors = np.linalg.eigh(cosines)
    kept = eigenvalues > cutoff
    return (vectors[:, kept] / eigenvalues[kept]) @ vectors[:, kept].T / np.outer(lengths, lengths)


@kernel
def _invert_in_place(gram: np.ndarray, cutoff: float) -> bool:
    """Gauss-Jordan elimination, which gives up if the columns are nearly dependent."""
    size = len(gram)
    squared_lengths, pivot_row = np.empty(size), np.empty(size)
    for k in range(size):
        squared_lengths[k] = gram[k, k]
    for k in range(size):
        pivot = gram[k, k]
        if not pivot > cutoff * squared_lengths[k]:
            return False
        gram[k, k] = 1
        for j in range(size):
            pivot_row[j] = gram[k, j] / pivot
        for i in range(size):
            multiple = gram[i, k]
            gram[i, k] = 0
            for j in range(size):
                gram[i, j] -= multiple * pivot_row[j]
        for j in range(size):
            gram[k, j] = pivot_row[j]
    trace = 0.0  # Of the cosines' inverse; it bounds 1 / (their least eigenvalue).
    for k in range(size):
        trace += gram[k, k] * squared_lengths[k]
    return trace * cutoff < 1


def nonnegative_basis(orthonormal: np.ndarray) -> np.ndarray:
    """Turn the columns so that each is 1 at one extreme row and 0 at the others' rows, and clip.

    If every part of a nonnegative basis has a row to itself, this is that basis (Gillis and
    Vavasis, 2014). It depends only on the columns' span.
    """
    remainder, rows = orthonormal.astype(np.float64), []
    for _ in range(orthonormal.shape[1]):
        squares = np.einsum("ij,ij->i", remainder, remainder)
        rows.append(row := np.argmax(squares >= (1 - 1e-9) * squares.max()))
        remainder -= np.outer(remainder @ remainder[row], remainder[row] / (squares[row] or 1))
    return np.maximum(orthonormal @ np.linalg.pinv(orthonormal[rows]), 0)
