"""A CP model's deviance from a tensor, and its derivatives in each factor."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from numpy import ndarray

from ....compute._threads import run_all, worthwhile_threads
from ....losses import Loss, name_of
from ....tensor.blocks._sparse import SparseBlock
from ..._kruskal import hadamard, squared_distance, unfold
from ..._least_squares import pack, pair_products
from ...data._data import Data
from ._cells import ZeroSampler, all_cells, needs_sample

_CELLS_AT_ONCE = 1 << 14  # The loss's temporaries then stay in the cache.
_UNSEEN = 0.3
_LARGEST_LINK = 40.0  # Stands for an infinite one, such as the log-odds of a certainty.


@dataclass(frozen=True)
class Point:
    """The rows held of all factors, and the loss's weighted terms at each of this rank's cells."""

    factors: list[ndarray]
    terms: ndarray

    deviances = property(lambda self: self.terms[0])
    slopes = property(lambda self: self.terms[1])
    curvatures = property(lambda self: self.terms[2])


class Objective:
    """All ranks call each method together. ``data`` and ``loss`` are in the units of the fit.

    The gradient and the curvature are those of half the deviance. Call ``follow`` before each
    sweep, and compare only the points after it.
    """

    def __init__(self, data: Data, loss: Loss, *, may_rescale: bool = True) -> None:
        rescaled = loss.rescaled(-data.exponent) if may_rescale else None
        if rescaled is None and data.exponent:
            block = data.block.with_values(np.ldexp(data.block.values, data.exponent))
            squares = np.ldexp(data.sum_of_squares, 2 * data.exponent)
            data = replace(data, block=block, exponent=0, sum_of_squares=float(squares))
        self.data, self.loss = data, rescaled or loss
        self.is_sampled = needs_sample(data)
        self._sampler = ZeroSampler(data) if self.is_sampled else None
        self.cells, self._weights = (data.block, None) if self.is_sampled else all_cells(data)
        self.x = self.cells.values
        n_cells = math.prod(data.partition.shape) if data.observed is None else data.n_observed
        self._n_unlisted = float(n_cells - data.n_observed) * self.is_sampled
        self._check_domain()
        self.mean = self.total(self.x) / max(n_cells, 1)
        self.floor = float(np.finfo(data.dtype).eps) ** 1.5 * (self.mean or 1)
        if data.observed is not None and self._weights is not None:
            self.x = np.where(self._weights, self.x, self.mean)  # Any number in the domain.

    def follow(self, factors: list[ndarray]) -> None:
        """If zeros are sampled, draw them for this model. Earlier points are then of no use."""
        if self._sampler:
            self.cells, self._weights = self._sampler.sample(factors)
            self.x = self.cells.values

    def at(self, factors: list[ndarray], spent: Point | None = None) -> Point:
        """Pass over the cells once. A spent point is overwritten, since fresh memory is slow."""
        terms = spent.terms if spent else np.empty((3, *self.x.shape), self.x.dtype)
        x, weights = self.x.reshape(-1), self._weights

        def work(cells: slice, m: ndarray) -> None:
            found = self.loss.deviance(x[cells], m), *self.loss.derivatives(x[cells], m)
            for out, term in zip(terms.reshape(3, -1), found, strict=True):
                out[cells] = term if weights is None else term * weights.reshape(-1)[cells]

        self._visit(factors, work)
        return Point(factors, terms)

    def deviance(self, point: Point) -> float:
        """Return the sum over all ranks' cells."""
        return self._sum(point.deviances)

    def row_sums(self, values: ndarray, mode: int) -> ndarray:
        """Sum an array like ``x`` for each row held of a mode."""
        if isinstance(self.cells, SparseBlock):
            ones = [np.ones((length, 1)) for length in self.cells.shape]
            sums = self.cells.with_values(values).mttkrp(ones, mode)[:, 0].copy()
        else:
            others = tuple(m for m in range(self.x.ndim) if m != mode)
            sums = values.sum(axis=others, dtype=np.float64)
        return self.data.partition.sum_over_entries(mode, sums)

    def gradient(self, point: Point, mode: int) -> ndarray:
        """Return the rows held, in the factor's shape."""
        return self.mttkrp(point.slopes, point.factors, mode)

    def curvature(self, point: Point, mode: int) -> ndarray:
        """Return a Gram matrix for each row held, packed as ``solve_rows`` takes them."""
        pairs = [f if m == mode else pair_products(f) for m, f in enumerate(point.factors)]
        grams = self.mttkrp(point.curvatures, pairs, mode)
        if self.is_sampled and not self.loss.nonnegative:
            # A row's sample may miss the cells that a step would change most, so count them in.
            others = (self.data.gram(f, m) for m, f in enumerate(point.factors) if m != mode)
            typical = self._sum(point.curvatures) / math.prod(self.data.partition.shape)
            grams += _UNSEEN * typical * pack(hadamard(others))
        return grams

    def mttkrp(self, values: ndarray, factors: list[ndarray], mode: int) -> ndarray:
        product = self.cells.with_values(values).mttkrp(factors, mode)
        return self.data.partition.sum_over_entries(mode, np.ascontiguousarray(product))

    def weigh(self, values: ndarray) -> ndarray:
        """Multiply an array like ``x`` by the number of observed cells that each stands for."""
        return values if self._weights is None else values * self._weights

    def total(self, values: ndarray) -> float:
        """Sum an array like ``x`` over the observed cells of all ranks."""
        return self._sum(self.weigh(values))

    def model_values(self, factors: list[ndarray]) -> ndarray:
        """Return the sum of the components, as an array like ``x``."""
        out = np.empty(self.x.size, self.x.dtype)
        self._visit(factors, out.__setitem__)
        return out.reshape(self.x.shape)

    def squared_error(self, factors: list[ndarray]) -> float:
        """Return that of the cells' expected values."""
        if self.is_sampled and type(self.loss).mean is Loss.mean:  # Then the zeros need no sample.
            return squared_distance(self.data, factors)
        return self.total((self.loss.mean(self.model_values(factors)).astype(float) - self.x) ** 2)

    def constant(self) -> ndarray:
        """Return the model that expects the data's mean everywhere, as an array like ``x``."""
        return np.full_like(self.x, self._constant())

    def null_deviance(self) -> float:
        """Return that model's deviance, or for constant data a little more than rounding."""
        exact, off = (self._deviance_of(k * self._constant()) for k in (1, 1.03))
        return max(exact, off - exact) or 1.0

    def _constant(self) -> float:
        with np.errstate(divide="ignore"):
            m = float(self.loss.link(np.array(self.mean)))
        m = math.copysign(_LARGEST_LINK, m) if math.isinf(m) else m
        return max(m, self.floor) if self.loss.nonnegative else m

    def _deviance_of(self, m: float) -> float:
        if not self.is_sampled:
            return self.total(self.loss.deviance(self.x, np.full_like(self.x, m)))
        x = np.append(self.data.block.values, 0.0)
        deviances = self.loss.deviance(x, np.full_like(x, m))
        return self._sum(deviances[:-1]) + self._n_unlisted * float(deviances[-1])

    def _sum(self, values: ndarray) -> float:
        comm = self.data.partition.comm
        return float(comm.sum(np.array([values.sum(dtype=np.float64)]))[0])

    def _visit(self, factors: list[ndarray], work: Callable[[slice, ndarray], None]) -> None:
        """Call ``work`` with each stretch of the flattened cells, and the model's values there."""
        if (size := self.x.size) == 0:
            return
        if isinstance(self.cells, SparseBlock):
            left, right = self.cells.model_values(factors), None
        else:
            left, right = unfold(factors)
            right = np.ascontiguousarray(right.T)
        width = size // len(left)
        step = max(1, _CELLS_AT_ONCE // width)

        def visit(first: int) -> None:
            rows = left[first : first + step]
            m = rows if right is None else (rows @ right).reshape(-1)
            with np.errstate(all="ignore"):  # A step that overflows is taken back.
                cells = slice(first * width, first * width + len(m))
                work(cells, np.maximum(m, self.floor) if self.loss.nonnegative else m)

        run_all(
            visit, range(0, len(left), step), worthwhile_threads(10 * size, self.data.n_threads)
        )

    def _check_domain(self) -> None:
        x = np.append(self.x, 0) if self._n_unlisted else self.x
        is_outside = ~self.loss.accepts(x)
        if self._weights is not None:
            is_outside &= self._weights > 0
        own = x[is_outside]
        by_rank = self.data.partition.comm.share([float(own.min())] if own.size else [])
        if outside := [value for found in by_rank for value in found]:
            got = math.ldexp(min(outside), self.data.exponent)
            problem = f"loss={name_of(self.loss)!r} needs {self.loss.domain}, got {got:g}."
            if got == 0:
                problem += " If zeros are missing cells, pass NaN or set unlisted='missing'."
            prefix = "Negative values in data: " * (got < 0)
            self.data.partition.comm.refuse(ValueError(prefix + problem))
