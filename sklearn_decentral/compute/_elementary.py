"""The exponential and the logarithm, for kernels. Unlike the C library's, they vectorize.

Each takes out a power of 2, and sums a short series for what is left.
"""

import math

import numpy as np

from ._simd import inlined

_EXP_SERIES = tuple(1 / math.factorial(n) for n in range(13, -1, -1))
_ARTANH_SERIES = tuple(2 / n for n in range(19, 0, -2))
_UNDERFLOW = 64.0  # Smaller results count as 0, which keeps clear of slow subnormal numbers.
_FRACTION_BITS, _BIAS = 52, 1023
_ROOT_2, _LOG_2, _HUGE = math.sqrt(2), math.log(2), 2.0**1020


@inlined
def exp(x: float) -> float:
    """For x up to 0."""
    power = np.rint((x if x > -_UNDERFLOW else 0.0) * (1 / _LOG_2))
    y = _polynomial(_EXP_SERIES, x - power * _LOG_2) * _two_to(np.int32(power))
    return 0.0 if x <= -_UNDERFLOW else y


@inlined
def log1p(x: float) -> float:
    """For x from 0 up, by the series of artanh."""
    power = (np.float64((1.0 + x) * _ROOT_2).view(np.int64) >> _FRACTION_BITS) - _BIAS
    rest = (1.0 + x) * _two_to(-power) - 1 if power else x  # A tiny x keeps its digits.
    z = rest / (2 + rest)
    y = z * _polynomial(_ARTANH_SERIES, z * z) + np.int32(power) * _LOG_2
    return y if 0 <= x < _HUGE else x * math.inf


@inlined
def _two_to(power: np.signedinteger) -> float:
    return np.int64((_BIAS + power) << _FRACTION_BITS).view(np.float64)


@inlined
def _polynomial(coefficients: tuple[float, ...], x: float) -> float:
    """Horner's rule for the odd and the even powers apart, which the CPU runs side by side."""
    odd, even = coefficients[0], coefficients[1]
    for n in range(2, len(coefficients), 2):
        odd, even = odd * (x * x) + coefficients[n], even * (x * x) + coefficients[n + 1]
    return odd * x + even
