"""What a solver asks of a constraint."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from numpy import ndarray
from scipy.sparse import issparse

from ..tensor._convert import as_factor
from ..utils._labels import Labels


class Constraint(ABC):
    """A set that a factor must lie in, or a penalty on it. A subclass needs only ``prox``.

    Attributes
    ----------
    by_column, by_row : bool
        Whether it treats each column, or each row, by itself and all alike. ``prox`` may then be
        given any number of them. Constraints by column are fitted fastest.
    scalable : bool
        Whether a column that satisfies it still does when multiplied by a positive number. If so,
        the factor is returned with unit columns, and a penalty sees it with the weights in it.
    symmetric : bool
        Whether that holds for -1 too.
    degree : float
        For a scalable penalty: doubling a column multiplies it by ``2**degree``. At most 2.

    Examples
    --------
    >>> class Between(Constraint):
    ...     by_column = by_row = True
    ...
    ...     def __init__(self, low, high):
    ...         self.low, self.high = low, high
    ...
    ...     def prox(self, factor, step):
    ...         return factor.clip(self.low, self.high)
    """

    by_column = by_row = scalable = symmetric = False
    degree: float = 1

    _steps_by_row = False  # Whether ``step`` may be a column of numbers.
    _turns = False  # Whether it is unchanged by a rotation of the columns.
    _knows_rows = False  # Whether it holds something for each index of its mode.
    _curvature: float = 0  # If ``_gradient`` is that of the penalty, the most that it bends.

    @abstractmethod
    def prox(self, factor: ndarray, step: Any) -> ndarray:
        """Return the allowed Z with the least ``|Z - factor|² / 2 + step * penalty(Z)``.

        For a hard constraint that is the nearest one. ``step`` is a number of at least 0.
        """

    def penalty(self, factor: ndarray) -> ndarray:
        """Return what each column adds to the objective."""
        return np.zeros(factor.shape[1])

    def __repr__(self) -> str:
        shown = (f"{name}={value!r}" for name, value in vars(self).items() if name[0] != "_")
        return f"{type(self).__name__}({', '.join(shown)})"

    def _bind(self, shape: tuple[int, int], labels: Labels) -> "Constraint":
        """Check the parameters, and return the constraint for a factor of this shape."""
        return self

    def _joined(self, other: "Constraint") -> "Constraint | None":
        """Return one constraint for both, if it has a direct ``prox``."""
        return None

    def _for_columns(self, columns: slice) -> "Constraint":
        return self

    def _knows_columns(self) -> bool:
        """Tell whether the components must keep their order."""
        return not self.by_column

    def _nonnegative_prox(self, factor: ndarray, step: Any) -> ndarray | None:
        """Return ``prox`` among the nonnegative matrices, if there is a direct way to it."""
        return None

    def _gradient(self, factor: ndarray) -> ndarray:
        raise NotImplementedError

    def _sizes(self, factor: ndarray) -> ndarray:
        """Unless it is scalable, return what the fitted columns may be divided by all the same."""
        return np.ones(factor.shape[1])

    def _affinity(self, factor: ndarray) -> ndarray | None:
        """For a start, return how well each of its unit columns suits each place."""
        return None

    def _misfit(self, cosines: ndarray) -> float:
        """For a start, return how badly columns with these cosines suit it in this order."""
        return 0

    def _scales(self, factor: ndarray) -> ndarray | None:
        """For a start, return the multiples of its unit columns that suit it best."""
        return None


def lengths(factor: ndarray) -> ndarray:
    """Return the columns' Euclidean norms."""
    return np.sqrt(np.einsum("ir,ir->r", factor, factor))


def read_matrix(what: str, given: Any, length: int, labels: Labels) -> ndarray:
    """Check a constraint's matrix, and align it with the mode's labels."""
    matrix = as_factor(given.toarray() if issparse(given) else given, labels, what)
    if matrix.ndim not in (1, 2) or len(matrix) != length:
        raise ValueError(f"{what} needs {length} rows, one an index, got shape {matrix.shape}.")
    return matrix.reshape(length, -1)
