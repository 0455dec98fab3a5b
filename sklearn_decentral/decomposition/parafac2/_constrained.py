"""A PARAFAC2 fit under constraints, and the model that folds new slices in under them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy import ndarray

from ...base import Attributes
from ...constraints import Constraint
from ...constraints._base import lengths
from ...utils._labels import Labels
from .._contracts import Iterate, State, SweepSolver
from .._loop import polish
from ..constrained._descent import BlockDescent, Components
from ..constrained._form import arrange, publish
from ..constrained._rules import Rules
from ..data._data import Data
from ._coupled import Coupling, SliceMisfit, SliceRules, complete_projection, sweep_coupled
from ._model import Parafac2Model

_FREE_SWEEPS, _SWEEPS_A_LEAP, _MOST_FOLD_IN_STEPS = 15, 100, 1000
_FIRST_STRENGTH, _TIGHTENING, _STRONGEST = 1.0, 1.05, 1e4
_GLANCE, _BINDING = 5, 2e-3  # Free sweeps, and the share of the error that they must not gain.
_FEW_SLICES = 200  # Up to here, each is tried with both signs.
_WIDEST_GAP, _COARSENESS = 1e-5, 0.02


class ConstrainedParafac2(SweepSolver):
    """The state is the coupling's strength and gap, H, the debts, the weights and the factors."""

    n_fixed = 1

    def __init__(self, data: Data, free: Any, *, is_given: bool) -> None:
        assert data.bounds is not None
        heights = data.partition.comm.concatenate(np.diff(data.bounds).astype(np.int64))
        rules = [rules.in_units(data.exponent) for rules in data.rules]
        self._descent = BlockDescent(SliceMisfit(data, heights), rules)
        self._data, self._free, self._heights, self._is_given = data, free, heights, is_given

    def start(self, number: int, generator: np.random.Generator) -> State:
        free, n_sweeps = self._free, 1 if self._is_given else _FREE_SWEEPS
        return self._adopt(polish(free.sweep, free.start(number, generator), n_sweeps, tol=0))

    def sweep(self, state: State) -> Iterate:
        return _sweep(self._descent, state)

    def leap(self, iterate: Iterate, generator: np.random.Generator) -> State | None:
        """Lift the constraints, under which sweeps are slower, go on, and come back."""
        free, (_, H, _, weights, C, _, *shared) = self._free, iterate.state
        loose = polish(free.sweep, free.resume([C * weights, H, *shared]), _GLANCE)
        state = free.leap(loose, generator)
        if state is None and loose.error < (1 - _BINDING) * iterate.error:
            return None  # They would only lead back to where the fit is.
        loose = polish(free.sweep, state or loose.state, _SWEEPS_A_LEAP)
        if not loose.improves_on(iterate):
            return None
        return polish(self.sweep, self._adopt(loose), _SWEEPS_A_LEAP).state

    def describe(self, iterate: Iterate) -> Attributes:
        data, descent, (_, H, _, weights, *factors) = self._data, self._descent, iterate.state
        with data.partition.comm.together():
            model, order = publish(fitted := Components(weights, factors), descent.rules)
        (C, B, *shared), before = model.factors, factors[1][:, order]
        H = H[:, order] * np.sum(B * before, axis=0) / (lengths(before) ** 2).clip(1e-300)
        sizes = np.where(lengths(H) * descent.rules[0].scalable > 0, lengths(H), 1)
        model, H = Components(model.weights * sizes, [C, B / sizes, *shared]), H / sizes
        profiles = np.split(model.factors[1], self._heights.cumsum()[:-1])
        return {
            "weights_": data.unscale(model.weights),
            "factors_": [factor.astype(data.dtype) for factor in (C, H, *shared)],
            "projections_": [complete_projection(own, H).astype(data.dtype) for own in profiles],
            "relative_error_": data.relative_error(descent.misfit.squared_error(model.weighted())),
            "_profiles": [own.astype(data.dtype) for own in profiles],
            "_ridges": descent.sample_ridges(fitted, model, order),
        }

    def _adopt(self, iterate: Iterate) -> State:
        found, descent = self._free.describe(iterate), self._descent
        C, H, *shared = (factor.astype(float) for factor in found["factors_"])
        pairs = zip(found["projections_"], self._heights, strict=True)
        P = np.concatenate([own[:n] for own, n in pairs], dtype=float)
        signs = _slice_signs(C, descent.rules, C)
        C, P = C * signs, P * signs.repeat(self._heights, axis=0)
        sizes = lengths(P @ H).clip(1e-100)
        weights = np.ldexp(found["weights_"].astype(float), -self._data.exponent) * sizes
        model = arrange(Components(weights, [C, P @ H / sizes, *shared]), descent.rules)
        H = np.linalg.lstsq(P, model.factors[1])[0]
        state = _first_state(descent.project(model), H)
        return list(map(self._data.partition.comm.follow_first, state))


