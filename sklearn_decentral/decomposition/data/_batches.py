"""Which new samples can be solved together, with the result that each would have alone."""

import numpy as np
from numpy import ndarray

from ...tensor._convert import Tensor

_BITS_A_BATCH = 32  # Within this range of scales, no sample's fourth powers underflow.


def batch_samples(
    X: Tensor, only_listed: bool = False, bounds: ndarray | None = None
) -> tuple[list[ndarray], ndarray]:
    """Group samples by their scale, and by whether they have gaps, which take another solver.

    Sample k is row k, or the rows ``bounds[k]:bounds[k + 1]``. Also tells which are all gaps.
    """
    heights = np.ones(len(X), int) if bounds is None else np.diff(bounds)
    owners, n_samples = np.arange(len(heights)).repeat(heights), len(heights)
    peaks, has_gaps = np.full(n_samples, np.nan), np.zeros(n_samples, bool)
    if isinstance(X, ndarray):
        modes = tuple(range(1, X.ndim))
        highest, lowest = np.fmax.reduce(X, axis=modes), np.fmin.reduce(X, axis=modes)
        np.fmax.at(peaks, owners, np.fmax(highest, -lowest, dtype=float))
        has_gaps[owners[np.isnan(X).any(axis=modes)]] = True
    else:
        np.fmax.at(peaks, owners[X.coords[0]], np.abs(X.values, dtype=float))
    scales = (np.frexp(np.nan_to_num(peaks))[1] + _BITS_A_BATCH // 2) // _BITS_A_BATCH
    keys = 2 * scales + has_gaps
    batches = [np.flatnonzero(keys == key) for key in np.unique(keys)]
    return batches, np.isnan(peaks) & (has_gaps | only_listed)
