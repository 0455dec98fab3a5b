"""Slices' weights in PARAFAC2 and DEDICOM, whose signs small steps cannot flip."""

import numpy as np
from numpy import ndarray

_MOST_SIGN_PATTERNS = 16


def typical_weights(fitted: ndarray) -> ndarray:
    """Return each component's mean size over the slices."""
    return np.abs(fitted).mean(axis=0, dtype=np.float64)


def likely_weights(fitted: ndarray) -> ndarray:
    """List starts for a new slice: the typical weights, with the fitted slices' commonest signs."""
    patterns, counts = np.unique(np.where(fitted < 0, -1, 1), axis=0, return_counts=True)
    signs = patterns[np.argsort(-counts, kind="stable")[:_MOST_SIGN_PATTERNS]]
    if len(signs) > 1:
        signs = np.vstack([signs, signs[0] * (1 - 2 * np.eye(fitted.shape[1]))])
    return signs * typical_weights(fitted)


def signs_of_sums(weights: ndarray) -> ndarray:
    """Return the column of signs that gives every slice's weights a nonnegative sum."""
    return np.where(weights.sum(axis=1, keepdims=True) < 0, -1.0, 1.0)
