"""What a node trains on in one epoch: pairs drawn in proportion to r, and rivals for them."""

from typing import NamedTuple

import numpy as np
from numpy import ndarray, uint32, uint64

from ...compute._simd import kernel
from ..text._pairs import Pairs

WORD, BLOCK, START, STOP = range(4)


class Draws(NamedTuple):
    """Drawn contexts, in groups that have one word and one block of contexts.

    Attributes
    ----------
    groups : ndarray of shape (n_groups, 4)
        WORD, BLOCK, and the START and STOP among the draws; in the order of words.
    rows : ndarray
        Each drawn context's row in its block.
    """

    groups: ndarray
    rows: ndarray


def draw_pairs(
    pairs: Pairs,
    rate: float,
    blocks: ndarray,
    rows: ndarray,
    n_blocks: int,
    group_size: int,
    offsets: ndarray,
) -> Draws:
    """Draw each pair ``rate * r`` times in expectation, given a uniform offset for each word."""
    most = int(1.001 * rate * pairs.values.sum()) + 2 * len(offsets) + 1
    n_groups = min(most, most // group_size + len(offsets) * n_blocks)
    draws = Draws(np.empty((n_groups, 4), np.int64), np.empty(most, uint32))
    n_groups = _draw(pairs, rate, blocks, rows, n_blocks, group_size, offsets, draws)
    return Draws(
        draws.groups[:n_groups], draws.rows[: draws.groups[n_groups - 1, STOP] if n_groups else 0]
    )


@kernel
def _draw(
    pairs: Pairs,
    rate: float,
    blocks: ndarray,
    rows: ndarray,
    n_blocks: int,
    group_size: int,
    offsets: ndarray,
    out: Draws,
) -> int:
    drawn, by_block = np.empty(len(out.rows), uint32), np.empty(len(out.rows), uint32)
    starts, one = np.empty(n_blocks + 2, np.int64), uint64(1)
    contexts, weights, out_rows = pairs.contexts, pairs.values, out.rows
    n_groups = filled = 0
    for word in range(len(offsets)):
        # Systematic sampling, in fixed point: a draw at every whole number along the row.
        position, n = np.int64(offsets[word] * 2.0**24), uint64(0)
        for i in range(uint64(pairs.bounds[word]), uint64(pairs.bounds[word + 1])):
            drawn[n] = contexts[i]
            position += np.int64(weights[i] * np.float32(rate * 2.0**24))
            reached = uint64(position >> 24)
            while n + one < reached:
                n += one
                drawn[n] = contexts[i]
            n = reached
        starts[:] = 0
        for i in range(n):
            starts[blocks[drawn[i]] + 2] += 1
        for block in range(n_blocks):
            starts[block + 2] += starts[block + 1]
        for i in range(n):
            block = blocks[drawn[i]]
            by_block[starts[block + 1]] = rows[drawn[i]]
            starts[block + 1] += 1
        # Dealt like cards, so that every group has frequent and rare contexts.
        for block in range(n_blocks):
            hands = (starts[block + 1] - starts[block] + group_size - 1) // group_size
            for hand in range(hands):
                group = out.groups[n_groups]
                group[WORD], group[BLOCK], group[START] = word, block, filled
                for i in range(starts[block] + hand, starts[block + 1], hands):
                    out_rows[uint64(filled)] = by_block[uint64(i)]
                    filled += 1
                group[STOP] = filled
                n_groups += 1
    return n_groups


def draw_rivals(
    shares: ndarray, n_batches: int, n_rivals: int, generator: np.random.Generator
) -> ndarray:
    """Give each batch one context from each of ``n_rivals`` equal slices of the ``shares``."""
    ends = np.cumsum(shares) * (n_batches * n_rivals) + generator.random()
    ends = np.minimum(ends.astype(np.int64), n_batches * n_rivals)
    ends[-1] = n_batches * n_rivals
    slices = np.repeat(np.arange(len(shares), dtype=uint32), np.diff(ends, prepend=0))
    return slices.reshape(n_rivals, n_batches).T[generator.permutation(n_batches)]
