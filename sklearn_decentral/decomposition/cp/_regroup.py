"""Two ways out of a local minimum for counts.

Least squares on standardized counts sees a weak component beneath strong ones. Where counts are too
few for that, spare components find what the model lacks, and the cheapest pairs are merged again.
"""

import numpy as np
from numpy import ndarray

from .._contracts import Iterate, State
from .._loop import polish
from ..data._data import scale_block
from ._als import AlternatingLeastSquares
from ._leap import solve_core
from ._poisson import PoissonSolver
from ._start import orthogonal_start, random_start

_SPARES, _POWER_STEPS, _SWEEPS, _TOL = 3, 2, 60, 1e-4


def regroup(
    solver: PoissonSolver, iterate: Iterate, generator: np.random.Generator
) -> State | None:
    """Return a state of the same rank."""
    factors, goal = iterate.derived, (1 - 1e-3) * iterate.error
    if factors[0].shape[1] == 1 or iterate.error < 1e-6:
        return None
    if solver.data.observed is None:
        found = polish(
            solver.sweep, _fit_standardized(solver, factors, generator), _SWEEPS, goal, _TOL
        )
        if found.error < goal:
            return found.state
    factors = polish(solver.sweep, _grow(solver, factors, generator), _SWEEPS, tol=_TOL).derived
    for _ in range(_SPARES):
        factors = _merge(solver, factors)
    return polish(solver.sweep, [np.log(f.clip(1e-30)) for f in factors], _SWEEPS, goal, _TOL).state


def _fit_standardized(
    solver: PoissonSolver, factors: list[ndarray], generator: np.random.Generator
) -> State:
    """Dividing each index by its total's root evens the noise out, and keeps the model's form."""
    data, block, (shares, sizes) = solver.data, solver.block, _as_mixture(solver, factors)
    pairs, sizes = zip(shares, data.partition.shape, strict=True), sizes / sizes.sum()
    roots = [np.sqrt(share @ sizes * n + 1e-3).astype(data.dtype)[:, None] for share, n in pairs]
    even = block.with_values(block.values / block.model_values(roots))
    method = AlternatingLeastSquares(scale_block(even, data.partition, data.n_threads))
    found = polish(method.sweep, orthogonal_start(method, len(sizes), generator), _SWEEPS // 4)
    if other := solve_core(method.data, method.factors(found), found.error, generator):
        found = polish(method.sweep, other, _SWEEPS // 4)
    return solver.complete(list(map(np.multiply, found.state, roots[1:])), settle=True)


def _grow(solver: PoissonSolver, factors: list[ndarray], generator: np.random.Generator) -> State:
    """Add components where the counts exceed the model, and let the others' zeros grow again."""
    data, block, (shares, sizes) = solver.data, solver.block, _as_mixture(solver, factors)
    rates, shape = block.model_values(factors), data.partition.shape
    excess = block.with_values(np.log(np.maximum(block.values / rates, 1)) ** 2)
    spares = [
        np.empty(0),
        *(f**8 for f in random_start(AlternatingLeastSquares(data), _SPARES, generator)),
    ]
    for mode in [*range(len(shape))] * _POWER_STEPS:
        columns = data.partition.sum_over_entries(mode, excess.mttkrp(spares, mode))
        spares[mode] = columns / (solver.sums(columns, mode) + 1e-30) + 0.1 / shape[mode]
    grown = [
        np.hstack([old + 1e-3 / n, new]) for old, new, n in zip(shares, spares, shape, strict=True)
    ]
    grown[0] *= np.append(sizes, [sizes.sum() / (100 * len(sizes))] * _SPARES)
    return [np.log(factor.clip(1e-30)) for factor in grown]


def _merge(solver: PoissonSolver, factors: list[ndarray]) -> list[ndarray]:
    """Two components cost the likelihood about their smaller size times their distance."""
    data, (shares, sizes) = solver.data, _as_mixture(solver, factors)
    distances = sum(1 - data.gram(np.sqrt(share), mode) for mode, share in enumerate(shares))
    costs = distances * np.minimum.outer(sizes, sizes) + np.diag(np.full(len(sizes), np.inf))
    pair = sorted(divmod(data.partition.comm.follow_first(int(costs.argmin())), len(sizes)))
    weights, sizes[pair] = sizes[pair] / sizes[pair].sum(), sizes[pair].sum()
    for share in shares:
        share[:, pair[0]] = share[:, pair] @ weights
    shares[0] *= sizes
    return [np.delete(share, pair[1], axis=1) for share in shares]


def _as_mixture(solver: PoissonSolver, factors: list[ndarray]) -> tuple[list[ndarray], ndarray]:
    """Return columns that sum to 1, and the components' expected counts."""
    sums = [solver.sums(factor, mode) for mode, factor in enumerate(factors)]
    return list(map(np.divide, factors, sums)), np.prod(sums, axis=0, dtype=float)
