"""A CP fit under any loss: its start, the loss's own parameters, and the model that it returns."""

import math
from dataclasses import replace

import numpy as np
from numpy import ndarray

from ....base import Attributes
from ....losses import Loss
from ....utils._checks import is_auto
from ..._contracts import Iterate, State, SweepSolver
from ..._kruskal import canonical_form
from ..._loop import polish
from ...data._data import Data
from .._als import AlternatingLeastSquares
from .._poisson import by_events
from .._solver import CPSolver
from .._start import given_start, random_start
from ._newton import BlockNewton
from ._objective import Objective
from ._start import least_squares_start, standardize

_FIRST_STEPS, _WARM_STEPS = 2, 20  # For mode 0, from a rough start and from a given one.
_MOST_ESTIMATES, _SWEEPS_AN_ESTIMATE, _SETTLED = 8, 3, 0.1
_SWEEPS_A_LEAP, _NOISY = 20, 0.2
_SAMPLED_COARSENESS = 20  # Smaller gains are lost in the noise of the sample.


def newton_for(data: Data, loss: Loss, alpha: float) -> BlockNewton:
    """Set the method up. A ridge is in the user's units, so then the data must be too."""
    if loss.nonnegative:
        data = replace(data, nonnegative=frozenset(range(len(data.partition.shape))))
    return BlockNewton(Objective(data, loss, may_rescale=not alpha), alpha)


class GeneralSolver(SweepSolver):
    """The state is the loss's estimated parameters, and then all factors.

    The error is the root of the penalized deviance, relative to that of one mean for all cells.
    """

    n_fixed = 1

    def __init__(
        self, data: Data, rank: int, loss: Loss, alpha: float | None, init: str | State
    ) -> None:
        self._rank, self._init = rank, init
        self._newton = newton_for(data, loss, loss.ridge if alpha is None else alpha)
        self._objective = self._newton.objective
        self._unknown = [name for name, value in loss.settings().items() if is_auto(value)]
        self._parameters: ndarray | None = None
        self.split = {data.partition.mode + 1: data.partition.n_own}

    def start(self, number: int, generator: np.random.Generator) -> State:
        """The first start also settles the loss, so that all starts' errors can be compared."""
        objective, is_first = self._objective, self._parameters is None
        plain, is_rough = AlternatingLeastSquares(objective.data), isinstance(self._init, str)
        if not isinstance(self._init, str):
            shared = given_start(plain, self._init)
        elif self._init == "random":
            shared = random_start(plain, self._rank, generator)
        else:
            shared = least_squares_start(objective, self._rank, number, generator)
        shared = standardize(objective, shared, is_rough=is_rough)
        if is_first:
            self._use(self._estimate(objective.constant()) if self._unknown else np.empty(0))
        point = self._newton.solve_samples(shared, _FIRST_STEPS if is_rough else _WARM_STEPS)
        assert self._parameters is not None
        state = [self._parameters, *point.factors]
        return self._settle(state) if is_first and self._unknown else state

    def sweep(self, state: State) -> Iterate:
        self._use(state[0])
        factors, value = self._newton.sweep(state[1:])
        error = math.sqrt(max(value, 0) / self._unit) if math.isfinite(value) else math.inf
        error = self._objective.data.partition.comm.follow_first(error)
        coarseness = _SAMPLED_COARSENESS if self._objective.is_sampled else 1
        return Iterate([state[0], *factors], None, error, coarseness)

    def leap(self, iterate: Iterate, generator: np.random.Generator) -> State | None:
        """Least squares cross a swamp far sooner. Where they are misled, the leap is not taken."""
        objective, (parameters, *held) = self._objective, iterate.state
        if objective.is_sampled or type(objective.loss).mean is not Loss.mean:
            return None
        plain = CPSolver(objective.data, self._rank, "squared_error", 0.0, "random")
        start = plain.resume(objective.data.partition.gather(held)[1:])
        loose = polish(plain.sweep, start, _SWEEPS_A_LEAP)
        if loose.error > _NOISY:  # There is too much noise for a swamp.
            return None
        loose = plain.sweep(state) if (state := plain.leap(loose, generator)) else loose
        state = [parameters, *plain.read(loose)[1]]
        return polish(self.sweep, state, _SWEEPS_AN_ESTIMATE, iterate.error).state

    def describe(self, iterate: Iterate) -> Attributes:
        objective, held = self._objective, iterate.state[1:]
        data, loss = objective.data, objective.loss
        objective.follow(held)
        weights, factors = canonical_form(data.partition.gather(held), data.nonnegative)
        if loss.counts:
            weights, factors = by_events(weights, factors)
        return {
            "weights_": data.unscale(weights),
            "factors_": factors,
            "relative_error_": data.relative_error(objective.squared_error(held)),
            "alpha_": self._newton.alpha,
            "offset_": 0.0,
            "biases_": None,
            "_loss": loss.rescaled(data.exponent) or loss,
        }

    def _settle(self, state: State) -> State:
        """Sweep and estimate in turn, until the estimates stay."""
        for _ in range(_MOST_ESTIMATES):
            old, *factors = polish(self.sweep, state, _SWEEPS_AN_ESTIMATE, tol=0).state
            self._objective.follow(factors)
            state = [self._estimate(self._objective.model_values(factors)), *factors]
            if np.allclose(state[0], old, _SETTLED, 0):
                break
        return state

    def _estimate(self, m: ndarray) -> ndarray:
        objective = self._objective
        found = objective.loss.estimate(objective.x, m, objective.total).settings()
        parameters = np.array([found[name] for name in self._unknown], float)
        return objective.data.partition.comm.follow_first(parameters)

    def _use(self, parameters: ndarray) -> None:
        if self._parameters is None or not np.array_equal(parameters, self._parameters):
            settings = dict(zip(self._unknown, parameters.tolist(), strict=True))
            self._objective.loss = self._objective.loss.with_settings(settings)
            self._parameters, self._unit = parameters, self._objective.null_deviance()
