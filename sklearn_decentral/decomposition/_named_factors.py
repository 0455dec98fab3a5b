"""A model's components with their labels, as people read, plot and compare them."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any, Self

import numpy as np
from numpy import ndarray
from scipy.optimize import linear_sum_assignment

from ..tensor._convert import as_factor
from ..utils._labels import Labels, Names, definite, match, mode_order, read_labels
from ._given_factors import list_factors


@dataclass(frozen=True)
class NamedFactors:
    """The factors that have a row for each index of their mode, and components as columns.

    Attributes
    ----------
    factors : dict of mode to ndarray
        With NaN in the rows of indices that were never observed.
    labels, names : tuple
        For every mode, even one without such a factor.
    weights : ndarray or None
        The components' sizes, if they can be told apart.
    """

    factors: dict[int, ndarray]
    labels: Sequence[Labels]
    names: Names
    weights: ndarray | None

    @classmethod
    def read(cls, model: Any) -> Self:
        """Take a list of factors, ``(weights, factors)``, or a CP model of tensorly or pyttb."""
        given = list_factors(model)
        labels = [definite(next(iter(read_labels(factor)[0]), None)) for factor in given]
        is_pair = isinstance(model, tuple | list) and given is not model
        weights = model[0] if is_pair else getattr(model, "weights", None)
        factors = [as_factor(factor) for factor in given]
        shapes = [factor.shape for factor in factors]
        are_matrices = all(len(shape) == 2 and shape[1:] == shapes[0][1:] for shape in shapes)
        if not (are_matrices and all(np.isfinite(factor).all() for factor in factors)):
            raise ValueError(
                f"Factors must be finite matrices with one column a component, got shapes {shapes}."
            )
        if not np.isfinite(weights := as_factor(1 if weights is None else weights)).all():
            raise ValueError(f"Weights must be finite and not masked, got {weights}.")
        return cls(dict(enumerate(factors)), labels, None, weights.ravel())

    def find(self, mode: int | str) -> int:
        """Return the position of a mode with a factor, given by position or by name."""
        if (position := find_mode(mode, len(self.labels), self.names)) not in self.factors:
            raise ValueError(
                f"Mode {mode!r} has no factor of components: it was left whole, or differs from "
                f"slice to slice. Choose from {list(self.factors)}."
            )
        return position

    def name(self, mode: int) -> Hashable:
        """Return a mode's name, or else its position."""
        return self.names[mode] if self.names else mode

    def match(self, other: "NamedFactors", use_weights: bool = True) -> float:
        """Return the :func:`~sklearn_decentral.metrics.factor_match_score`."""
        a_weights, a_modes, a_names = self._normalize()
        b_weights, b_modes, b_names = other._normalize()
        if len(a_modes) != len(b_modes):
            raise ValueError(
                f"The models have {len(a_modes)} and {len(b_modes)} modes. Compare like with like."
            )
        b_modes = [b_modes[mode] for mode in mode_order(b_names, a_names) or range(len(b_modes))]
        scores = np.ones((len(a_weights), len(b_weights)))
        for (ours, our_labels), (theirs, their_labels) in zip(a_modes, b_modes, strict=True):
            if (rows := match(our_labels, among=their_labels)) is not None:
                ours, theirs = ours[rows >= 0], theirs[rows[rows >= 0]]
            elif len(ours) != len(theirs):
                raise ValueError(
                    f"A mode has length {len(ours)} in one model and {len(theirs)} in the other. "
                    "Fit both to the same tensor."
                )
            scores *= np.abs(ours.T @ theirs)
        if use_weights:
            smaller, larger = (f.outer(a_weights, b_weights) for f in (np.minimum, np.maximum))
            scores *= np.divide(smaller, larger, out=np.ones_like(larger), where=larger > 0)
        return min(float(scores[linear_sum_assignment(scores, maximize=True)].mean()), 1.0)

    def _normalize(self) -> tuple[ndarray, list[tuple[ndarray, Labels]], Names]:
        """Return the weights, each mode's unit columns and labels, and the modes' names."""
        if self.weights is None:
            raise TypeError("A model with a core has no separate components to match.")
        weights, modes = np.abs(self.weights), []
        for mode, factor in self.factors.items():
            lengths = np.hypot.reduce(np.abs(factor := np.nan_to_num(factor.astype(float))))
            modes.append((factor / np.where(lengths > 0, lengths, 1), self.labels[mode]))
            weights = weights * lengths
        return weights, modes, self.names and tuple(map(self.name, self.factors))


def find_mode(mode: Any, order: int, names: Sequence[Hashable] | None, what: str = "mode") -> int:
    """Return the position of a mode that is given by position or by name."""
    if isinstance(mode, Integral) and not isinstance(mode, bool) and -order <= int(mode) < order:
        return int(mode) % order
    if names and mode in names:
        return names.index(mode)
    known = f" or one of {list(names)}" if names else ""
    raise ValueError(f"{what} must be a position below {order}{known}, got {mode!r}.")
