"""Scaling tensors, and fitting scikit-learn's transformers to shards."""

from ..utils._public import publish
from ._pooled import Pooled
from ._scaler import TensorScaler

__all__ = ["Pooled", "TensorScaler"]
publish(globals())
