import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

from sklearn_decentral.compute._elementary import exp, log1p
from sklearn_decentral.compute._simd import summing_kernel


@summing_kernel
def both(x):
    out = np.empty((2, len(x)))
    for i in range(len(x)):
        out[0, i], out[1, i] = exp(-x[i]), log1p(x[i])
    return out


def test_they_equal_numpys():
    x = np.concatenate([np.geomspace(1e-300, 1e300, 20_001), np.linspace(0, 63.9, 20_001)])
    exponentials, logarithms = both(x)
    assert_allclose(exponentials, np.exp(-x), rtol=1e-14, atol=1e-27)
    assert_allclose(logarithms, np.log1p(x), rtol=1e-15)


def test_infinity_and_nan_are_passed_on():
    assert_array_equal(both(np.array([np.inf, np.nan])), [[0, np.nan], [np.inf, np.nan]])
