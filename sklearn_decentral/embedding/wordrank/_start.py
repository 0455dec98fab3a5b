"""The vectors that training starts from."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy import float32, ndarray, uint64

from ...compute._simd import prefetch, summing_kernel
from ...compute._threads import run_all
from ...distributed import Nodes
from ..text._pairs import Pairs, join_rows
from ..vectors._search import to_unit
from ._objective import Objective
from ._rows import ENERGY, WIDTH_STEP

BIAS_COORDINATE, FIRST_ENERGY = 0.5, 10.0
_FIRST_SPREAD, _FIRST_BIAS = 0.03, 0.8

_SPECTRAL_LENGTH = 2.0
_LIGHTEST = 0.017  # Most pairs weigh less, and add little but time.
_MASS_POWER = 0.4
_AHEAD = 8  # Rows that are fetched before they are needed.
_N_PASSES, _SPARE_COLUMNS = 5, 12


class Vectors(NamedTuple):
    """The solver's state: a row for each word and each context, as the kernels lay them out."""

    words: ndarray
    contexts: ndarray


def start_vectors(masses: ndarray, n_components: int, objective: Objective, seed: int) -> Vectors:
    """Return small random vectors, with biases that already rank the contexts by mass."""
    width = -(-(n_components + 2) // WIDTH_STEP) * WIDTH_STEP
    rows = np.zeros((2, len(masses), width), float32)
    noise = np.random.default_rng(seed).standard_normal((2, len(masses), n_components), float32)
    rows[..., :n_components], rows[..., ENERGY] = _FIRST_SPREAD * noise, FIRST_ENERGY
    logarithms = objective.unit * np.log(floored(masses))
    rows[0, :, n_components] = BIAS_COORDINATE
    rows[1, :, n_components] = _FIRST_BIAS / BIAS_COORDINATE * (logarithms - logarithms.mean())
    return Vectors(*rows)


def floored(masses: ndarray) -> ndarray:
    """Count a context that is in no pair as one of the rarest."""
    return np.maximum(masses, masses[masses > 0].min() if masses.any() else 1)


def spectral_vectors(
    pairs: Sequence[Pairs], nodes: Nodes, shape: tuple[int, int], seed: int, n_threads: int
) -> ndarray:
    """Return each word's direction among the leading eigenvectors of the scaled weights.

    Subspace iteration finds in a few passes what SGD would need many epochs for. Nodes multiply
    their own rows, and every rank does the same small algebra, so all get the same bits.
    """
    n_words, n_components = shape

    def multiply(columns: ndarray) -> ndarray:
        products = run_all(lambda own: _multiply(own, columns), pairs, n_threads)
        return join_rows(products, nodes, columns)

    scales = floored(multiply(np.ones((n_words, 1), float32))) ** float32(-_MASS_POWER)
    wider = n_words, n_components + _SPARE_COLUMNS
    basis = np.random.default_rng([seed, 1]).standard_normal(wider, float32)
    for _ in range(_N_PASSES):
        basis *= scales
        basis = multiply(basis)
        basis *= scales
        squares, directions = np.linalg.eigh((basis.T @ basis).astype(float))
        squares = np.maximum(squares, 1e-6 * squares[-1] + 1e-30)
        basis = basis @ (directions / np.sqrt(squares)).astype(float32)
    leading = slice(-n_components - 1, -1)  # The very first only tells frequent words from rare.
    return _SPECTRAL_LENGTH * to_unit(basis[:, leading] * squares[leading].astype(float32) ** 0.125)


@summing_kernel
def _multiply(pairs: Pairs, columns: ndarray) -> ndarray:
    """Multiply by the heavy pairs, with their weights brought closer together."""
    n_words, width = columns.shape
    out = np.zeros((len(pairs.bounds) - 1, width), float32)
    contexts, weights = np.zeros(n_words + _AHEAD, np.uint32), np.empty(n_words + 1, float32)
    for word in range(len(out)):
        n, total = uint64(0), out[word]
        for i in range(uint64(pairs.bounds[word]), uint64(pairs.bounds[word + 1])):
            contexts[n], weights[n] = pairs.contexts[i], pairs.values[i]
            n += uint64(pairs.values[i] > _LIGHTEST)
        for i in range(np.int64(n)):
            weights[i] = np.sqrt(weights[i] * np.sqrt(weights[i]))
        for i in range(np.int64(n)):
            for line in range(0, width, WIDTH_STEP):
                prefetch(columns, contexts[i + _AHEAD] * width + line)
            context, weight = contexts[i], weights[i]
            for j in range(width):
                total[j] += weight * columns[context, j]
    return out
