"""Counting co-occurrences, weighted by 1 / distance, in integers so that any order gives the same.

The corpus comes in chunks. Within one, a word's occurrences are visited together and added into a
dense row that stays in the cache, which then replaces the word's row of pairs.
"""

from collections.abc import Iterable, Iterator
from functools import cache

import numpy as np
from numpy import int64, ndarray, uint32, uint64

from ...compute._simd import kernel, lowest_bit, prefetch
from ...compute._threads import run_all
from ...distributed import Communicator, Nodes
from ._pairs import SATURATION, Counts, Pairs, join_rows
from ._tokenize import END

UNIT = 32 * 720720  # One count. Every distance up to 16 divides it, and 100 fit 32 bits.
_SMALLEST_CHUNK = 1 << 21
# Marks a token that is here only as its neighbours' context; another block counts its own row.
_BORROWED = 1 << 30


def count_pairs(
    blocks: Iterable[ndarray],
    n_words: int,
    window: int,
    nodes: Nodes,
    holders: Communicator,
    threads: int,
) -> Counts:
    """Return the counts of this rank's nodes, from the tokens of all holders."""
    shares = np.round(UNIT / np.arange(1, window + 1)).astype(uint64)
    counts = {
        node: Pairs(
            np.zeros(len(range(node, n_words, nodes.count)) + 1, int64), *np.empty((2, 0), uint32)
        )
        for node in nodes.own
    }
    sums = {node: np.zeros(len(own.bounds) - 1, uint64) for node, own in counts.items()}

    def add(held: list[ndarray]) -> None:
        def add_to(node: int) -> None:
            rows = slice(node, n_words, nodes.count)
            counts[node] = _add_chunk(counts[node], sums[node], chunk, rows, shares)

        chunk = np.concatenate(held)
        held.clear()
        run_all(add_to, nodes.own, threads)

    held: list[ndarray] = []
    for block in _from_all(_self_contained(blocks, window), holders):
        held.append(block)
        # Every chunk rewrites all pairs, so chunks grow with them.
        n_pairs = sum(len(own.contexts) for own in counts.values())
        if sum(map(len, held)) >= min(max(_SMALLEST_CHUNK, 2 * n_pairs), _BORROWED):
            add(held)
    if held:
        add(held)

    @cache
    def pool() -> tuple[ndarray, ndarray]:
        totals = join_rows([own / UNIT for own in sums.values()], nodes, np.empty(n_words))
        return totals, totals

    return Counts(list(counts.values()), UNIT, n_words, pool)


def _self_contained(blocks: Iterable[ndarray], window: int) -> Iterator[ndarray]:
    """Lend each block its neighbours' edges and put END round it, so that any may follow it."""
    before = waiting = np.empty(0, np.int32)
    end = np.array([END], np.int32)
    for block in blocks:
        tokens = np.concatenate([waiting, block])
        ready, waiting = tokens[:-window], tokens[-window:]
        yield np.concatenate([end, before | _BORROWED, ready, waiting | _BORROWED, end])
        before = np.concatenate([before, ready[-window:]])[-window:]
    yield np.concatenate([end, before | _BORROWED, waiting, end])


def _from_all(blocks: Iterator[ndarray], holders: Communicator) -> Iterator[ndarray]:
    """Pass shards' tokens round, which are far fewer than the pairs that they make."""
    while len(block := holders.concatenate(next(blocks, np.empty(0, np.int32)))):
        yield block


