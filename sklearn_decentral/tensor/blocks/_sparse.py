"""The sparse MTTKRP: packs factors for the SIMD kernels and spreads rows over threads."""

from collections.abc import Callable, Sequence
from copy import copy
from functools import partial
from itertools import pairwise

import numpy as np

from ...compute._simd import make_lanes, read_only
from ...compute._simd_layout import WIDEST, as_panels, empty_panel, pad, padded_width
from ...compute._threads import run_each, worthwhile_threads
from .._layout import order_modes, split_rows
from .._sparse_tensor import SparseTensor
from ._block import Block
from ._mttkrp import add_model_values, mttkrp_for_fibers, mttkrp_for_leaf, mttkrp_for_root
from ._projection import SparseProjection

_OFTEN = 100


class SparseBlock(Block):
    """The nonzeros in some rows of a tensor's longest mode. The MTTKRP copies none."""

    def __init__(self, X: SparseTensor, rows: slice, n_threads: int) -> None:
        self._root, self._fiber, *self._leaves = order_modes(X.shape)
        self.shape = tuple(
            rows.stop - rows.start if mode == self._root else length
            for mode, length in enumerate(X.shape)
        )
        root_indices = X.coords[self._root]
        starts = root_indices.searchsorted(
            np.arange(rows.start, rows.stop + 1, dtype=root_indices.dtype)
        )
        own = slice(starts[0], starts[-1])
        self.values = X.values[own]
        self._indices = [indices[own] for indices in X.coords]
        self._starts = (starts - starts[0]).astype(np.uint64)
        n_parts = worthwhile_threads(16 * len(self.values), n_threads)
        cuts = split_rows(root_indices[own], n_parts, rows) - rows.start
        self._parts = [slice(*ends) for ends in pairwise(cuts.tolist())]
        self._first_row, self._n_threads = rows.start, n_threads
        self._projections: dict[tuple[int, ...], SparseProjection] = {}
        # Rows that are read very often are worth keeping in the cache, which narrow panels allow.
        is_reused = len(self.values) > _OFTEN * (sum(self.shape) - self.shape[self._root])
        self._panel_bytes = WIDEST // 2 if is_reused else WIDEST
        self._packed: dict[int, tuple[np.ndarray, list[np.ndarray]]] = {}

    def with_values(self, values: np.ndarray) -> "SparseBlock":
        block = copy(self)
        block.values, block._projections, block._packed = values, {}, dict(self._packed)
        return block

    def indices(self) -> list[np.ndarray]:
        """Return the entries' indices within the block, in each mode."""
        return [i - self._first_row if m == self._root else i for m, i in enumerate(self._indices)]

    def model_values(self, factors: Sequence[np.ndarray]) -> np.ndarray:
        """Return a CP model's values at the entries."""
        out = np.zeros(len(self.values), factors[0].dtype)
        packed = [self._pack(mode, factor) for mode, factor in enumerate(factors)]

        def work(rows: slice) -> None:
            starts, _, fibers, leaves = self._nonzeros(rows, self._leaves)
            for panels in zip(*packed, strict=True):
                root_factor = panels[self._root][rows]
                others = tuple(panels[mode] for mode in (self._fiber, *self._leaves))
                lanes = make_lanes(root_factor.shape[1])
                add_model_values(starts, (fibers, *leaves), root_factor, others, out, lanes)

        run_each(work, self._parts)
        return out

    def mttkrp(self, factors: Sequence[np.ndarray], mode: int) -> np.ndarray:
        packed = {m: self._pack(m, factor) for m, factor in enumerate(factors) if m != mode}
        panels = [dict(zip(packed, row, strict=True)) for row in zip(*packed.values(), strict=True)]
        rank, dtype = factors[mode - 1].shape[1], factors[mode - 1].dtype
        allocate = partial(empty_panel, self.shape[mode], padded_width(rank, dtype.itemsize), dtype)
        product = (
            self._gather(panels, allocate())
            if mode == self._root
            else self._scatter(panels, mode, allocate)
        )
        return product[:, :rank]

    def project(self, factors: Sequence[np.ndarray | None]) -> np.ndarray:
        kept = tuple(mode for mode, factor in enumerate(factors) if factor is None)
        if kept not in self._projections:
            arguments = self.indices(), self.values, self.shape, kept, self._n_threads
            self._projections[kept] = SparseProjection(*arguments)
        return self._projections[kept](factors)

    def _pack(self, mode: int, factor: np.ndarray) -> list[np.ndarray]:
        if len(factor) != self.shape[mode]:  # The kernels would read out of bounds.
            raise ValueError(f"Factor {mode} has {len(factor)} rows, not {self.shape[mode]}.")
        if mode not in self._packed or self._packed[mode][0] is not factor:
            # Numba would type a single row's panels unlike the others, as contiguous.
            rows = factor if len(factor) > 1 else np.resize(factor, (2, factor.shape[1]))
            self._packed[mode] = factor, as_panels(pad(rows), self._panel_bytes)
        return self._packed[mode][1]

    def _gather(self, panels: list[dict[int, np.ndarray]], out: np.ndarray) -> np.ndarray:
        """Compute the root's product; threads write separate rows."""

        def work(rows: slice) -> None:
            nonzeros = self._nonzeros(rows, self._leaves)
            for of, own in zip(panels, as_panels(out[rows], self._panel_bytes), strict=True):
                leaf_factors, lanes = (
                    tuple(of[leaf] for leaf in self._leaves),
                    make_lanes(own.shape[1]),
                )
                mttkrp_for_root(nonzeros, of[self._fiber], leaf_factors, own, lanes)

        run_each(work, self._parts)
        return out

    def _scatter(
        self, panels: list[dict[int, np.ndarray]], mode: int, allocate: Callable[[], np.ndarray]
    ) -> np.ndarray:
        """Compute another mode's product; each thread fills its own copy."""
        leaves = [leaf for leaf in self._leaves if leaf != mode]

        def work(parts: list[slice]) -> np.ndarray:
            rows, out = slice(parts[0].start, parts[-1].stop), allocate()
            out.fill(0)
            nonzeros = self._nonzeros(rows, leaves)
            for of, own in zip(panels, as_panels(out, self._panel_bytes), strict=True):
                leaf_factors, lanes = tuple(of[leaf] for leaf in leaves), make_lanes(own.shape[1])
                arguments = nonzeros, of[self._root][rows], leaf_factors, own, lanes
                if mode == self._fiber:
                    mttkrp_for_fibers(*arguments)
                else:
                    mttkrp_for_leaf(*arguments, of[self._fiber], self._indices[mode])
            return out

        # A copy costs as much as a nonzero for each of its rows, so long modes get fewer.
        n_copies = max(1, len(self.values) // (4 * self.shape[mode] + 1))
        step = -(-len(self._parts) // n_copies)
        groups = [self._parts[first : first + step] for first in range(0, len(self._parts), step)]
        total, *others = run_each(work, groups)
        for other in others:
            total += other
        return total

    def _nonzeros(self, rows: slice, leaves: list[int]) -> tuple:
        """Collect the arguments that every kernel starts with."""
        return (
            self._starts[rows.start : rows.stop + 1],
            read_only(self.values),
            self._indices[self._fiber],
            tuple(self._indices[leaf] for leaf in leaves),
        )
