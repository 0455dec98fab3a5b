"""Sparse tensors, their files, and the kernels that run over their nonzeros."""

from ._sparse_tensor import SparseTensor
from ._tns import read_tns, write_tns

__all__ = ["SparseTensor", "read_tns", "write_tns"]
