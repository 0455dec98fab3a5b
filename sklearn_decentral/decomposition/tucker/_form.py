"""The canonical form of a Tucker model."""

from collections.abc import Collection

import numpy as np
from numpy import ndarray

from ...tensor.blocks._dense import multiply_mode
from .._kruskal import peak_signs
from ._hooi import Factors, truncate, unfold


def canonical_form(
    core: ndarray, factors: Factors, nonnegative: Collection[int]
) -> tuple[ndarray, Factors]:
    """Order each mode by the norms of the core's slices, and make the largest entries positive.

    A free mode gets orthonormal columns, turned so that those slices are orthogonal.
    """
    factors = list(factors)
    free = [m for m, f in enumerate(factors) if f is not None and m not in nonnegative]
    dtypes = [None if f is None else f.dtype for f in factors]
    for mode in free if nonnegative else []:
        factors[mode], triangle = np.linalg.qr(factors[mode])
        core = multiply_mode(core, triangle.T, mode)
    core, factors = truncate(
        core, factors, [n if m in free else None for m, n in enumerate(core.shape)]
    )
    for mode, factor in enumerate(factors):
        if mode in free:
            signs = peak_signs(factor).astype(core.dtype)
            core = multiply_mode(core, np.diag(signs), mode)
            factors[mode] = (factor * signs).astype(dtypes[mode], copy=False)
        elif factor is not None:
            unused = ~factor.any(axis=0)
            core = multiply_mode(core, np.diag(~unused).astype(core.dtype), mode)
            norms = np.linalg.norm(unfold(core, mode), axis=1)
            order = np.argsort(-np.round(norms / (norms.max() or 1), 12), kind="stable")
            core = core.take(order, axis=mode)
            factors[mode] = np.where(unused, len(factor) ** -0.5, factor).take(order, axis=1)
    return core, factors
