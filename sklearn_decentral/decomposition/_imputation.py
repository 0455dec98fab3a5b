"""Missing cells for any dense least-squares model: fill them in from it, and sweep again (EM)."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy import ndarray

from ._data import Data
from ._loop import Iterate


def filled_with_means(data: Data) -> Data:
    """Give each missing cell its mean over mode 0, drawn a little toward the overall mean."""
    assert data.observed is not None
    team, observed = data.partition.team, data.observed.values
    sums, counts = team.sum(
        np.array([b.sum(axis=0, dtype=float) for b in (data.block.values, observed)])
    )
    means = (sums + sums.sum() / max(counts.sum(), 1)) / (counts + 1)
    cells = 1 - observed
    cells *= means.astype(data.dtype)
    cells += data.block.values
    block = data.block.with_values(cells)
    total = float(team.sum(np.array([block.sum_of_squares()]))[0])
    return replace(data, block=block, sum_of_squares=total, observed=None)


class Imputation:
    """Wraps a solver. The state is the solver's, followed by the values of the missing cells.

    Parameters
    ----------
    solver : object
        Its ``data`` has missing cells, and is replaced before every sweep.
    rebuild : callable
        Gives the dense model of this rank's block from an iterate.
    """

    def __init__(self, solver: Any, rebuild: Callable[[Iterate], ndarray]) -> None:
        self.solver, self._rebuild = solver, rebuild
        self.data: Data = solver.data
        assert self.data.observed is not None
        self._missing = np.flatnonzero(self.data.observed.values == 0)
        self.n_missing = len(self._missing)
        self._cells = self.data.block.values.copy()

    def guess(self) -> ndarray:
        """Fill in the missing cells before there is a model."""
        return self.fill(filled_with_means(self.data).block.values.take(self._missing))

    def fill(self, values: ndarray) -> ndarray:
        """Give the solver a whole tensor with these values in the missing cells."""
        self._cells.reshape(-1)[self._missing] = values
        self.solver.data = replace(
            self.data,
            block=self.data.block.with_values(self._cells),
            sum_of_squares=self.data.sum_of_squares + self._sum_of_squares(values),
            observed=None,
        )
        return values

    def sweep(self, state: list[Any]) -> Iterate:
        """The error is that over the observed cells, and ``derived`` is the solver's iterate."""
        self.fill(state[-1])
        inner = self.solver.sweep(state[:-1])
        model = self._rebuild(inner).reshape(self._cells.shape)
        values = model.take(self._missing).astype(self.data.dtype, copy=False)
        return Iterate([*inner.state, values], (inner, state[-1]), self.error_of(model))

    def is_wild(self, iterate: Iterate) -> bool:
        """Tell whether the model is huge at the missing cells."""
        filled = self._sum_of_squares(iterate.state[-1])
        return self.data.is_outgrown_by(self.data.sum_of_squares + filled)

    def restore(self, iterate: Iterate) -> Iterate:
        """Return the solver's iterate, and give the solver the tensor that it came from."""
        inner, values = iterate.derived
        self.fill(values)
        return inner

    def error_of(self, model: ndarray) -> float:
        """Return the relative error over the observed cells. ``model`` is overwritten."""
        model = model.reshape(-1)
        model -= self.data.block.values.reshape(-1)
        model[self._missing] = 0
        return self.data.relative_error(self._sum_of_squares(model))

    def _sum_of_squares(self, values: ndarray) -> float:
        values = values.astype(np.float64, copy=False)
        return float(self.data.partition.team.sum(np.array([values @ values]))[0])
