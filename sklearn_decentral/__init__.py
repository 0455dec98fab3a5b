"""Fast scikit-learn estimators that give the same model on a laptop and on a cluster."""

from .decomposition import (
    CANDELINC,
    DEDICOM,
    INDSCAL,
    PARAFAC2,
    PARALIND,
    PARATUCK2,
    BlockTermDecomposition,
    CPDecomposition,
    TuckerDecomposition,
)
from .distributed import Shard
from .embedding import WordRankEmbedding
from .sgd import (
    DPSGDClassifier,
    DPSGDKerasClassifier,
    DPSGDKerasRegressor,
    DPSGDRegressor,
    DPSGDTorchClassifier,
    DPSGDTorchRegressor,
)
from .tensor import SparseTensor
from .utils._public import publish

__version__ = "0.1.0"
__all__ = [
    "CANDELINC",
    "DEDICOM",
    "INDSCAL",
    "PARAFAC2",
    "PARALIND",
    "PARATUCK2",
    "BlockTermDecomposition",
    "CPDecomposition",
    "DPSGDClassifier",
    "DPSGDKerasClassifier",
    "DPSGDKerasRegressor",
    "DPSGDRegressor",
    "DPSGDTorchClassifier",
    "DPSGDTorchRegressor",
    "Shard",
    "SparseTensor",
    "TuckerDecomposition",
    "WordRankEmbedding",
]
publish(globals())
