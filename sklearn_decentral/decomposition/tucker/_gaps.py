"""Missing cells for a model with a core, whose start must not see rough guesses in them."""

from typing import Any

import numpy as np

from .._contracts import State, SweepSolver
from .._imputation import Imputation
from .._loop import polish
from ._solver import TuckerSolver

_STAGES, _SWEEPS, _LAST_SWEEPS = 6, 20, 200


class Completion(Imputation):
    """Fills the gaps from Tucker models of growing ranks, up to the solver's ``free_ranks``.

    At full ranks from the first, the weak directions would fit the guess and not the data. A model
    with a structured core also has flat valleys, along which a guess takes long to forget.
    """

    def start(self, number: int, generator: np.random.Generator) -> State:
        if self.first_values is not None:
            return super().start(number, generator)
        ranks, values = self._solver.free_ranks(), self.guess()
        largest = max(rank or 1 for rank in ranks)
        stages = np.unique(np.ceil(np.linspace(0, largest, 1 + _STAGES)[1:]).astype(int))
        # For a Tucker model, the last stage is the fit itself.
        for stage in stages[:-1] if isinstance(self._solver, TuckerSolver) else stages:
            lowered = [rank and min(rank, int(stage)) for rank in ranks]
            tucker = TuckerSolver(self.data, lowered, None, "hosvd")
            (free := Imputation(tucker)).fill(values)
            start = [*tucker.start(0, generator), values]
            n_sweeps = _LAST_SWEEPS if stage == largest else _SWEEPS
            values = polish(free.sweep, start, n_sweeps, tol=1e-2).state[-1]
        self.fill(values)
        return [*self._solver.start(number, generator), values]


def completing(solver: Any) -> SweepSolver:
    """Wrap a solver in a ``Completion``, if its data needs one."""
    return solver if solver.data.observed is None else Completion(solver)
