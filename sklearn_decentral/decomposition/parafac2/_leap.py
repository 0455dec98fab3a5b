"""A way out of a swamp for PARAFAC2: fit the slices afresh, compressed and whitened."""

import math
from dataclasses import replace

import numpy as np
from numpy import ndarray

from ...tensor.blocks._dense import DenseBlock, multiply_mode
from .._contracts import Iterate, State
from .._loop import polish
from .._signs import signs_of_sums
from .._whitening import CLOSE_FIT, compress, hides_more, whiten
from ..data._data import Data, scale_block
from ..tucker._hooi import unfold
from ._als import Parafac2Sweeps

_SWEEPS, _FINE_SWEEPS = 80, 500


def solve_whitened(
    data: Data, rank: int, error: float, generator: np.random.Generator
) -> State | None:
    """Return a state, if it may beat a model with this error."""
    if (compressed := compress(data, rank, error, generator)) is None:
        return None
    assert data.bounds is not None
    comm, bases, (n_rows, *lengths) = (
        data.partition.comm,
        compressed.state[1:],
        data.partition.shape,
    )
    rows, n_own = (
        data.block.project([None, *bases]).astype(np.float64, order="C"),
        len(data.bounds) - 1,
    )
    bound = data.relative_error(data.sum_of_squares - data.sum_squares(rows.ravel()))
    n_free = n_rows * (math.prod(rows.shape[1:]) - rank) + sum(comm.share(n_own)) * rank**2 / 2
    if not hides_more(error, bound, n_free / (n_rows * math.prod(lengths))):
        return None
    white, ways_back = _whiten(data, rows, 1)

    def attempt(nonnegative: frozenset[int]) -> Iterate:
        turns = [np.linalg.qr(generator.normal(size=(rank, rank)))[0][:n] for n in rows.shape[1:]]
        start = [np.ones((n_own, rank)), np.eye(rank), *map(comm.follow_first, turns)]
        return polish(Parafac2Sweeps(replace(white, nonnegative=nonnegative)).sweep, start, _SWEEPS)

    # Weights of one sign avoid the many minima in which some slices have a component flipped.
    tries = map(attempt, [frozenset({0}), white.nonnegative])
    C, H, *small = min(tries, key=lambda found: found.error).state
    if error < CLOSE_FIT:  # Whitening overrates the weak directions' noise, so undo it by halves.
        small = list(map(np.matmul, ways_back, small))
        grey, ways_back = _whiten(data, rows, 0.5)
        start = [C, H, *map(np.linalg.solve, ways_back, small)]
        C, H, *small = polish(Parafac2Sweeps(grey).sweep, start, _FINE_SWEEPS, tol=2e-5).state
    shared = [
        (b @ (back @ f)).astype(data.dtype)
        for b, back, f in zip(bases, ways_back, small, strict=True)
    ]
    for mode in data.nonnegative - {0}:
        signs = signs_of_sums(shared[mode - 2].T).T
        shared[mode - 2], H, C = shared[mode - 2] * signs.astype(data.dtype), H * signs, C[:, :rank]
    return [C, H, *shared]


def _whiten(data: Data, rows: ndarray, power: float) -> tuple[Data, list[ndarray]]:
    """Return the compressed slices, whitened to some power, and each mode's way back."""
    comm, ways_back = data.partition.comm, []
    for mode in range(1, rows.ndim):
        matrix = unfold(rows, mode)
        forth, back = map(comm.follow_first, whiten(comm.sum(matrix @ matrix.T), power=power))
        rows = multiply_mode(rows, forth, mode)
        ways_back.append(back)
    partition = replace(data.partition, shape=(data.partition.shape[0], *rows.shape[1:]))
    white = scale_block(DenseBlock(rows, data.n_threads), partition, data.n_threads)
    return replace(white, bounds=data.bounds, nonnegative=data.nonnegative & {0}), ways_back
