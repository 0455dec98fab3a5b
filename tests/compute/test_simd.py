import numpy as np
import pytest

from sklearn_decentral.compute._linalg import invert_gram
from sklearn_decentral.compute._simd_layout import as_panels, empty_panel, pad
from sklearn_decentral.compute.products import _factor as _tall
from sklearn_decentral.compute.products._slice import multiply_slices

from ..tensors import random_dense


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-12), (np.float32, 1e-5)])
@pytest.mark.parametrize("width", [3, 17, 70])
def test_tall_products_match_numpy(dtype, tolerance, width):
    tall, other = (random_dense((60_003, width), seed=seed).astype(dtype) for seed in (0, 1))
    small, exact = random_dense((width, width)), tall.astype(float)
    for ours, expected in [
        (_tall.multiply(tall, small, n_threads=3), exact @ small),
        (_tall.gram(tall, n_threads=3), exact.T @ exact),
        (_tall.step_beyond(other, tall, 0.5, 2), 1.5 * exact - 0.5 * other),
    ]:
        np.testing.assert_allclose(ours, expected, atol=tolerance * np.abs(expected).max())


def test_wide_products_match_numpy():
    matrix = random_dense((21_003, 101))
    for cube in (matrix[None], matrix.T[None], random_dense((9, 401, 303))):
        thin, out = (
            random_dense((cube.shape[1], 10)),
            np.full((len(cube), 10, cube.shape[2]), np.nan),
        )
        multiply_slices(thin, cube, out, n_threads=2)
        np.testing.assert_allclose(out, thin.T @ cube, atol=1e-9)


def test_only_the_left_columns_of_a_panel_are_shared():
    panel = empty_panel(400, 4, float)
    panel[:] = random_dense((400, 4))
    assert np.shares_memory(pad(panel[:, :3]), panel)
    for view in (panel[:, 1:], panel[1:, :3], panel[:200], panel[::2]):
        copy = pad(view)
        assert not np.shares_memory(copy, panel)
        np.testing.assert_array_equal(copy[:, : view.shape[1]], view)


def test_all_ranks_share_a_few_kernel_widths():
    plans = {
        rank: [p.shape[1] for p in as_panels(pad(np.ones((2, rank))))] for rank in range(1, 300)
    }
    assert all(rank <= sum(widths) < rank + 16 for rank, widths in plans.items())
    assert len(set().union(*plans.values())) <= 7


def test_invert_gram_handles_scale_and_dependent_columns():
    columns = random_dense((20, 5)) * [1e-9, 1, 1e9, 1, 1]
    gram = columns.T @ columns
    np.testing.assert_allclose(invert_gram(gram, gram.dtype), np.linalg.inv(gram), rtol=1e-9)
    singular = np.ones((3, 3))
    np.testing.assert_allclose(invert_gram(singular, gram.dtype), np.linalg.pinv(singular))
