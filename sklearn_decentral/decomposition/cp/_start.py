"""Starting points for CP: the factors of modes 1 and up."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...compute._memory import TooLargeError, check_memory
from ...tensor._convert import Tensor
from ._als import AlternatingLeastSquares

_WORKING_COPIES = 7  # Of the factors: a sweep's input, output and padding, and extrapolation.
_WARM_UP_SWEEPS = 3


def with_spares(n_components: int) -> int:
    """Return how many components the default start tries out."""
    return n_components + max(2, n_components // 3)


def check_size(dtype: np.dtype, shape: tuple[int, ...], n_components: int) -> None:
    n_numbers = _WORKING_COPIES * (sum(shape) + len(shape) * n_components) * n_components
    check_memory(
        n_numbers * dtype.itemsize,
        f"A model of rank {n_components} and shape {shape}",
        "Lower n_components, or number the indices in use afresh, as from_dataframe does.",
    )


def random_start(
    solver: AlternatingLeastSquares, n_components: int, generator: np.random.Generator
) -> list[np.ndarray]:
    """Draw whole factors, so that the start does not depend on the number of ranks."""
    shape = solver.data.partition.shape
    return given_start(solver, [generator.random((n, n_components)) for n in shape[1:]])


def given_start(solver: AlternatingLeastSquares, factors: list[np.ndarray]) -> list[np.ndarray]:
    """Keep the rows held, in the data's precision."""
    rows, dtype = solver.data.partition.rows, solver.data.dtype
    return [factor[rows(mode)].astype(dtype, copy=False) for mode, factor in enumerate(factors, 1)]


def orthogonal_start(
    solver: AlternatingLeastSquares, n_components: int, generator: np.random.Generator
) -> list[np.ndarray]:
    """Try out spare components, and keep the most useful.

    Orthogonalized sweeps (Sharan and Valiant, 2017) stop several components from chasing the
    strongest one, and the spares make it unlikely that a good one is never found.
    """
    state = random_start(solver, with_spares(n_components), generator)
    for _ in range(_WARM_UP_SWEEPS):
        state = solver.orthogonalize(state)
    for _ in range(_WARM_UP_SWEEPS):
        state = solver.sweep(state).state
    return solver.prune(state, n_components)


def check_factors(init: list[Any], shape: Sequence[int], n_components: int) -> list[np.ndarray]:
    """Validate a user's start, and copy its modes 1 and up.

    Mode 0 is solved first and takes up any scale, so its factor and the weights play no part.
    """
    factors = [np.asarray(factor, np.float64) for factor in init]
    shapes, needed = [f.shape for f in factors], [(length, n_components) for length in shape]
    if shapes[1:] != needed[1:] or shapes[0][1:] != (n_components,):
        raise ValueError(f"init must hold one factor a mode, of shapes {needed}, got {shapes}.")
    peaks = [np.abs(factor).max(axis=0) for factor in factors[1:]]
    if not all(np.isfinite(factor).all() for factor in factors) or not np.all(peaks):
        raise ValueError("init holds NaN, infinity or a column of zeros. Give usable factors.")
    return [factor / peak for factor, peak in zip(factors[1:], peaks, strict=True)]


def check_size_with_gaps(X: Tensor, only_listed: bool, n_rows: int, rank: int) -> None:
    """With missing cells, each of the factors' rows needs a Gram matrix of its own."""
    n_bytes = 2 * n_rows * rank * (rank + 1) * X.dtype.itemsize
    try:
        check_memory(n_bytes, f"With missing cells, rank {rank}", "Lower n_components.")
    except TooLargeError:  # Only now is a search for gaps worth its time.
        if np.isnan(X).any() if isinstance(X, np.ndarray) else only_listed:
            raise
