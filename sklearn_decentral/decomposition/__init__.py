"""Tensor decompositions."""

from ._cp import CPDecomposition
from ._dedicom import DEDICOM
from ._parafac2 import PARAFAC2
from ._tucker import TuckerDecomposition

__all__ = ["DEDICOM", "PARAFAC2", "CPDecomposition", "TuckerDecomposition"]
