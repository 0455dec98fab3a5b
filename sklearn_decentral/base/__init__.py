"""The one template that every ``fit`` follows: check, agree, resume, iterate, publish."""

from ._context import FitContext, agreeing
from ._contracts import Attributes, Solver, TrainingData
from ._estimator import DistributedEstimator
from ._parameters import with_parameters
from ._remote import fitted_state

__all__ = [
    "Attributes",
    "DistributedEstimator",
    "FitContext",
    "Solver",
    "TrainingData",
    "agreeing",
    "fitted_state",
    "with_parameters",
]
