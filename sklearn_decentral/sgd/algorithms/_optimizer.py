"""A node's own step, by momentum or Adam, and gradient tracking."""

from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray

from ...compute._simd import kernel
from ...compute._threads import run_each, split_evenly, worthwhile_threads
from ._device import Array, Device
from ._mixing import Mixer

OPTIMIZERS = ("sgd", "adam", "adamw")
_EPSILON = 1e-8


class Rule(NamedTuple):
    """How a gradient becomes a step."""

    name: str = "sgd"
    weight_decay: float = 0.0
    n_decayed: int = 0  # The first numbers of a row.
    second_momentum: float = 0.999
    warm_up: float = 0.0  # The share of a fit in which the step rises to its full size.
    gains: ndarray | None = None  # Of Adam's step, for each number of a row.


class Optimizer:
    """Each node's moments and, with gradient tracking, its correction to the local gradient."""

    def __init__(
        self, x: Array, rule: Rule, momentum: Any, tracks: bool, n_threads: int, device: Device
    ) -> None:
        """``momentum`` is a NumPy number with the precision of ``x``."""
        self._rule, self.momentum, self._tracks, self._device = rule, momentum, tracks, device
        self._is_adam = rule.name != "sgd"
        self._parts = split_evenly(len(x), worthwhile_threads(8 * len(x) * x.shape[1], n_threads))
        gains = np.ones(x.shape[1] * self._is_adam) if rule.gains is None else rule.gains
        self._gains = device.put(gains.astype(momentum.dtype))
        self.velocity = self._squares = self._correction = self._round_sum = x[:0]
        self._names = ["velocity"] if momentum or self._is_adam else []
        self._names += ["_squares"] * self._is_adam + ["_correction", "_round_sum"] * tracks
        self.arrays = [device.zeros_like(x) for _ in self._names]

    @property
    def arrays(self) -> list[Array]:
        """Its whole state."""
        return [getattr(self, name) for name in self._names]

    @arrays.setter
    def arrays(self, arrays: list[Array]) -> None:
        vars(self).update(zip(self._names, arrays, strict=True))

    def descend(self, x: Array, gradient: Array, size: float | ndarray, count: int) -> Array:
        """Take step number ``count``, from 1. ``size`` may be a column, with one for each node."""
        device, rule, dtype = self._device, self._rule, self.momentum.dtype
        is_even = not isinstance(size, ndarray)
        step: Any = size if is_even else device.put(np.asarray(size, dtype))
        if self._tracks:
            gradient += self._correction
            self._round_sum += gradient
        if rule.weight_decay and rule.name == "adamw":
            x = device.add_to_columns(x, 0, x[:, : rule.n_decayed] * (-rule.weight_decay * step))
        elif rule.weight_decay:
            gradient = device.add_to_columns(
                gradient, 0, rule.weight_decay * x[:, : rule.n_decayed]
            )
        if not (device.is_host and is_even):
            x -= step * self._direction(gradient, count)
        elif self._is_adam:
            gain, floor = self._debias(count)
            numbers = np.array([self.momentum, rule.second_momentum, step * gain, floor], dtype)
            arrays = x, gradient, self.velocity, self._squares
            shared = self._gains, *numbers
            run_each(lambda i: descend_by_adam(*(a[i] for a in arrays), *shared), self._parts)
        else:
            sizes = self.momentum, dtype.type(step)
            run_each(lambda i: descend(x[i], gradient[i], self.velocity[i], *sizes), self._parts)
        return x

    def track(self, mixer: Mixer, n_steps: int) -> None:
        """Move each correction so that the node's gradient of this round joins its neighbours'."""
        mixed = mixer.start(self._round_sum, self._device.zeros_like(self._round_sum))()
        self._correction += (mixed - self._round_sum) / n_steps
        self._round_sum = self._device.zeros_like(mixed)

    def _debias(self, count: int) -> tuple[float, float]:
        """Fold Adam's corrections for moments that start at 0 into its step and its epsilon."""
        root = (1 - self._rule.second_momentum**count) ** 0.5
        return root / (1 - float(self.momentum) ** count), root * _EPSILON

    def _direction(self, gradient: Array, count: int) -> Array:
        """Do what the kernels below do, on any device."""
        if not (self.momentum or self._is_adam):
            return gradient
        momentum = float(self.momentum)
        self.velocity *= momentum
        self.velocity += (1 - momentum) * gradient if self._is_adam else gradient
        if not self._is_adam:
            return self.velocity
        self._squares *= self._rule.second_momentum
        self._squares += (1 - self._rule.second_momentum) * gradient * gradient
        gain, floor = self._debias(count)
        return (gain * self._gains) * self.velocity / (self._squares**0.5 + floor)


@kernel
def descend_by_adam(
    x: ndarray,
    gradient: ndarray,
    velocity: ndarray,
    squares: ndarray,
    gains: ndarray,
    first: float,
    second: float,
    step: float,
    floor: float,
) -> None:
    one = x.dtype.type(1)
    # The moments of a dead unit would decay into subnormal numbers, which are very slow.
    zero, tiny = x.dtype.type(0), x.dtype.type(1e-30)
    for i in range(len(x)):
        row, slopes, means, powers = x[i], gradient[i], velocity[i], squares[i]
        for j in range(len(row)):
            mean = first * means[j] + (one - first) * slopes[j]
            power = second * powers[j] + (one - second) * slopes[j] * slopes[j]
            means[j] = zero if abs(mean) < tiny else mean
            powers[j] = zero if power < tiny else power
            row[j] -= step * gains[j] * mean / (np.sqrt(power) + floor)


@kernel
def descend(x: ndarray, gradient: ndarray, velocity: ndarray, momentum: float, step: float) -> None:
    for i in range(len(x)):
        if momentum:
            for j in range(x.shape[1]):
                velocity[i, j] = momentum * velocity[i, j] + gradient[i, j]
                x[i, j] -= step * velocity[i, j]
        else:
            for j in range(x.shape[1]):
                x[i, j] -= step * gradient[i, j]
