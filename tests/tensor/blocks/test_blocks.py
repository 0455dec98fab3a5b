import numpy as np
import pytest
from tensorly.tenalg import unfolding_dot_khatri_rao

from sklearn_decentral.tensor.blocks._dense import DenseBlock
from sklearn_decentral.tensor.blocks._sparse import SparseBlock

from ...tensors import random_dense, random_factors, to_sparse


@pytest.mark.parametrize(
    ("shape", "rank", "dtype"),
    [
        *[((9, 30, 7), rank, np.float64) for rank in (1, 5, 16, 17, 32, 33, 70)],
        *[((9, 30, 7), rank, np.float32) for rank in (3, 40)],
        ((20, 30), 3, np.float64),
        ((1, 1, 6), 2, np.float64),
        ((40, 2, 3, 40), 4, np.float64),
        ((4, 5, 6, 3, 2), 3, np.float64),
        ((2, 500, 600), 16, np.float64),
        ((130, 120, 110), 16, np.float64),
    ],
)
def test_mttkrp_matches_tensorly_as_factors_change(shape, rank, dtype):
    dense = random_dense(shape, 0.4).astype(dtype)
    factors = [factor.astype(dtype) for factor in random_factors(shape, rank)]
    blocks = DenseBlock(dense, 3), SparseBlock(to_sparse(dense), slice(0, max(shape)), 3)
    modes = [*range(len(shape))] * 2 + [1, 1, 0]
    for mode in modes:
        expected = unfolding_dot_khatri_rao(dense, (None, factors), mode)
        tolerance = 100 * np.finfo(dtype).eps * np.abs(expected).max()
        for block in blocks:
            product = block.mttkrp(factors, mode)
            assert product.dtype == dtype
            np.testing.assert_allclose(product, expected, atol=tolerance, rtol=0)
        factors[mode] = np.roll(factors[mode], 1)
