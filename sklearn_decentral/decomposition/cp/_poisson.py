"""The CP model of greatest Poisson likelihood (Chi and Kolda, 2012), at a cost that follows nnz.

The gradient of a factor is its *exposure*, the sum of the other factors' products over all observed
cells, less the MTTKRP of ``x / model``. A step multiplies the factor by the ratio of the two, which
is a scaled gradient step that cannot raise the loss. The state is the factors' logarithms, so the
loop's extrapolation, which does most of the work, keeps them positive.
"""

import math

import numpy as np
from numpy import ndarray

from ...compute._simd import kernel
from ...compute._threads import run_on_rows
from ...tensor.blocks._sparse import SparseBlock
from .._contracts import Iterate
from .._kruskal import descending, make_nonnegative
from .._least_squares import solve_row
from ..data._data import Data
from ._als import AlternatingLeastSquares

_LEAST_SHARE = {"float64": 1e-14, "float32": 1e-9}  # Of a column's sum. From 0, nothing could grow.
_SPREAD = 0.3  # The share of a rough start's column that is spread over all rows.
_COARSENESS = 0.1  # A plain sweep gains far less than one of least squares.
_MOST_NEWTON_STEPS = 100


def by_events(weights: ndarray, factors: list[ndarray]) -> tuple[ndarray, list[ndarray]]:
    """Order nonnegative components by their sums over all cells, the largest first."""
    events = math.prod((f.sum(axis=0, dtype=float) for f in factors), start=weights.astype(float))
    order = descending(events)
    return weights[order], [factor.take(order, axis=1) for factor in factors]


class PoissonSolver:
    """The error is the root of the deviance, relative to that of a model with one rate for all."""

    def __init__(self, data: Data) -> None:
        self.data = data = data.as_sparse()
        assert isinstance(data.block, SparseBlock)
        self.block, comm, x = data.block, data.partition.comm, data.block.values
        lowest, x = float(x.min(initial=0)), x[x > 0].astype(np.float64)
        by_rank = np.array(comm.share([x.sum(), x @ np.log(x), data.block.values.size, lowest]))
        (self._total, entropy, n_listed), lowest = by_rank[:, :3].sum(axis=0), by_rank[:, 3].min()
        if lowest < 0:
            got = math.ldexp(lowest, data.exponent)
            comm.refuse(
                ValueError(f"Negative values in data: loss='poisson' needs counts, got {got}.")
            )
        n_cells = math.prod(data.partition.shape) if data.observed is None else n_listed
        self._saturated = entropy - self._total
        null = entropy - self._total * math.log(self._total / n_cells) if self._total else 0
        self._unit = max(null, 1e-3 * self._total) or 1

    def complete(self, shared: list[ndarray], *, settle: bool) -> list[ndarray]:
        """Make a state of the factors of modes 1 and up. ``settle`` is for a rough start."""
        data, order = self.data, len(shared) + 1
        samples = AlternatingLeastSquares(data).solve_samples(shared)
        factors = make_nonnegative([samples, *shared], range(order), data)
        state = []
        for mode, factor in enumerate(factors):
            sums = self.sums(factor, mode)
            shares = factor / np.where(sums > 0, sums, 1).astype(data.dtype)
            spread = _SPREAD if settle or mode == 0 else 1e-6
            state.append(np.log(shares + spread / data.partition.shape[mode]))
        return state

    def sweep(self, state: list[ndarray]) -> Iterate:
        data, block = self.data, self.block
        factors = [np.exp(np.minimum(logarithms, 80)) for logarithms in state]
        for mode in range(len(factors)):
            exposure = self._exposure(factors, mode)
            rates = self._rates(factors)
            ratios = block.with_values(block.values / rates).mttkrp(factors, mode)
            ratios = data.partition.sum_over_entries(mode, ratios)
            old, new = (
                factors[mode],
                factors[mode] * ratios / np.where(exposure > 0, exposure, np.inf),
            )
            sums = self.sums(new, mode)
            least = _LEAST_SHARE[data.dtype.name] * np.maximum(sums, 1e-6 * sums.max() or 1)
            factors[mode] = np.maximum(new, least, dtype=data.dtype, order="C")
        # The loss before the last step costs no further pass, and bounds the loss after it.
        expected = np.sum(old * exposure, dtype=np.float64)
        expected *= mode == data.partition.mode or data.partition.comm.rank == 0  # Count it once.
        likelihood = np.einsum("i,i", block.values, np.log(rates), dtype=np.float64)
        loss = data.partition.comm.sum(np.array(expected - likelihood))
        error = math.sqrt(max(loss + self._saturated, 0) / self._unit) if self._total else 0.0
        return Iterate(
            [np.log(f) for f in factors],
            factors,
            data.partition.comm.follow_first(error),
            _COARSENESS,
        )

    def factors(self, iterate: Iterate) -> list[ndarray]:
        return [factor * bool(self._total) for factor in iterate.derived]

    def solve_samples(self, state: list[ndarray], weights: ndarray | None = None) -> ndarray:
        """Solve for mode 0 alone, exactly, by Newton's method on each sample."""
        data, block = self.data, self.block
        shared = tuple(np.ascontiguousarray(factor, np.float64) for factor in state)
        shape = block.shape[0], state[0].shape[1]
        exposure = np.broadcast_to(self._exposure([np.empty(0), *state], 0), shape).astype(float)
        samples, *others = block.indices()
        order = np.argsort(samples, kind="stable")
        order = order[block.values[order] > 0]
        bounds = samples[order].searchsorted(np.arange(shape[0] + 1))
        indices, x = (
            np.array([o[order] for o in others], np.int64),
            block.values[order].astype(float),
        )
        out = np.zeros(shape)
        run_on_rows(
            lambda rows: _solve_samples(
                bounds[rows.start : rows.stop + 1], indices, x, shared, exposure[rows], out[rows]
            ),
            len(out),
            100 * len(x) * shape[1],
            data.n_threads,
        )
        return out.astype(data.dtype, copy=False)

    def _rates(self, factors: list[ndarray]) -> ndarray:
        return np.maximum(self.block.model_values(factors), np.finfo(self.data.dtype).tiny ** 0.8)

    def _exposure(self, factors: list[ndarray], mode: int) -> ndarray:
        data = self.data
        if data.observed is not None:
            return data.partition.sum_over_entries(mode, data.observed.mttkrp(factors, mode))
        sums = [self.sums(f, m) for m, f in enumerate(factors) if m != mode]
        return np.prod(sums, axis=0).astype(data.dtype)

    def sums(self, factor: ndarray, mode: int) -> ndarray:
        sums = np.ones(len(factor), factor.dtype) @ factor
        return self.data.partition.sum_over_rows(mode, sums)


