"""Products of tall, thin matrices, where BLAS spends most of its time on packing them."""

import numpy as np
from numpy import ndarray

from .._linalg import invert_gram
from .._simd import HAS_AVX512, Lanes, broadcast, kernel, load, make_lanes, store
from .._simd_layout import empty_panel, enclosing_panel, pad, padded_width
from .._threads import run_each, split_evenly, worthwhile_threads

_SMALL_PRODUCT = 100_000  # Fewer multiply-adds cost less than laying out a panel.
_GRAM_BLOCK, _BLOCK = 128, 512
_REGISTER_BYTES = 1536 if HAS_AVX512 else 384  # Three quarters of them, for sums.
_ILL_CONDITIONED = 3e3


def multiply(tall: ndarray, small: ndarray, n_threads: int, *, overwrite: bool = False) -> ndarray:
    """Return ``tall @ small`` in the precision of ``tall``, and perhaps in its memory."""
    small, n_columns = small.astype(tall.dtype, copy=False), small.shape[1]
    if tall.size * n_columns < _SMALL_PRODUCT:
        return tall @ small
    padded = pad(small)
    width, is_thin = padded.shape[1], _is_thin(small)
    own = enclosing_panel(tall, width) if overwrite else None
    out = empty_panel(len(tall), width, tall.dtype) if own is None else own

    def work(rows: slice) -> None:
        if is_thin:
            return multiply_into(tall[rows], padded, out[rows], make_lanes(width))
        step = len(tall) if own is None else _BLOCK  # A block is overwritten while in the cache.
        for start in range(rows.start, rows.stop, step):
            block = slice(start, min(start + step, rows.stop))
            np.matmul(tall[block], padded, out=out[block])

    run_each(work, _split(tall, n_threads))
    return out[:, :n_columns]


def divide(tall: ndarray, gram: ndarray, n_threads: int, *, overwrite: bool = False) -> ndarray:
    """Return ``tall`` times the inverse of a Gram matrix, likewise."""
    inverse = invert_gram(gram, tall.dtype)
    # Rounded to float32, the inverse for nearly dependent columns would spoil every direction.
    if tall.dtype == np.float32 and inverse.diagonal() @ gram.diagonal() > _ILL_CONDITIONED:
        return multiply(tall.astype(np.float64), inverse, n_threads).astype(np.float32)
    return multiply(tall, inverse, n_threads, overwrite=overwrite)


def gram(tall: ndarray, n_threads: int) -> ndarray:
    """Return ``tall.T @ tall`` as float64."""
    if tall.size * tall.shape[1] < _SMALL_PRODUCT:
        tall = tall.astype(np.float64, copy=False)
        return tall.T @ tall
    parts, n_columns = _split(tall, n_threads), tall.shape[1]
    if not _is_thin(tall):
        first, *others = run_each(lambda rows: tall[rows].T @ tall[rows], parts)
        return sum(others, first.astype(np.float64, copy=False))
    panel = pad(tall)

    def work(rows: slice) -> ndarray:
        width = panel.shape[1]
        total, scratch = np.zeros((n_columns, n_columns)), empty_panel(width, width, tall.dtype)
        _add_gram(panel[rows], total, scratch, make_lanes(width))
        return total

    first, *others = run_each(work, parts)
    return sum(others, first)


def segment_grams(tall: ndarray, bounds: ndarray, n_threads: int) -> ndarray:
    """Return the Gram matrix, in float64, of each run of rows ``bounds[k]:bounds[k + 1]``."""
    n_columns = tall.shape[1]
    out = np.zeros((len(bounds) - 1, n_columns, n_columns))
    if not _is_thin(tall):
        for k, segment in enumerate(np.split(tall, bounds[1:-1])[: len(out)]):
            out[k] = gram(segment, n_threads)
        return out
    panel = pad(tall)
    width = panel.shape[1]

    def work(part: slice) -> None:
        scratch = empty_panel(width, width, tall.dtype)
        _add_grams(panel, bounds[part.start : part.stop + 1], out[part], scratch, make_lanes(width))

    run_each(work, split_evenly(len(out), len(_split(tall, n_threads))))
    return out


def multiply_segments(tall: ndarray, bounds: ndarray, smalls: ndarray, n_threads: int) -> ndarray:
    """Multiply each run of rows ``bounds[k]:bounds[k + 1]`` by the square matrix ``smalls[k]``."""
    n_columns, smalls = tall.shape[1], smalls.astype(tall.dtype, copy=False)
    if not _is_thin(tall):
        segments = np.split(tall, bounds[1:-1])
        return np.concatenate([tall[:0], *map(np.matmul, segments, smalls)])
    panel = pad(smalls.reshape(-1, n_columns))
    out, lanes = empty_panel(len(tall), panel.shape[1], tall.dtype), make_lanes(panel.shape[1])
    parts = split_evenly(len(smalls), len(_split(tall, n_threads)))
    run_each(lambda k: _multiply_segments(tall, bounds, k.start, k.stop, panel, out, lanes), parts)
    return out[:, :n_columns]


