"""Damped Gauss-Newton steps from many starts, on a tensor that has been made small.

Alternating least squares crawls through swamps that these steps cross at once. Their cost is cubic
in the number of parameters, which does not grow with the tensor once that is compressed.
"""

import math
from collections.abc import Callable, Iterator
from itertools import accumulate, cycle, islice
from operator import itemgetter
from typing import Protocol

import numpy as np
from numpy import ndarray

from .._contracts import State
from ..tucker._error import expand
from ..tucker._hooi import Factors, sum_of_squares, unfold

Step = Callable[[float], State]  # From the damping to the change of each array.

_MOST_STARTS, _MOST_STEPS, _CONFIRMATIONS = 60, 80, 4
_ESTIMATES = 8
_ROUGH, _COARSE, _FINE = 3e-3, 1e-4, 1e-7  # A descent ends at a step that gains such a share.
_SAME = 1e-3  # Two starts whose squared errors differ by less than this share agree.
_WORK = 4e11  # Multiplications for all steps of a search.
_EXACT = 1e-12  # A share of the sum of squares.


class Structure(Protocol):
    """A Tucker model whose state is the factors of the modes that have one, and then the rest."""

    def draw(self, shape: tuple[int, ...], generator: np.random.Generator) -> State:
        """Return a random state."""

    def estimates(self, cells: ndarray, generator: np.random.Generator) -> Iterator[State]:
        """Yield states by algebra, which are exact without noise, if the structure has any."""
        return iter(())

    def as_tucker(self, state: State) -> tuple[ndarray, Factors]:
        """Return the core and the factors, with None for a whole mode."""

    def linearize(self, state: State, residual: ndarray) -> Step:
        """Set up the normal equations."""

    def reseat(self, cells: ndarray, state: State) -> State | None:
        """Return a state with these factors and a core that small steps would not reach."""
        return None

    def n_free(self, shape: tuple[int, ...]) -> int:
        """Count the degrees of freedom."""

    def cost(self, shape: tuple[int, ...]) -> float:
        """Count the multiplications of a step."""


def search(
    structure: Structure, cells: ndarray, noise: float, generator: np.random.Generator
) -> State:
    """Return the best fit, once it is exact or several starts have reached it.

    ``noise`` is the variance in a cell. A fit that leaves only that needs fewer confirmations.
    """
    if not cells.any():
        return structure.draw(cells.shape, generator)
    n_starts = min(_MOST_STARTS, affordable_descents(structure, cells.shape))
    starts = _starts(structure, cells, noise, generator)
    if not n_starts:
        return next(starts)
    n_spare = max(cells.size - structure.n_free(cells.shape), 0)
    # What the right model leaves is chi-squared. Allow two standard deviations.
    only_noise = noise * (n_spare + 2 * math.sqrt(2 * n_spare))
    fits = []
    for start in islice(starts, n_starts):
        fits.append(descend(structure, cells, start, _COARSE))
        best, lowest = min(fits, key=itemgetter(1))
        # The data cannot tell two fits apart that differ by the noise of one cell.
        n_found = sum(error <= lowest * (1 + _SAME) + noise for _, error in fits)
        n_needed = 2 if lowest <= only_noise else _CONFIRMATIONS
        if n_found >= n_needed or lowest <= _EXACT * sum_of_squares(cells):
            break
    return descend(structure, cells, best)[0]


def affordable_descents(structure: Structure, shape: tuple[int, ...]) -> int:
    return int(_WORK / (_MOST_STEPS * structure.cost(shape)))


def _starts(
    structure: Structure, cells: ndarray, noise: float, generator: np.random.Generator
) -> Iterator[State]:
    """Yield rough fits to the cells, with all directions above ``noise`` at equal energy."""
    factors = structure.as_tucker(structure.draw(cells.shape, generator))[1]
    scales = [f if f is None else np.diag(_sizes(cells, m, noise)) for m, f in enumerate(factors)]
    white = expand(cells, [s if s is None else np.linalg.inv(s) for s in scales])
    length = math.sqrt(sum_of_squares(white)) or 1
    white, ways_back = white / length, [s for s in scales if s is not None]
    ways_back[0] = ways_back[0] * length
    estimates = structure.estimates(white, generator)
    for is_informed in cycle([True, True, False]):  # Some are blind, in case algebra misleads.
        state = structure.draw(cells.shape, generator)
        if is_informed:
            estimate = _best_estimate(structure, white, estimates)
            state = estimate or structure.reseat(white, state) or state
        if affordable_descents(structure, cells.shape):
            state = _explore(structure, white, state)
        state[: len(ways_back)] = map(np.matmul, ways_back, state)
        yield state


def _best_estimate(
    structure: Structure, cells: ndarray, estimates: Iterator[State]
) -> State | None:
    """Noise spoils some estimates more than others, so compare the next few."""
    best, lowest = None, math.inf
    for state in islice(estimates, _ESTIMATES):
        if (error := sum_of_squares(_residual(structure, cells, state))) < lowest:
            best, lowest = state, error
        if lowest <= _EXACT:
            break
    return best


def descend(
    structure: Structure, cells: ndarray, state: State, tol: float = _FINE
) -> tuple[State, float]:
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
    state, error = descend(structure, cells, state, _ROUGH)
    while error > _EXACT and (fresh := structure.reseat(cells, state)):
        trial, lower = descend(structure, cells, fresh, _ROUGH)
        if lower > 0.9 * error:
            break
        state, error = trial, lower
    return state


def _sizes(cells: ndarray, mode: int, noise: float) -> ndarray:
    energies = np.square(unfold(cells, mode)).sum(axis=1)
    return np.sqrt(energies + max(noise * cells.size / len(energies), _EXACT * energies.max()))


def _residual(structure: Structure, cells: ndarray, state: State) -> ndarray:
    return (cells - expand(*structure.as_tucker(state))).ravel()


def metric(curvatures: ndarray, arrays: State) -> ndarray:
    """Damp each array by its own mean curvature, so that any of them may carry the scale."""
    sizes = np.array([array.size for array in arrays])
    means = np.add.reduceat(curvatures, np.cumsum(sizes) - sizes) / sizes
    return np.repeat(np.where(means > 0, means, 1), sizes)


def unflatten(flat: ndarray, like: State) -> State:
    ends = accumulate(array.size for array in like)
    return [flat[end - a.size : end].reshape(a.shape) for a, end in zip(like, ends, strict=True)]
