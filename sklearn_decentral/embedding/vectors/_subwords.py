"""Vectors for any spelling, from the character n-grams that it shares with known words.

A word's direction is taken as a sum over its n-grams plus a part of its own, and the n-grams'
vectors come from ridge regression. It is solved in its dual form, for one row of weights a word:
an n-gram's vector is a sum over the words that have it, so no table of n-grams is ever held.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy import float32, ndarray
from scipy.sparse import csr_array

from ...compute._simd import inlined, kernel
from ...compute._threads import run_on_rows
from ._ngrams import LONGEST, SHORTEST, count_ngrams
from ._search import lengths, to_unit

_BUCKETS_A_WORD, _FEWEST_BUCKETS = 32, 1 << 18
_RIDGE = 0.5
_RARITY_POWER = 0.3  # An n-gram that many words have says less about each.
_OWN_SHARE = 0.3  # Of what its n-grams do not explain, this much stays in a known word's vector.
_N_STEPS = 8
_WHOLE_HASH = 1 << 32
_WORDS_AT_ONCE = 4096


class Ngrams(NamedTuple):
    """For each bucket of n-grams, the words that have it and its value in each; and its rarity.

    Unrelated n-grams share a bucket, so ``hashes`` lists the known ones whole, in order.
    """

    bounds: ndarray
    words: ndarray
    values: ndarray
    rarities: ndarray
    hashes: ndarray


def fit_subwords(
    words: Sequence[str], vectors: ndarray, n_threads: int
) -> tuple[Ngrams, ndarray, ndarray]:
    """Return the n-grams, the dual weights, and the vectors moved toward what those predict."""
    matrix = count_ngrams(words, max(_FEWEST_BUCKETS, _BUCKETS_A_WORD * len(words))).tocsc()
    matrix.sum_duplicates()
    matrix.data /= np.sqrt(matrix.sum(axis=1))[matrix.indices]  # Rows get about length 1.
    rarities = np.maximum(np.diff(matrix.indptr), 1).astype(float32) ** -_RARITY_POWER
    hashes = np.unique(count_ngrams(words, _WHOLE_HASH).indices.astype("u4"))
    members = matrix.indptr.astype(int), matrix.indices.astype("u4"), matrix.data
    ngrams = Ngrams(*members, rarities, hashes)
    diagonal = (matrix.power(2) @ rarities + float32(_RIDGE))[:, None]
    sizes, units = lengths(vectors), to_unit(vectors)

    def solve(columns: slice) -> ndarray:
        return _conjugate_gradients(partial(_relate, ngrams), diagonal, units[:, columns].copy())

    d = vectors.shape[1]
    weights = np.hstack(run_on_rows(solve, d, d * matrix.nnz, n_threads))
    moved = (1 - _OWN_SHARE) * _relate(ngrams, weights) + _OWN_SHARE * units
    return ngrams, weights * sizes.mean(), to_unit(moved) * sizes[:, None]


def compose(words: Sequence[str], ngrams: Ngrams, weights: ndarray) -> ndarray:
    """Return each word's vector from its n-grams alone; zeros if no known word has any of them."""
    vectors = np.empty((len(words), weights.shape[1]), float32)
    for first in range(0, len(words), _WORDS_AT_ONCE):
        part = slice(first, first + _WORDS_AT_ONCE)
        counts = count_ngrams(words[part], len(ngrams.rarities))
        buckets, places = np.unique(counts.indices, return_inverse=True)
        used = csr_array((counts.data, places, counts.indptr), (counts.shape[0], len(buckets)))
        sizes = np.sqrt(np.maximum(np.diff(counts.indptr), 1))[:, None]
        vectors[part] = used @ _ngram_vectors(ngrams, buckets.astype(int), weights) / sizes
        vectors[part][count_known_ngrams(words[part], ngrams) == 0] = 0
    return vectors


def count_known_ngrams(words: Sequence[str], ngrams: Ngrams) -> ndarray:
    """Return how many of each word's n-grams some known word has."""
    counts = count_ngrams(words, _WHOLE_HASH)
    own = counts.indices.astype("u4")
    counts.data *= np.searchsorted(ngrams.hashes, own) < np.searchsorted(
        ngrams.hashes, own, "right"
    )
    return counts.sum(axis=1)


def to_fasttext(words: list[str], vectors: ndarray, ngrams: Ngrams, weights: ndarray) -> Any:
    """Return gensim's ``FastTextKeyedVectors``, which take a mean over n-grams where we scale."""
    from gensim.models.fasttext import FastTextKeyedVectors

    n_buckets = len(ngrams.rarities)
    exported = FastTextKeyedVectors(vectors.shape[1], SHORTEST, LONGEST, n_buckets)
    exported.add_vectors(words, vectors)
    counts = count_ngrams(words, n_buckets)
    sizes = np.diff(counts.indptr).astype(float32)[:, None]
    table = _ngram_vectors(ngrams, np.arange(n_buckets), weights * np.sqrt(sizes.mean()))
    # When it loads a saved model, gensim makes the known words' vectors anew from these two.
    exported.vectors_ngrams, exported.vectors_vocab = table, (sizes + 1) * vectors - counts @ table
    return exported


def _conjugate_gradients(
    multiply: Callable[[ndarray], ndarray], diagonal: ndarray, residual: ndarray
) -> ndarray:
    """Solve ``multiply(x) + ridge * x = residual`` for each column by itself."""
    solution, direction = np.zeros_like(residual), residual / diagonal
    size = _column_products(residual, direction)
    for _ in range(_N_STEPS):
        image = multiply(direction) + float32(_RIDGE) * direction
        step = size / _column_products(direction, image)
        solution += step * direction
        residual -= step * image
        scaled, last_size = residual / diagonal, size
        size = _column_products(residual, scaled)
        direction = scaled + size / last_size * direction
    return solution


@kernel
def _column_products(left: ndarray, right: ndarray) -> ndarray:
    """Sum in the order of the rows, however many columns a thread has. No sum is quite 0."""
    totals = np.full(left.shape[1], 1e-30)
    for i in range(len(left)):
        for j in range(left.shape[1]):
            totals[j] += left[i, j] * right[i, j]
    return totals.astype(float32)


@kernel
def _relate(ngrams: Ngrams, weights: ndarray) -> ndarray:
    """Return what the weights predict for the known words, one n-gram at a time."""
    out, vector = np.zeros_like(weights), np.empty(weights.shape[1], float32)
    for bucket in range(len(ngrams.rarities)):
        if ngrams.bounds[bucket] < ngrams.bounds[bucket + 1]:
            vector[:] = 0
            _add_ngram(ngrams, bucket, weights, vector)
        for i in range(ngrams.bounds[bucket], ngrams.bounds[bucket + 1]):
            word, value = ngrams.words[i], ngrams.values[i]
            for j in range(len(vector)):
                out[word, j] += value * vector[j]
    return out


@kernel
def _ngram_vectors(ngrams: Ngrams, buckets: ndarray, weights: ndarray) -> ndarray:
    out = np.zeros((len(buckets), weights.shape[1]), float32)
    for row, bucket in enumerate(buckets):
        _add_ngram(ngrams, bucket, weights, out[row])
    return out


@inlined
def _add_ngram(ngrams: Ngrams, bucket: int, weights: ndarray, vector: ndarray) -> None:
    for i in range(ngrams.bounds[bucket], ngrams.bounds[bucket + 1]):
        word, value = ngrams.words[i], ngrams.values[i] * ngrams.rarities[bucket]
        for j in range(len(vector)):
            vector[j] += value * weights[word, j]
