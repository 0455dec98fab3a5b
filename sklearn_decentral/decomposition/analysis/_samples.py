"""Samples that a fitted model is asked about, which it may or may not have been fitted to."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy import ndarray

from ...tensor._convert import Tensor
from ...utils._labels import find, same_labels
from ..data._data import Data


@dataclass
class Samples:
    tensor: Tensor  # Aligned with the fitted modes.
    labels: ndarray | None
    lay_out: Callable[[], Data]

    def find_among(self, fitted: ndarray | None, n_fitted: int) -> ndarray:
        """Return where they were in the fit, or -1. Without labels they are all of it, or none."""
        n = len(self.tensor)
        if self.labels is None:
            return np.arange(n) if n == n_fitted else np.full(n, -1)
        fitted = np.arange(n_fitted) if fitted is None else fitted
        return np.arange(n) if same_labels(self.labels, fitted) else find(self.labels, fitted)
