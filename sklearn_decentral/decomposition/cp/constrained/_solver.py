"""A CP fit under constraints. It starts from a short fit without them, suitably arranged."""

import math
from dataclasses import dataclass, replace

import numpy as np
from numpy import ndarray

from ....base import Attributes
from ....constraints._base import lengths
from ....losses import Loss
from ....utils._checks import is_auto
from ..._contracts import Iterate, State, SweepSolver
from ..._loop import polish
from ...constrained._descent import BlockDescent, Components
from ...constrained._form import arrange, publish
from ...constrained._quadratic import improve
from ...constrained._rules import Rules
from ...data._data import Data
from .._constrained import is_wild, ridge_in_fit
from .._degeneracy import Ridge, adjust_ridge
from .._solver import CPSolver
from ._deviance import Deviance, misfit_for

_LIFT = 0.3
_FREE_SWEEPS, _SWEEPS_AFTER_A_LEAP = 10, 20


@dataclass
class ConstrainedSolver(SweepSolver):
    """The state is the ``Ridge``, the loss's estimated parameters, the weights and the factors."""

    data: Data
    free: SweepSolver  # The same fit with no constraint but signs.
    rules: list[Rules]
    loss: Loss
    alpha: float | None  # None leaves it to the fit.
    given: State | None  # The factors of modes 1 and up, if the start is not ours to choose.
    last_weights: ndarray | None  # In a warm start, those that go with them.

    n_fixed = 2

    def __post_init__(self) -> None:
        has_units = bool(self.alpha or self.loss.ridge or any(r.penalties for r in self.rules))
        self._misfit = misfit_for(self.data, self.loss, has_units=has_units)
        self.data = self._misfit.data
        self.rules = [rules.in_units(self.data.exponent) for rules in self.rules]
        self._unknown = [name for name, value in self.loss.settings().items() if is_auto(value)]

    def start(self, number: int, generator: np.random.Generator) -> State:
        free, first = self.free, self.free.start(number, generator)
        found = free.describe(polish(free.sweep, first, 1 if self.given else _FREE_SWEEPS, tol=0))
        parameters = [found["_loss"].settings()[name] for name in self._unknown]
        state = [np.array(Ridge(found["alpha_"]), float), np.array(parameters), *self._adopt(found)]
        if self.given and self.last_weights is not None and self._misfit.is_quadratic:
            # The last model may obey the rules as it is, and then freeing it would set it back.
            kept = [*state[:2], *self._with_samples(self.given, self.last_weights)]
            state = kept if self.sweep(kept).improves_on(self.sweep(state)) else state
        # Without a ridge from the first sweep on, listed cells would be fitted by huge components.
        return (self.data.is_listed and self.mend(self.sweep(state), False)) or state

    def sweep(self, state: State) -> Iterate:
        descent, model = self._read(state)
        self._misfit.follow(model.weighted())
        model = descent.sweep(model)
        error = self._misfit.error(descent.objective(model))
        return Iterate([*state[:2], model.weights, *model.factors], None, error)

    def leap(self, iterate: Iterate, generator: np.random.Generator) -> State | None:
        """Lift the constraints, go as far as a free fit can, and come back."""
        free = self.free
        if not (isinstance(free, CPSolver) and self._misfit.is_quadratic):
            return None
        loose = polish(free.sweep, free.resume(iterate.state[4:]), _FREE_SWEEPS)
        if state := free.leap(loose, generator):
            loose = min(loose, free.sweep(state), key=lambda found: found.error)
        if not loose.improves_on(iterate):
            return None
        state = [*iterate.state[:2], *self._adopt(free.describe(loose))]
        return polish(self.sweep, state, _SWEEPS_AFTER_A_LEAP, iterate.error).state

    def mend(self, iterate: Iterate, has_ended: bool) -> State | None:
        if self.alpha is not None or not self._misfit.is_quadratic:
            return None
        old, factors = Ridge(*iterate.state[0]), self._read(iterate.state)[1].weighted()
        if self.data.is_listed:
            new = self._ridge_of_noise(factors, old)
        else:
            new = adjust_ridge(self.data, self.data.partition.scatter(factors), old, has_ended)
        return new and [np.array(new, float), *iterate.state[1:]]

    def is_wild(self, iterate: Iterate) -> bool:
        held = self.data.partition.scatter(self._read(iterate.state)[1].weighted())
        return self._misfit.is_quadratic and is_wild(self.data, held)

    def describe(self, iterate: Iterate) -> Attributes:
        data, (descent, fitted) = self.data, self._read(iterate.state)
        with data.partition.comm.together():
            model, order = publish(fitted, self.rules, by_sums=self.loss.counts)
        weights = data.unscale(model.weights)
        factors = [factor.astype(data.dtype) for factor in model.factors]
        squared_error = self._misfit.squared_error(model.weighted())
        return {
            "weights_": weights,
            "factors_": factors,
            "relative_error_": data.relative_error(squared_error),
            "alpha_": float(Ridge(*iterate.state[0]).alpha),
            "offset_": 0.0,
            "biases_": None,
            "_loss": self.loss.with_settings(self._parameters(iterate.state)),
            "_ridges": descent.sample_ridges(fitted, model, order),
        }

    def _read(self, state: State) -> tuple[BlockDescent, Components]:
        if isinstance(self._misfit, Deviance) and self._unknown:
            self._misfit.use(self._parameters(state))
        alpha = ridge_in_fit(Ridge(*state[0]).alpha, self.data)
        return BlockDescent(self._misfit, self.rules, alpha), Components(
            np.abs(state[2]), state[3:]
        )

    def _parameters(self, state: State) -> dict[str, float]:
        return dict(zip(self._unknown, state[1].tolist(), strict=True))

    def _with_samples(self, shared: State, weights: ndarray) -> State:
        """Complete a model by least squares."""
        weights = np.ldexp(weights.astype(float), -self.data.exponent)
        first = np.zeros((self.data.partition.shape[0], len(weights)))
        problem = self._misfit.approximate([first, *shared], 0).scaled(weights)
        model = Components(weights, [improve(first, problem, Rules((0,), [], False)), *shared])
        model = BlockDescent(self._misfit, self.rules).project(model)
        return [model.weights, *model.factors]

    def _adopt(self, found: Attributes) -> State:
        weights = np.ldexp(found["weights_"].astype(float), -self.data.exponent)
        model = Components(weights, [factor.astype(float) for factor in found["factors_"]])
        if (
            self.loss.nonnegative
        ):  # Once constrained, a model of 0 where the data is not would stay.
            model = replace(model, factors=[f + _LIFT * f.mean(axis=0) for f in model.factors])
        model = BlockDescent(self._misfit, self.rules).project(arrange(model, self.rules))
        return list(map(self.data.partition.comm.follow_first, [model.weights, *model.factors]))

    def _ridge_of_noise(self, factors: list[ndarray], old: Ridge) -> Ridge | None:
        """Few listed cells need a ridge: the noise's variance over a loading's (MacKay, 1992)."""
        data, unit = self.data, ridge_in_fit(1, self.data)
        sizes = math.prod(map(lengths, factors)) ** (1 / len(factors))
        even = [factor * sizes / lengths(factor).clip(1e-300) for factor in factors]
        grams = (self._misfit.approximate(even, mode).gram for mode in range(len(even)))
        reach = np.concatenate([np.linalg.eigvalsh(gram).clip(1e-300) for gram in grams])
        n_determined = np.sum(reach / (reach + old.alpha * unit + 1e-9 * reach.max()))
        n_spare = max(data.n_observed - n_determined, data.n_observed / 4)
        noise = self._misfit.squared_error(factors) / n_spare
        alpha = noise * n_determined / (len(factors) * np.sum(sizes**2) or 1) / unit
        is_noisy = noise > 1e-12 * data.sum_of_squares / data.n_observed
        alpha = data.partition.comm.follow_first(float(alpha * is_noisy))
        return None if old.alpha / 1.5 <= alpha <= 1.5 * old.alpha else Ridge(alpha)
