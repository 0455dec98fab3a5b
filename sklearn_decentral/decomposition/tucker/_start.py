"""Starting points for Tucker, and ranks for a target error."""

from collections.abc import Collection
from typing import Any

import numpy as np
from scipy.sparse import issparse

from ...tensor.blocks._dense import DenseBlock
from .._contracts import Iterate
from .._given_factors import list_factors
from ._error import true_error
from ._hooi import Factors, OrthogonalIteration, Ranks, check_size, truncate

_FIRST_RANK = 4


def given_start(solver: OrthogonalIteration, factors: Factors) -> Factors:
    """Keep the rows held, in the data's precision."""
    rows, dtype = solver.data.partition.rows, solver.data.dtype
    return [f if f is None else f[rows(mode)].astype(dtype) for mode, f in enumerate(factors)]


def random_start(
    solver: OrthogonalIteration, ranks: Ranks, generator: np.random.Generator
) -> Factors:
    """Draw whole factors with nearly orthonormal columns."""
    pairs = zip(solver.data.partition.shape, ranks, strict=True)
    return given_start(solver, [r and generator.normal(0, n**-0.5, (n, r)) for n, r in pairs])


def hosvd_start(
    solver: OrthogonalIteration, ranks: Ranks, generator: np.random.Generator
) -> Factors:
    """Sketch the tensor at larger ranks, and truncate the sketch's core."""
    rough = sketch(solver, with_spares(solver.data.partition.shape, ranks), generator)
    return truncate(rough.derived, rough.state, ranks)[1]


def with_spares(shape: tuple[int, ...], ranks: Ranks) -> Ranks:
    """Raise the ranks so that the largest intermediate about doubles."""
    growth = 2 ** (1 / (len(shape) - 1))
    return [r and min(n, max(r + 1, round(r * growth))) for n, r in zip(shape, ranks, strict=True)]


def start_for_error(
    solver: OrthogonalIteration, whole: list[bool], max_error: float, generator: np.random.Generator
) -> Factors:
    """Sketch at doubling ranks until the error is met, then drop all that it can spare."""
    data, shape, limit = solver.data, solver.data.partition.shape, _FIRST_RANK
    while True:
        ranks = [None if w else min(n, limit) for n, w in zip(shape, whole, strict=True)]
        with data.partition.comm.together():
            check_size(shape, ranks, not isinstance(data.block, DenseBlock))
        rough = sketch(solver, ranks, generator)
        error = true_error(solver, rough.derived, rough.state, rough.error)
        # A mode needs no more directions than the others have between them.
        if error <= max_error or limit >= min(max(shape), np.prod(sorted(shape)[:-1], dtype=float)):
            break
        limit *= 2
    core, factors = truncate(rough.derived, rough.state, ranks)
    energy = np.square(core, dtype=np.float64)
    spare = (max_error**2 - error**2) * data.sum_of_squares
    while modes := [m for m, n in enumerate(energy.shape) if n > 1 and not whole[m]]:
        cost, mode = min((energy.take(-1, m).sum(), m) for m in modes)
        if cost > spare:
            break
        energy, spare = energy[(slice(None),) * mode + (slice(-1),)], spare - cost
    kept = data.partition.comm.follow_first(np.array(energy.shape))
    return [f if f is None else f[:, :rank].copy() for f, rank in zip(factors, kept, strict=True)]


def sketch(solver: OrthogonalIteration, ranks: Ranks, generator: np.random.Generator) -> Iterate:
    """Find each mode's range from a random projection of the others, and refine it once."""
    return solver.sweep(solver.sweep(random_start(solver, ranks, generator)).state)


def check_factors(
    init: Any, shape: tuple[int, ...], ranks: Ranks, nonnegative: Collection[int]
) -> Factors:
    """Validate a user's start. Whole modes, and the length of mode 0, play no part."""
    factors = list(list_factors(init))
    if len(factors) != len(shape):
        raise ValueError(f"init must hold {len(shape)} factors, one a mode, got {len(factors)}.")
    for mode, (length, rank) in enumerate(zip(shape, ranks, strict=True)):
        if rank is None:
            factors[mode] = None
            continue
        given = factors[mode].toarray() if issparse(factors[mode]) else factors[mode]
        factor = np.asarray(given, np.float64) if mode else np.zeros((length, rank))
        if factor.shape != (length, rank) or not np.isfinite(factor).all():
            raise ValueError(
                f"init needs a finite factor of shape {(length, rank)} for mode {mode}, "
                f"got shape {factor.shape}."
            )
        kept = mode == 0 or (mode in nonnegative and factor.min() >= 0)
        factors[mode] = factor / (factor.max() or 1) if kept else np.linalg.qr(factor)[0]
    return factors
