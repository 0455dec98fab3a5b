"""The order in which a sparse tensor keeps its nonzeros, so that kernels need no copy of them.

Nonzeros are sorted by the longest mode, the *root*. Within a row of the root, those that also
share their index in the shortest mode are adjacent and form a *fiber*. Fibers of equal length are
adjacent too, which lets the CPU predict where each ends. The other modes are *leaves*.
"""

from collections.abc import Sequence

import numpy as np

_CHUNK = 1 << 15  # Nonzeros handled at once, which keeps temporaries small and in cache.
_LONGEST_PREDICTED_FIBER = 31


def order_modes(shape: Sequence[int]) -> list[int]:
    """List the root mode, the fiber mode and then the leaves."""
    root, *others = sorted(range(len(shape)), key=lambda mode: -shape[mode])
    return [root, *reversed(others)]


def arrange(
    coords: np.ndarray, values: np.ndarray, shape: Sequence[int]
) -> tuple[np.ndarray, np.ndarray]:
    """Copy nonzeros into this order, adding up those with the same coordinate."""
    modes = order_modes(shape)
    order = _sort_order([(coords[mode], shape[mode]) for mode in modes])
    arranged = np.empty(coords.shape, np.int32 if max(shape) < 2**31 else np.int64)
    summed = np.empty(len(values), np.float32 if values.dtype == np.float32 else np.float64)
    n_kept = 0
    for chunk in _chunks(len(order)):
        picked = order[chunk]
        new_coords = np.array([indices[picked] for indices in coords], arranged.dtype)
        new_values = values[picked].astype(summed.dtype, copy=False)
        if n_kept and np.array_equal(new_coords[:, 0], arranged[:, n_kept - 1]):
            n_kept -= 1  # A repeated coordinate straddles two chunks.
            new_values[0] += summed[n_kept]
        new_coords, new_values = _add_repeats(new_coords, new_values)
        arranged[:, n_kept : n_kept + len(new_values)] = new_coords
        summed[n_kept : n_kept + len(new_values)] = new_values
        n_kept += len(new_values)
    del order

    arranged, summed = arranged[:, :n_kept], summed[:n_kept]
    if 2 * n_kept < len(values):  # Mostly repeats: release the unused tail.
        arranged, summed = arranged.copy(), summed.copy()
    if len(shape) > 2:
        for chunk in _chunks(n_kept):
            by_length = _order_by_fiber_length(arranged[modes[0], chunk], arranged[modes[1], chunk])
            for array in (*arranged, summed):
                array[chunk] = array[chunk][by_length]
    return arranged, summed


def _chunks(length: int) -> list[slice]:
    return [slice(start, start + _CHUNK) for start in range(0, length, _CHUNK)]


def _sort_order(keys: list[tuple[np.ndarray, int]]) -> np.ndarray:
    """Find the order that sorts by several keys, each given with its bound, the first foremost.

    NumPy sorts 64-bit integers many times faster than it runs ``lexsort``, so as many keys as fit
    are packed above the position, and the result is sorted. Keys that do not fit take another pass.
    """
    length = len(keys[0][0])
    position_bits = length.bit_length()
    digits = []  # (key, shift, bits), the least significant first
    for key, bound in reversed(keys):
        bits = max(bound - 1, 1).bit_length()
        digits += [(key, shift, min(bits - shift, 24)) for shift in range(0, bits, 24)]

    order = None
    while digits:
        packed, n_bits = np.arange(length, dtype=np.int64), position_bits
        while digits and n_bits + digits[0][2] < 64:
            key, shift, bits = digits.pop(0)
            for chunk in _chunks(length):
                digit = key[chunk if order is None else order[chunk]].astype(np.int64, copy=False)
                packed[chunk] |= ((digit >> shift) & (2**bits - 1)) << n_bits
            n_bits += bits
        packed.sort()
        packed &= 2**position_bits - 1
        order = packed if order is None else order[packed]
    return order  # type: ignore[return-value]  # There is at least one key.


def _changes(indices: np.ndarray) -> np.ndarray:
    """Mark the first element and each one that differs from the one before."""
    changes = np.ones(indices.shape, bool)
    np.not_equal(indices[..., 1:], indices[..., :-1], out=changes[..., 1:])
    return changes


def _add_repeats(coords: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    is_new = _changes(coords).any(axis=0)
    if is_new.all():
        return coords, values
    return coords.compress(is_new, axis=1), np.bincount(is_new.cumsum() - 1, values)


def _order_by_fiber_length(rows: np.ndarray, fibers: np.ndarray) -> np.ndarray:
    new_row = _changes(rows)
    lengths = np.diff(np.flatnonzero(new_row | _changes(fibers)), append=len(rows))
    length_class = np.repeat(np.minimum(lengths, _LONGEST_PREDICTED_FIBER), lengths)
    row_number = new_row.cumsum() - 1
    return _sort_order([(row_number, _CHUNK), (length_class, _LONGEST_PREDICTED_FIBER + 1)])


def split_rows(root_indices: np.ndarray, n_parts: int, rows: slice) -> np.ndarray:
    """Find the ``n_parts + 1`` bounds that cut ``rows`` into parts with about equal nonzeros."""
    if len(root_indices) == 0:
        return np.array([rows.start] + [rows.stop] * n_parts)
    cuts = root_indices[len(root_indices) * np.arange(1, n_parts) // n_parts]
    return np.array([rows.start, *cuts, rows.stop], np.int64)
