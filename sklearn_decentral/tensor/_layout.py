"""The order in which a sparse tensor keeps its nonzeros, so that kernels need no copy of them.

Nonzeros are sorted by the longest mode, the *root*. Within a row of the root, those that also
share their index in the shortest mode are adjacent and form a *fiber*. In long rows fibers of equal
length are adjacent too, which lets the CPU predict where each ends. The other modes are *leaves*.
"""

from collections.abc import Sequence

import numpy as np
from numpy import ndarray

from ..compute._simd import inlined, kernel

_CHUNK = 1 << 15  # Nonzeros handled at once, which keeps temporaries small and in cache.
_LONGEST_PREDICTED_FIBER = 15
SHORT_ROW = np.uint64(128)  # With fewer nonzeros, mispredicted branches outweigh the shared work.


def order_modes(shape: Sequence[int]) -> list[int]:
    """List the root mode, the fiber mode and then the leaves."""
    root, *others = sorted(range(len(shape)), key=lambda mode: -shape[mode])
    return [root, *reversed(others)]


def split_rows(root_indices: ndarray, n_parts: int, rows: slice) -> ndarray:
    """Find the ``n_parts + 1`` bounds that cut ``rows`` into parts with about equal nonzeros."""
    if len(root_indices) == 0:
        return np.array([rows.start] + [rows.stop] * n_parts)
    cuts = root_indices[len(root_indices) * np.arange(1, n_parts) // n_parts]
    return np.array([rows.start, *cuts, rows.stop], np.int64)


def arrange(
    coords: ndarray, values: ndarray, shape: Sequence[int], modes: list[int] | None = None
) -> tuple[ndarray, ndarray]:
    """Copy nonzeros into this order, or sort by other ``modes``. Repeated coordinates add up."""
    modes = modes or order_modes(shape)
    coords, order = _sort(coords, shape, modes)
    summed = np.empty(len(values), np.float32 if values.dtype == np.float32 else np.float64)
    for chunk in _chunks(len(values)):
        summed[chunk] = values[order[chunk]]
    del order
    nnz = _add_repeats(coords, summed)
    if len(shape) > 2:
        _group_fibers(coords, summed, nnz, *modes[:2])
    if 2 * nnz < len(values):  # Mostly repeats: release the unused tail.
        return coords[:, :nnz].copy(), summed[:nnz].copy()
    return coords[:, :nnz], summed[:nnz]


def _chunks(length: int) -> list[slice]:
    return [slice(start, start + _CHUNK) for start in range(0, length, _CHUNK)]


def _sort(coords: ndarray, shape: Sequence[int], modes: list[int]) -> tuple[ndarray, ndarray]:
    """Return the sorted coordinates, and the position that each had.

    NumPy sorts 64-bit integers many times faster than it runs ``lexsort``, so as many modes as fit
    are packed above the position. Modes that do not fit take another pass.
    """
    nnz = coords.shape[1]
    bits = [max(length - 1, 1).bit_length() for length in shape]
    waiting, order = list(modes), None
    while waiting:
        packed, shifts, n_bits = np.arange(nnz, dtype=np.int64), {}, nnz.bit_length()
        while waiting and n_bits + bits[waiting[-1]] < 64:
            mode = waiting.pop()
            shifts[mode], n_bits = n_bits, n_bits + bits[mode]
            for chunk in _chunks(nnz):
                indices = coords[mode][chunk if order is None else order[chunk]]
                packed[chunk] |= indices.astype(np.int64, copy=False) << shifts[mode]
        if shifts:
            packed.sort()
        else:  # A mode so long that it leaves no room for the position.
            indices = coords[waiting.pop()]
            packed = np.argsort(indices if order is None else indices[order], kind="stable")
        if not waiting:  # Unpacking the last pass's modes is faster than gathering them.
            result = np.empty(coords.shape, np.int32 if max(shape) < 2**31 else np.int64)
            for mode, shift in shifts.items():
                np.right_shift(packed, shift, out=result[mode], casting="unsafe")
                result[mode] &= 2 ** bits[mode] - 1
        packed &= 2 ** nnz.bit_length() - 1
        for chunk in _chunks(0 if order is None else nnz):
            packed[chunk] = order[packed[chunk]]  # type: ignore[index]
        order = packed
    for mode in set(range(len(shape))) - shifts.keys():
        result[mode] = coords[mode][packed]
    return result, packed


@kernel
def _add_repeats(coords: ndarray, values: ndarray) -> int:
    """Merge neighbours with the same coordinate, in place. Return how many entries are left."""
    n_kept, total = min(1, len(values)), 0.0  # The total is float64, whatever the values are.
    total += values[0] if n_kept else 0
    for n in range(1, len(values)):
        differs = False
        for mode in range(len(coords)):
            differs |= coords[mode, n] != coords[mode, n_kept - 1]
            coords[mode, n_kept] = coords[mode, n]
        total = np.float64(values[n]) if differs else total + values[n]
        n_kept += differs
        values[n_kept - 1] = total
    return n_kept


@kernel
def _group_fibers(coords: ndarray, values: ndarray, nnz: int, root: int, fiber: int) -> None:
    """Counting-sort each row's fibers by length, in place; a long row goes in several pieces."""
    lengths, places = np.empty(_CHUNK, np.uint32), np.empty(_CHUNK, np.uint32)
    next_place = np.empty(_LONGEST_PREDICTED_FIBER + 1, np.uint32)
    spare_indices, spare_values = np.empty(_CHUNK, coords.dtype), np.empty(_CHUNK, values.dtype)
    start = 0
    while start < nnz:
        size, limit = 1, min(_CHUNK, nnz - start)
        while size < limit and coords[root, start + size] == coords[root, start]:
            size += 1
        if size < SHORT_ROW:
            start += size
            continue
        fibers = coords[fiber, start : start + size]
        # Count along each fiber, then hand its total back. Branches here would be unpredictable.
        lengths[0] = 1
        for n in range(1, size):
            lengths[n] = lengths[n - 1] * (fibers[n] == fibers[n - 1]) + 1
        for n in range(size - 1, 0, -1):
            lengths[n - 1] = max(lengths[n - 1], lengths[n] * (fibers[n] == fibers[n - 1]))
        next_place[:] = 0
        for n in range(size):
            lengths[n] = min(lengths[n], _LONGEST_PREDICTED_FIBER) - 1
            next_place[lengths[n] + 1] += 1
        for length in range(1, len(next_place)):
            next_place[length] += next_place[length - 1]
        for n in range(size):
            places[n] = next_place[lengths[n]]
            next_place[lengths[n]] += 1
        for mode in range(len(coords)):
            if mode != root:
                _move(coords[mode, start : start + size], places, spare_indices)
        _move(values[start : start + size], places, spare_values)
        start += size


@inlined
def _move(array: ndarray, places: ndarray, spare: ndarray) -> None:
    for n in range(len(array)):
        spare[places[n]] = array[n]
    for n in range(len(array)):
        array[n] = spare[n]
