"""A DEDICOM fit: its start, and the model that it returns."""

import numpy as np
from numpy import ndarray

from ...base import Attributes
from .._contracts import Iterate, State, SweepSolver
from .._kruskal import peak_signs
from .._signs import signs_of_sums
from ..data._data import Data
from ._als import DedicomSweeps, excess, mix
from ._fold_in import solve_strengths
from ._square_slices import SquareSlices


class DedicomSolver(DedicomSweeps, SweepSolver):
    """``init`` is a name; A alone; or A, R and D from the last fit."""

    def __init__(self, data: Data, rank: int, init: str | State) -> None:
        super().__init__(SquareSlices(data), bool(data.nonnegative))
        self._with_gaps, self._rank, self._init = data, rank, init

    def start(self, number: int, generator: np.random.Generator) -> State:
        rank, slices = self._rank, self.slices
        if isinstance(self._init, str):
            # The nonnegative start is the same every time, so further ones are random.
            if self._init == "random" or rank > slices.size or (number and self.nonnegative):
                return self.start_from(generator.random((slices.size, rank)))
            A, R, D = self.orthogonal_start(rank, generator)
            return [A, R, D] if len(D) == slices.n_slices else self._with_strengths(A, R, D)
        A, *rest = self._init
        if not rest:
            return self.start_from(A)
        return self._with_strengths(A, np.ldexp(rest[0], -self.data.exponent), rest[1])

    def _with_strengths(self, A: ndarray, R: ndarray, of_others: ndarray) -> State:
        """Solve for D, from that of other slices."""
        slices, D = self.slices, np.ones((1, len(R)))
        if slices.n_slices > 1:
            Y = slices.compress(A, slices.times(A))
            D = solve_strengths(Y, A.T @ A.astype(float), R, of_others, self.nonnegative)
        return [A.astype(self.data.dtype), R, self.data.partition.comm.follow_first(D)]

    def describe(self, iterate: Iterate) -> Attributes:
        data, slices = self.data, self.slices
        A, R, D = _canonical_form(iterate.state, self.nonnegative)
        A, relations, D = A.astype(data.dtype), data.unscale(R), D.astype(data.dtype)
        if self._with_gaps.observed is None:
            wide = A.astype(float)
            B = mix(np.ldexp(relations.astype(float), -data.exponent), D.astype(float))
            change = excess(slices.compress(wide, slices.times(wide)), wide.T @ wide, B).sum()
            error = data.relative_error(data.sum_of_squares + change)
        else:
            error = self._with_gaps.observed_error(self.rebuild(iterate))
        model = {"loadings_": A, "relations_": relations, "strengths_": D}
        return model | {
            "factors_": [D, A, A][-len(data.partition.shape) :],
            "relative_error_": error,
        }


def _canonical_form(state: State, nonnegative: bool) -> tuple[ndarray, ndarray, ndarray]:
    A, R, D = (array.astype(np.float64) for array in state)
    if len(D) == 1 and not nonnegative and len(R) <= len(A):  # Any basis fits as well.
        A, triangle = np.linalg.qr(A)
        R = triangle @ R @ triangle.T
        turn = np.linalg.eigh(R @ R.T + R.T @ R)[1]
        A, R = A @ turn, turn.T @ R @ turn
    lengths, sizes = np.linalg.norm(A, axis=0), np.sqrt(np.mean(D**2, axis=0))
    used = lengths * sizes > 0
    A = np.where(used, A / np.where(used, lengths, 1), len(A) ** -0.5)
    D = np.where(used, D / np.where(used, sizes, 1), 1)
    # A row of D may change its sign, so columns are signed by how they vary with each other.
    leading = np.linalg.eigh(D.T @ D)[1][:, -1]
    flips = np.where(leading * peak_signs(leading[:, None]) < 0, -1, 1) if D.min() < 0 else 1
    signs = peak_signs(A)
    A, R, D = (
        A * signs,
        mix(R, lengths * sizes * signs * flips),
        D * flips * signs_of_sums(D * flips),
    )
    weights = np.sum(R**2 + R.T**2, axis=0)
    order = np.argsort(-np.round(weights / (weights.max() or 1), 12), kind="stable")
    return A.take(order, axis=1), R[np.ix_(order, order)], D.take(order, axis=1)