def scale_columns(tall: ndarray, scales: ndarray, n_threads: int) -> ndarray:
    """Return ``tall * scales``, padded for the kernels if it is large."""
    if tall.size * tall.shape[1] < _SMALL_PRODUCT:
        return tall * scales.astype(tall.dtype)
    padded, row = pad(tall), pad(scales[None].astype(tall.dtype))
    out = empty_panel(len(tall), padded.shape[1], tall.dtype)
    run_each(lambda rows: np.multiply(padded[rows], row, out=out[rows]), _split(tall, n_threads))
    return out[:, : tall.shape[1]]


def step_beyond(old: ndarray, new: ndarray, step: float, n_threads: int) -> ndarray:
    """Return ``new + step * (new - old)``."""
    if new is None:  # A mode that Tucker leaves whole.
        return new
    if new.ndim != 2 or new.size * new.shape[1] < _SMALL_PRODUCT:
        return new + step * (new - old)
    old_panel, new_panel = pad(old), pad(new)
    out = empty_panel(len(new), new_panel.shape[1], new.dtype)

    def work(rows: slice) -> None:
        _step_beyond(
            old_panel[rows].ravel(),
            new_panel[rows].ravel(),
            new.dtype.type(step),
            out[rows].ravel(),
        )

    run_each(work, _split(new, n_threads))
    return out[:, : new.shape[1]]


def _is_thin(matrix: ndarray) -> bool:
    """Tell whether two rows of sums fit in the registers."""
    return 2 * padded_width(matrix.shape[1], matrix.itemsize) * matrix.itemsize <= _REGISTER_BYTES


def _split(tall: ndarray, n_threads: int) -> list[slice]:
    return split_evenly(len(tall), worthwhile_threads(tall.size * tall.shape[1] // 8, n_threads))


@kernel
def multiply_into(left: ndarray, right: ndarray, out: ndarray, lanes: Lanes) -> None:
    """Overwrite ``out`` with ``left @ right``, four rows at a time to hide the sums' latency."""
    last = len(left) - 1
    if 4 * len(lanes) * out.itemsize > _REGISTER_BYTES:
        return _multiply_by_twos(left, right, out, lanes)
    for i in range(0, len(left), 4):
        # Unsigned, which spares Numba's test for negative indices.
        i0, i1 = np.uint64(i), np.uint64(min(i + 1, last))
        i2, i3 = np.uint64(min(i + 2, last)), np.uint64(min(i + 3, last))
        sum0 = sum1 = sum2 = sum3 = broadcast(0, out, lanes)
        for k in range(left.shape[1]):
            row = load(right, k, lanes)
            sum0 += row * left[i0, k]
            sum1 += row * left[i1, k]
            sum2 += row * left[i2, k]
            sum3 += row * left[i3, k]
        store(out, i0, sum0)
        store(out, i1, sum1)
        store(out, i2, sum2)
        store(out, i3, sum3)


@kernel
def _multiply_by_twos(left: ndarray, right: ndarray, out: ndarray, lanes: Lanes) -> None:
    for i in range(0, len(left), 2):
        i0, i1 = np.uint64(i), np.uint64(min(i + 1, len(left) - 1))
        sum0 = sum1 = broadcast(0, out, lanes)
        for k in range(left.shape[1]):
            row = load(right, k, lanes)
            sum0 += row * left[i0, k]
            sum1 += row * left[i1, k]
        store(out, i0, sum0)
        store(out, i1, sum1)


@kernel
def _add_gram(panel: ndarray, total: ndarray, scratch: ndarray, lanes: Lanes) -> None:
    for start in range(0, len(panel), _GRAM_BLOCK):
        block = panel[start : start + _GRAM_BLOCK]
        multiply_into(block.T[: len(total)], block, scratch, lanes)
        for i in range(len(total)):
            for j in range(len(total)):
                total[i, j] += scratch[i, j]


@kernel
def _add_grams(
    panel: ndarray, bounds: ndarray, totals: ndarray, scratch: ndarray, lanes: Lanes
) -> None:
    for k in range(len(totals)):
        _add_gram(panel[bounds[k] : bounds[k + 1]], totals[k], scratch, lanes)


@kernel
def _multiply_segments(
    tall: ndarray,
    bounds: ndarray,
    first: int,
    last: int,
    smalls: ndarray,
    out: ndarray,
    lanes: Lanes,
) -> None:
    for k in range(first, last):
        start, stop = bounds[k], bounds[k + 1]
        multiply_into(tall[start:stop], smalls[k * tall.shape[1] :], out[start:stop], lanes)


@kernel
def _step_beyond(old: ndarray, new: ndarray, step: float, out: ndarray) -> None:
    for i in range(len(out)):
        out[i] = new[i] + step * (new[i] - old[i])
