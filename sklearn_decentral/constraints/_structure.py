"""Hard constraints that tie a factor to given matrices, to another factor, or to itself."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy import ndarray
from scipy.linalg import orth

from ..utils._labels import Labels
from ._base import Constraint, lengths, read_matrix

_MOST_TURNS = 100


@dataclass
class Orthogonal(Constraint):
    """The columns are orthonormal. With ``Nonnegative``, each row belongs to one component."""

    scalable = symmetric = True

    def prox(self, factor: ndarray, step: Any) -> ndarray:
        """Alternate between the best directions, by Procrustes, and their best lengths."""
        (basis, small), sizes = np.linalg.qr(factor), lengths(factor)
        for _ in range(_MOST_TURNS):
            left, _, right = np.linalg.svd(small * sizes)
            turn, old = left @ right, sizes
            sizes = np.einsum("ir,ir->r", turn, small)
            if np.abs(sizes - old).max() <= 1e-11 * old.max():
                break
        return basis @ (turn * sizes)

    def _nonnegative_prox(self, factor: ndarray, step: Any) -> ndarray:
        is_largest = factor.argmax(axis=1)[:, None] == np.arange(factor.shape[1])
        return np.maximum(factor, 0) * is_largest

    def _knows_columns(self) -> bool:
        return False

    def _bind(self, shape: tuple[int, int], labels: Labels) -> Constraint:
        if shape[0] < shape[1]:
            raise ValueError(f"Orthogonal needs a row for each of {shape[1]} components.")
        return self


@dataclass(eq=False)
class Fixed(Constraint):
    """The factor is given, and is returned as it is.

    Parameters
    ----------
    factor : array-like or DataFrame of shape (length, at most n_components)
        NaN marks an entry that is fitted, and so are any further columns. A table is aligned with
        the mode's labels.
    """

    factor: Any

    by_column = _steps_by_row = _knows_rows = True

    def prox(self, factor: ndarray, step: Any) -> ndarray:
        return np.where(np.isnan(self.factor), factor, self.factor)

    def _bind(self, shape: tuple[int, int], labels: Labels) -> Constraint:
        given = read_matrix("Fixed's factor", self.factor, shape[0], labels)
        if (n_free := shape[1] - given.shape[1]) < 0 or np.isinf(given).any():
            raise ValueError(f"Fixed's factor must have at most {shape[1]} columns, and no inf.")
        return Fixed(np.pad(given, [(0, 0), (0, n_free)], constant_values=np.nan))

    def _for_columns(self, columns: slice) -> Constraint:
        return Fixed(self.factor[:, columns])

    def _knows_columns(self) -> bool:
        return True

    def _sizes(self, factor: ndarray) -> ndarray:
        return np.where(np.nan_to_num(self.factor).any(axis=0), 1, lengths(factor))

    def _affinity(self, factor: ndarray) -> ndarray:
        """The share of a column's part at the given entries that those explain."""
        given, inside = np.nan_to_num(self.factor), factor.T**2 @ ~np.isnan(self.factor)
        squares = lengths(given) ** 2
        return np.where(squares > 0, (factor.T @ given) ** 2 / (inside * squares + 1e-300), -inside)

    def _scales(self, factor: ndarray) -> ndarray:
        given = np.nan_to_num(self.factor)
        signs = np.where(np.sum(factor * np.where(given.any(axis=0), given, 1), axis=0) < 0, -1, 1)
        inside = lengths(factor * ~np.isnan(self.factor)).clip(1e-3)
        return signs * np.where(given.any(axis=0), lengths(given) / inside, 1)


@dataclass
class SameAs(Constraint):
    """The factor is that of another mode, and satisfies the constraints of both.

    Parameters
    ----------
    mode : int or str
        A mode with the same length and labels.
    """

    mode: Hashable

    def prox(self, factor: ndarray, step: Any) -> ndarray:
        """The solver keeps one factor for both modes, so any will do."""
        return factor


@dataclass(eq=False)
class Dependent(Constraint):
    """The factor is a free matrix times ``mixing``, as in PARALIND."""

    mixing: Any

    by_row = _steps_by_row = True

    def prox(self, factor: ndarray, step: Any) -> ndarray:
        return factor @ self.mixing.T @ self.mixing

    def _bind(self, shape: tuple[int, int], labels: Labels) -> Constraint:
        mixing = np.array(self.mixing, np.float64, ndmin=2)
        if mixing.shape[1:] != shape[1:] or not (np.isfinite(mixing).all() and mixing.any()):
            raise ValueError(
                f"A dependency matrix must be finite and not all zeros, with a column for each of "
                f"the {shape[1]} components; got shape {mixing.shape}."
            )
        return Dependent(orth(mixing.T).T)

    def _sizes(self, factor: ndarray) -> ndarray:
        """Columns can only be rescaled together with those that they are tied to."""
        tied = np.abs(self.mixing.T @ self.mixing) > 1e-12
        tied = np.linalg.matrix_power(tied, len(tied))
        return np.sqrt(tied @ lengths(factor) ** 2 / tied.sum(axis=1).clip(1))

    def _misfit(self, cosines: ndarray) -> float:
        """Sum, for each column kept as it is, the least distance that rescaling the rest leaves."""
        return float(np.sum(1 / self._leeway(cosines).diagonal()))

    def _scales(self, factor: ndarray) -> ndarray:
        leeway = self._leeway(factor.T @ factor)
        leeway = leeway @ leeway
        scales = np.zeros(len(leeway))
        for column in leeway / leeway.diagonal()[:, None]:
            scales += column * (-1 if scales @ column < -1e-9 else 1)
        return scales

    def _leeway(self, cosines: ndarray) -> ndarray:
        identity = np.eye(len(cosines))
        return np.linalg.inv(cosines * (identity - self.mixing.T @ self.mixing) + 1e-4 * identity)
