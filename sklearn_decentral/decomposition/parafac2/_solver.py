"""A PARAFAC2 fit: its start, and the model that it returns."""

import math
from dataclasses import replace
from functools import cached_property

import numpy as np

from ...base import Attributes
from ...tensor.blocks._dense import DenseBlock, multiply_mode
from .._contracts import Iterate, State, SweepSolver
from .._kruskal import canonical_form, squared_distance
from .._loop import polish
from .._signs import signs_of_sums
from .._whitening import compress, hides_more, whiten
from ..cp._als import AlternatingLeastSquares
from ..cp._start import random_start
from ..data._data import Data, scale_block
from ..tucker._hooi import unfold
from ._als import Parafac2Sweeps

_SWEEPS = 80
_POWER_SWEEPS = {"orthogonal": 5, "random": 0}


class Parafac2Solver(Parafac2Sweeps, SweepSolver):
    """``init`` is a name, or a state with all ranks' slices."""

    def __init__(self, data: Data, rank: int, init: str | State) -> None:
        super().__init__(data)
        self._with_gaps, self._rank, self._init = data, rank, init
        self.split = {0: len(self.bounds) - 1}

    def start(self, number: int, generator: np.random.Generator) -> State:
        if not isinstance(self._init, str):
            C, H, *shared = self._init
            return [C[self._own_slices], H, *(f.astype(self.data.dtype) for f in shared)]
        stacked = AlternatingLeastSquares(self.data)
        shared = random_start(stacked, self._rank, generator)
        # Leading directions are the same every time, so further starts are random.
        for _ in range(0 if number else _POWER_SWEEPS[self._init]):
            shared = stacked.orthogonalize(shared)
        shared = [np.abs(f) if m in self.nonnegative else f for m, f in enumerate(shared, 2)]
        return [np.ones((self.split[0], self._rank)), np.eye(self._rank), *shared]

    def leap(self, iterate: Iterate, generator: np.random.Generator) -> State | None:
        """Fit the slices afresh with their shared modes compressed and whitened."""
        data, rank, comm = self.data, self._rank, self.data.partition.comm
        if (compressed := compress(data, rank, iterate.error, generator)) is None:
            return None
        bases, (n_rows, *lengths) = compressed.state[1:], data.partition.shape
        rows = data.block.project([None, *bases]).astype(np.float64, order="C")
        bound = data.relative_error(data.sum_of_squares - data.sum_squares(rows.ravel()))
        n_free = (
            n_rows * (math.prod(rows.shape[1:]) - rank)
            + sum(comm.share(self.split[0])) * rank**2 / 2
        )
        if not hides_more(iterate.error, bound, n_free / (n_rows * math.prod(lengths))):
            return None
        for mode in range(1, rows.ndim):
            matrix = unfold(rows, mode)
            forth, back = map(comm.follow_first, whiten(comm.sum(matrix @ matrix.T)))
            rows, bases[mode - 1] = multiply_mode(rows, forth, mode), bases[mode - 1] @ back
        partition = replace(data.partition, shape=(n_rows, *rows.shape[1:]))
        white = replace(
            scale_block(DenseBlock(rows, data.n_threads), partition, data.n_threads),
            bounds=self.bounds,
        )

        def attempt(nonnegative: frozenset[int]) -> Iterate:
            turns = [
                np.linalg.qr(generator.normal(size=(rank, rank)))[0][:n] for n in rows.shape[1:]
            ]
            start = [np.ones((self.split[0], rank)), np.eye(rank), *map(comm.follow_first, turns)]
            return polish(
                Parafac2Sweeps(replace(white, nonnegative=nonnegative)).sweep, start, _SWEEPS
            )

        # Weights of one sign avoid the many minima in which some slices have a component flipped.
        C, H, *small = min(
            map(attempt, [frozenset({0}), self.nonnegative & {0}]), key=lambda found: found.error
        ).state
        shared = [
            (basis @ factor).astype(data.dtype) for basis, factor in zip(bases, small, strict=True)
        ]
        for mode in self.nonnegative - {0}:
            shared[mode - 2] = shared[mode - 2] * (
                signs := signs_of_sums(shared[mode - 2].T).T
            ).astype(data.dtype)
            H, C = H * signs, C[:, :rank]
        return polish(self.sweep, [C, H, *shared], _SWEEPS // 2, iterate.error).state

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
