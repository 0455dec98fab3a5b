"""Products of a batch with a few columns, for kernels. All matrices are C-contiguous."""

import numpy as np
from numpy import ndarray

from ...compute._factor_products import multiply_into
from ...compute._simd import HAS_AVX512, kernel, make_lanes, summing_kernel

# With wide registers, padding up to this many columns beats BLAS, which would pack the batch first.
_WIDTH = 16
_4_LANES, _8_LANES, _LANES = map(make_lanes, (4, 8, _WIDTH))


@summing_kernel
def add_product(left: ndarray, right: ndarray, out: ndarray) -> None:
    """Add ``left @ right`` to ``out``."""
    if out.shape[1] == 1:
        column = right.reshape(-1)
        for i in range(len(left)):
            total = out[i, 0]
            for j in range(left.shape[1]):
                total += left[i, j] * column[j]
            out[i, 0] = total
    else:
        _add_wide_product(left, right, out)


@summing_kernel
def add_transposed_product(left: ndarray, right: ndarray, out: ndarray) -> None:
    """Add ``left.T @ right`` to ``out``."""
    if out.shape[1] == 1:
        column = out.reshape(-1)
        for i in range(len(left)):
            factor = right[i, 0]
            for j in range(left.shape[1]):
                column[j] += left[i, j] * factor
    else:
        _add_wide_product(left.T, right, out)


@kernel
def _add_wide_product(left: ndarray, right: ndarray, out: ndarray) -> None:
    if left.size == 0:
        return
    if HAS_AVX512 and out.shape[1] <= _WIDTH and min(left.shape) >= 8:
        width = 4 if out.shape[1] <= 4 else 8 if out.shape[1] <= 8 else _WIDTH
        padded, product = (
            np.zeros((len(right), width), out.dtype),
            np.empty((len(out), width), out.dtype),
        )
        _add_columns(right, padded, out.shape[1])
        if width == 4:
            multiply_into(left, padded, product, _4_LANES)
        elif width == 8:
            multiply_into(left, padded, product, _8_LANES)
        else:
            multiply_into(left, padded, product, _LANES)
    else:
        product = np.dot(left, right)
    _add_columns(product, out, out.shape[1])


@kernel
def _add_columns(addend: ndarray, out: ndarray, n_columns: int) -> None:
    for i in range(len(out)):
        for k in range(n_columns):
            out[i, k] += addend[i, k]
