"""A CP fit: the choice of method, its start, and the model that it returns."""

from dataclasses import dataclass, replace
from functools import lru_cache, partial

import numpy as np

from ...base import Attributes
from .._contracts import Iterate, State, SweepSolver
from .._kruskal import CANCELLATION, canonical_form, squared_distance
from .._loop import polish
from ..data._data import Data
from ._als import AlternatingLeastSquares
from ._constrained import ConstrainedLeastSquares, is_wild
from ._degeneracy import Ridge, adjust_ridge
from ._leap import solve_core
from ._poisson import PoissonSolver, by_events
from ._regroup import regroup
from ._start import given_start, orthogonal_start, random_start


def choose_method(data: Data, loss: str, alpha: float) -> AlternatingLeastSquares | PoissonSolver:
    """Return the simplest method that can do the job."""
    if loss == "poisson":
        return PoissonSolver(data)
    if data.nonnegative or alpha or data.observed is not None:
        return ConstrainedLeastSquares(data, data.nonnegative, alpha)
    return AlternatingLeastSquares(data)


@dataclass
class CPSolver(SweepSolver):
    """Once the fit has chosen a ridge, the state begins with an array that holds that ``Ridge``."""

    data: Data
    rank: int
    loss: str
    alpha: float | None  # None leaves it to the fit.
    init: str | State  # A name, or the factors of modes 1 and up.

    def __post_init__(self) -> None:
        data, partition = self.data, self.data.partition
        self._method = choose_method(data, self.loss, self.alpha or 0)
        self._with_ridge = lru_cache(1)(partial(ConstrainedLeastSquares, data, data.nonnegative))
        # A state ends with the last mode's factor, but may lack the first.
        self.split = {partition.mode - len(partition.shape): partition.n_own}

    def start(self, number: int, generator: np.random.Generator) -> State:
        method, plain = self._method, AlternatingLeastSquares(self._method.data)
        if not isinstance(self.init, str):
            return self.resume(self.init)
        if self.init == "random":
            shared = random_start(plain, self.rank, generator)
        elif isinstance(method, ConstrainedLeastSquares):
            shared = method.orthogonal_start(self.rank, generator, is_first=number == 0)
        else:
            shared = orthogonal_start(plain, self.rank, generator)
        return method.complete(shared, settle=True)

    def resume(self, factors: list[np.ndarray]) -> State:
        """Make a state of the whole factors of modes 1 and up."""
        plain = AlternatingLeastSquares(self._method.data)
        return self._method.complete(given_start(plain, factors), settle=False)

    def sweep(self, state: State) -> Iterate:
        if state[0].ndim == 2:
            return self._method.sweep(state)
        iterate = self._with_ridge(Ridge(*state[0]).alpha).sweep(state[1:])
        return replace(iterate, state=[state[0], *iterate.state])

    def leap(self, iterate: Iterate, generator: np.random.Generator) -> State | None:
        method, factors = self._method, self.read(iterate)[1]
        if isinstance(method, PoissonSolver):
            return regroup(method, iterate, generator)
        if iterate.state[0].ndim == 1:
            return None
        if (shared := solve_core(self.data, factors, iterate.error, generator)) is None:
            return None
        return polish(method.sweep, method.complete(shared, settle=False), 20, iterate.error).state

    def mend(self, iterate: Iterate, has_ended: bool) -> State | None:
        if self.alpha is not None or self.loss == "poisson":
            return None
        old = Ridge(*iterate.state[0]) if iterate.state[0].ndim == 1 else Ridge()
        new = adjust_ridge(self.data, factors := self.read(iterate)[1], old, has_ended)
        return new and [np.array(new), *self._with_ridge(new.alpha).balance(factors)]

    def is_wild(self, iterate: Iterate) -> bool:
        is_least_squares = isinstance(self._method, ConstrainedLeastSquares)
        return is_least_squares and is_wild(self.data, self.read(iterate)[1])

    def describe(self, iterate: Iterate) -> Attributes:
        """In float64 the last sweep's error is an estimate of the returned model's."""
        data, (alpha, held), squared = self.data, self.read(iterate), iterate.error**2
        is_known = self.loss == "squared_error" and not alpha and data.dtype == np.float64
        known = squared * data.sum_of_squares if is_known and squared > CANCELLATION else None
        model: Attributes = describe_model(data, held, known) | {"alpha_": alpha}
        if self.loss == "poisson":
            model["weights_"], model["factors_"] = by_events(model["weights_"], model["factors_"])
        return model

    def read(self, iterate: Iterate) -> tuple[float, State]:
        """Return the ridge and all factors."""
        if iterate.state[0].ndim == 1:
            return float(Ridge(*iterate.state[0]).alpha), iterate.state[1:]
        return float(self.alpha or 0), self._method.factors(iterate)


def describe_model(data: Data, held: State, squared_error: float | None) -> Attributes:
    """Put the rows held into canonical form. Unless its error is known, measure that model."""
    weights, factors = canonical_form(data.partition.gather(held), data.nonnegative)
    weights, held = data.unscale(weights), data.partition.scatter(factors)
    if squared_error is None:
        held[0] = held[0] * np.ldexp(weights.astype(np.float64), -data.exponent)
        squared_error = squared_distance(data, held)
    model = {"weights_": weights, "factors_": factors, "offset_": 0.0, "biases_": None}
    return model | {"alpha_": 0.0, "relative_error_": data.relative_error(squared_error)}
