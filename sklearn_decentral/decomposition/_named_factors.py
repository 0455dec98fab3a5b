"""A model's components with their labels, as people read, plot and compare them."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any, Self

import numpy as np
from numpy import ndarray
from scipy.linalg import orth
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
    shares : dict of mode to ndarray or None
        The share of the fit that each column of the factor has.
    profiles : list of ndarray, or None
        If mode 1 differs from slice to slice, each slice's factor for it.
    """

    factors: dict[int, ndarray]
    labels: Sequence[Labels]
    names: Names
    weights: ndarray | None
    shares: dict[int, ndarray | None] = field(default_factory=dict)
    profiles: list[ndarray] | None = None
    can_turn: bool = False  # Whether any rotation of the components gives the same model.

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

    def labels_of(self, mode: int, length: int) -> ndarray:
        """Return a mode's labels, or else its positions."""
        labels = definite(self.labels[mode])
        return np.arange(length) if labels is None else labels

    def match(
        self, other: "NamedFactors", use_weights: bool = True, skip: int | None = None
    ) -> float:
        """Return the :func:`~sklearn_decentral.metrics.factor_match_score`."""
        if self.weights is None or other.weights is None:
            raise TypeError("A model with a core has no separate components to match.")
        pairs = self._pair_modes(other, skip)
        scores: Any = math.prod(
            np.abs(self._units(a)[0][ours].T @ other._units(b)[0][theirs])
            for a, b, ours, theirs in pairs
        )
        if use_weights and len(pairs) == len(
            self.factors
        ):  # Else they hold the skipped mode's scale.
            sizes = self._sizes(), other._sizes()
            smaller, larger = (f.outer(*sizes) for f in (np.minimum, np.maximum))
            scores *= np.divide(smaller, larger, out=np.ones_like(larger), where=larger > 0)
        return min(float(scores[linear_sum_assignment(scores, maximize=True)].mean()), 1.0)

    def agreement(self, other: "NamedFactors", skip: int | None = None) -> float:
        """Match as much as the model determines: its components, or else their spans."""
        if self.weights is None or self.can_turn:
            return self.match_spans(other, skip)
        return self.match(other, skip=skip)

    def match_spans(self, other: "NamedFactors", skip: int | None = None) -> float:
        """Return the product over the modes of the mean cosine of the angles between the spans."""
        return math.prod(
            float(np.linalg.svdvals(self._basis(a)[ours].T @ other._basis(b)[theirs]).mean())
            for a, b, ours, theirs in self._pair_modes(other, skip)
        )

    def leverage(self, mode: int) -> ndarray:
        """Return the diagonal of the projection on a factor's columns."""
        factor = self.factors[mode]
        squares = np.sum(self._basis(mode) ** 2, axis=1)
        return np.where(np.isnan(factor[:, 0]), np.nan, squares)

    def _basis(self, mode: int) -> ndarray:
        """Components without weight have only placeholders for columns."""
        units = self._units(mode)[0]
        return orth(units if self.weights is None else units * (self.weights != 0), 1e-10)

    def _units(self, mode: int) -> tuple[ndarray, ndarray]:
        lengths = np.hypot.reduce(np.abs(factor := np.nan_to_num(self.factors[mode].astype(float))))
        return factor / np.where(lengths > 0, lengths, 1), lengths

    def _sizes(self) -> ndarray:
        assert self.weights is not None
        return math.prod(
            (self._units(mode)[1] for mode in self.factors), start=np.abs(self.weights)
        )

    def _pair_modes(self, other: "NamedFactors", skip: int | None) -> list[tuple[Any, ...]]:
        """List the modes that can be compared, each with the rows that both models have."""
        if len(self.factors) != len(other.factors):
            counts = f"{len(self.factors)} and {len(other.factors)}"
            raise ValueError(f"The models have {counts} modes. Compare like with like.")
        names = (f.names and tuple(map(f.name, f.factors)) for f in (other, self))
        order, theirs, pairs = mode_order(*names), list(other.factors), []
        for a, b in zip(self.factors, [theirs[i] for i in order] if order else theirs, strict=True):
            rows, lengths = (
                match(self.labels[a], among=other.labels[b]),
                (len(self.factors[a]), len(other.factors[b])),
            )
            are_alike = lengths[0] == lengths[1] and (rows is None or (rows >= 0).all())
            if a == skip or (a == 0 and not are_alike) or (rows is not None and (rows < 0).all()):
                continue
            if rows is None and not are_alike:
                raise ValueError(
                    f"A mode has length {lengths[0]} in one model and {lengths[1]} in the other. "
                    "Give it labels, or pass skip_mode."
                )
            pairs.append((a, b, *((..., ...) if rows is None else (rows >= 0, rows[rows >= 0]))))
        if not pairs:
            raise ValueError("The models have no mode in common that could be compared.")
        return pairs


def find_mode(mode: Any, order: int, names: Sequence[Hashable] | None, what: str = "mode") -> int:
    """Return the position of a mode that is given by position or by name."""
    if isinstance(mode, Integral) and not isinstance(mode, bool) and -order <= int(mode) < order:
        return int(mode) % order
    if names and mode in names:
        return names.index(mode)
    known = f" or one of {list(names)}" if names else ""
    raise ValueError(f"{what} must be a position below {order}{known}, got {mode!r}.")
