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
    most = int(1.001 * rate * len(rows)) + 3  # For one word, since no weight exceeds 1.
    drawn, by_block = np.zeros(most, uint32), np.empty(most, uint32)
    starts, out_rows = np.zeros(n_blocks + 2, np.int64), out.rows
    n_groups = filled = 0
    for word in range(len(offsets)):
        n = _draw_row(pairs, word, rate, offsets[word], drawn)
        if n_blocks == 1:
            starts[1] = n
            for i in range(n):
                by_block[i] = rows[drawn[i]]
        else:
            _sort_by_block(drawn[:n], blocks, rows, starts, by_block)
        drawn[: n + 1] = 0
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


@kernel
def _draw_row(pairs: Pairs, word: int, rate: float, offset: float, drawn: ndarray) -> int:
    """Sample systematically, in fixed point: a draw at every whole number along the row.

    ``drawn`` comes as zeros. Each context marks only its first draw, which needs no branch, and
    since contexts ascend, a running maximum fills in its others.
    """
    contexts, weights = pairs.contexts, pairs.values
    position, scale = np.int64(offset * 2.0**24), np.float32(rate * 2.0**24)
    for i in range(uint64(pairs.bounds[word]), uint64(pairs.bounds[word + 1])):
        drawn[uint64(position >> 24)] = contexts[i]
        position += np.int64(weights[i] * scale)
    context = uint32(0)
    for i in range(position >> 24):
        drawn[i] = context = max(context, drawn[i])
    return int(position >> 24)


@kernel
def _sort_by_block(
    drawn: ndarray, blocks: ndarray, rows: ndarray, starts: ndarray, out: ndarray
) -> None:
    """Put the contexts' rows in ``out``, and where each block begins there in ``starts``."""
    starts[:] = 0
    for context in drawn:
        starts[blocks[context] + 2] += 1
    for block in range(2, len(starts)):
        starts[block] += starts[block - 1]
    for context in drawn:
        place = uint64(blocks[context] + 1)
        out[uint64(starts[place])] = rows[context]
        starts[place] += 1


def draw_rivals(
    shares: ndarray, n_batches: int, n_rivals: int, generator: np.random.Generator
) -> ndarray:
    """Give each batch one context from each of ``n_rivals`` equal slices of the ``shares``."""
    slices = _fill_by_shares(shares, n_batches * n_rivals, generator.random())
    return slices.reshape(n_rivals, n_batches).T[generator.permutation(n_batches)]


@kernel
def _fill_by_shares(shares: ndarray, length: int, offset: float) -> ndarray:
    """Repeat each context in proportion to its share, by systematic sampling."""
    out, total, start = np.full(length, len(shares) - 1, uint32), 0.0, 0
    for context, share in enumerate(shares):
        total += share
        stop = int(total * length + offset)
        out[start:stop], start = context, stop
    return out