def _slice_signs(C: ndarray, all_rules: list[Rules], like: ndarray) -> ndarray:
    """A slice's weights and profiles can change sign together, which no small step would do.

    Return the signs that bring the weights nearest to their rules, and else to ``like``.
    """
    profiles, rules, *_ = all_rules
    if not profiles.symmetric or rules.all("by_row"):
        return np.ones((len(C), 1))

    def cost(signs: ndarray) -> float:
        signed = C * signs / lengths(C).clip(1e-300)
        distances = [lengths(rules.project(own) - own) ** 2 for own in (signed, -signed)]
        return round(float(np.minimum(*distances).sum()), 9)

    agrees = np.sum(C * like, axis=1), np.sum(C * np.roll(C, 1, axis=0), axis=1)
    as_given, steps = (np.where(own < 0, -1.0, 1.0)[:, None] for own in agrees)
    tries = [as_given, steps.cumprod(axis=0)]
    for signs in tries[: 2 * (len(C) <= _FEW_SLICES)]:
        before, least = np.inf, cost(signs)
        while least < before:
            before = least
            for sign in signs:
                sign *= -1
                least, sign[:] = (new, sign) if (new := cost(signs)) < least else (least, -sign)
    return min(tries, key=cost)


def _first_state(model: Components, H: ndarray) -> State:
    debts = np.zeros_like(model.factors[1])
    return [np.array([_FIRST_STRENGTH, np.inf]), H, debts, model.weights, *model.factors]


def _sweep(descent: BlockDescent, state: State) -> Iterate:
    """Under constraints that are not convex the copies may circle. A tighter coupling ends that."""
    (strength, gap), H, debts, weights, *factors = state
    model, new = sweep_coupled(
        descent, Components(np.abs(weights), factors), Coupling(H, debts, strength)
    )
    is_stuck = new.gap > max(0.99 * gap, _WIDEST_GAP) and strength < _STRONGEST
    growth = _TIGHTENING ** descent.misfit.data.partition.comm.follow_first(int(is_stuck))
    course = np.array([strength * growth, new.gap])
    return Iterate(
        [course, new.H, new.debts / growth, model.weights, *model.factors],
        None,
        descent.misfit.error(descent.objective(model) + new.cost),
        _COARSENESS,
        bool(descent.misfit.data.partition.comm.follow_first(new.gap <= _WIDEST_GAP)),
    )


@dataclass
class ConstrainedParafac2Model(Parafac2Model):
    """If the slices' factor cannot be rescaled, their loadings leave the weights out."""

    of_slices: list[Constraint]
    of_profiles: list[Constraint]
    labels: Sequence[Labels]
    ridges: ndarray

    def __post_init__(self) -> None:
        self.ties_samples = not all(constraint.by_row for constraint in self.of_slices)

    def fold_in(self, data: Data) -> ndarray:
        model = self._fit_slices(data)[1]
        if all(constraint.scalable for constraint in self.of_slices):
            return data.unscale(model.weighted()[0])
        return model.factors[0].astype(data.dtype)

    def _stacked_rows(self, data: Data) -> ndarray:
        heights, model = self._fit_slices(data)
        return model.factors[1] * model.weighted()[0].repeat(heights, axis=0)

    def _fit_slices(self, data: Data) -> tuple[ndarray, Components]:
        (sweeps, state), rank = self._solve(data), len(self.weights)
        heights, (C, H, *shared) = np.diff(sweeps.bounds), state
        pairs = zip(sweeps.projections(state), heights, strict=True)
        B, C = np.concatenate([P[:n] @ H for P, n in pairs]), C[:, :rank]
        rules = [
            SliceRules.of(self.of_profiles, heights, rank, self.labels[1]).in_units(data.exponent),
            Rules.bind((0,), self.of_slices, C.shape, self.labels[0]).in_units(data.exponent),
        ]
        weights = np.ldexp(self.weights.astype(float), -data.exponent)
        descent = BlockDescent(SliceMisfit(data, heights), rules, pinned=self.ridges)
        C = C / np.where(weights > 0, weights, 1)
        like = self.factors[0] if C.shape == self.factors[0].shape else C
        signs = _slice_signs(C, rules, like)
        factors = [C * signs, B * signs.repeat(heights, axis=0), *(f.astype(float) for f in shared)]
        state = _first_state(descent.project(Components(weights, factors)), H)
        for _ in range(_MOST_FOLD_IN_STEPS):
            old, state = state[4], (iterate := _sweep(descent, state)).state
            if iterate.is_allowed and np.abs(state[4] - old).max() <= 1e-7 * np.abs(old).max():
                break
        C, B = rules[1].settle(state[4]), rules[0].settle(state[5])
        return heights, Components(weights, [C, B, *state[6:]])
