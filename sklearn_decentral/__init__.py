"""Fast scikit-learn estimators that give the same model on a laptop and on a cluster."""

from .decomposition import PARAFAC2, CPDecomposition, TuckerDecomposition
from .distributed import Shard
from .sgd import DPSGDClassifier, DPSGDKerasClassifier, DPSGDRegressor
from .tensor import SparseTensor

__version__ = "0.1.0"
__all__ = [
    "PARAFAC2",
    "CPDecomposition",
    "DPSGDClassifier",
    "DPSGDKerasClassifier",
    "DPSGDRegressor",
    "Shard",
    "SparseTensor",
    "TuckerDecomposition",
]
