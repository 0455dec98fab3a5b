"""Evening out the directions along which the words of running text vary.

A few directions tell frequent words and parts of speech apart. They are so long that they
outweigh meaning in a cosine.
"""

import numpy as np
from numpy import float32, ndarray

_LEAST_VARIANCE = 1e-2  # Of the mean. What varies less is noise, and is not stretched further.


def find_whitening(vectors: ndarray, counts: ndarray, strength: float) -> ndarray:
    """Return a matrix, and below it the mean, for ``whiten``.

    Each word counts as often as it occurs. A ``strength`` of 1 makes all variances equal.
    """
    shares = ((counts + 1) / (counts + 1).sum()).astype(float32)
    centred = vectors - (mean := shares @ vectors)
    variances, directions = np.linalg.eigh(((centred.T * shares) @ centred).astype(float))
    variances = np.maximum(variances / (variances.mean() or 1), _LEAST_VARIANCE)
    matrix = directions * variances ** (-strength / 2) @ directions.T
    return np.vstack([matrix, mean]).astype(float32)


def whiten(vectors: ndarray, whitening: ndarray | None) -> ndarray:
    """Map the rows one by one, so that a word's vector does not depend on its place."""
    return vectors if whitening is None else np.vecmat(vectors - whitening[-1], whitening[:-1])
