"""Missing cells for any dense least-squares model: fill them in from it, and sweep again (EM)."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy import ndarray

from ..base import Attributes
from ._contracts import Iterate, State, SweepSolver
from .data._data import Data


def filled_with_means(data: Data) -> Data:
    """Give each missing cell its mean over mode 0, drawn a little toward the overall mean."""
    assert data.observed is not None
    comm, observed = data.partition.comm, data.observed.values
    sums, counts = comm.sum(
        np.array([b.sum(axis=0, dtype=float) for b in (data.block.values, observed)])
    )
    means = (sums + sums.sum() / max(counts.sum(), 1)) / (counts + 1)
    cells = 1 - observed
    cells *= means.astype(data.dtype)
    cells += data.block.values
    block = data.block.with_values(cells)
    total = float(comm.sum(np.array([block.sum_of_squares()]))[0])
    return replace(data, block=block, sum_of_squares=total, observed=None)


class Imputation(SweepSolver):
    """Wraps a solver. The state is the solver's, followed by the values of the missing cells.

    The solver's ``data`` has missing cells, and is replaced before every sweep. Its ``rebuild``
    gives the dense model of this rank's block from an iterate.
    """

    def __init__(self, solver: Any) -> None:
        self._solver = solver
        self.data: Data = solver.data
        self.split, self.n_fixed = {**solver.split, -1: len(self.data.missing)}, solver.n_fixed
        self._cells = self.data.block.values.copy()
        self.first_values: ndarray | None = None  # For the gaps, if an earlier model is known.

    def start(self, number: int, generator: np.random.Generator) -> State:
        values = self.guess() if self.first_values is None else self.fill(self.first_values)
        return [*self._solver.start(number, generator), values]

    def resume(self, factors: State) -> State:
        """The gaps keep what the last sweep found in them."""
        return [*self._solver.resume(factors), self._cells.take(self.data.missing)]

    def sweep(self, state: State) -> Iterate:
        """The error is that over the observed cells, and ``derived`` is the solver's iterate."""
        self.fill(state[-1])
        inner = self._solver.sweep(state[:-1])
        model = self._solver.rebuild(inner).reshape(self._cells.shape)
        values = model.take(self.data.missing).astype(self.data.dtype, copy=False)
        return Iterate(
            [*inner.state, values],
            (inner, state[-1]),
            self.data.observed_error(model),
            inner.coarseness,
        )

    def describe(self, iterate: Iterate) -> Attributes:
        inner, values = iterate.derived
        self.fill(values)
        return self._solver.describe(inner)

    def leap(self, iterate: Iterate, generator: np.random.Generator) -> State | None:
        self.fill(values := iterate.state[-1])
        state = self._solver.leap(iterate.derived[0], generator)
        return state and [*state, values]

    def is_wild(self, iterate: Iterate) -> bool:
        filled = self.data.sum_squares(iterate.state[-1])
        return self.data.is_outgrown_by(self.data.sum_of_squares + filled)

    def guess(self) -> ndarray:
        """Fill in the missing cells before there is a model."""
        return self.fill(filled_with_means(self.data).block.values.take(self.data.missing))

    def fill(self, values: ndarray) -> ndarray:
        """Give the solver a whole tensor with these values in the missing cells."""
        self._cells.reshape(-1)[self.data.missing] = values
        block = self.data.block.with_values(self._cells)
        total = self.data.sum_of_squares + self.data.sum_squares(values)
        self._solver.data = replace(self.data, block=block, sum_of_squares=total, observed=None)
        return values


def filling_gaps(solver: Any) -> SweepSolver:
    """Wrap a solver in an ``Imputation``, if its data needs one."""
    return solver if solver.data.observed is None else Imputation(solver)
