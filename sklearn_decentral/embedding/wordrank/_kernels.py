"""One node's AdaGrad steps on one block of contexts.

A batch of groups shares its rivals c', so their scores and gradients are matrix products. Within a
group, the sums over the rivals that each context has not beaten come from a histogram.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy import float32, ndarray, uint32, uint64

from ...compute._simd import broadcast, inlined, kernel, prefetch, sum_lanes, summing_kernel
from ._draws import START, STOP, WORD
from ._objective import Objective, slope
from ._rows import (
    ENERGY,
    LANES,
    WIDTH_STEP,
    aligned,
    count_pieces,
    gather,
    multiply,
    piece,
    put,
    square,
    transpose,
)

_LARGEST_GROUP = 128
_MASS, _MOMENT, _PRESSURE = range(3)  # A histogram's columns.
_COPIES = 2  # Of the histogram, so that rivals in one bin need not wait for each other.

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
    batch_size: int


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
    u, u_gradient = aligned(step.batch_size, width), aligned(step.batch_size, width)
    v, v_gradient = aligned(n_rivals, width), aligned(n_rivals, width)
    u_transposed, by_rival = aligned(width, step.batch_size), aligned(n_rivals, step.batch_size)
    scores, pulled = aligned(step.batch_size, n_rivals), aligned(step.batch_size, width)
    free = aligned(1, width)
    free[0, :d] = 1  # A word's bias coordinate is fixed, and a context's has no ridge.
    importance, own = np.empty(n_rivals, float32), np.empty((2, _LARGEST_GROUP + 3), float32)
    bins, histogram = np.empty(n_rivals + _LARGEST_GROUP, uint32), aligned(step.n_bins, 4 * _COPIES)
    for batch in range(len(rivals.rows)):
        first = batch * step.batch_size
        n_groups = min(step.batch_size, len(groups) - first)
        gather(words, groups[first : first + n_groups, WORD], u)
        gather(contexts, rivals.rows[batch], v)
        for k, row in enumerate(rivals.rows[batch]):
            importance[k] = rivals.importance[row]
        transpose(u, u_transposed)
        multiply(v[:, : d + 1], u_transposed, by_rival, n_groups)
        transpose(by_rival, scores)
        for g in range(n_groups):
            start, stop = groups[first + g, START], groups[first + g, STOP]
            following = groups[min(first + g + 1, len(groups) - 1)]
            rows, next_rows = drawn[start:stop], drawn[following[START] : following[STOP]]
            margins = rivals.margins[(first + g) * 97 % (len(rivals.margins) - n_rivals) :]
            _score(u, g, contexts, rows, own, step)
            ours, ranks = own[0, : len(rows)], exact_ranks[start:stop]
            _compare(ours, scores[g], margins, importance, ranks, bins, histogram, objective, step)
            _pull(u, g, contexts, rows, own, next_rows, free, pulled, step)

        multiply(scores[:n_groups, :n_rivals], v, u_gradient, d + 1)
        multiply(scores[:n_groups, :n_rivals].T, u, v_gradient, d + 1)
        for g in range(n_groups):
            ridge = step.ridge * (groups[first + g, STOP] - groups[first + g, START])
            for j in range(count_pieces(d + 1)):
                gradient = piece(u_gradient, g, j) + piece(pulled, g, j) + piece(u, g, j) * ridge
                put(u_gradient, g, j, gradient * piece(free, 0, j))
            _descend(words, groups[first + g, WORD], u_gradient, g, _WORD_SHARE, step)
        for k, row in enumerate(rivals.rows[batch]):
            _descend(contexts, row, v_gradient, k, _RIVAL_SHARE, step)


@kernel
def _score(u: ndarray, g: int, contexts: ndarray, rows: ndarray, own: ndarray, step: Step) -> None:
    """Put a word's scores of its contexts in ``own[0]``. Four sums at once hide their latency."""
    for i in range(0, len(rows), 4):
        r0, r1, r2, r3 = _four(rows, i)
        s0 = s1 = s2 = s3 = broadcast(0, u, LANES)
        for j in range(count_pieces(step.n_components + 1)):
            word = piece(u, g, j)
            s0 += word * piece(contexts, r0, j)
            s1 += word * piece(contexts, r1, j)
            s2 += word * piece(contexts, r2, j)
            s3 += word * piece(contexts, r3, j)
        for offset, total in enumerate((s0, s1, s2, s3)):
            own[0, uint64(i + offset)] = sum_lanes(total)


