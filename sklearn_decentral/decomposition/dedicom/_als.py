"""DEDICOM, X[k] ≈ A @ B[k] @ A.T with B[k] = diag(D[k]) @ R @ diag(D[k]).

R and D see only the compressed slices Y[k] = A.T @ X[k] @ A and G = A.T @ A. A moves toward the
least-squares solution for one side with the other fixed (Bader, Harshman and Kolda, 2007). That can
overshoot, so it stops where the error, a quartic along the way, is lowest.
"""

import numpy as np
from numpy import ndarray

from ...compute._linalg import nonnegative_basis
from ...compute.products._factor import gram
from .._contracts import Iterate
from .._least_squares import improve_rows, pack, solve_rows
from .._loop import Loop
from ..data._held_tensor import local_data
from ._square_slices import SquareSlices

_POWER_SWEEPS = 8
_TURNS_TRIED, _SWEEPS_A_TURN = 6, 60
_SLICES_TRIED = 48  # A turn shows on so many.
_STEP_SIZES = 1, 0.5, 0.2, 0.05


class DedicomSweeps:
    """The state of a sweep is A, R and D, whole on every rank. For a matrix D stays ones."""

    def __init__(self, slices: SquareSlices, nonnegative: bool) -> None:
        self._slices, self.data, self.nonnegative = slices, slices.data, nonnegative

    @property
    def slices(self) -> SquareSlices:
        if self._slices.data is not self.data:  # Missing cells were filled in anew.
            self._slices = SquareSlices(self.data)
        return self._slices

    def rebuild(self, iterate: Iterate) -> ndarray:
        """Return the model of this rank's dense block."""
        (A, R, D), partition = iterate.state, self.data.partition
        if len(partition.shape) == 2:
            return A[partition.own] @ mix(R, D[0]) @ A.T
        return A @ mix(R, D[partition.own]) @ A.T

    def sweep(self, state: list[ndarray]) -> Iterate:
        A, R, D = (np.maximum(array, 0) if self.nonnegative else array for array in state)
        data, rows = self.data, self.slices.times(A)
        Y, G = self.slices.compress(A, rows), gram(A, data.n_threads)
        R = self._improve_relations(Y, G, R, D)
        if len(D) > 1:
            D = improve_strengths(Y, G, R, D, self.nonnegative)
        B = mix(R, D)
        product = self.slices.pull(A, rows, B)
        normal = np.sum(B @ G @ B.mT + B.mT @ G @ B, axis=0)
        move = improve_rows(A, product, normal, self.nonnegative, data.n_threads) - A

        # The squared error of A + t·move, by powers of t.
        cross = (A.T @ move).astype(np.float64)
        grams = np.array([G, cross + cross.T, gram(move, data.n_threads)])[:, None]
        terms = np.tensordot(grams @ B, B @ grams, axes=([1, 2, 3], [1, 2, 3]))
        powers = np.bincount(np.add.outer(range(3), range(3)).ravel(), terms.ravel())
        moved = self.slices.compress(move, self.slices.times(move))
        powers[:3] -= 2 * np.array(
            [np.vdot(Y, B), np.sum(move * product, dtype=float), np.vdot(moved, B)]
        )
        step, change = _lowest_point(powers)
        step = data.partition.comm.follow_first(step)
        error = data.relative_error(data.sum_of_squares + change)
        return Iterate([A + step * move, R, D], None, error)

    def start_from(self, A: ndarray) -> list[ndarray]:
        """Make a state of loadings."""
        rank = A.shape[1]
        return [
            A.astype(self.data.dtype),
            np.zeros((rank, rank)),
            np.ones((self.slices.n_slices, rank)),
        ]

    def orthogonal_start(self, rank: int, generator: np.random.Generator) -> list[ndarray]:
        """Find the entities' leading subspace, and the best of several bases for it.

        D may cover only some of the slices.
        """
        slices, width = self.slices, min(rank + 4, self.slices.size)
        Q = generator.standard_normal((slices.size, width))
        for sweep in range(_POWER_SWEEPS + 1):
            Q = np.linalg.qr(Q)[0].astype(self.data.dtype)
            Y = slices.compress(Q, rows := slices.times(Q))
            if sweep < _POWER_SWEEPS:
                Q = slices.pull(Q, rows, Y / (np.abs(Y).max() or 1))
        leading = np.linalg.eigh(np.sum(Y @ Y.mT + Y.mT @ Y, axis=0))[1][:, : -rank - 1 : -1]
        leading *= np.where(leading.sum(axis=0) < 0, -1, 1)
        Q, Y = Q @ leading, leading.T @ Y @ leading
        if self.nonnegative:
            return self.start_from(nonnegative_basis(Q))
        if len(Y) == 1:
            return self.start_from(Q)
        # Rounded, so that every backend poses the same small problem, whose path is sensitive.
        peak, extremes = np.abs(Y).max() or 1, np.round(Q.T @ nonnegative_basis(Q), 6)
        Y = np.round(Y / peak, 6)
        if len(Y) > (n_tried := _SLICES_TRIED + 2 * rank):  # Evenly from small to large.
            Y = Y[
                np.argsort(np.sum(Y * Y, axis=(1, 2)), kind="stable")[
                    np.linspace(0, len(Y) - 1, n_tried, dtype=int)
                ]
            ]
        small = DedicomSweeps(SquareSlices(local_data(Y, 1)), False)
        turns = [extremes, *generator.standard_normal((_TURNS_TRIED - 1, rank, rank))]
        starts = [small.start_from(turn) for turn in turns]
        loop = Loop(starts.__getitem__, small.sweep, _SWEEPS_A_TURN, 1e-4, len(turns))
        turn, R, D = loop.run().state
        share = self.data.partition.comm.follow_first
        return [share((Q @ turn).astype(self.data.dtype)), share(R * peak), share(D)]

    def _improve_relations(self, Y: ndarray, G: ndarray, R: ndarray, D: ndarray) -> ndarray:
        pairs = mix(np.ones_like(R), D).reshape(len(D), -1)
        product = np.sum(pairs * Y.reshape(pairs.shape), axis=0, keepdims=True)
        normal = np.kron(G, G) * (pairs.T @ pairs)
        return improve_rows(R.reshape(1, -1), product, normal, self.nonnegative, 1).reshape(R.shape)


