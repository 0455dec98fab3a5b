"""Damped Gauss-Newton steps from many starts, on a tensor that has been made small.

Alternating least squares crawls through swamps that these steps cross at once. Their cost is cubic
in the number of parameters, which does not grow with the tensor once that is compressed.
"""

import math
from collections.abc import Callable
from itertools import accumulate
from typing import Protocol

import numpy as np
from numpy import ndarray

from .._contracts import State
from ..tucker._error import expand
from ..tucker._hooi import Factors, sum_of_squares, unfold

Step = Callable[[float], State]  # From the damping to the change of each array.

_MOST_STARTS, _MOST_STEPS, _CONFIRMATIONS = 60, 80, 4
_WORK = 4e11  # Multiplications for all steps of a search.
_EXACT = 1e-12  # A share of the sum of squares.


class Structure(Protocol):
    """A Tucker model whose state is the factors of the modes that have one, and then the rest."""

    def draw(self, shape: tuple[int, ...], generator: np.random.Generator) -> State:
        """Return a random state."""

    def as_tucker(self, state: State) -> tuple[ndarray, Factors]:
        """Return the core and the factors, with None for a whole mode."""

    def linearize(self, state: State, residual: ndarray) -> Step:
        """Set up the normal equations."""

    def reseat(self, cells: ndarray, state: State) -> State | None:
        """Return a state with these factors and a core that small steps would not reach."""
        return None

    def cost(self, shape: tuple[int, ...]) -> float:
        """Count the multiplications of a step."""


def search(
    structure: Structure, cells: ndarray, noise: float, generator: np.random.Generator
) -> State:
    """Return the best fit, once it is exact or several starts have reached it.

    Each start first fits the cells with all directions above ``noise`` at equal energy.
    """
    best = structure.draw(cells.shape, generator)
    if not cells.any():
        return best
    scales = [
        None if factor is None else np.diag(_sizes(cells, mode, noise))
        for mode, factor in enumerate(structure.as_tucker(best)[1])
    ]
    white = expand(cells, [s if s is None else np.linalg.inv(s) for s in scales])
    length = math.sqrt(sum_of_squares(white)) or 1
    ways_back = [s for s in scales if s is not None]
    ways_back[0] = ways_back[0] * length
    cost = _MOST_STEPS * structure.cost(cells.shape)
    lowest, n_found = math.inf, 0
    for number in range(min(_MOST_STARTS, int(_WORK / cost))):
        state = structure.draw(cells.shape, generator)
        if number % 2 == 0:  # The others keep their random core, in case the estimate misleads.
            state = structure.reseat(white / length, state) or state
        state = _explore(structure, white / length, state)
        state[: len(ways_back)] = map(np.matmul, ways_back, state)
        state, error = descend(structure, cells, state, 1e-7)
        if error < lowest * (1 - 1e-4):
            best, lowest, n_found = state, error, 0
        n_found += error <= lowest * (1 + 1e-4)
        if n_found == _CONFIRMATIONS or lowest <= _EXACT * sum_of_squares(cells):
            break
    return best


def descend(structure: Structure, cells: ndarray, state: State, tol: float) -> tuple[State, float]:
    """Take Levenberg-Marquardt steps. Return the state and its squared error."""
    residual, damping = _residual(structure, cells, state), 0.3
    error, total = sum_of_squares(residual), sum_of_squares(cells)
    for _ in range(_MOST_STEPS):
        if error <= _EXACT**2 * total:
            break
        step = structure.linearize(state, residual)
        while True:
            trial = list(map(np.add, state, step(damping)))
            residual = _residual(structure, cells, trial)
            # At the minimum the gain is rounding, whose sign differs between backends.
            if (gain := error - sum_of_squares(residual)) > -_EXACT * error:
                break
            if (damping := 4 * damping) > 1e3:
                return state, error
        state, error, damping = trial, sum_of_squares(residual), max(damping / 3, 1e-10)
        if gain < tol * error:
            break
    return state, error


def _explore(structure: Structure, cells: ndarray, state: State) -> State:
    """Descend roughly, and again from a fresh core for as long as that helps."""
    state, error = descend(structure, cells, state, 3e-3)
    while error > _EXACT and (fresh := structure.reseat(cells, state)):
        trial, lower = descend(structure, cells, fresh, 3e-3)
        if lower > 0.9 * error:
            break
        state, error = trial, lower
    return state


def _sizes(cells: ndarray, mode: int, noise: float) -> ndarray:
    energies = np.square(unfold(cells, mode)).sum(axis=1)
    return np.sqrt(energies + max(noise, _EXACT * energies.max()))


def _residual(structure: Structure, cells: ndarray, state: State) -> ndarray:
    return (cells - expand(*structure.as_tucker(state))).ravel()


def metric(curvatures: ndarray, arrays: State) -> ndarray:
    """Damp each array by its own mean curvature, so that any of them may carry the scale."""
    parts = unflatten(curvatures, arrays)
    return np.diag(np.concatenate([np.full(p.size, p.mean() or 1) for p in parts]))


def unflatten(flat: ndarray, like: State) -> State:
    ends = accumulate(array.size for array in like)
    return [flat[end - a.size : end].reshape(a.shape) for a, end in zip(like, ends, strict=True)]


def factor_jacobians(core: ndarray, factors: Factors) -> list[ndarray]:
    """Return the flat cells' derivatives by each factor."""
    columns = []
    for mode, factor in enumerate(factors):
        if factor is not None:
            rest = expand(core, [None if m == mode else f for m, f in enumerate(factors)])
            rest = rest.reshape(math.prod(rest.shape[:mode]), factor.shape[1], -1)
            block = np.einsum("ia,brc->bicar", np.eye(len(factor)), rest)
            columns.append(block.reshape(-1, factor.size))
    return columns
