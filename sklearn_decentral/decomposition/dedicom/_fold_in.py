"""New rows and slices under a fitted DEDICOM model."""

import numpy as np
from numpy import ndarray

from .._least_squares import pack, solve_observed, solve_rows
from .._signs import likely_weights
from ..data._data import Data
from ._als import excess, improve_strengths, mix
from ._square_slices import SquareSlices

_MOST_FOLD_IN_STEPS, _MOST_KNOWN_SLICES = 300, 500


def fold_in_rows(data: Data, A: ndarray, R: ndarray, nonnegative: bool) -> tuple[ndarray, float]:
    """Return the L for which ``L @ R @ A.T`` fits best, and the sum of squares explained."""
    basis = R @ A.T
    lengths = np.linalg.norm(basis, axis=1)
    scales = 1 / np.where(lengths > 0, lengths, np.inf)
    basis *= scales[:, None]
    problem = data.mttkrp([np.empty(0), basis.T], 0), nonnegative, data.n_threads
    if data.observed is None:
        rows, explained = solve_rows(pack(basis @ basis.T), *problem)
    else:
        rows, explained = solve_observed(basis, data.observed.values, *problem)
    return rows * scales, explained


def fold_in_slices(
    data: Data, A: ndarray, R: ndarray, fitted: ndarray, nonnegative: bool
) -> tuple[ndarray, float]:
    """Return the best strengths, and the sum of squares explained."""
    slices, G = SquareSlices(data), A.T @ A
    Y = slices.compress(A, slices.times(A))
    D = solve_strengths(Y, G, R, fitted, nonnegative)
    if data.observed is None:
        return D, -excess(Y, G, mix(R, D)).sum()
    missing = data.observed.values == 0
    moving = np.flatnonzero(missing.any(axis=(1, 2)))
    for step in range(_MOST_FOLD_IN_STEPS):  # Fill the gaps from the model, and improve it.
        if len(moving) == 0:
            break
        new = old = D[moving]
        filled = Y[moving] + A.T @ (A @ mix(R, old) @ A.T * missing[moving]) @ A
        if step == 20:  # The signs are chosen again once the gaps are well filled.
            new = solve_strengths(filled, G, R, fitted, nonnegative)
        D[moving] = new = improve_strengths(filled, G, R, new, nonnegative)
        if step >= 20:
            moving = moving[np.abs(new - old).max(axis=1) > 1e-9 * np.abs(new).max(axis=1)]
    residuals = (A @ mix(R, D) @ A.T - data.block.values) * ~missing
    return D, data.sum_of_squares - float(np.vdot(residuals, residuals))


def solve_strengths(
    Y: ndarray, G: ndarray, R: ndarray, fitted: ndarray, nonnegative: bool
) -> ndarray:
    """Return the best strengths of new slices, from a few starts."""
    inverse = np.linalg.pinv(G, hermitian=True)
    weighted, squares = inverse @ Y @ inverse * R, R**2 + R.T**2
    # Each entry of this estimates a product of two strengths.
    outer = (weighted + weighted.mT) / (squares + (1e-6 * squares.max() or 1))
    leading = np.linalg.eigh(outer)[1][..., -1]
    likely = likely_weights(fitted).repeat(len(Y), axis=0)
    known = fitted[:: 1 + len(fitted) // _MOST_KNOWN_SLICES]
    B = mix(R, known)
    lengths = np.sqrt(np.maximum(np.sum(B * (G @ B @ G), axis=(1, 2)), 1e-300))
    nearest = known[(np.tensordot(Y, B, ((1, 2), (1, 2))) / lengths).argmax(axis=1)]
    own = np.sqrt(np.abs(np.diagonal(outer, axis1=1, axis2=2)))
    starts = np.concatenate([np.abs(leading) if nonnegative else leading, likely, own, nearest])
    n_starts = len(starts) // len(Y)
    Y, B = np.tile(Y, (n_starts, 1, 1)), mix(R, starts)
    norms = np.sum(B * (G @ B @ G), axis=(1, 2))
    D = (
        starts
        * np.sqrt(np.abs(np.sum(B * Y, axis=(1, 2))) / np.where(norms > 0, norms, 1))[:, None]
    )
    moving = np.arange(len(D))
    for _ in range(_MOST_FOLD_IN_STEPS):
        old = D[moving]
        D[moving] = new = improve_strengths(Y[moving], G, R, old, nonnegative)
        moving = moving[np.abs(new - old).max(axis=1) > 1e-9 * np.abs(new).max(axis=1)]
        if len(moving) == 0:
            break
    errors = excess(Y, G, mix(R, D)).reshape(n_starts, -1)
    best = (errors <= errors.min(axis=0) + 1e-10 * np.abs(errors).max(axis=0)).argmax(axis=0)
    return D.reshape(n_starts, len(best), -1)[best, np.arange(len(best))]
