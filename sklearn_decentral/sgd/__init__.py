"""Decentralized parallel stochastic gradient descent."""

from .linear._classifier import DPSGDClassifier
from .linear._regressor import DPSGDRegressor
from .neural._keras import DPSGDKerasClassifier

__all__ = ["DPSGDClassifier", "DPSGDKerasClassifier", "DPSGDRegressor"]
