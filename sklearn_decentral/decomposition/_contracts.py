"""What a decomposition provides: a solver that sweeps, and a model that answers questions."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, Protocol

import numpy as np
from numpy import ndarray

from ..base import Attributes
from ..losses import Loss, SquaredError
from ..tensor import SparseTensor
from ..tensor._convert import Tensor
from .data._data import Data

# A smaller fall of the squared error could be rounding, which differs between backends.
_SIGNIFICANT = 1e-12
_LOOSE = 0.2  # A relative error.
_RESOLVED = 1e-14  # What one backend can still tell from rounding.
_CELLS_AT_ONCE = 1 << 18

State = list[np.ndarray]


@dataclass(frozen=True)
class Iterate:
    """The model after a sweep."""

    state: State  # What the next sweep starts from.
    derived: Any  # The rest of the model, which a sweep computes afresh.
    error: float  # Relative, and the same on every rank.
    coarseness: float = 1  # A factor for ``tol``.
    is_allowed: bool = True  # If not, it is still too far from its constraints to end on.

    def improves_on(self, other: "Iterate", tol: float = 0) -> bool:
        """Tell whether the error is lower by more than rounding, and than a share of itself.

        That share is ``tol`` times the error, since a closer fit can still find weaker components.
        """
        needed = other.error * (1 - tol * self.coarseness * min(other.error, _LOOSE))
        return self.error**2 < needed**2 - (_RESOLVED if tol else _SIGNIFICANT)


class SweepSolver(Protocol):
    """The mathematics of a fit. All ranks call each method together."""

    # The places in the state of arrays that the ranks split by rows, and this rank's rows of each.
    split: Mapping[int, int] = MappingProxyType({})
    n_fixed: int = 0  # The first arrays of the state that are never extrapolated.

    def start(self, number: int, generator: np.random.Generator) -> State:
        """Return one of several starts, counted from 0."""

    def sweep(self, state: State) -> Iterate:
        """Improve a state, which must stay as it is."""

    def describe(self, iterate: Iterate) -> Attributes:
        """Return the fitted attributes, with ``factors_`` and ``relative_error_`` among them."""

    def leap(self, iterate: Iterate, generator: np.random.Generator) -> State | None:
        """For a fit that is slow or has ended, return a state that sweeps alone would not reach.

        It is taken if a sweep from there ends lower.
        """
        return None

    def mend(self, iterate: Iterate, has_ended: bool) -> State | None:
        """For such a fit, return a state to take at any price, if the model is of no use."""
        return None

    def is_wild(self, iterate: Iterate) -> bool:
        """Tell whether the model is huge at the missing cells, and so earns a spare start."""
        return False


class Model(Protocol):
    """A fitted decomposition as mathematics, without labels. It is made anew for each call."""

    factors: Sequence[Any]  # One for each mode.
    is_linear: bool = True  # Whether ``fold_in`` does without squaring the data.
    ties_samples: bool = False  # Whether a sample's loadings depend on the other samples.
    zeroes_unobserved: bool = False  # Whether the factors ignore indices that were never observed.
    predicts_strangers: bool = (
        False  # Whether ``evaluate`` takes -1 for an index that fit never saw.
    )

    def evaluate(self, coords: ndarray) -> ndarray:
        """Return the values at cells, given with one row of positions for each mode."""

    def fold_in(self, data: Data) -> ndarray:
        """Return the loadings of new samples, in the user's units."""

    def explain(self, data: Data) -> float:
        """Return how much of ``data.sum_of_squares`` those loadings explain."""

    def rebuild(self, loadings: ndarray) -> ndarray:
        """Return the cells of the samples that have these loadings."""

    def sum_of_squares(self, scale: float) -> float:
        """Return that of ``scale`` times the model, over all cells."""

    def shape(self) -> tuple[int, ...]:
        return tuple(factor.shape[0] for factor in self.factors)

    def n_loadings(self) -> int:
        return self.factors[-1].shape[1]

    def named_modes(self) -> list[int]:
        """List the modes whose factors have a row for each index, and components as columns."""
        return [mode for mode, factor in enumerate(self.factors) if isinstance(factor, ndarray)]

    def component_weights(self) -> ndarray | None:
        """Return the components' sizes, or None if they cannot be told apart."""
        return None

    def can_turn(self) -> bool:
        """Tell whether any rotation of the components would give the same model."""
        return False

    def component_shares(self, mode: int) -> ndarray | None:
        """Return the shares of the fit, which sum to 1, of a factor's columns."""
        return None

    def further_parts(self) -> dict[str, tuple[Sequence[Any], ndarray]]:
        """Return the other fitted arrays by name, each with what its axes are.

        An axis is ``("index", mode)``, or ``("component", mode)`` for that factor's columns.
        """
        return {}

    def for_samples(self, data: Data) -> "Model":
        """Return the model of new samples, in place of the fitted ones."""
        raise TypeError("This model knows only the fitted samples. Pass the fitted tensor.")

    def loss_function(self) -> Loss:
        return SquaredError()

    def measure_core(self, data: Data) -> float:
        """Return the core consistency on the fitted samples, or NaN where it means nothing."""
        return math.nan

    # The rest works from ``evaluate``. A model that knows its structure can do so faster.

    def cells(self, samples: slice) -> ndarray:
        """Return some of the fitted samples, dense."""
        coords = np.indices((samples.stop - samples.start, *self.shape()[1:]))
        coords[0] += samples.start
        return self.evaluate(coords.reshape(len(coords), -1)).reshape(coords.shape[1:])

    def slab_squares(self, mode: int) -> ndarray:
        """Return the sum of squares at each index of a mode."""
        return sum_by_index(self.shape(), mode, lambda samples: self.cells(samples) ** 2)

    def unlisted_deviances(self, X: SparseTensor, mode: int) -> ndarray:
        """Return what the cells that X does not list add to the deviance at each index."""
        listed = np.bincount(
            X.coords[mode], self.evaluate(X.coords).astype(float) ** 2, X.shape[mode]
        )
        return np.maximum(self.slab_squares(mode) - listed, 0)

    def scorer(self, mode: int) -> Callable[[ndarray], ndarray]:
        """Return a function from cells to numbers that rank the values along a mode there."""

        def score(coords: ndarray) -> ndarray:
            coords = along(coords, mode, self.shape()[mode])
            return self.evaluate(coords.reshape(len(coords), -1)).reshape(coords.shape[1:])

        return score

    def check_room(self, samples: Tensor) -> None:
        """Refuse new samples that the memory cannot hold."""
        return


def sum_by_index(
    shape: Sequence[int], mode: int, of_samples: Callable[[slice], ndarray]
) -> ndarray:
    """Sum a dense tensor, which comes a few samples at a time, at each index of a mode."""
    sums, size = np.zeros(shape[mode]), max(1, _CELLS_AT_ONCE // math.prod(shape[1:]))
    others = tuple(m for m in range(len(shape)) if m != mode)
    for start in range(0, shape[0], size):
        samples = slice(start, min(start + size, shape[0]))
        sums[slice(None) if mode else samples] += of_samples(samples).sum(others, np.float64)
    return sums


def along(coords: ndarray, mode: int, length: int) -> ndarray:
    """Give each cell a last axis that runs along a mode."""
    coords = coords[..., None].repeat(length, axis=2)
    coords[mode] = np.arange(length)
    return coords
