"""From ``constraints={mode: ...}`` to the rules of each factor."""

import operator
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import permutations
from typing import Any, Self

import numpy as np
from numpy import ndarray

from ...constraints import Constraint, Nonnegative, SameAs, Simplex
from ...constraints._base import lengths
from ...utils._labels import Labels, Names, definite, same_labels
from .._named_factors import find_mode

_ROUNDS, _SETTLING_ROUNDS = 30, 20_000

ByMode = dict[int, list[Constraint]]


def list_constraints(given: Any) -> list[tuple[Any, Constraint]]:
    """Return the parameter as pairs of a mode and a constraint."""
    if not isinstance(given, Mapping | None):
        raise TypeError(f"constraints must be a dict such as {{0: Nonnegative()}}, got {given!r}.")
    pairs = [
        (mode, constraint)
        for mode, own in (given or {}).items()
        for constraint in (own if isinstance(own, list | tuple) else [own])
    ]
    for mode, constraint in pairs:
        if not isinstance(constraint, Constraint):
            raise TypeError(
                f"constraints[{mode!r}] must be an instance of a Constraint, such as "
                f"sklearn_decentral.constraints.Unimodal(), or a list of them; got {constraint!r}."
            )
    return pairs


def sort_by_mode(
    pairs: list[tuple[Any, Constraint]], order: int, names: Names, nonnegative: Collection[int]
) -> ByMode:
    """Number the modes, and spell out ``nonnegative``."""
    by_mode: ByMode = {m: [Nonnegative()] if m in nonnegative else [] for m in range(order)}
    for mode, constraint in pairs:
        if isinstance(constraint, SameAs):
            constraint = SameAs(find_mode(constraint.mode, order, names, "SameAs's mode"))
        by_mode[find_mode(mode, order, names, "A key of constraints")].append(constraint)
    return by_mode


