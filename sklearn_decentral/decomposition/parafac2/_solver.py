"""A PARAFAC2 fit: its start, and the model that it returns."""

from functools import cached_property

import numpy as np

from ...base import Attributes
from .._contracts import Iterate, State, SweepSolver
from .._kruskal import canonical_form, squared_distance
from .._loop import polish
from .._signs import signs_of_sums
from ..cp._als import AlternatingLeastSquares
from ..cp._start import random_start
from ..data._data import Data
from ._als import Parafac2Sweeps
from ._leap import solve_whitened

_SWEEPS_AFTER_A_LEAP = 40
_POWER_SWEEPS = {"orthogonal": 5, "random": 0}


class Parafac2Solver(Parafac2Sweeps, SweepSolver):
    """``init`` is a name, or a state with all ranks' slices."""

    def __init__(self, data: Data, rank: int, init: str | State) -> None:
        super().__init__(data)
        self._with_gaps, self._rank, self._init = data, rank, init
        self.split = {0: len(self.bounds) - 1}

    def start(self, number: int, generator: np.random.Generator) -> State:
        if not isinstance(self._init, str):
            return self.resume(self._init)
        stacked = AlternatingLeastSquares(self.data)
        shared = random_start(stacked, self._rank, generator)
        # Leading directions are the same every time, so further starts are random.
        for _ in range(0 if number else _POWER_SWEEPS[self._init]):
            shared = stacked.orthogonalize(shared)
        shared = [np.abs(f) if m in self.nonnegative else f for m, f in enumerate(shared, 2)]
        return [np.ones((self.split[0], self._rank)), np.eye(self._rank), *shared]

    def resume(self, factors: State) -> State:
        C, H, *shared = factors
        return [C[self._own_slices], H, *(f.astype(self.data.dtype) for f in shared)]

    def leap(self, iterate: Iterate, generator: np.random.Generator) -> State | None:
        if (state := solve_whitened(self.data, self._rank, iterate.error, generator)) is None:
            return None
        return polish(self.sweep, state, _SWEEPS_AFTER_A_LEAP, iterate.error).state

    def describe(self, iterate: Iterate) -> Attributes:
        data, comm = self._with_gaps, self.data.partition.comm
        C, H, *shared = iterate.state
        own = self._own_slices
        weights, (H, C, *shared) = canonical_form(
            [H, comm.concatenate(C[:, : len(H)].copy()), *shared]
        )
        signs = signs_of_sums(C * weights)
        factors = [factor.astype(data.dtype) for factor in (C * signs, H, *shared)]
        pairs = zip(self.projections(iterate.derived[0]), signs[own], strict=True)
        projections = [(P * sign).astype(data.dtype) for P, sign in pairs]
        weights = data.unscale(weights)
        scaled = factors[0][own] * np.ldexp(weights.astype(np.float64), -data.exponent)
        rows = self.stacked_rows([scaled, factors[1].astype(np.float64)], projections)
        error = data.relative_error(squared_distance(data, [rows, *factors[2:]]))
        ends = comm.concatenate(np.array([len(P) for P in projections], np.int64)).cumsum()
        stacked = comm.concatenate(np.concatenate([factors[1][:0], *projections]))
        model = {"weights_": weights, "factors_": factors, "relative_error_": error}
        return model | {"projections_": np.split(stacked, ends[:-1])}

    @cached_property
    def _own_slices(self) -> slice:
        comm = self.data.partition.comm
        first = sum(comm.share(self.split[0])[: comm.rank])
        return slice(first, first + self.split[0])
