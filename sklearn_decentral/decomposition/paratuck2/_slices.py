"""The cores Dₖ·R·Eₖ of PARATUCK2's slices.

With A and B fixed, slice k matters only through ``seen[k]`` = AᵀXₖB. The ``gram`` of the matrices
aₚbᵩᵀ has the shape (P, Q, P, Q), after an axis of slices if each has its own missing cells.
``seen`` stays in the data's precision, which tells how far it can be trusted.
"""

import numpy as np
from numpy import ndarray

from .._kruskal import peak_signs

_ROUNDS = 30


def mix(R: ndarray, D: ndarray, E: ndarray) -> ndarray:
    return D[:, :, None] * R * E[:, None, :]


def gram_of(A: ndarray, B: ndarray) -> ndarray:
    return np.einsum("pr,qs->pqrs", A.T @ A, B.T @ B)


def solve(grams: ndarray, products: ndarray, dtype: np.dtype) -> ndarray:
    """Solve normal equations, with a ridge at the rounding of ``dtype`` for the singular ones."""
    sizes, rounding = np.diagonal(grams, axis1=-2, axis2=-1), max(float(np.finfo(dtype).eps), 1e-13)
    ridge = np.where(sizes > 1e-290, rounding * sizes, 1)[..., None] * np.eye(grams.shape[-1])
    return np.linalg.solve(grams + ridge, products[..., None])[..., 0]


def improve_weights(
    seen: ndarray, gram: ndarray, R: ndarray, E: ndarray
) -> tuple[ndarray, ndarray]:
    """Solve for every slice's D, and then for its E."""
    gram, seen, dtype = gram * np.multiply.outer(R, R), seen * R, seen.dtype
    D = solve(np.einsum("...pqrs,...q,...s->...pr", gram, E, E), np.matvec(seen, E), dtype)
    E = solve(np.einsum("...pqrs,...p,...r->...qs", gram, D, D), np.vecmat(D, seen), dtype)
    return D, E


def fit_weights(seen: ndarray, gram: ndarray, R: ndarray) -> tuple[ndarray, ndarray]:
    """Return the best D and E. A free core, divided by R, has rank one if the model holds."""
    flat = gram.reshape(*gram.shape[:-4], R.size, R.size)
    free = solve(flat, seen.reshape(-1, R.size), seen.dtype).reshape(seen.shape)
    E = np.linalg.svd(free * R / (R**2 + (1e-4 * np.mean(R**2) or 1)))[2][:, 0]
    for _ in range(_ROUNDS):
        D, E = improve_weights(seen, gram, R, E)
    return weigh_rows(D, E)


def weigh_rows(D: ndarray, E: ndarray) -> tuple[ndarray, ndarray]:
    """Move each slice's size and sign into D."""
    sizes = (np.linalg.norm(E, axis=1) * peak_signs(E.T))[:, None]
    return D * sizes, E / np.where(sizes == 0, 1, sizes)
