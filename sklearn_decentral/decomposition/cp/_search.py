"""What makes CP's many fits in a rank search cheap."""

import math
from dataclasses import replace

import numpy as np
from numpy import ndarray

from ...base import Attributes
from ...compute._linalg import to_cosines
from ...tensor import SparseTensor
from ...tensor.blocks._dense import DenseBlock
from ...tensor.blocks._sparse import SparseBlock
from .._contracts import Iterate, State, SweepSolver
from .._imputation import filled_with_means
from .._kruskal import hadamard
from ..data._data import Data
from ._solver import CPSolver

_FEW_GAPS = 0.3  # A share of the cells.


def most_useful(weights: ndarray, shared: list[ndarray], n_components: int) -> list[int]:
    """Drop, one at a time, the component that the others can make up for best."""
    cosines = to_cosines(hadamard(f.T @ f for f in shared))[1] + 1e-6 * np.eye(len(weights))
    kept, squares = list(range(len(weights))), (weights.astype(float) / weights.max()) ** 2
    while len(kept) > n_components:
        losses = squares[kept] / np.linalg.inv(cosines[np.ix_(kept, kept)]).diagonal()
        del kept[np.argmax(losses <= losses.min() * (1 + 1e-6))]
    return kept


def has_few_gaps(data: Data) -> bool:
    is_dense = data.observed is not None and isinstance(data.block, DenseBlock)
    return is_dense and data.n_observed > (1 - _FEW_GAPS) * math.prod(data.partition.shape)


class Gaps:
    """A dense tensor whose missing cells are filled in, from one model after another."""

    def __init__(self, data: Data) -> None:
        self.data, shape = data, data.block.shape
        coords = np.array(np.unravel_index(data.missing, shape))
        listed = SparseTensor(coords, np.ones(len(data.missing), data.dtype), shape)
        self._block = SparseBlock(listed, slice(0, max(shape)), data.n_threads)
        self._places = np.ravel_multi_index(self._block.indices(), shape)
        self._cells = filled_with_means(data).block.values
        self.means = self.values = self._cells.take(self._places)

    def under(self, factors: list[ndarray]) -> ndarray:
        return self._block.model_values(factors)

    def fill(self, values: ndarray) -> Data:
        self._cells.reshape(-1)[self._places] = self.values = values
        data = self.data
        total = data.sum_of_squares + data.sum_squares(values)
        return replace(
            data, block=data.block.with_values(self._cells), sum_of_squares=total, observed=None
        )


class FillingSolver(SweepSolver):
    """Plain sweeps on filled cells (EM). Solving round the gaps costs about rank / 2 of those.

    The state is that of a ``CPSolver``, followed by the values in the gaps.
    """

    def __init__(self, gaps: Gaps, rank: int, alpha: float | None, init: str | State) -> None:
        self._gaps, self._settings = gaps, (rank, "squared_error", alpha, init)
        self._first_values = gaps.means if isinstance(init, str) else gaps.values

    def start(self, number: int, generator: np.random.Generator) -> State:
        return [*self._filled(self._first_values).start(number, generator), self._first_values]

    def sweep(self, state: State) -> Iterate:
        solver, data = self._filled(state[-1]), self._gaps.data
        inner = solver.sweep(state[:-1])
        values = self._gaps.under(solver.read(inner)[1])
        squares = inner.error**2 * solver.data.sum_of_squares - data.sum_squares(values - state[-1])
        return Iterate([*inner.state, values], (inner, state[-1]), data.relative_error(squares))

    def leap(self, iterate: Iterate, generator: np.random.Generator) -> State | None:
        inner, values = iterate.derived
        state = self._filled(values).leap(inner, generator)
        return state and [*state, values]

    def mend(self, iterate: Iterate, has_ended: bool) -> State | None:
        inner, values = iterate.derived
        state = self._filled(values).mend(inner, has_ended)
        return state and [*state, values]

    def describe(self, iterate: Iterate) -> Attributes:
        inner, values = iterate.derived
        return self._filled(values).describe(inner)

    def _filled(self, values: ndarray) -> CPSolver:
        return CPSolver(self._gaps.fill(values), *self._settings)
