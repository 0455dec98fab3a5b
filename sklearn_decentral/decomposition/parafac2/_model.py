"""A fitted PARAFAC2 model."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from numpy import ndarray

from .._contracts import Model, State, along
from .._kruskal import squared_distance, squared_norm, unfold
from .._signs import likely_weights, signs_of_sums
from ..analysis._forms import kruskal_shares, kruskal_slabs
from ..data._cells import cp_entries
from ..data._data import Data
from ._als import Parafac2Sweeps


@dataclass
class Parafac2Model(Model):
    """New samples are slices, stacked. Their loadings are their weights."""

    weights: ndarray
    factors: list[ndarray]
    projections: list[ndarray]
    heights: ndarray
    nonnegative: frozenset[int]

    def evaluate(self, coords: ndarray) -> ndarray:
        padded = np.array([len(P) for P in self.projections])
        heights = self.heights[coords[0]]
        if (outside := coords[1] >= heights).any():
            k, row = coords[:2, outside.argmax()]
            raise ValueError(f"Slice {k} has {heights[outside.argmax()]} rows, got row {row}.")
        rows = np.concatenate(self.projections) @ (self.factors[1] * self.weights)
        indices = [coords[0], (padded.cumsum() - padded)[coords[0]] + coords[1], *coords[2:]]
        return cp_entries([self.factors[0], rows, *self.factors[2:]], indices)

    def fold_in(self, data: Data) -> ndarray:
        return data.unscale(self._solve(data)[1][0][:, : len(self.weights)])

    def explain(self, data: Data) -> float:
        factors = [self._stacked_rows(data), *self.factors[2:]]
        return data.sum_of_squares - squared_distance(data, factors)

    def rebuild(self, loadings: ndarray) -> ndarray:
        """Here they are the loadings of the stacked rows, since each slice has its own."""
        left, right = unfold([loadings, *(f.astype(loadings.dtype) for f in self.factors[2:])])
        return left @ right.T

    def fold_in_rows(self, data: Data) -> ndarray:
        """Return the loadings of the stacked rows, and NaN for a row that is all gaps."""
        rows = data.unscale(self._stacked_rows(data))
        if data.observed is not None:  # Each row has free parameters of its own.
            rows[~data.observed.values.any(axis=tuple(range(1, len(self.factors) - 1)))] = np.nan
        return rows

    def sum_of_squares(self, scale: float) -> float:
        return squared_norm(scale * self.weights.astype(float), self.factors)

    def component_shares(self, mode: int) -> ndarray:
        return kruskal_shares(self.weights, self.factors)

    def for_samples(self, data: Data) -> "Parafac2Model":
        """The slices' own rows stand in for their projections."""
        assert data.bounds is not None
        rank, heights = len(self.weights), np.diff(data.bounds)
        rows = np.split(data.unscale(self._stacked_rows(data)), data.bounds[1:-1])
        factors = [np.ones((len(rows), rank)), np.eye(rank), *self.factors[2:]]
        return Parafac2Model(np.ones(rank), factors, rows, heights, self.nonnegative)

    def cells(self, samples: slice) -> ndarray:
        """Rows that a slice lacks are zeros."""
        rows = self._padded_rows(samples)
        return self.rebuild(np.concatenate(rows)).reshape(*rows.shape[:2], *self.shape()[2:])

    def slab_squares(self, mode: int) -> ndarray:
        factors = [np.concatenate(self._rows(slice(None))), *self.factors[2:]]
        squares = kruskal_slabs(np.ones(len(self.weights)), factors, max(mode - 1, 0))
        if mode > 1:
            return squares
        places = np.nonzero(np.arange(self.shape()[1]) < self.heights[:, None])[mode]
        return np.bincount(places, squares, self.shape()[mode])

    def scorer(self, mode: int) -> Callable[[ndarray], ndarray]:
        """Rows that a slice lacks come last."""

        def score(coords: ndarray) -> ndarray:
            coords = along(coords, mode, self.shape()[mode])
            exists, scores = coords[1] < self.heights[coords[0]], np.full(coords.shape[1:], -np.inf)
            scores[exists] = self.evaluate(coords[:, exists])
            return scores

        return score

    def _rows(self, samples: slice) -> list[ndarray]:
        parts = self.projections[samples], self.heights[samples], self.factors[0][samples]
        return [
            P[:n] @ (self.factors[1] * self.weights * c) for P, n, c in zip(*parts, strict=True)
        ]

    def _padded_rows(self, samples: slice) -> ndarray:
        height = self.shape()[1]
        return np.array(
            [np.pad(own, [(0, height - len(own)), (0, 0)]) for own in self._rows(samples)]
        )

    def shape(self) -> tuple[int, ...]:
        return len(self.projections), int(self.heights.max()), *map(len, self.factors[2:])

    def named_modes(self) -> list[int]:
        return [0, *range(2, len(self.factors))]

    def component_weights(self) -> ndarray:
        return self.weights

    def _stacked_rows(self, data: Data) -> ndarray:
        sweeps, state = self._solve(data)
        return sweeps.stacked_rows(state)

    def _solve(self, data: Data) -> tuple[Parafac2Sweeps, State]:
        """Return sweeps that have the new slices filled in, and the slices' best model."""
        sweeps = Parafac2Sweeps(replace(data, nonnegative=self.nonnegative))
        H = self.factors[1].astype(np.float64) * (self.weights > 0)
        shared = [factor.astype(data.dtype, copy=False) for factor in self.factors[2:]]
        guesses = likely_weights(self.factors[0] * (self.weights / (self.weights.max() or 1)))
        if data.observed is not None:
            sweeps.fill_in(guesses, H, shared)
        C = sweeps.solve_slices(guesses, H, shared)
        return sweeps, [C * signs_of_sums(C[:, : len(H)]), H, *shared]
