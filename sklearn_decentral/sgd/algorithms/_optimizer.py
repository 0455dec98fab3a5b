"""A node's own step: momentum, and gradient tracking."""

import numpy as np
from numpy import ndarray

from ...compute._simd import kernel
from ...compute._threads import run_each, split_evenly, worthwhile_threads
from ._mixing import Mixer


class Optimizer:
    """Each node's momentum and, with gradient tracking, its correction to the local gradient."""

    def __init__(self, x: ndarray, momentum: float, tracks: bool, n_threads: int) -> None:
        self.momentum, self._tracks = x.dtype.type(momentum), tracks
        self.velocity = np.zeros_like(x) if momentum else x[:0]
        self._parts = split_evenly(len(x), worthwhile_threads(8 * x.size, n_threads))
        self.arrays = [self.velocity] if momentum else []  # Its whole state.
        if tracks:
            self._correction, self._round_sum = np.zeros_like(x), np.zeros_like(x)
            self.arrays += [self._correction, self._round_sum]

    def descend(self, x: ndarray, gradient: ndarray, step_size: float) -> None:
        if self._tracks:
            gradient += self._correction
            self._round_sum += gradient
        arguments = self.momentum, x.dtype.type(step_size)
        run_each(lambda i: descend(x[i], gradient[i], self.velocity[i], *arguments), self._parts)

    def track(self, mixer: Mixer, n_steps: int) -> None:
        """Move each correction so that the node's gradient of this round joins its neighbours'."""
        mixed = mixer.start(self._round_sum, np.empty_like(self._round_sum))()
        self._correction += (mixed - self._round_sum) / n_steps
        self._round_sum.fill(0)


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
