"""Any loss as a misfit for block descent, by its second-order expansion."""

from functools import cached_property

import numpy as np
from numpy import ndarray

from ....losses import Loss, SquaredError
from ..._least_squares import pair_places
from ...constrained._misfit import Misfit, SquaredMisfit
from ...constrained._quadratic import Quadratic
from ...data._data import Data
from ..general._objective import Objective


def misfit_for(data: Data, loss: Loss, *, has_units: bool) -> Misfit:
    """``has_units`` says that a penalty is in the user's units."""
    if type(loss) is SquaredError:
        return SquaredMisfit(data)
    return Deviance(Objective(data, loss, may_rescale=not has_units))


class Deviance(Misfit):
    is_quadratic = False

    def __init__(self, objective: Objective) -> None:
        self.objective, self.data = objective, objective.data

    def use(self, parameters: dict[str, float]) -> None:
        """Set the loss's estimated parameters, which are in the user's units."""
        loss = self.objective.loss
        loss = (loss.rescaled(self.data.exponent) or loss).with_settings(parameters)
        self.objective.loss = loss.rescaled(-self.data.exponent) or loss

    def follow(self, factors: list[ndarray]) -> None:
        self.objective.follow(self.hold(factors))

    def approximate(self, factors: list[ndarray], mode: int) -> Quadratic:
        objective, places = self.objective, pair_places(factors[0].shape[1])
        point = objective.at(self.hold(factors))
        grams = self.gather(objective.curvature(point, mode), mode)[:, places]
        # Where the deviance is flat, a step would have no bound.
        grams += 1e-6 * np.diag(np.median(np.einsum("irr->ir", grams), axis=0))
        return Quadratic.around(
            factors[mode], -self.gather(objective.gradient(point, mode), mode), grams
        )

    def value(self, factors: list[ndarray]) -> float:
        value = self.objective.deviance(self.objective.at(self.hold(factors)))
        return value if np.isfinite(value) else np.inf

    def error(self, value: float) -> float:
        return self.data.partition.comm.follow_first(float(np.sqrt(max(value, 0) / self.null)))

    def squared_error(self, factors: list[ndarray]) -> float:
        self.follow(factors)
        return self.objective.squared_error(self.hold(factors))

    @cached_property
    def null(self) -> float:
        return self.objective.null_deviance()
