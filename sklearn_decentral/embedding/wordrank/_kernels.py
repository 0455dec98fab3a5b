"""One node's AdaGrad steps on one block of contexts.

A batch of groups shares its rivals c', so their scores and gradients are matrix products. Within a
group, the sums over the rivals that each context has not beaten come from a histogram.

A row holds a vector, then its bias, then zeros, and last its energy: AdaGrad's sum of squares.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy import float32, ndarray, uint32, uint64

from ...compute._simd import (
    HAS_AVX512,
    broadcast,
    inlined,
    kernel,
    load,
    make_lanes,
    prefetch,
    store,
    sum_lanes,
)
from ._draws import START, STOP, WORD
from ._objective import Objective, slope

BATCH_SIZE = 32  # Groups.
GROUP_SIZE = 128  # Contexts, at most.
ENERGY = -1
WIDTH_STEP = 16  # Rows and the number of rivals are multiples of it.
_LANES = make_lanes(16 if HAS_AVX512 else 8)

# The shares of a squared gradient that count as energy, for a word and for a rival.
_WORD_SHARE, _RIVAL_SHARE = 0.6, 0.3
# A sampled rank is at least this share of its number of rivals, which bounds the force on a pair.
_LEAST_LOSS = 0.25


class Step(NamedTuple):
    """The numbers that hold for all steps on a block. ``gain`` scales the objective."""

    size: float
    gain: float
    ridge: float
    n_components: int
    n_blocks: int
    n_bins: int


class Rivals(NamedTuple):
    """The sampled c'.

    Attributes
    ----------
    rows : ndarray of shape (n_batches, n_rivals)
    importance : ndarray
        How many contexts each row of the block stands for when it is sampled.
    margins : ndarray
        The loss's margins, in random order; more than ``n_rivals``.
    """

    rows: ndarray
    importance: ndarray
    margins: ndarray


@kernel
def train_block(
    words: ndarray,
    contexts: ndarray,
    groups: ndarray,
    drawn: ndarray,
    exact_ranks: ndarray,
    rivals: Rivals,
    objective: Objective,
    step: Step,
) -> None:
    """Step through the groups in order. Without ``exact_ranks``, the rivals estimate them."""
    width, n_rivals, d = words.shape[1], rivals.rows.shape[1], step.n_components
    u, u_gradient = _aligned(BATCH_SIZE, width), _aligned(BATCH_SIZE, width)
    v, v_gradient = _aligned(n_rivals, width), _aligned(n_rivals, width)
    v_transposed, scores = _aligned(width, n_rivals), _aligned(BATCH_SIZE, n_rivals)
    pulled, free = _aligned(BATCH_SIZE, width), _aligned(1, width)
    free[0, :d] = 1  # A word's bias coordinate is fixed, and a context's has no ridge.
    importance, own = np.empty(n_rivals, float32), np.empty((2, GROUP_SIZE), float32)
    bins, histogram = np.empty(n_rivals, uint32), np.empty((step.n_bins, 3), float32)
    for batch in range(len(rivals.rows)):
        first = batch * BATCH_SIZE
        n_groups = min(BATCH_SIZE, len(groups) - first)
        n_rows = (n_groups + 7) // 8 * 8
        for k, row in enumerate(rivals.rows[batch]):
            _copy_row(contexts, row, v, k)
            importance[k], v[k, ENERGY] = rivals.importance[row], 0
        for k in range(0, n_rivals, 8):
            for j in range(d + 1):
                for i in range(8):
                    v_transposed[j, uint64(k + i)] = v[uint64(k + i), j]
        for g in range(n_groups):
            _copy_row(words, groups[first + g, WORD], u, g)
            u[g, ENERGY] = 0
        _multiply(u, width, 1, v_transposed, d + 1, scores, n_rows)
        for g in range(n_groups):
            start, stop = groups[first + g, START], groups[first + g, STOP]
            following = groups[min(first + g + 1, len(groups) - 1)]
            rows = drawn[start:stop]
            margins = rivals.margins[(first + g) * 97 % (len(rivals.margins) - n_rivals) :]
            for i in range(len(rows)):
                own[0, i] = _dot(u, g, contexts, rows[i])
            ours, ranks = own[0, : len(rows)], exact_ranks[start:stop]
            _compare(ours, scores[g], margins, importance, ranks, bins, histogram, objective, step)
            next_rows = drawn[following[START] : following[STOP]]
            _pull(u, g, contexts, rows, own, next_rows, free, pulled, step)

        _multiply(scores, n_rivals, 1, v, n_rivals, u_gradient, n_rows)
        _multiply(scores, 1, n_rivals, u, n_groups, v_gradient, n_rivals)
        for g in range(n_groups):
            ridge = step.ridge * (groups[first + g, STOP] - groups[first + g, START])
            for j in range(width // len(_LANES)):
                gradient = _piece(u_gradient, g, j) + _piece(pulled, g, j) + _piece(u, g, j) * ridge
                _put(u_gradient, g, j, gradient * _piece(free, 0, j))
            _descend(words, groups[first + g, WORD], u_gradient, g, _WORD_SHARE, step)
        for k, row in enumerate(rivals.rows[batch]):
            _descend(contexts, row, v_gradient, k, _RIVAL_SHARE, step)


@kernel
def _compare(
    own: ndarray,
    theirs: ndarray,
    margins: ndarray,
    importance: ndarray,
    exact_ranks: ndarray,
    bins: ndarray,
    histogram: ndarray,
    objective: Objective,
    step: Step,
) -> None:
    """Replace the scores of a group's contexts and rivals by the size of the force on each."""
    mass, moment, pressure = 0, 1, 2
    n_rivals, top = len(theirs), float32(len(histogram) - 1)
    lowest = highest = own[0]
    for i in range(len(own)):
        lowest, highest = min(lowest, own[i]), max(highest, own[i])
    density = (top - float32(1)) / (highest - lowest + float32(1e-6))
    for k in range(n_rivals):
        theirs[k] += margins[k] - lowest
        bins[k] = _bin(theirs[k] * density + float32(1), top)
    histogram[:] = 0
    for k in range(n_rivals):
        histogram[bins[k], mass] += importance[k]
        histogram[bins[k], moment] += importance[k] * theirs[k]
    for b in range(len(histogram) - 1, 1, -1):
        histogram[uint64(b - 1), mass] += histogram[uint64(b), mass]
        histogram[uint64(b - 1), moment] += histogram[uint64(b), moment]
    for i in range(len(own)):
        score = own[i] - lowest
        b = _bin(score * density + float32(1.5), top)
        if len(exact_ranks):
            rank = exact_ranks[i]
        else:  # The block's rivals include the context itself, in expectation once for each block.
            rank = histogram[b, moment] - score * histogram[b, mass] - step.n_blocks
            rank = max(rank, _LEAST_LOSS * histogram[b, mass])
        weight = float32(step.gain * slope(objective, rank))
        own[i] = weight * histogram[b, mass]
        histogram[b, pressure] += weight
    for b in range(1, len(histogram)):
        histogram[uint64(b), pressure] += histogram[uint64(b - 1), pressure]
    for k in range(n_rivals):
        theirs[k] = importance[k] * histogram[bins[k], pressure]