@dataclass
class Rules:
    """All that one factor must satisfy. ``modes`` share it."""

    modes: tuple[int, ...]
    parts: list[
        Constraint
    ]  # Penalties, then spans, so that the other hard ones have the last word.
    nonnegative: bool
    sums_to_one: bool = False
    exponent: int = 0  # The fit sees the data divided by ``2**exponent``.
    weights: ndarray | None = None  # For the penalties, if the factor cannot take them itself.

    @classmethod
    def bind(
        cls, modes: tuple[int, ...], given: list[Constraint], shape: tuple[int, int], labels: Labels
    ) -> Self:
        """Check constraints against a factor's shape."""
        parts = [c._bind(shape, labels) for c in given if type(c) not in (Nonnegative, SameAs)]
        nonnegative = any(map(is_nonnegative, given))
        # If the weights can take the columns' sums, those need not be 1 before the end.
        sums_to_one = Simplex() in parts and all(part.scalable for part in parts)
        parts = [part for part in parts if not (sums_to_one and part == Simplex())]
        parts = sorted(_join(parts), key=lambda part: (is_hard(part), not part._turns))
        return cls(modes, parts, nonnegative, sums_to_one)

    def all(self, quality: str) -> bool:
        return all(getattr(part, quality) for part in self.parts)

    @cached_property
    def scalable(self) -> bool:
        return self.all("scalable")

    @property
    def symmetric(self) -> bool:
        return not self.nonnegative and self.all("symmetric")

    @cached_property
    def penalties(self) -> list[Constraint]:
        return [part for part in self.parts if not is_hard(part)]

    def in_units(self, exponent: int) -> "Rules":
        return replace(self, exponent=exponent)

    def for_columns(self, columns: slice) -> "Rules":
        parts = [part._for_columns(columns) for part in self.parts]
        if self.weights is None and all(map(operator.is_, parts, self.parts)):
            return self
        return replace(
            self, parts=parts, weights=None if self.weights is None else self.weights[columns]
        )

    def beside(self, weights: ndarray) -> "Rules":
        """Let the penalties see a model's weights."""
        return self if self.scalable or not self.penalties else replace(self, weights=weights)

    def price(self, part: Constraint) -> Any:
        """Return the multiple of a penalty in the units of the fit, or each column's."""
        price = 2.0 ** min(self.exponent * (part.degree * part.scalable - 2), 900)
        return (
            price * self.weights**part.degree
            if self.weights is not None and part.scalable
            else price
        )

    def penalty(self, factor: ndarray) -> float:
        return sum(float(np.sum(self.price(p) * p.penalty(factor))) for p in self.penalties)

    def ridges(self, factor: ndarray) -> ndarray:
        """Return how fast the penalties grow with the logarithm of each column's square."""
        rates = (
            self.price(p) * p.degree / 2 * p.penalty(factor) for p in self.penalties if p.scalable
        )
        return sum(rates, np.zeros(factor.shape[1]))

    def prox(self, factor: ndarray, step: Any, n_rounds: int = _ROUNDS) -> ndarray:
        """That of several constraints together comes from Dykstra's algorithm."""
        if len(self.parts) < 2 and (alone := self._one_prox(factor, step)) is not None:
            return alone
        parts = [*self.parts, *[Nonnegative()] * self.nonnegative]
        debts, limit = np.zeros((len(parts), *factor.shape)), 1e-13 * np.abs(factor).max(initial=0)
        for _ in range(n_rounds):
            moved = 0.0
            for part, debt in zip(parts, debts, strict=True):
                new = self._part_prox(part, factor + debt, step)
                debt += factor - new
                moved, factor = max(moved, np.abs(new - factor).max(initial=0)), new
            if moved <= limit:
                break
        return factor

    def project(self, factor: ndarray) -> ndarray:
        """Return the nearest factor that satisfies the hard constraints."""
        return self._hard().prox(factor, 0.0)

    def settle(self, factor: ndarray) -> ndarray:
        """Remove what is left of the disagreement among several hard constraints."""
        parts = [*self._hard().parts, *[Nonnegative()] * self.nonnegative]
        first_lengths = lengths(factor)
        limit, moved = 1e-14 * np.abs(factor).max(initial=0), 0.0
        for _ in range(_SETTLING_ROUNDS if len(parts) > 1 else 0):
            before, moved = factor, 0.0
            for part in parts:
                new = self._part_prox(part, factor, 0.0)
                moved, factor = max(moved, np.abs(new - factor).max(initial=0)), new
            if np.abs(factor - before).max(initial=0) <= limit:
                break
        if moved > 1e6 * limit:
            names = " and ".join(type(part).__name__ for part in parts)
            raise ValueError(f"Mode {self.modes[0]} cannot be made {names} at once. Drop one.")
        # What is left of a column that they have no room for is mere rounding.
        return factor * (lengths(factor) > 1e-4 * first_lengths)

    def sizes(self, factor: ndarray) -> ndarray:
        """Return what the columns are divided by in the fitted model."""
        own = [part._sizes(factor) for part in self.parts if not part.scalable]
        if own:
            return (
                own[0]
                if len(own) == 1 and Simplex() not in self.parts
                else np.ones(factor.shape[1])
            )
        return factor.sum(axis=0) if self.sums_to_one else lengths(factor)

    def _hard(self) -> "Rules":
        return replace(self, parts=self.parts[len(self.penalties) :]) if self.penalties else self

    def _one_prox(self, factor: ndarray, step: Any) -> ndarray | None:
        if not self.parts:
            return np.maximum(factor, 0) if self.nonnegative else factor
        if self.nonnegative and self.weights is None:
            return self.parts[0]._nonnegative_prox(factor, step * self.price(self.parts[0]))
        return self._part_prox(self.parts[0], factor, step)

    def _part_prox(self, part: Constraint, factor: ndarray, step: Any) -> ndarray:
        if np.ndim(price := 1 if is_hard(part) else self.price(part)):
            plain = replace(self, weights=None)
            steps = step * self.weights[:, None, None] ** part.degree  # type: ignore[index]
            return np.hstack(
                [
                    plain._part_prox(part, factor[:, [r]], own if np.ndim(step) else own.item())
                    for r, own in enumerate(steps)
                ]
            )
        step = step * price
        result = part._nonnegative_prox(factor, step) if self.nonnegative else None
        if result is None:  # A user's may work in place.
            result = np.asarray(part.prox(factor.copy(order="K"), step), np.float64)
        if result.shape != factor.shape:
            shapes = f"shape {result.shape} for a factor of shape {factor.shape}"
            raise ValueError(f"{type(part).__name__}.prox returned {shapes}.")
        return result


def make_rules(
    by_mode: ByMode, shape: Sequence[int], rank: int, labels: Sequence[Labels]
) -> list[Rules]:
    """Return the rules of each distinct factor, in the order of the modes."""
    groups = {mode: {mode} for mode in by_mode}
    for mode, own in by_mode.items():
        for other in (c.mode for c in own if isinstance(c, SameAs)):
            assert isinstance(other, int)
            _check_alike(mode, other, shape, labels)
            groups |= dict.fromkeys(joint := groups[mode] | groups[other], joint)
    return [
        Rules.bind(
            modes,
            [constraint for mode in modes for constraint in by_mode[mode]],
            (shape[modes[0]], rank),
            labels[modes[0]],
        )
        for modes in sorted({tuple(sorted(group)) for group in groups.values()})
    ]


def _join(parts: list[Constraint]) -> list[Constraint]:
    for a, b in permutations(parts, 2):
        if both := a._joined(b):
            return [both, *(part for part in parts if part is not a and part is not b)]
    return parts


def _check_alike(mode: int, other: int, shape: Sequence[int], labels: Sequence[Labels]) -> None:
    ours, theirs = definite(labels[mode]), definite(labels[other])
    differ = ours is not None and theirs is not None and not same_labels(ours, theirs)
    if differ or shape[mode] != shape[other]:
        raise ValueError(
            f"Modes {other} and {mode} share a factor, so they need the same length and labels, in "
            f"one order; got lengths {shape[other]} and {shape[mode]}. Reindex them alike."
        )


def is_nonnegative(constraint: Constraint) -> bool:
    return type(constraint) in (Nonnegative, Simplex)


def is_hard(constraint: Constraint) -> bool:
    return type(constraint).penalty is Constraint.penalty
