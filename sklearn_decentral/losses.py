"""What a CP model's distance from the data can be measured by.

``x`` is an array of the data's cells, and ``m`` holds the sum of the components at those cells.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
from numpy import ndarray
from scipy.special import expit, logit, xlogy

from .compute._elementary import exp, log1p
from .compute._simd import fused_kernel, read_only
from .utils._checks import check_option, check_real, is_auto

__all__ = [
    "Bernoulli",
    "Gamma",
    "Huber",
    "Loss",
    "NegativeBinomial",
    "Poisson",
    "Rayleigh",
    "SquaredError",
]

_LEAST_DISPERSION = 1e-6
_SURE = 40.0  # Larger log-odds keep the curvature of these, so that steps stay finite.


class Loss(ABC):
    """Base of the losses. A subclass defines ``deviance`` and ``derivatives``.

    Attributes
    ----------
    domain : str
        What ``accepts`` lets through, in words for an error message.
    nonnegative : bool
        Whether ``m`` must be positive. All factors are then nonnegative.
    counts : bool
        Whether the cells count events, by which the components are then ordered.
    ridge : float
        What ``alpha="auto"`` means.
    """

    domain: ClassVar[str] = "finite numbers"
    nonnegative: ClassVar[bool] = False
    counts: ClassVar[bool] = False
    ridge: ClassVar[float] = 0.0

    @abstractmethod
    def deviance(self, x: ndarray, m: ndarray) -> ndarray:
        """Return twice each cell's negative log-likelihood, less that of a perfect model."""

    @abstractmethod
    def derivatives(self, x: ndarray, m: ndarray) -> tuple[ndarray, ndarray]:
        """Return the slope in ``m`` of half the deviance, and a curvature that is not negative.

        The curvature only shapes the steps, so its expected value or a bound will do.
        """

    def accepts(self, x: ndarray) -> ndarray:
        """Tell which cells are in the domain."""
        return np.isfinite(x)

    def mean(self, m: ndarray) -> ndarray:
        """Return the cells' expected values."""
        return m

    def link(self, mean: ndarray) -> ndarray:
        """Undo ``mean``."""
        return mean

    def estimate(self, x: ndarray, m: ndarray, total: Callable[[ndarray], float]) -> Self:
        """Return a copy whose parameters suit a model. It is called if one of them is "auto".

        ``total`` sums an array like ``x`` over the observed cells of all processes.
        """
        raise ValueError(f"{type(self).__name__} cannot estimate its parameters. Give numbers.")

    def rescaled(self, exponent: int) -> Self | None:
        """Return the loss that fits ``x * 2**exponent`` as this one fits x, if there is one."""
        return None

    def settings(self) -> dict[str, Any]:
        """Return the parameters, by which checkpoints and ranks tell two losses apart."""
        return dict(vars(self))

    def with_settings(self, settings: dict[str, Any]) -> Self:
        """Return a copy in which some parameters are replaced."""
        vars(changed := copy(self)).update(settings)
        return changed


@dataclass(frozen=True)
class SquaredError(Loss):
    """Gaussian noise."""

    def deviance(self, x: ndarray, m: ndarray) -> ndarray:
        return (x - m) ** 2

    def derivatives(self, x: ndarray, m: ndarray) -> tuple[ndarray, ndarray]:
        return m - x, np.ones_like(m)


