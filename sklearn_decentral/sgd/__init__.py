"""Decentralized parallel stochastic gradient descent."""

from ._classifier import DPSGDClassifier
from ._keras import DPSGDKerasClassifier
from ._regressor import DPSGDRegressor

__all__ = ["DPSGDClassifier", "DPSGDKerasClassifier", "DPSGDRegressor"]
