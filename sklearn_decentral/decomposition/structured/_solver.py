"""The steps that do not depend on how a Tucker model's core is structured."""

import math
from abc import abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy import ndarray

from ...compute._linalg import invert_gram
from ...tensor.blocks._dense import DenseBlock
from .._contracts import Iterate, State, SweepSolver
from .._kruskal import peak_signs
from ..data._data import Data
from ..tucker._error import expand, rebuild, true_error
from ..tucker._hooi import Factors, OrthogonalIteration, Ranks, unfold
from ..tucker._start import hosvd_start

_GRID = 2.0**-31  # Far above rounding, and below what a sweep's error resolves.


@dataclass
class StructuredSolver(SweepSolver):
    """Every rank holds the whole state. An iterate derives the core and the factors."""

    data: Data  # Any gaps are filled in anew for each sweep.
    given: State | None

    def __post_init__(self) -> None:
        self._with_gaps = self.data

    @abstractmethod
    def free_ranks(self) -> Ranks:
        """Return the ranks of the smallest Tucker model that contains this one."""

    def leap(self, iterate: Iterate, generator: np.random.Generator) -> State | None:
        """The start saw rough guesses in the gaps, so search again with today's."""
        return None if self._with_gaps.observed is None else self.start(0, generator)

    def rebuild(self, iterate: Iterate) -> ndarray:
        core, factors = iterate.derived
        return rebuild(self.data, core, self._held(factors))

    def compress(self, generator: np.random.Generator) -> tuple[ndarray, Factors, float]:
        """Return a Tucker core of unit norm, its bases, and the noise's variance in a cell.

        A search amplifies rounding, which differs between backends. On a grid, they all give it
        the same numbers.
        """
        method, partition = OrthogonalIteration(self.data), self.data.partition
        fit = method.sweep(hosvd_start(method, self.free_ranks(), generator))
        bases = [f if f is None else self._whole(f, m) for m, f in enumerate(fit.state)]
        bases = [f if f is None else f * peak_signs(f) for f in bases]
        core = self.project(bases)
        n_spare = math.prod(partition.shape) - count_free(partition.shape, core.shape)
        noise = _on_grid(fit.error**2) / max(n_spare, 1)
        return _on_grid(core / (np.linalg.norm(core) or 1)), bases, noise

    def project(self, factors: Factors) -> ndarray:
        return OrthogonalIteration(self.data).project(self._held(factors)).astype(float)

    def best_factor(self, core: ndarray, factors: Factors, mode: int) -> ndarray:
        """Solve for one factor, with the core and the others fixed."""
        data, partition, held = self.data, self.data.partition, self._held(factors)
        if isinstance(data.block, DenseBlock):
            projected = data.block.project(all_but(held, mode))
            own = core if held[partition.mode] is not None else core[partition.own]
            product = partition.sum_over_entries(
                mode, unfold(projected, mode) @ unfold(own, mode).T
            )
        else:
            product = OrthogonalIteration(data).pull(held, mode, core.astype(data.dtype))
        others = all_but(grams_of(factors), mode)
        gram = unfold(core, mode) @ unfold(expand(core, others), mode).T
        np.fill_diagonal(gram, gram.diagonal().clip(0))  # Rounding can take a zero below 0.
        return self._whole(product, mode) @ invert_gram(gram, data.dtype)

    def conclude(self, state: State, core: ndarray, factors: Factors, seen: ndarray) -> Iterate:
        """End a sweep. ``seen`` is the tensor projected on the factors."""
        explained = float(np.vdot(core, 2 * seen - expand(core, grams_of(factors))))
        error = self.data.relative_error(self.data.sum_of_squares - explained)
        return Iterate(state, (core, factors), error)

    def exact_error(self, core: ndarray, factors: Factors) -> float:
        held = self._held(factors)
        if self._with_gaps.observed is None:
            return true_error(OrthogonalIteration(self.data), core, held, 0)
        return self._with_gaps.observed_error(rebuild(self.data, core, held))

    def agree(self, state: State) -> State:
        """Give all ranks one result of a search, which rounding could have sent elsewhere."""
        return [self.data.partition.comm.follow_first(np.ascontiguousarray(a)) for a in state]

    def _held(self, factors: Factors) -> Factors:
        rows, dtype = self.data.partition.rows, self.data.dtype
        return [
            f if f is None else np.ascontiguousarray(f[rows(mode)], dtype)
            for mode, f in enumerate(factors)
        ]

    def _whole(self, rows: ndarray, mode: int) -> ndarray:
        partition = self.data.partition
        return (partition.comm.concatenate(rows) if mode == partition.mode else rows).astype(float)


def _on_grid(values: Any) -> Any:
    return np.round(values / _GRID) * _GRID + 0.0  # The sum turns -0 into 0.


def count_free(shape: tuple[int, ...], ranks: tuple[int, ...]) -> int:
    """Count a Tucker model's degrees of freedom."""
    return math.prod(ranks) + sum(r * (n - r) for n, r in zip(shape, ranks, strict=True))


def all_but(factors: Factors, *modes: int) -> Factors:
    """Leave some modes whole."""
    return [None if mode in modes else f for mode, f in enumerate(factors)]


def grams_of(factors: Factors) -> Factors:
    return [f if f is None else f.T @ f for f in factors]
