"""Fast scikit-learn estimators that give the same model on a laptop and on a cluster."""

from .decomposition import CPDecomposition
from .distributed import Shard
from .sgd import DPSGDClassifier, DPSGDKerasClassifier, DPSGDRegressor
from .tensor import SparseTensor

__version__ = "0.1.0"
__all__ = [
    "CPDecomposition",
    "DPSGDClassifier",
    "DPSGDKerasClassifier",
    "DPSGDRegressor",
    "Shard",
    "SparseTensor",
]
