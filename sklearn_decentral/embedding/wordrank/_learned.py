"""What is known of the words between two fits, and how a warm start builds on it.

Training fits only the new text. Left to itself, a little text would overwrite what much text has
taught, and pull its words away from those that it lacks. So a known word moves toward its new
vector only by the ratio of its new count to the largest that it has had, and at most all the way.
"""

from itertools import repeat
from typing import NamedTuple, Self

import numpy as np
from numpy import float32, ndarray

from ..vectors._search import lengths
from ._rows import ENERGY
from ._start import BIAS_COORDINATE, FIRST_ENERGY, Vectors

# What we assume of vectors that were trained elsewhere.
_RAREST_COUNT = 100  # The pairs of a word that occurs 15 times.
_ENERGY_A_COUNT = 0.1
_USUAL_LENGTH = 3.5  # Of u + v, over running text.


class Learned(NamedTuple):
    """For each word: u, v, b, AdaGrad's two energies, and the sum of its pairs' counts."""

    u: ndarray
    v: ndarray
    bias: ndarray
    energies: ndarray
    counts: ndarray

    @classmethod
    def from_solver(cls, vectors: Vectors, counts: ndarray, n_components: int) -> Self:
        """Unpack the kernels' rows."""
        u, v = (rows[:, :n_components].copy() for rows in vectors)
        bias = BIAS_COORDINATE * vectors.contexts[:, n_components]
        return cls(u, v, bias, np.column_stack([rows[:, ENERGY] for rows in vectors]), counts)

    @classmethod
    def from_file(cls, vectors: ndarray) -> tuple[Self, ndarray]:
        """Centre and scale vectors as ours are. Also return the whitening that undoes this.

        A file has no counts, but lists frequent words first, so Zipf's law estimates them.
        """
        n_words, n_components = vectors.shape
        counts = _RAREST_COUNT * n_words / np.arange(1, n_words + 1)
        shares = (counts / counts.sum()).astype(float32)
        half = vectors - (mean := shares @ vectors)
        scale = float(shares @ lengths(half)) / _USUAL_LENGTH
        half /= 2 * scale
        energies = np.tile((FIRST_ENERGY + _ENERGY_A_COUNT * counts)[:, None], 2).astype(float32)
        undoing = np.vstack([scale * np.eye(n_components), -mean / scale]).astype(float32)
        return cls(half, half.copy(), np.zeros(n_words, float32), energies, counts), undoing

    def copy_into(self, start: Vectors, places: ndarray, rows: ndarray) -> None:
        """Start the solver's words at ``places`` from these ``rows``."""
        d, bias = self.u.shape[1], self.bias[rows]
        for new, vectors, energies in zip(start, (self.u, self.v), self.energies.T, strict=True):
            new[places, :d], new[places, ENERGY] = vectors[rows], energies[rows]
        has_bias = bias != 0  # A file's words have none, and start as new ones do.
        start.contexts[places[has_bias], d] = bias[has_bias] / BIAS_COORDINATE

    def hold_back(self, new: Self, places: ndarray, rows: ndarray) -> bool:
        """Draw the ``new`` words at ``places`` back toward these ``rows``. Tell if any moved."""
        has_less = new.counts[places] < self.counts[rows]
        places, rows = places[has_less], rows[has_less]
        shares = (new.counts[places] / self.counts[rows]).astype(float32)[:, None]
        for trained, last in (new.u, self.u), (new.v, self.v):
            trained[places] = last[rows] + shares * (trained[places] - last[rows])
        return bool(len(places))

    def after(self, new: Self, places: ndarray, rows: ndarray, carried: list[int]) -> "Learned":
        """Return the ``new`` words, followed by those of these that took no part."""
        pairs = zip(new, self, strict=True)
        joined = Learned(*(np.concatenate([trained, last[carried]]) for trained, last in pairs))
        joined.counts[places] = np.maximum(new.counts[places], self.counts[rows])
        return joined


def match_words(vocabulary: dict[str, int], known: dict[str, int]) -> tuple[ndarray, ndarray]:
    """Return the places in the vocabulary of the known words, and their rows in the last fit."""
    rows = np.fromiter(map(known.get, vocabulary, repeat(-1)), int)
    return np.flatnonzero(rows >= 0), rows[rows >= 0]