@summing_kernel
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
    n_rivals, top = len(theirs), float32(len(histogram) - 1)
    lowest = highest = own[0]
    for i in range(len(own)):
        lowest, highest = min(lowest, own[i]), max(highest, own[i])
    density = (top - float32(1)) / (highest - lowest + float32(1e-6))
    for k in range(n_rivals):
        theirs[k] += margins[k] - lowest
        bins[k] = _bin(theirs[k] * density + float32(1), top)
    own_bins = bins[n_rivals:]
    for i in range(len(own)):
        own[i] -= lowest
        own_bins[i] = _bin(own[i] * density + float32(1.5), top)
    _sum_from_above(theirs, importance, bins, histogram)
    for i in range(len(own)):
        b = own_bins[i]
        if len(exact_ranks):
            rank = exact_ranks[i]
        else:  # The block's rivals include the context itself, in expectation once for each block.
            rank = histogram[b, _MOMENT] - own[i] * histogram[b, _MASS] - step.n_blocks
            rank = max(rank, _LEAST_LOSS * histogram[b, _MASS])
        weight = float32(step.gain * slope(objective, rank))
        own[i] = weight * histogram[b, _MASS]
        histogram[b, _PRESSURE] += weight
    below = float32(0)
    for b in range(len(histogram)):
        below += histogram[b, _PRESSURE]
        histogram[b, _PRESSURE] = below
    for k in range(n_rivals):
        theirs[k] = importance[k] * histogram[bins[k], _PRESSURE]


@inlined
def _sum_from_above(
    scores: ndarray, importance: ndarray, bins: ndarray, histogram: ndarray
) -> None:
    """Give each bin the mass and moment of the rivals in it or higher."""
    histogram[:] = 0
    for k in range(len(scores)):
        b, copy, weighted = bins[k], 4 * (k % _COPIES), importance[k] * scores[k]
        histogram[b, uint64(copy + _MASS)] += importance[k]
        histogram[b, uint64(copy + _MOMENT)] += weighted
    mass = moment = float32(0)
    for above in range(len(histogram) - 1, 0, -1):
        row = uint64(above)
        for copy in range(0, 4 * _COPIES, 4):
            mass += histogram[row, copy + _MASS]
            moment += histogram[row, copy + _MOMENT]
        histogram[row, _MASS], histogram[row, _MOMENT] = mass, moment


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
    n_pieces = count_pieces(step.n_components + 1)
    power = square(u, g, n_pieces) / float32(step.n_components + 1)
    for i in range(len(rows)):
        sizes[i] = contexts[rows[i], ENERGY] + forces[i] * forces[i] * power
        contexts[rows[i], ENERGY] = sizes[i]
    for i in range(len(rows)):
        sizes[i] = float32(step.size) / np.sqrt(sizes[i])
    pulled[g] = forces[len(rows) :] = sizes[len(rows) :] = 0  # What fills up a four does nothing.
    ridge = float32(-step.ridge)
    for i in range(0, len(rows), 4):
        for ahead in _four(following, min(i, len(following) - 1)):
            for line in range(0, width, WIDTH_STEP):
                prefetch(contexts, ahead * width + line)
        r0, r1, r2, r3 = _four(rows, i)
        f0, f1, f2, f3 = forces[i], forces[i + 1], forces[i + 2], forces[i + 3]
        s0, s1, s2, s3 = sizes[i], sizes[i + 1], sizes[i + 2], sizes[i + 3]
        for j in range(n_pieces):
            word, shrink = piece(u, g, j), piece(free, 0, j) * ridge
            pull = piece(pulled, g, j)
            pull += _move(contexts, r0, j, word, shrink, f0, s0)
            pull += _move(contexts, r1, j, word, shrink, f1, s1)
            pull += _move(contexts, r2, j, word, shrink, f2, s2)
            pull += _move(contexts, r3, j, word, shrink, f3, s3)
            put(pulled, g, j, pull)


@inlined
def _move(
    contexts: ndarray, row: int, j: int, word: ndarray, shrink: ndarray, force: float, size: float
) -> ndarray:
    """Step a piece of a context, and return its part in the word's gradient."""
    old = piece(contexts, row, j)
    put(contexts, row, j, old + (word * force + old * shrink) * size)
    return old * -force


@inlined
def _four(rows: ndarray, i: int) -> tuple[Any, ...]:
    """Return four rows from the ith on, with the last one for any beyond the end."""
    last = len(rows) - 1
    second, third, fourth = min(i + 1, last), min(i + 2, last), min(i + 3, last)
    return rows[uint64(i)], rows[uint64(second)], rows[uint64(third)], rows[uint64(fourth)]


@inlined
def _descend(rows: ndarray, row: int, gradients: ndarray, k: int, share: float, step: Step) -> None:
    n_pieces = count_pieces(step.n_components + 1)
    added = float32(share / step.n_components) * square(gradients, k, n_pieces)
    energy = rows[row, ENERGY] + added
    size = float32(-step.size) / np.sqrt(energy)
    for j in range(n_pieces):
        put(rows, row, j, piece(rows, row, j) + piece(gradients, k, j) * size)
    rows[row, ENERGY] = energy
