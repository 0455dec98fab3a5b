"""The order, signs and scales of components, which constraints leave only partly free."""

import itertools
import math
from collections.abc import Callable

import numpy as np
from numpy import ndarray
from scipy.optimize import linear_sum_assignment

from ...constraints._base import lengths
from .._kruskal import descending, peak_signs
from ._descent import Components
from ._rules import Rules

_MOST_SHUFFLES = 20


def arrange(model: Components, all_rules: list[Rules]) -> Components:
    """Restate a free model with unit columns so that it is nearest to obeying the rules."""
    order = _best_order(model.factors, all_rules)
    weights, factors = model.weights[order], [factor[:, order] for factor in model.factors]
    regrets = []  # What it costs each factor to take the sign that is left over.
    for rules in all_rules:
        factor = factors[rules.modes[0]]
        signs = [np.where(np.sum(factors[m] * factor, axis=0) < 0, -1, 1) for m in rules.modes]
        factor = np.mean([factors[m] * s for m, s in zip(rules.modes, signs, strict=True)], axis=0)
        scales, regret = _best_scales(factor / lengths(factor).clip(1e-300), rules)
        weights = weights * math.prod(signs) / scales ** len(rules.modes)
        factors = [factor * scales if m in rules.modes else f for m, f in enumerate(factors)]
        regrets.append(regret if len(rules.modes) % 2 else np.full(len(regret), np.inf))
    for rules, takes in zip(all_rules, np.eye(len(regrets))[np.argmin(regrets, 0)].T, strict=True):
        for mode in rules.modes:
            factors[mode] = factors[mode] * np.where(takes * weights < 0, -1, 1)
    return Components(np.abs(weights), factors)


def _best_scales(factor: ndarray, rules: Rules) -> tuple[ndarray, ndarray]:
    for part in rules.parts:
        if (scales := part._scales(factor)) is not None:
            scales = np.where(scales < 0, -1, 1) * np.abs(scales).clip(1e-6 * np.abs(scales).max())
            return np.where(scales == 0, 1, scales), np.full(len(scales), 2.0)
    if rules.symmetric:
        return np.ones(factor.shape[1]), np.zeros(factor.shape[1])
    plus, minus = (lengths(rules.project(f) - f) ** 2 for f in (factor, -factor))
    gain = np.round(minus - plus, 9)  # So that rounding does not choose.
    return np.where(gain < 0, -1.0, 1.0), np.abs(gain)


def _best_order(factors: list[ndarray], all_rules: list[Rules]) -> ndarray:
    parts = [(part, factors[rules.modes[0]]) for rules in all_rules for part in rules.parts]
    rank = factors[0].shape[1]
    order, affinities = np.arange(rank), [part._affinity(factor) for part, factor in parts]
    if known := [affinity for affinity in affinities if affinity is not None]:
        return linear_sum_assignment(np.round(sum(known), 9).T, maximize=True)[1]
    grams = [(part, f.T @ f) for part, f in parts if part._knows_columns()]

    def misfit(order: ndarray) -> float:
        return round(sum(part._misfit(gram[np.ix_(order, order)]) for part, gram in grams), 9)

    if not misfit(order):
        return order
    best, generator = (misfit(order), order), np.random.default_rng(0)
    for _ in range(max(1, min(_MOST_SHUFFLES, 2000 // rank**2))):
        found = _swap_while_better(misfit, order)
        best, order = min(best, found, key=lambda pair: pair[0]), generator.permutation(rank)
    return best[1]


def _swap_while_better(misfit: Callable[[ndarray], float], order: ndarray) -> tuple[float, ndarray]:
    before, least = math.inf, misfit(order)
    while least < before:
        before = least
        for i, j in itertools.combinations(range(len(order)), 2):
            trial = order.copy()
            trial[[i, j]] = order[[j, i]]
            if (value := misfit(trial)) < least:
                least, order = value, trial
    return least, order


def publish(
    model: Components, all_rules: list[Rules], *, by_sums: bool = False
) -> tuple[Components, ndarray]:
    """Return the model as near to the canonical form as the rules allow, and its new order."""
    weights, factors = model.weights, list(model.factors)
    symmetric = [rules for rules in all_rules if rules.symmetric]
    free = next((rules for rules in symmetric if len(rules.modes) % 2), None)
    left_over = np.ones(len(weights))
    for rules in sorted(all_rules, key=lambda rules: rules is free):
        factor = rules.settle(factors[rules.modes[0]])
        sizes = rules.sizes(factor)
        sizes = np.where(sizes > 0, sizes, 1)
        weights = weights * sizes ** len(rules.modes)
        if rules is free:
            sizes = sizes * left_over
        elif rules.symmetric and (free or len(rules.modes) % 2 == 0):
            sizes = sizes * (signs := peak_signs(factor))
            left_over = left_over * signs ** len(rules.modes)
        factors = [factor / sizes + 0.0 if m in rules.modes else f for m, f in enumerate(factors)]
    order = np.arange(len(weights))
    if not any(part._knows_columns() for rules in all_rules for part in rules.parts):
        order = descending(math.prod((f.sum(axis=0) for f in factors if by_sums), start=weights))
    return Components(weights[order], [factor[:, order] for factor in factors]), order