@dataclass(frozen=True)
class Huber(Loss):
    """The squared error, which grows only linearly beyond a threshold, for data with outliers.

    Parameters
    ----------
    threshold : float or "auto", default="auto"
        In the data's units. "auto" is 1.345 times a robust estimate of the noise.

    Examples
    --------
    >>> Huber(1).deviance(np.array([0.5, 3.0]), np.zeros(2))
    array([0.25, 5.  ])
    """

    threshold: Any = "auto"

    def __post_init__(self) -> None:
        _check_positive("threshold", self.threshold)

    def deviance(self, x: ndarray, m: ndarray) -> ndarray:
        size = np.abs(x - m)
        capped = np.minimum(size, float(self.threshold))
        return capped * (2 * size - capped)

    def derivatives(self, x: ndarray, m: ndarray) -> tuple[ndarray, ndarray]:
        residual, threshold = m - x, float(self.threshold)
        curvature = threshold / np.maximum(np.abs(residual), threshold)
        return residual * curvature, curvature

    def estimate(self, x: ndarray, m: ndarray, total: Callable[[ndarray], float]) -> Self:
        """Outliers hardly move a geometric mean, which is 0.53 deviations of Gaussian noise."""
        is_set = x != 0  # The zeros of sparse data would hide its noise.
        if not (n_set := total(is_set)):
            return replace(self, threshold=1.0)
        logarithms = np.log(np.where(is_set, np.abs(x - m) + 1e-5 * np.abs(x), 1))
        return replace(self, threshold=1.345 / 0.53 * math.exp(total(logarithms) / n_set))

    def rescaled(self, exponent: int) -> Self:
        if is_auto(self.threshold):
            return self
        return replace(self, threshold=math.ldexp(self.threshold, exponent))


@dataclass(frozen=True)
class Bernoulli(Loss):
    """Zeros and ones. The components add up to the log-odds of a one."""

    domain = "zeros and ones"
    ridge = 1.0  # A standard normal prior. Without one, separable data has no best model.

    def accepts(self, x: ndarray) -> ndarray:
        return (x == 0) | (x == 1)

    def deviance(self, x: ndarray, m: ndarray) -> ndarray:
        return _at_each_cell(_bernoulli_deviance, 1, x, m)[0]

    def derivatives(self, x: ndarray, m: ndarray) -> tuple[ndarray, ndarray]:
        slopes, curvatures = _at_each_cell(_bernoulli_derivatives, 2, x, m)
        return slopes, curvatures

    def mean(self, m: ndarray) -> ndarray:
        return expit(m)

    def link(self, mean: ndarray) -> ndarray:
        return logit(mean)


@dataclass(frozen=True)
class Gamma(Loss):
    """Positive numbers whose noise is in proportion to their mean, ``m``."""

    domain, nonnegative = "positive numbers", True

    def accepts(self, x: ndarray) -> ndarray:
        return x > 0

    def deviance(self, x: ndarray, m: ndarray) -> ndarray:
        ratio = x / m
        return 2 * (ratio - 1 - np.log(ratio))

    def derivatives(self, x: ndarray, m: ndarray) -> tuple[ndarray, ndarray]:
        inverse = 1 / m
        return (1 - x * inverse) * inverse, inverse * inverse

    def rescaled(self, exponent: int) -> Self:
        return self


@dataclass(frozen=True)
class Rayleigh(Gamma):
    """Magnitudes of complex Gaussian noise, with the mean ``m``. Their squares are exponential."""

    def deviance(self, x: ndarray, m: ndarray) -> ndarray:
        ratio = math.pi / 4 * (x / m) ** 2
        return 2 * (ratio - 1 - np.log(ratio))

    def derivatives(self, x: ndarray, m: ndarray) -> tuple[ndarray, ndarray]:
        inverse = 2 / m
        return (1 - math.pi / 16 * (x * inverse) ** 2) * inverse, inverse * inverse


class _Counts(Loss):
    domain, nonnegative, counts = "counts", True, True

    def accepts(self, x: ndarray) -> ndarray:
        return x >= 0


@dataclass(frozen=True)
class Poisson(_Counts):
    """Counts whose variance is their mean, ``m``."""

    def deviance(self, x: ndarray, m: ndarray) -> ndarray:
        return 2 * (xlogy(x, x) - xlogy(x, m) - x + m)

    def derivatives(self, x: ndarray, m: ndarray) -> tuple[ndarray, ndarray]:
        return 1 - x / m, x / m / m


