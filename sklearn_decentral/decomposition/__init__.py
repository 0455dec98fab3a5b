"""Tensor decompositions."""

from ._cp import CPDecomposition
from ._parafac2 import PARAFAC2
from ._tucker import TuckerDecomposition

__all__ = ["PARAFAC2", "CPDecomposition", "TuckerDecomposition"]
