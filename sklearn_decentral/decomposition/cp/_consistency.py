"""Core consistency (Bro and Kiers, 2003): how near a CP model's best Tucker core is to diagonal."""

from collections.abc import Sequence

import numpy as np
from numpy import ndarray
from scipy.sparse.linalg import LinearOperator, cg

from ...tensor.blocks._sparse import SparseBlock
from .._kruskal import unfold
from ..data._cells import tucker_entries
from ..data._data import Data
from ..tucker._error import expand
from ..tucker._hooi import check_size

_MOST_CORE_STEPS = 50


def measure_core(weights: ndarray, factors: list[ndarray], data: Data) -> float:
    """Return it in percent, over the observed cells."""
    rank, order = len(weights), len(factors)
    check_size([rank] * order, [rank] * order, sparse=True)
    factors = [factor.astype(np.float64) for factor in factors]
    # In orthonormal bases, the best core is a projection.
    bases, triangles = zip(*map(np.linalg.qr, factors), strict=True)
    core = data.block.project(bases)
    if data.observed is not None:
        core = _core_for_observed(data, bases, core)
    weights = np.ldexp(weights.astype(np.float64), -data.exponent)
    left, right = unfold([triangles[0] * weights, *triangles[1:]])
    # Where a short mode leaves the core open, take the one nearest to the diagonal.
    misfit = core - (left @ right.T).reshape(core.shape)
    inverses = [np.linalg.pinv(triangle, rtol=1e-10) for triangle in triangles]
    inverses[0] /= np.where(weights > 0, weights, np.inf)[:, None]
    squares = np.sum(expand(misfit, inverses) ** 2) + np.sum(weights == 0)
    return float(100 * (1 - squares / rank))


def _core_for_observed(data: Data, bases: Sequence[ndarray], projected: ndarray) -> ndarray:
    """Solve the normal equations over the observed cells by conjugate gradients."""
    observed = data.observed
    assert observed is not None
    coords = np.array(observed.indices()) if isinstance(observed, SparseBlock) else None

    def apply(flat: ndarray) -> ndarray:
        core = flat.reshape(projected.shape)
        cells = expand(core, list(bases)) if coords is None else tucker_entries(core, bases, coords)
        return observed.with_values(cells * observed.values).project(bases).ravel()

    normal = LinearOperator((projected.size, projected.size), apply, dtype=np.float64)
    return cg(normal, projected.ravel(), rtol=1e-10, maxiter=_MOST_CORE_STEPS)[0].reshape(
        projected.shape
    )
