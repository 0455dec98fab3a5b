"""Factors made of given columns, such as splines."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from numpy import ndarray
from scipy.linalg import orth
from scipy.optimize import nnls

from ..utils._labels import Labels
from ._base import Constraint, read_matrix
from ._shapes import Monotone, Unimodal


@dataclass(eq=False)
class InSpan(Constraint):
    """The factor is ``design`` times a free matrix.

    Parameters
    ----------
    design : array-like, sparse matrix or DataFrame of shape (length, n_regressors)
        Such as splines, or an experiment's design. A table is aligned with the mode's labels.
    """

    design: Any

    by_column = scalable = symmetric = _steps_by_row = _turns = _knows_rows = True

    def prox(self, factor: ndarray, step: Any) -> ndarray:
        basis, dual = self._bases(step)
        return basis @ (dual.T @ factor)

    def _nonnegative_prox(self, factor: ndarray, step: Any) -> ndarray:
        basis, dual = self._bases(step)
        columns = [_nearest_in_cone(basis, point, basis) for point in factor.T @ dual]
        return np.maximum(basis @ np.transpose(columns), 0)

    def _joined(self, other: Constraint) -> Constraint | None:
        is_pair = type(self) is InSpan and type(other) in (Monotone, Unimodal)
        return ShapeInSpan(self.design, other) if is_pair else None

    def _bases(self, step: Any) -> tuple[ndarray, ndarray]:
        """Return a basis that is orthonormal under the rows' weights, and it times those."""
        if not isinstance(step, ndarray):
            return self.design, self.design
        basis = self.design @ np.linalg.inv(np.linalg.qr(self.design / np.sqrt(step), "r"))
        return basis, basis / step

    def _bind(self, shape: tuple[int, int], labels: Labels) -> Constraint:
        design = read_matrix("The design", self.design, shape[0], labels)
        if not (np.isfinite(design).all() and design.any()):
            raise ValueError("The design must be finite, and not all zeros.")
        return InSpan(orth(design / np.maximum(np.abs(design).max(axis=0), 1e-300)))


@dataclass(eq=False)
class ShapeInSpan(InSpan):
    """Monotone or unimodal too. Projections on each in turn would take thousands of rounds."""

    shape: Any

    symmetric = _turns = False

    def prox(self, factor: ndarray, step: Any) -> ndarray:
        return self._project(factor, step, nonnegative=False)

    def _nonnegative_prox(self, factor: ndarray, step: Any) -> ndarray:
        return np.maximum(self._project(factor, step, nonnegative=True), 0)

    def _project(self, factor: ndarray, step: Any, *, nonnegative: bool) -> ndarray:
        basis, dual = self._bases(step)
        ends = basis[[0, -1] if nonnegative else []]
        columns = [self._nearest(basis, ends, point) for point in factor.T @ dual]
        # So that rounding breaks no order.
        return self.shape.prox(basis @ np.transpose(columns), step)

    def _nearest(self, basis: ndarray, ends: ndarray, point: ndarray) -> ndarray:
        """The curves that peak at one place form a cone. Move the peak while that helps."""
        rises, last = np.diff(basis, axis=0), len(basis) - 1

        @cache
        def peaking_at(peak: int) -> ndarray:
            return _nearest_in_cone(np.vstack([rises[:peak], -rises[peak:], ends]), point, basis)

        if isinstance(self.shape, Monotone):
            return peaking_at(last * self.shape.increasing)
        peak, before = int(self.shape.prox(basis @ point[:, None], 0.0).argmax()), -1
        while peak != before:
            near = peak, max(peak - 1, 0), min(peak + 1, last)
            before, peak = peak, max(near, key=lambda place: peaking_at(place) @ point)
        return peaking_at(peak)


def _nearest_in_cone(faces: ndarray, point: ndarray, basis: ndarray) -> ndarray:
    """Return the nearest z with ``faces @ z >= 0``, by the dual problem of the faces' pushes.

    They come in one at a time, since SciPy's nnls goes astray among many that are just touched.
    """
    size, slack = np.abs(point).max() or 1.0, 1e-13 * np.abs(basis).max()
    z = point = point / size
    active = faces[:0]
    for _ in range(10 * len(faces)):
        if (heights := faces @ z).min() >= -slack:
            break
        active = np.vstack([active, faces[heights.argmin()]])
        pushes = nnls(active.T, -point)[0]
        z, active = point + pushes @ active, active[pushes > 0]
    return size * z * (np.abs(z).max() > 1e-9)  # Less is the rounding of a 0.
