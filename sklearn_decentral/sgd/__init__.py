"""Decentralized parallel stochastic gradient descent."""

from .linear._classifier import DPSGDClassifier
from .linear._regressor import DPSGDRegressor
from .neural._estimators import (
    DPSGDKerasClassifier,
    DPSGDKerasRegressor,
    DPSGDTorchClassifier,
    DPSGDTorchRegressor,
)

__all__ = [
    "DPSGDClassifier",
    "DPSGDKerasClassifier",
    "DPSGDKerasRegressor",
    "DPSGDRegressor",
    "DPSGDTorchClassifier",
    "DPSGDTorchRegressor",
]
