"""Tensor decompositions."""

from ._cp import CPDecomposition

__all__ = ["CPDecomposition"]
