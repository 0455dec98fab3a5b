"""A way out of a swamp for PARAFAC2: fit the slices afresh, compressed and whitened."""

import math
from dataclasses import replace
from itertools import pairwise

import numpy as np
from numpy import ndarray

from ...distributed import Partition
from ...tensor.blocks._dense import DenseBlock, multiply_mode
from .._contracts import Iterate, State
from .._loop import polish
from .._signs import signs_of_sums
from .._whitening import CLOSE_FIT, compress, hides_more, whiten
from ..data._data import Data, scale_block
from ..tucker._hooi import unfold
from ._als import Parafac2Sweeps

_SWEEPS, _FINE_SWEEPS = 80, 500
_SIGN_CHOICES, _SWEEPS_A_CHOICE = 8, 5
_FEWEST_STARTS, _MOST_STARTS = 3, 12
_EXACT = 1e-3
_PROMISING, _CLEAR = 0.9, 0.6  # Shares of the error that weights of one sign leave.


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
    data, rows = _shorten(data, rows, rank)
    white, ways_back = _whiten(data, rows, 1)
    C, H, *small = _search(white, rank, generator).state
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


def _search(white: Data, rank: int, generator: np.random.Generator) -> Iterate:
    """Try weights of one sign, and then, while they look better, those of both."""
    best = one_sign = _attempt(replace(white, nonnegative=frozenset({0})), rank, generator)
    for number in range(1, _MOST_STARTS):
        is_promising = number < _FEWEST_STARTS or best.error < _PROMISING * one_sign.error
        if best.error < _EXACT or not is_promising:
            break
        best = min(best, _attempt(white, rank, generator), key=lambda own: own.error)
    # Free signs explain some of mere noise too: of a slice's rank * (rank - 1) / 2 correlations
    # they can match rank - 1, and a sign takes 2 / pi of a normal variable's square. They must
    # gain that twice over.
    limit = 1 if white.nonnegative else min(1 - 4 / (math.pi * rank), _CLEAR)
    return best if best.error < limit * one_sign.error else one_sign


def _attempt(white: Data, rank: int, generator: np.random.Generator) -> Iterate:
    """Sweep from a random start. No sweep flips a slice's component, so choose signs between."""
    method = Parafac2Sweeps(white)
    state = [np.ones((len(method.bounds) - 1, rank)), np.eye(rank)]
    for length in white.partition.shape[1:]:
        turn = np.linalg.qr(generator.normal(size=(rank, rank)))[0]
        state.append(white.partition.comm.follow_first(turn[:length]))
    for _ in range(0 if white.nonnegative else _SIGN_CHOICES):
        state = method.choose_signs(polish(method.sweep, state, _SWEEPS_A_CHOICE).state)
    return polish(method.sweep, state, _SWEEPS)


def _shorten(data: Data, rows: ndarray, rank: int) -> tuple[Data, ndarray]:
    """Replace each tall slice by the triangle of its QR decomposition. P would take up the rest."""
    assert data.bounds is not None
    flat = rows.reshape(len(rows), width := math.prod(rows.shape[1:]))
    slices = [flat[first:last] for first, last in pairwise(data.bounds)]
    if width >= rank:
        slices = [np.linalg.qr(X, "r") if len(X) > width else X for X in slices]
    comm, bounds = data.partition.comm, np.cumsum([0, *map(len, slices)])
    ends = np.cumsum([0, *comm.share(int(bounds[-1]))]).tolist()
    shape, own = (ends[-1], *rows.shape[1:]), slice(*ends[comm.rank : comm.rank + 2])
    data = replace(data, partition=Partition(comm, shape, 0, own), bounds=bounds)
    return data, np.concatenate([flat[:0], *slices]).reshape(-1, *shape[1:])


def _whiten(data: Data, rows: ndarray, power: float) -> tuple[Data, list[ndarray]]:
    """Return the compressed slices, whitened to some power, and each mode's way back."""
    comm, ways_back = data.partition.comm, []
    for mode in range(1, rows.ndim):
        matrix = unfold(rows, mode)
        forth, back = map(comm.follow_first, whiten(comm.sum(matrix @ matrix.T), power=power))
        rows = multiply_mode(rows, forth, mode)
        ways_back.append(back)
    white = scale_block(DenseBlock(rows, data.n_threads), data.partition, data.n_threads)
    return replace(white, bounds=data.bounds, nonnegative=data.nonnegative & {0}), ways_back
