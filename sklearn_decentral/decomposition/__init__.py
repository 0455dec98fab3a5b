"""Tensor decompositions, and what a new one is built from."""

from ._base import Decomposition, check_not_empty
from ._contracts import Iterate, Model, SweepSolver
from ._named_factors import NamedFactors, find_mode
from ._tensor_decomposition import TensorDecomposition
from .analysis._trials import Search, Trial
from .block_term._estimator import BlockTermDecomposition
from .cp._estimator import CPDecomposition
from .cp.constrained._estimators import CANDELINC, INDSCAL, PARALIND
from .data._data import Data
from .data._hold_out import HoldOut
from .dedicom._estimator import DEDICOM
from .parafac2._estimator import PARAFAC2
from .paratuck2._estimator import PARATUCK2
from .tucker._estimator import TuckerDecomposition

__all__ = [
    "CANDELINC",
    "DEDICOM",
    "INDSCAL",
    "PARAFAC2",
    "PARALIND",
    "PARATUCK2",
    "BlockTermDecomposition",
    "CPDecomposition",
    "Data",
    "Decomposition",
    "HoldOut",
    "Iterate",
    "Model",
    "NamedFactors",
    "Search",
    "SweepSolver",
    "TensorDecomposition",
    "Trial",
    "TuckerDecomposition",
    "check_not_empty",
    "find_mode",
]