@kernel
def _solve_samples(
    bounds: ndarray,
    indices: ndarray,
    x: ndarray,
    shared: tuple[ndarray, ...],
    exposure: ndarray,
    out: ndarray,
) -> None:
    rank = out.shape[1]
    for row in range(len(out)):
        start, stop = bounds[row], bounds[row + 1]
        # Scaled so, each component is a distribution over the cells, and the rates sum to 1.
        z, counts, n = np.empty((stop - start, rank)), np.empty(stop - start), 0
        for entry in range(start, stop):
            reach = 0.0
            for r in range(rank):
                z[n, r] = 1 / exposure[row, r] if exposure[row, r] > 0 else 0
                for mode in range(len(shared)):
                    z[n, r] *= shared[mode][indices[mode, entry], r]
                reach += z[n, r]
            counts[n] = x[entry]
            n += reach > 0  # No loadings can explain the other entries.
        total = counts[:n].sum()
        if n:
            shares = _mixture(z[:n], counts[:n] / total)
            for r in range(rank):
                out[row, r] = total * shares[r] / exposure[row, r] if exposure[row, r] > 0 else 0


@kernel
def _mixture(z: ndarray, counts: ndarray) -> ndarray:
    """Return the nonnegative u that minimizes ``sum(u) - counts @ log(z @ u)``."""
    n, rank = z.shape
    u, target = np.full(rank, 1 / rank), np.ones(rank)
    hessian, pull, b = np.empty((rank, rank)), np.empty(rank), np.empty(rank)
    free, scratch, changes = np.empty(rank, np.int64), np.empty((rank + 2, rank)), np.empty(n)
    rates = np.empty(n)
    for _ in range(_MOST_NEWTON_STEPS):
        hessian[:], pull[:] = 0, 0
        for i in range(n):
            rates[i] = 0
            for r in range(rank):
                rates[i] += z[i, r] * u[r]
            inverse = 1 / rates[i]
            for r in range(rank):
                share = counts[i] * z[i, r] * inverse
                pull[r] += share
                share *= inverse
                for s in range(rank):
                    hessian[r, s] += share * z[i, s]
        for r in range(rank):
            hessian[r, r] += 1e-6  # With few counts it is singular.
            b[r] = 2 * pull[r] - 1 + 1e-6 * u[r]
        solve_row(hessian, b, True, 1e-15, target, free, scratch)
        slope = growth = 0.0
        for r in range(rank):
            slope += (1 - pull[r]) * (target[r] - u[r])
            growth += target[r] - u[r]
        size = 1.0
        for i in range(n):
            changes[i] = 0
            for r in range(rank):
                changes[i] += z[i, r] * (target[r] - u[r]) / rates[i]
            if changes[i] < -0.9:  # Newton's method climbs back slowly from a rate near 0.
                size = min(size, -0.9 / changes[i])
        while size > 1e-9 and slope < -1e-9:
            gain = -size * growth
            for i in range(n):
                gain += counts[i] * np.log1p(size * changes[i])
            if gain > -0.01 * size * slope:
                break
            size /= 2
        for r in range(rank):
            u[r] += size * (target[r] - u[r])
        if slope > -1e-13:
            break
    return u
