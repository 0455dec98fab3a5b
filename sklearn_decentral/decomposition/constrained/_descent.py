"""Block descent on a sum of components under constraints: each factor in turn, under its rules.

A scalable factor has unit columns, and takes the weights into them while it is improved. The other
factors' penalties then depend on it through those weights, and their tangent is a ridge.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
from numpy import ndarray

from ...constraints._base import lengths
from ._misfit import Misfit
from ._quadratic import Quadratic, improve
from ._rules import Rules

_CAUTIONS = 1, 3, 10, 100, 1e4  # Multiples of the curvature, tried until the objective falls.
_SHARED_CAUTION = 1.5  # Modes that share a factor all move at once, and would overshoot.
_WEIGHTS = Rules((), [], nonnegative=True)


@dataclass(frozen=True)
class Components:
    weights: ndarray
    factors: list[ndarray]
    misfit: float = math.nan

    def weighted(self, mode: int = 0) -> list[ndarray]:
        """Return the factors, with the weights in one of them."""
        return [f * self.weights if m == mode else f for m, f in enumerate(self.factors)]


@dataclass
class BlockDescent:
    """``alpha`` is the CP model's ridge, in the units of the fit.

    New samples are fitted with ``pinned`` ridges on mode 0, and then the weights stay as they are.
    """

    misfit: Misfit
    rules: list[Rules]
    alpha: float = 0
    pinned: ndarray | None = None

    def sweep(self, model: Components) -> Components:
        if not self.misfit.is_quadratic or len(self.rules) < len(model.factors):
            model = self.project(model)  # Steps are compared with it, so it must be allowed.
        for rules in self.rules:
            model = self.update(model, rules)
        if not any(rules.scalable and len(rules.modes) == 1 for rules in self.rules):
            model = self.update(model, _WEIGHTS)
        return model

    def project(self, model: Components) -> Components:
        for rules in self.rules:
            model = self.place(model, rules, rules.project(self.variable(model, rules)))
        return model

    def objective(self, model: Components) -> float:
        penalties = sum(
            r.beside(model.weights).penalty(self.variable(model, r))
            for r in self.rules
            if r.penalties
        )
        if self.alpha:
            penalties += self.alpha * len(model.factors) * self._even_squares(model).sum()
        if self.pinned is not None:
            penalties += lengths(model.weighted()[0]) ** 2 @ self.pinned
        return model.misfit + penalties

    def update(self, model: Components, rules: Rules) -> Components:
        """Improve one factor, or the weights alone."""
        misfit, old = self.misfit, self.variable(model, rules)
        problem, ridges = self._approximate(model, rules), self.ridges(model, rules)

        def step(problem: Quadratic) -> tuple[Components, ndarray]:
            new = improve(
                old, problem.with_ridge(ridges), rules.beside(model.weights), misfit.data.n_threads
            )
            if rules.scalable and ridges.any():
                new = new * ((model.weights > 0) | (lengths(new) > self._seed()))
            new = misfit.data.partition.comm.follow_first(new)
            return self.place(model, rules, new), new

        if misfit.is_quadratic and len(rules.modes) < 2:
            trial, new = step(problem)
            return replace(trial, misfit=misfit.data.sum_of_squares + problem.value(new))
        if math.isnan(model.misfit):
            model = replace(model, misfit=misfit.value(model.weighted()))
        before, pull = self.objective(model), problem.pull(old)
        for caution in _CAUTIONS:
            trial = step(Quadratic.around(old, pull, caution * problem.gram))[0]
            trial = replace(trial, misfit=misfit.value(trial.weighted()))
            if misfit.error(self.objective(trial)) ** 2 <= misfit.error(before) ** 2 + 1e-12:
                return trial
        return model

    def variable(self, model: Components, rules: Rules) -> ndarray:
        """Return the matrix that ``rules`` are about."""
        if not rules.modes:
            return model.weights[None]
        factor = model.factors[rules.modes[0]]
        return factor * model.weights if rules.scalable else factor

    def place(self, model: Components, rules: Rules, new: ndarray) -> Components:
        """Put that matrix back. A component that has gone keeps a direction, to grow back in."""
        if not rules.modes:
            return Components(new[0], model.factors)
        weights = model.weights
        if rules.scalable and self.pinned is not None:
            new = new / np.where(weights > 0, weights, np.inf)
        elif rules.scalable:
            weights = lengths(new)
            if (is_gone := weights <= 1e-14 * weights.max()).any():
                new = rules.project(
                    np.where(is_gone, 1e-6 * model.factors[rules.modes[0]], new)
                    / np.where(is_gone, 1, weights)
                )
                weights = weights * ~is_gone
            new = new / (lengths(new).clip(1e-300) if is_gone.any() else weights)
        elif self.pinned is None:
            sizes = np.where((sizes := rules.sizes(new)) > 0, sizes, 1)
            new, weights = new / sizes, weights * sizes ** len(rules.modes)
        factors = [new if m in rules.modes else f for m, f in enumerate(model.factors)]
        return Components(weights, factors)

    def ridges(self, model: Components, rules: Rules) -> ndarray:
        """Return each column's ridge that stands for the penalties on other factors."""
        if self.pinned is not None:
            return self.pinned * (0 in rules.modes) * (1 if rules.scalable else model.weights**2)
        others = [r for r in self.rules if r is not rules and r.penalties]
        if not (self.alpha or others):
            return np.zeros(len(model.weights))
        model = replace(model, weights=np.where(model.weights > 0, model.weights, self._seed()))
        own = self.variable(model, rules)
        rates = sum(r.beside(model.weights).ridges(self.variable(model, r)) for r in others)
        if not rules.scalable:  # The weights take over the length of some columns all the same.
            rates = rates * (rules.sizes(2 * own) > rules.sizes(own))
        rates = (rates + self.alpha * self._even_squares(model)) * (
            1 if rules.scalable else len(rules.modes)
        )
        return np.minimum(rates / (lengths(own) ** 2).clip(1e-200), 1e30)

    def sample_ridges(self, fitted: Components, published: Components, order: ndarray) -> ndarray:
        """Return what to pin, so that new samples shrink as the fitted ones did."""
        rules = next(rules for rules in self.rules if 0 in rules.modes)
        rates = self.ridges(fitted, rules) * lengths(self.variable(fitted, rules)) ** 2
        return rates[order] / (lengths(published.weighted()[0]) ** 2).clip(1e-200)

    def _seed(self) -> float:
        """Return the weight at which a component that has gone is priced, so that it may return."""
        return 1e-6 * math.sqrt(self.misfit.data.sum_of_squares or 1)

    def _even_squares(self, model: Components) -> ndarray:
        """Return each column's square, if a component's size were spread evenly over the modes."""
        rigid = (model.factors[m] for r in self.rules if not r.scalable for m in r.modes)
        return math.prod(map(lengths, rigid), start=model.weights) ** (2 / len(model.factors))

    def _approximate(self, model: Components, rules: Rules) -> Quadratic:
        """Return the misfit as a function of ``variable``."""
        first, *others = rules.modes or (0,)
        problems = [self.misfit.approximate(model.weighted(m), m) for m in (first, *others)]
        problem, factor = problems[0], model.factors[first]
        if not rules.modes:
            rows = "rs,ir,is->rs" if problem.gram.ndim == 2 else "irs,ir,is->rs"
            gram = np.einsum(rows, problem.gram, factor, factor, optimize=problem.gram.ndim == 2)
            return Quadratic(np.sum(problem.product * factor, axis=0)[None], gram)
        if others:
            weighted = factor * model.weights
            pull = sum(other.pull(weighted) for other in problems[1:])
            if rules.scalable:  # Only the first mode's columns change in length.
                pull = pull - factor * np.sum(factor * pull, axis=0)
            gram = _SHARED_CAUTION * np.sum([p.gram for p in problems], axis=0)
            problem = Quadratic.around(weighted, problem.pull(weighted) + pull, gram)
        return problem if rules.scalable else problem.scaled(model.weights)