def _add_chunk(old: Pairs, sums: ndarray, tokens: ndarray, rows: slice, shares: ndarray) -> Pairs:
    """Return the counts of a node's ``rows`` with those of a chunk, which are added to ``sums``."""
    n_words = rows.stop
    own_row = np.full(n_words, len(old.bounds) - 1, uint32)  # One row gathers all other words.
    own_row[rows] = np.arange(len(old.bounds) - 1)
    starts, places = _find_occurrences(tokens, own_row, len(old.bounds) - 1)
    new = Pairs(np.zeros_like(old.bounds), np.empty(0, uint32), np.empty(0, uint32))
    row, growth = 0, n_words + min(4 * len(places), _SMALLEST_CHUNK)
    while row < len(old.bounds) - 1:
        for array in new[1:]:
            array.resize(max(len(array), len(old.values)) + growth, refcheck=False)
        row = _count_rows(row, tokens, starts, places, shares, n_words, old, new, sums)
    for array in new[1:]:
        array.resize(new.bounds[-1], refcheck=False)
    return new


@kernel
def _find_occurrences(tokens: ndarray, own_row: ndarray, n_rows: int) -> tuple[ndarray, ndarray]:
    """Sort the places of a node's words by word."""
    starts = np.zeros(n_rows + 3, int64)
    for token in tokens:
        if 0 <= token < _BORROWED:
            starts[own_row[uint32(token)] + 2] += 1
    for row in range(n_rows):
        starts[row + 2] += starts[row + 1]
    places = np.empty(starts[n_rows + 1] + 1, uint32)
    for place, token in enumerate(tokens):
        if 0 <= token < _BORROWED:
            row = own_row[uint32(token)]
            places[starts[row + 1]] = place
            starts[row + 1] += row < n_rows
    return starts, places


@kernel
def _count_rows(
    first_row: int,
    tokens: ndarray,
    starts: ndarray,
    places: ndarray,
    shares: ndarray,
    n_words: int,
    old: Pairs,
    new: Pairs,
    sums: ndarray,
) -> int:
    """Fill rows of ``new`` while it has room, and return the next row."""
    totals, met = np.zeros(n_words, uint64), np.empty(n_words + 1, uint32)
    # A bit for each context met and, above, a bit for each 64 of those: they sort a row.
    bits, upper_bits = np.zeros(n_words // 64 + 1, uint64), np.zeros(n_words // 4096 + 1, uint64)
    one, six, sixty_three = uint64(1), uint64(6), uint64(63)
    contexts, values = new.contexts, new.values
    for row in range(first_row, len(new.bounds) - 1):
        filled, n_met, added = uint64(new.bounds[row]), uint64(0), uint64(0)
        if len(values) - new.bounds[row] < n_words:
            return row
        for i in range(old.bounds[row], old.bounds[row + 1]):
            totals[old.contexts[i]], met[n_met] = old.values[i], old.contexts[i]
            n_met += one
        for i in range(starts[row], starts[row + 1]):
            ahead = int64(places[min(i + 8, len(places) - 1)])
            prefetch(tokens, ahead - len(shares))
            prefetch(tokens, ahead)
            prefetch(tokens, ahead + len(shares))
            for direction in (-1, 1):
                for distance in range(len(shares)):
                    token = tokens[uint64(places[i] + direction * (distance + 1))]
                    if token == END:
                        break
                    context = uint64(token & (_BORROWED - 1))
                    met[n_met] = context
                    n_met += uint64(totals[context] == 0)
                    totals[context] += shares[distance]
                    added += shares[distance]
        sums[row] += added
        for i in range(n_met):
            context = uint64(met[i])
            bits[context >> six] |= one << (context & sixty_three)
            upper_bits[context >> six >> six] |= one << (context >> six & sixty_three)
        for high in range(len(upper_bits)):
            while upper_bits[high]:
                middle = uint64(high) << six | lowest_bit(upper_bits[high])
                upper_bits[high] &= upper_bits[high] - one
                lowest, bits[middle] = bits[middle], 0
                while lowest:
                    context = middle << six | lowest_bit(lowest)
                    lowest &= lowest - one
                    contexts[filled] = context
                    values[filled] = min(totals[context], uint64(SATURATION * UNIT))
                    totals[context] = 0
                    filled += one
        new.bounds[row + 1] = filled
    return len(new.bounds) - 1
