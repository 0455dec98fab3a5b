"""A sparse tensor times a chain of matrices, with no intermediate larger than the result.

The modes that are kept form the rows of the result. The last other mode is the *leaf*, and those
before it the *middle*; nonzeros that differ only in the leaf form a *fiber*. A fiber's sum of leaf
rows is a vector, and the row of the result is a sum of its outer products with the middle's rows.
"""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from numpy import ndarray

from ...compute._simd import Lanes, broadcast, kernel, load, make_lanes, prefetch, store
from ...compute._simd_layout import as_panels, empty_panel, pad
from ...compute._threads import run_each, worthwhile_threads
from .._layout import arrange

_FIBERS_AT_ONCE = 64
_ONE, _AHEAD = np.uint64(1), np.uint64(256)


class SparseProjection:
    """Holds a copy of the nonzeros, sorted for one choice of kept modes."""

    def __init__(
        self,
        indices: list[ndarray],
        values: ndarray,
        shape: tuple[int, ...],
        kept: tuple[int, ...],
        n_threads: int,
    ) -> None:
        self._shape, self._kept = shape, kept
        self._reduced = [mode for mode in range(len(shape)) if mode not in kept]
        n_rows = math.prod(shape[mode] for mode in kept)
        rows = np.zeros(len(values), np.int32 if n_rows < 2**31 else np.int64)
        for mode in kept:
            rows = rows * shape[mode] + indices[mode]
        # Without a middle or a leaf, a mode of length 1 stands in.
        padding = max(2 - len(self._reduced), 0)
        columns = [np.zeros_like(rows)] * padding + [indices[mode] for mode in self._reduced]
        lengths = [n_rows, *[1] * padding, *(shape[mode] for mode in self._reduced)]
        coords, self._values = arrange(
            np.array([rows, *columns]), values, lengths, [*range(len(lengths))]
        )
        is_first = np.ones(len(values), bool)
        is_first[1:] = (coords[:-1, 1:] != coords[:-1, :-1]).any(axis=0)
        firsts = np.flatnonzero(is_first)
        self._fiber_starts = np.append(firsts, len(values)).astype(np.uint64)
        self._row_starts = coords[0, firsts].searchsorted(np.arange(n_rows + 1))
        self._middles = np.ascontiguousarray(coords[1:-1, firsts], np.uint32)
        self._leaves = coords[-1].astype(np.uint32)
        n_parts = worthwhile_threads(32 * len(values), n_threads)
        cuts = self._row_starts.searchsorted(len(firsts) * np.arange(1, n_parts) // n_parts)
        self._parts = [slice(*ends) for ends in pairwise([0, *cuts.tolist(), n_rows])]

    def __call__(self, factors: Sequence[ndarray | None]) -> ndarray:
        given = [factor for factor in factors if factor is not None]
        dtype = given[0].dtype if given else self._values.dtype
        *middles, leaf = [np.ones((1, 1), dtype)] * max(2 - len(given), 0) + given
        middle_factors = tuple(np.ascontiguousarray(factor) for factor in middles)
        n_combinations = math.prod(factor.shape[1] for factor in middles)
        out = np.empty((len(self._row_starts) - 1, n_combinations, leaf.shape[1]), dtype)
        panels = list(map(np.ascontiguousarray, as_panels(pad(leaf))))

        def work(rows: slice) -> None:
            row_starts = self._row_starts[rows.start : rows.stop + 1]
            tree = row_starts, self._fiber_starts, self._middles, self._leaves, self._values
            for number, panel in enumerate(panels):
                scratch = (
                    empty_panel(_FIBERS_AT_ONCE, panel.shape[1], dtype),
                    empty_panel(n_combinations + 3, panel.shape[1], dtype),
                    np.empty((_FIBERS_AT_ONCE, n_combinations), dtype),
                )
                target = out[rows], number * panels[0].shape[1]
                _project(tree, middle_factors, panel, scratch, target, make_lanes(panel.shape[1]))

        run_each(work, self._parts)
        lengths = [*(self._shape[mode] for mode in self._kept), *(f.shape[1] for f in given)]
        return out.reshape(lengths).transpose(np.argsort([*self._kept, *self._reduced]))


@kernel
def _project(
    tree: Any, middle_factors: Any, leaf_factor: ndarray, scratch: Any, target: Any, lanes: Lanes
) -> None:
    row_starts, fiber_starts, middles, leaves, values = tree
    sums, total, products = scratch
    out, first_column = target
    n_combinations = products.shape[1]
    n_columns = min(len(lanes), out.shape[2] - first_column)
    # With one middle mode, its factor is read in place.
    weights = middle_factors[0] if len(middle_factors) == 1 else products
    picked = np.empty(len(sums), np.uint32)
    zero, last = broadcast(0, sums, lanes), n_combinations - 1
    for row in range(len(out)):
        begin, end = row_starts[row], row_starts[row + 1]
        for first in range(begin, max(end, begin + 1), len(sums)):
            n_fibers = min(len(sums), end - first)
            for f in range(n_fibers):
                fiber = np.uint64(first + f)
                n, stop = fiber_starts[fiber], fiber_starts[fiber + _ONE]
                prefetch(values, n + _AHEAD)
                prefetch(leaves, n + _AHEAD)
                fiber_sum = load(leaf_factor, leaves[n], lanes) * values[n]
                while n + _ONE < stop:
                    n += _ONE
                    fiber_sum += load(leaf_factor, leaves[n], lanes) * values[n]
                store(sums, f, fiber_sum)
                picked[f] = middles[0, fiber] if len(middle_factors) == 1 else f
                if len(middle_factors) > 1:
                    _kronecker(middle_factors, middles[:, fiber], products[f])

            # Four rows of the total stay in registers while the fibers pass.
            for c in range(0, n_combinations, 4):
                c0, c1 = np.uint64(c), np.uint64(min(c + 1, last))
                c2, c3 = np.uint64(min(c + 2, last)), np.uint64(min(c + 3, last))
                t0 = t1 = t2 = t3 = zero
                if first > begin:
                    t0, t1 = load(total, c, lanes), load(total, c + 1, lanes)
                    t2, t3 = load(total, c + 2, lanes), load(total, c + 3, lanes)
                for f in range(n_fibers):
                    fiber_sum, i = load(sums, f, lanes), picked[f]
                    t0 += fiber_sum * weights[i, c0]
                    t1 += fiber_sum * weights[i, c1]
                    t2 += fiber_sum * weights[i, c2]
                    t3 += fiber_sum * weights[i, c3]
                store(total, c, t0)
                store(total, c + 1, t1)
                store(total, c + 2, t2)
                store(total, c + 3, t3)
        for c in range(n_combinations):
            for j in range(n_columns):
                out[row, c, np.uint64(first_column + j)] = total[c, j]


@kernel
def _kronecker(factors: tuple[ndarray, ...], rows: ndarray, out: ndarray) -> None:
    out[0], length = 1, 1
    for mode in range(len(factors) - 1, -1, -1):
        row = factors[mode][rows[mode]]
        for r in range(len(row) - 1, -1, -1):  # Backwards, so that the source is overwritten last.
            for j in range(length):
                out[np.uint64(r * length + j)] = row[r] * out[j]
        length *= len(row)
