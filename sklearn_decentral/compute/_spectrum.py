"""The eigenvalues that say how mixing matrices mix, without a dense copy of a large one."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import reverse_cuthill_mckee
from scipy.sparse.linalg import eigs

MOST_DENSE_NODES = 2000
_POWER_STEPS = 250
_MOST_WORK = 5e10  # Of a factorization: nodes times the squared bandwidth.


def second_modulus(matrices: Sequence[csr_array]) -> float:
    """Return the second-largest modulus of an eigenvalue of the product. Estimate a large one's."""
    n_nodes = matrices[0].shape[0]
    if n_nodes > MOST_DENSE_NODES:
        return max(_decay(matrices), _next_to_one(matrices[0]) if len(matrices) == 1 else 0)
    period = np.eye(n_nodes)
    for matrix in matrices:
        period = matrix @ period
    eigenvalues: Any = np.linalg.eigvalsh if np.array_equal(period, period.T) else np.linalg.eigvals
    return float(np.abs(eigenvalues(period - 1 / n_nodes)).max())


def lowest_eigenvalue(matrix: csr_array) -> float:
    """Return the symmetric part's lowest eigenvalue, or for a large one Gershgorin's bound."""
    if matrix.shape[0] > MOST_DENSE_NODES:
        return float(2 * matrix.diagonal().min() - 1)
    return float(np.linalg.eigvalsh((matrix + matrix.T).toarray() / 2)[0])


def _decay(matrices: Sequence[csr_array]) -> float:
    """Gossip random numbers, and measure how fast their spread shrinks in the end."""
    values, factors = np.random.default_rng(0).standard_normal(matrices[0].shape[0]), []
    for _ in range(2 * _POWER_STEPS):
        for matrix in matrices:
            values = matrix @ values
        values -= values.mean()
        factors.append(np.linalg.norm(values))
        if not factors[-1]:
            return 0.0
        values /= factors[-1]
    return min(float(np.exp(np.log(factors[_POWER_STEPS:]).mean())), 1.0)


def _next_to_one(matrix: csr_array) -> float:
    """Resolve the tiny gap of a long thin graph, which is also the kind that factorizes cheaply."""
    n_nodes, (rows, columns) = matrix.shape[0], matrix.nonzero()
    place = np.argsort(reverse_cuthill_mckee(matrix))
    if n_nodes * float(np.abs(place[rows] - place[columns]).max()) ** 2 > _MOST_WORK:
        return 0.0
    start = np.random.default_rng(0).standard_normal(n_nodes)
    values = eigs(matrix, 2, sigma=1 + 1e-10, v0=start, tol=1e-6, return_eigenvectors=False)
    return min(float(np.abs(values).min()), 1.0)
