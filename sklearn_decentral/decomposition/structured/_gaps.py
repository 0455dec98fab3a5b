"""Missing cells for a model whose start is a search."""

import numpy as np

from .._contracts import State, SweepSolver
from .._imputation import Imputation
from .._loop import polish
from ..tucker._solver import TuckerSolver
from ._solver import StructuredSolver

_STAGES, _SWEEPS, _LAST_SWEEPS = 6, 20, 200


class Completion(Imputation):
    """Fills the gaps from a Tucker model with a free core, before the search sees them.

    That model contains the structured one, and has none of its flat valleys, along which sweeps
    would take thousands of steps to forget a rough guess. Its ranks grow in stages, or else the
    weak directions would fit the guess and not the data.
    """

    def start(self, number: int, generator: np.random.Generator) -> State:
        ranks, values = self._solver.free_ranks(), self.guess()
        largest = max(rank or 1 for rank in ranks)
        for stage in np.unique(np.ceil(np.linspace(0, largest, 1 + _STAGES)[1:]).astype(int)):
            lowered = [rank and min(rank, int(stage)) for rank in ranks]
            tucker = TuckerSolver(self.data, lowered, None, "hosvd")
            (free := Imputation(tucker)).fill(values)
            start = [*tucker.start(0, generator), values]
            n_sweeps = _LAST_SWEEPS if stage == largest else _SWEEPS
            values = polish(free.sweep, start, n_sweeps, tol=1e-2).state[-1]
        self.fill(values)
        return [*self._solver.start(number, generator), values]


def completing(solver: StructuredSolver) -> SweepSolver:
    """Wrap a solver in a ``Completion``, if its data needs one."""
    return solver if solver.data.observed is None else Completion(solver)