@inlined
def _bin(position: float32, top: float32) -> Any:
    """Clamp in a way that also sends NaN, from a step size that diverges, to a real bin."""
    position = position if position > float32(0) else float32(0)
    return uint32(np.int32(position if position < top else top))


@kernel
def _pull(
    u: ndarray,
    g: int,
    contexts: ndarray,
    rows: ndarray,
    own: ndarray,
    following: ndarray,
    free: ndarray,
    pulled: ndarray,
    step: Step,
) -> None:
    """Move a group's contexts toward its word, and gather their pull on the word."""
    width, forces, sizes = u.shape[1], own[0], own[1]
    power = _dot(u, g, u, g) / float32(step.n_components + 1)
    for i in range(len(rows)):
        contexts[rows[i], ENERGY] += forces[i] * forces[i] * power
        sizes[i] = contexts[rows[i], ENERGY]
    for i in range(len(rows)):
        sizes[i] = float32(step.size) / np.sqrt(sizes[i])
    pulled[g] = 0
    for i in range(len(rows)):
        ahead = following[min(i, len(following) - 1)] * width
        force, toward, shrink = -forces[i], sizes[i] * forces[i], sizes[i] * float32(-step.ridge)
        row = rows[i]
        for j in range(width // len(_LANES)):
            prefetch(contexts, ahead + j * len(_LANES))
            old = _piece(contexts, row, j)
            _put(pulled, g, j, _piece(pulled, g, j) + old * force)
            _put(
                contexts, row, j, old + _piece(u, g, j) * toward + old * _piece(free, 0, j) * shrink
            )


@inlined
def _descend(rows: ndarray, row: int, gradients: ndarray, k: int, share: float, step: Step) -> None:
    energy = rows[row, ENERGY] + float32(share / step.n_components) * _dot(
        gradients, k, gradients, k
    )
    size = float32(-step.size) / np.sqrt(energy)
    for j in range(rows.shape[1] // len(_LANES)):
        _put(rows, row, j, _piece(rows, row, j) + _piece(gradients, k, j) * size)
    rows[row, ENERGY] = energy


@kernel
def _multiply(
    left: ndarray, down: int, across: int, right: ndarray, depth: int, out: ndarray, n_rows: int
) -> None:
    """Fill rows of ``out``, eight at a time, with ``left @ right``; ``left`` has these strides."""
    flat, s = left.reshape(-1), uint64(down)
    for i in range(0, n_rows, 8):
        for j in range(right.shape[1] // len(_LANES)):
            s0 = s1 = s2 = s3 = s4 = s5 = s6 = s7 = broadcast(0, out, _LANES)
            for k in range(depth):
                piece, at = _piece(right, k, j), uint64(i * down + k * across)
                s0 += piece * flat[at]
                s1 += piece * flat[at + s]
                s2 += piece * flat[at + s * uint64(2)]
                s3 += piece * flat[at + s * uint64(3)]
                s4 += piece * flat[at + s * uint64(4)]
                s5 += piece * flat[at + s * uint64(5)]
                s6 += piece * flat[at + s * uint64(6)]
                s7 += piece * flat[at + s * uint64(7)]
            for offset, total in enumerate((s0, s1, s2, s3, s4, s5, s6, s7)):
                _put(out, i + offset, j, total)


@kernel
def _aligned(n_rows: int, width: int) -> ndarray:
    raw = np.zeros(n_rows * width + 16, float32)
    start = (64 - np.int64(raw.ctypes.data) % 64) // 4
    return raw[start : start + n_rows * width].reshape(n_rows, width)


@inlined
def _piece(matrix: ndarray, row: int, j: int) -> ndarray:
    return load(matrix, np.int64(row) * (matrix.shape[1] // len(_LANES)) + j, _LANES)


@inlined
def _put(matrix: ndarray, row: int, j: int, piece: ndarray) -> None:
    store(matrix, np.int64(row) * (matrix.shape[1] // len(_LANES)) + j, piece)


@inlined
def _copy_row(source: ndarray, i: int, target: ndarray, k: int) -> None:
    for j in range(source.shape[1] // len(_LANES)):
        _put(target, k, j, _piece(source, i, j))


@inlined
def _dot(left: ndarray, i: int, right: ndarray, k: int) -> float:
    total = broadcast(0, left, _LANES)
    for j in range(left.shape[1] // len(_LANES)):
        total += _piece(left, i, j) * _piece(right, k, j)
    return sum_lanes(total)