@dataclass(frozen=True)
class NegativeBinomial(_Counts):
    """Counts with the mean ``m`` and the variance ``m + dispersion * m**2``.

    Parameters
    ----------
    dispersion : float or "auto", default="auto"
        One over the distribution's number of failures. "auto" estimates it.
    """

    dispersion: Any = "auto"

    def __post_init__(self) -> None:
        _check_positive("dispersion", self.dispersion)

    def deviance(self, x: ndarray, m: ndarray) -> ndarray:
        return _at_each_cell(_negative_binomial_deviance, 1, x, m, 1 / float(self.dispersion))[0]

    def derivatives(self, x: ndarray, m: ndarray) -> tuple[ndarray, ndarray]:
        ratio, damping = x / m, 1 / (1 + float(self.dispersion) * m)
        return (1 - ratio) * damping, ratio * damping / m

    def estimate(self, x: ndarray, m: ndarray, total: Callable[[ndarray], float]) -> Self:
        """Match the variance, with the weights that are best for the estimate so far."""
        dispersion = 1.0
        for _ in range(3):
            weight = 1 / (1 + dispersion * m)
            excess = total(((x - m) * weight) ** 2 - x * weight * weight)
            dispersion = max(excess / (total((m * weight) ** 2) or 1), _LEAST_DISPERSION)
        return replace(self, dispersion=dispersion)


_BY_NAME: dict[str, Callable[[], Loss]] = {
    "squared_error": SquaredError,
    "poisson": Poisson,
    "bernoulli": Bernoulli,
    "gamma": Gamma,
    "rayleigh": Rayleigh,
    "negative_binomial": NegativeBinomial,
    "huber": Huber,
}


def as_loss(loss: str | Loss) -> Loss:
    """Turn a name into its object."""
    if isinstance(loss, Loss):
        return loss
    check_option("loss, unless a sklearn_decentral.losses.Loss,", loss, tuple(_BY_NAME))
    return _BY_NAME[loss]()


def name_of(loss: Loss) -> str:
    """Return the name by which ``loss=`` knows it, or else that of its class."""
    return next((n for n, kind in _BY_NAME.items() if kind is type(loss)), type(loss).__name__)


def _at_each_cell(
    loop: Callable[..., None], n_results: int, x: ndarray, m: ndarray, *parameters: float
) -> ndarray:
    """Run a kernel as NumPy would a formula. NumPy's own logarithm is slow without AVX-512."""
    dtype = np.result_type(x, m, 0.0)
    x, m = np.broadcast_arrays(x, m)
    out = np.empty((n_results, x.size), np.promote_types(dtype, np.float32))
    loop(*(read_only(np.asarray(a, out.dtype).ravel()) for a in (x, m)), *parameters, *out)
    return out.reshape(n_results, *x.shape)


@fused_kernel
def _bernoulli_deviance(x: ndarray, m: ndarray, out: ndarray) -> None:
    for i in range(len(x)):
        out[i] = 2 * ((m[i] if m[i] > 0 else 0.0) - x[i] * m[i] + log1p(exp(-abs(m[i]))))


@fused_kernel
def _bernoulli_derivatives(x: ndarray, m: ndarray, slopes: ndarray, curvatures: ndarray) -> None:
    for i in range(len(x)):
        odds = exp(-_SURE if abs(m[i]) > _SURE else -abs(m[i]))
        likelier = 1 / (1 + odds)
        slopes[i] = likelier * (1.0 if m[i] > 0 else odds) - x[i]
        curvatures[i] = odds * likelier * likelier


@fused_kernel
def _negative_binomial_deviance(x: ndarray, m: ndarray, failures: float, out: ndarray) -> None:
    for i in range(len(x)):
        # Both logarithms are of at least 1, so that neither loses digits to a difference.
        gap, least = abs(x[i] - m[i]), x[i] if x[i] < m[i] else m[i]
        of_counts = x[i] * log1p(gap / (least if x[i] else 1.0))
        out[i] = 2 * abs(of_counts - (x[i] + failures) * log1p(gap / (failures + least)))


def _check_positive(name: str, value: Any) -> None:
    if not is_auto(value):
        check_real(f"{name}, unless 'auto',", value)
        if value == 0:
            raise ValueError(f"{name} must be positive or 'auto', got 0.")
