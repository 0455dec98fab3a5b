"""A CP fit: the choice of method, its start, and the model that it returns."""

from dataclasses import dataclass

import numpy as np

from ...base import Attributes
from .._contracts import Iterate, State, SweepSolver
from .._kruskal import canonical_form, squared_distance
from ..data._data import Data
from ._als import AlternatingLeastSquares
from ._constrained import ConstrainedLeastSquares
from ._poisson import PoissonSolver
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
    data: Data
    rank: int
    loss: str
    alpha: float
    init: str | State  # A name, or the factors of modes 1 and up.

    def __post_init__(self) -> None:
        self._method, partition = (
            choose_method(self.data, self.loss, self.alpha),
            self.data.partition,
        )
        # A state ends with the last mode's factor, but may lack the first.
        self.split = {partition.mode - len(partition.shape): partition.n_own}

    def start(self, number: int, generator: np.random.Generator) -> State:
        method, plain = self._method, AlternatingLeastSquares(self._method.data)
        if not isinstance(self.init, str):
            return method.complete(given_start(plain, self.init), settle=False)
        if self.init == "random":
            shared = random_start(plain, self.rank, generator)
        elif isinstance(method, ConstrainedLeastSquares):
            shared = method.orthogonal_start(self.rank, generator, is_first=number == 0)
        else:
            shared = orthogonal_start(plain, self.rank, generator)
        return method.complete(shared, settle=True)

    def sweep(self, state: State) -> Iterate:
        return self._method.sweep(state)

    def is_wild(self, iterate: Iterate) -> bool:
        return isinstance(self._method, ConstrainedLeastSquares) and self._method.is_wild(iterate)

    def describe(self, iterate: Iterate) -> Attributes:
        """Measure the model that is returned; in float64 the last sweep's error is an estimate."""
        data, estimate = self.data, None
        whole = data.partition.gather(self._method.factors(iterate))
        weights, factors = canonical_form(whole, data.nonnegative)
        weights, held = data.unscale(weights), data.partition.scatter(factors)
        held[0] = held[0] * np.ldexp(weights.astype(np.float64), -data.exponent)
        if self.loss == "squared_error" and not self.alpha and data.dtype == np.float64:
            estimate = iterate.error**2 * data.sum_of_squares
        error = data.relative_error(squared_distance(data, held, estimate))
        return {"weights_": weights, "factors_": factors, "relative_error_": error}