def mix(R: ndarray, D: ndarray) -> ndarray:
    """Return B[k] for each row of D."""
    return D[..., :, None] * R * D[..., None, :]


def excess(Y: ndarray, G: ndarray, B: ndarray) -> ndarray:
    """Return each slice's squared error, less its sum of squares."""
    return np.sum(B * (G @ B @ G - 2 * Y), axis=(-2, -1))


def improve_strengths(Y: ndarray, G: ndarray, R: ndarray, D: ndarray, nonnegative: bool) -> ndarray:
    """Take one Gauss-Newton step for each slice, shortened until its error falls."""
    residual, P, Q = G @ mix(R, D) @ G - Y, R * D[:, None], R.T * D[:, None]
    gradient = np.sum(P * residual + Q * residual.mT, axis=2)
    PG, QG = P @ G, Q @ G
    normal = G * (PG @ P.mT + QG @ Q.mT) + PG * QG.mT + QG * PG.mT
    lengths = np.sqrt(np.maximum(np.diagonal(normal, axis1=1, axis2=2), 0))
    scales = 1 / np.where(lengths > 1e-12 * lengths.max(axis=1, keepdims=True), lengths, np.inf)
    product = (normal @ D[..., None])[..., 0] - gradient
    target = scales * solve_rows(pack(mix(normal, scales)), product * scales, nonnegative, 1)[0]
    # The first step that is no worse, up to rounding, which must not choose.
    limits, new, waiting = excess(Y, G, mix(R, D)), D.copy(), np.arange(len(D))
    for size in _STEP_SIZES:
        tried = D[waiting] + size * (target - D)[waiting]
        is_good = excess(Y[waiting], G, mix(R, tried)) <= (limits + 1e-13 * np.abs(limits))[waiting]
        new[waiting[is_good]] = tried[is_good]
        if not len(waiting := waiting[~is_good]):
            break
    return new


def _lowest_point(powers: ndarray) -> tuple[float, float]:
    """Return where in [0, 1] a quartic is lowest, and its value there."""
    change = np.append(powers[:0:-1], 0)
    slopes = np.polyder(change)
    slopes[np.abs(slopes) < 1e-30 * np.abs(slopes).max()] = 0
    points = np.append(np.roots(slopes).real.clip(0, 1), [1, 0])
    values = np.polyval(change, points)
    return float(points[values.argmin()]), powers[0] + values.min()
