"""A way out of a swamp for CP: solve the tensor's small, whitened core afresh."""

import math

import numpy as np
from numpy import ndarray

from ...tensor.blocks._dense import DenseBlock, multiply_mode
from .._contracts import Iterate, State
from .._kruskal import unfold as unfold_model
from .._loop import polish
from .._whitening import compress, hides_more, whiten
from ..data._data import Data, scale_block
from ..data._held_tensor import local_data
from ..tucker._hooi import unfold
from ._als import AlternatingLeastSquares
from ._start import orthogonal_start

_SWEEPS = 40


def solve_core(
    data: Data, factors: list[ndarray], error: float, generator: np.random.Generator
) -> State | None:
    """Return the factors of modes 1 and up, if they may beat a model with this error."""
    shape, rank = data.partition.shape, factors[0].shape[1]
    if len(shape) == 2 or not (data.observed is None or isinstance(data.block, DenseBlock)):
        return None
    if data.observed is not None:
        data, error = _fill_gaps(data, factors, error)
    if (compressed := compress(data, rank, error, generator)) is None:
        return None
    core = compressed.derived.astype(np.float64)
    if not hides_more(error, compressed.error, core.size / math.prod(shape)):
        return None
    noise = (
        compressed.error**2 * data.sum_of_squares / min(max(shape), math.prod(shape) / max(shape))
    )
    # Where every direction stands well above the noise, both floors pose the same problem.
    weakest = np.linalg.svdvals(unfold(core, 0))[-1] ** 2
    floors = [noise, 0][: data.partition.comm.follow_first(1 + int(weakest < 10 * noise))]
    tries = (_solve(core, rank, floor, generator) for floor in floors)
    small = min(tries, key=lambda iterate: iterate.error).state
    small = [data.partition.comm.follow_first(f / (np.abs(f).max(axis=0) + 1e-300)) for f in small]
    return [
        basis @ f.astype(data.dtype) for basis, f in zip(compressed.state[1:], small, strict=True)
    ]


def _fill_gaps(data: Data, factors: list[ndarray], error: float) -> tuple[Data, float]:
    assert data.observed is not None
    left, right = unfold_model(factors)
    cells = np.where(
        data.observed.values, data.block.values, (left @ right.T).reshape(data.block.shape)
    )
    whole = scale_block(data.block.with_values(cells), data.partition, data.n_threads)
    return whole, whole.relative_error(error**2 * data.sum_of_squares)


def _solve(core: ndarray, rank: int, floor: float, generator: np.random.Generator) -> Iterate:
    white, ways_back = core, []
    for mode in range(core.ndim):
        matrix = unfold(white, mode)
        forth, back = whiten(matrix @ matrix.T, floor * (mode == 0))
        white = multiply_mode(white, forth, mode)
        ways_back.append(back)
    method = AlternatingLeastSquares(local_data(np.ascontiguousarray(white), 1))
    found = polish(method.sweep, orthogonal_start(method, rank, generator), _SWEEPS).state
    start = list(map(np.matmul, ways_back[1:], found))
    return polish(AlternatingLeastSquares(local_data(core, 1)).sweep, start, _SWEEPS)
