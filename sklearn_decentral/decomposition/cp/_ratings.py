"""Listed cells as an offset, a bias for each index and a CP model, by variational Bayes.

Every bias and loading has a normal prior round 0, whose variance is learnt for each mode and
component together with that of the noise. So the data chooses the penalty, an index with few cells
stays near 0, and a component that is not needed fades. The posterior is a product of normals. A
sweep takes one preconditioned step for each row, at a cost of the entries times the rank.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy import ndarray

from ...base import Attributes
from ...tensor.blocks._sparse import SparseBlock
from .._contracts import Iterate, State, SweepSolver
from .._kruskal import descending
from .._loop import Loop, polish
from ..data._data import Data
from ._solver import CPSolver, describe_model

_NOISE_FREE, _PROBING_SWEEPS = 0.02, 100  # A share of the values' variance.
_PLAINLY_NOISY, _MANY = 0.3, 10_000  # Another such share, and a number of cells.
_FIRST_RANK, _UNTUNED_SWEEPS, _SWEEPS_A_RANK = 8, 6, 12
_FIRST_SHARE = 0.05  # Of the variance, for a new component.
_COARSENESS = 200  # Predictions settle long before the last priors do.


class VariationalBayes:
    """The state is the priors' and the posteriors' variances, as logarithms, and then the means.

    A mode's last column is its bias. The priors' last row is the offset and the noise's logarithm.
    """

    def __init__(self, data: Data) -> None:
        assert isinstance(data.block, SparseBlock)
        self.data, self._block, partition = data, data.block, data.partition
        self._indices = [index.astype(np.intp) for index in data.block.indices()]
        self._order = len(partition.shape)
        self._counts = [
            self._sum_by_row(np.ones(len(data.block.values)), m) for m in range(self._order)
        ]
        self._mean = self._total(data.block.values.sum(dtype=float)) / data.n_observed
        self.variance = data.sum_squares(data.block.values - self._mean) / data.n_observed
        self._floor = np.finfo(data.dtype).eps ** 1.7 * (data.sum_of_squares / data.n_observed or 1)
        self.n_rows = [
            int(partition.sum_over_rows(m, np.array([np.count_nonzero(n)]))[0])
            for m, n in enumerate(self._counts)
        ]

    def start(self, rank: int, generator: np.random.Generator) -> State:
        """Among many components each would get too little to stay. So double them while most do."""
        state, width = self.draw(None, min(rank, _FIRST_RANK), generator), _FIRST_RANK
        while width < rank:
            state = polish(self.sweep, state, _SWEEPS_A_RANK, tol=0).state
            if self._count_alive(state) < 0.8 * width:
                break
            state = self.draw(state, width := min(2 * width, rank), generator)
        return state

    def adopt(self, factors: State, noise: float) -> State:
        """Start from a plain model with this variance of the noise."""
        noise = max(noise, self._floor)
        squares = np.array(
            [
                self.data.gram(f, m).diagonal() / n
                for m, (f, n) in enumerate(zip(factors, self.n_rows, strict=True))
            ]
        )
        even = np.prod(squares + 1e-30, axis=0) ** (1 / self._order)
        means = [
            np.pad(f * np.sqrt(even / (own + 1e-30)), [(0, 0), (0, 1)]).astype(self.data.dtype)
            for f, own in zip(factors, squares, strict=True)
        ]
        priors = np.tile(np.log(np.append(even, noise / 100)), (self._order + 1, 1))
        priors[-1, :2] = 0, math.log(noise)
        return self._settle([priors, *(np.full_like(mean, -60) for mean in means), *means])

    def _settle(self, state: State) -> State:
        for _ in range(_UNTUNED_SWEEPS):  # Judged at once, every new component would fade.
            state[-self._order :] = self.sweep(state).state[-self._order :]
        return state

    def draw(
        self,
        old: State | None,
        rank: int,
        generator: np.random.Generator,
        given: State | None = None,
    ) -> State:
        """Add random components, or ones whose modes 1 and up are ``given``.

        Short modes, such as contexts, start near 1 and leave the others to interact.
        """
        data, shape = self.data, self.data.partition.shape
        noise = max(self.variance, self._floor) if old is None else 2 * math.exp(old[0][-1, 1])
        size, longest = (_FIRST_SHARE * noise) ** 0.25, np.argsort(shape, kind="stable")[-2:]
        priors, means = np.zeros((self._order + 1, rank + 1)), []
        for mode, n in enumerate(shape):
            drawn = 0.3 * generator.normal(size=(n, rank + 1))[data.partition.rows(mode)]
            if given and mode:
                own = given[mode - 1][data.partition.rows(mode)]
                drawn[:, :-1] = own / np.sqrt(np.mean(given[mode - 1] ** 2, axis=0) + 1e-30) - (
                    mode not in longest
                )
            drawn = drawn * size if mode in longest else drawn + 1
            drawn[:, -1], priors[mode] = 0, 2 * math.log(size) * (mode in longest)
            means.append((np.abs(drawn) if mode in data.nonnegative else drawn).astype(data.dtype))
        priors[:-1, -1], priors[-1, :2] = math.log(noise / 4), (self._mean, math.log(noise / 2))
        state = [priors, *(np.full_like(mean, -60) for mean in means), *means]
        for wide, narrow in zip(state, old or [], strict=False):
            wide[:, : narrow.shape[1] - 1], wide[:, -1] = narrow[:, :-1], narrow[:, -1]
        return self._settle(state)

    def unexplained(self, state: State) -> float:
        """Return the share of the values' variance that a model leaves."""
        squares = self.data.sum_squares(self.sweep(state).derived)
        return squares / (self.data.n_observed * self.variance or 1)

    def _count_alive(self, state: State) -> int:
        """A component has faded if it is far smaller than its doubt."""
        means, doubts = state[-1][:, :-1], np.exp(state[self._order][:, :-1])
        excess = self.data.partition.sum_over_rows(
            self._order - 1, (means**2 - 0.01 * doubts).sum(axis=0)
        )
        return self.data.partition.comm.follow_first(int(np.sum(excess > 0)))

    def sweep(self, state: State) -> Iterate:
        """The error is the noise's relative size, raised by what the model's detail costs."""
        data, order, priors = self.data, self._order, state[0].copy()
        (offset, log_noise), means = priors[-1, :2], state[-order:]
        factors = [
            np.maximum(u[:, :-1], 0) if m in data.nonnegative else u[:, :-1]
            for m, u in enumerate(means)
        ]
        biases, variances = [u[:, -1] for u in means], [np.exp(v) for v in state[1 : order + 1]]
        squares = [f * f + v[:, :-1] for f, v in zip(factors, variances, strict=True)]
        residuals = self._block.values - self._block.model_values(factors) - data.dtype.type(offset)
        for bias, index in zip(biases, self._indices, strict=True):
            residuals -= bias[index]
        cost = doubt = 0.0
        for mode, counts in enumerate(self._counts):
            ridges = np.exp(np.minimum(log_noise - priors[mode], 60)).astype(data.dtype)
            bias = self._improve_bias(biases[mode], residuals, mode, ridges[-1])
            factors[mode], reach, spread = self._improve(
                factors, squares, residuals, mode, ridges[:-1]
            )
            mean, reach = np.column_stack([factors[mode], bias]), np.column_stack([reach, counts])
            variances[mode] = variance = data.dtype.type(math.exp(log_noise)) / (reach + ridges)
            squares[mode] = np.square(factors[mode]) + variance[:, :-1]
            means[mode], priors[mode], shift, own_cost, own_doubt = self._tune(
                mean, variance, priors[mode], mode
            )
            offset, cost, doubt = offset + shift, cost + own_cost, doubt + own_doubt
        doubt += self._total(
            np.vdot(reach[:, :-1], variance[:, :-1]) + np.vdot(spread, np.square(factors[-1])), mode
        )
        noise = max((data.sum_squares(residuals) + doubt) / data.n_observed, self._floor)
        priors[-1, :2] = offset, math.log(noise)
        error = data.relative_error(
            noise * data.n_observed * math.exp(min(2 * cost / data.n_observed, 99))
        )
        logs = [np.log(np.maximum(v, np.finfo(data.dtype).tiny)) for v in variances]
        return Iterate(
            [data.partition.comm.follow_first(priors), *logs, *means], residuals, error, _COARSENESS
        )

    def _improve_bias(self, bias: ndarray, residuals: ndarray, mode: int, ridge: float) -> ndarray:
        step = (self._sum_by_row(residuals, mode) - ridge * bias) / (self._counts[mode] + ridge)
        residuals -= step[self._indices[mode]]
        return bias + step

    def _improve(
        self, factors: State, squares: State, residuals: ndarray, mode: int, ridges: ndarray
    ) -> tuple[ndarray, ndarray, ndarray]:
        """Return the new rows, their curvatures, and the part that the others' doubt makes up."""
        data, old, rank = self.data, factors[mode], len(ridges)
        assert data.observed is not None
        stacked = [
            np.empty(0) if m == mode else np.hstack([s, f * f])
            for m, (s, f) in enumerate(zip(squares, factors, strict=True))
        ]
        both = data.partition.sum_over_entries(mode, data.observed.mttkrp(stacked, mode))
        reach, spread = both[:, :rank], np.maximum(both[:, :rank] - both[:, rank:], 0)
        pull = data.partition.sum_over_entries(
            mode, self._block.with_values(residuals).mttkrp(factors, mode)
        )
        pull = pull - (spread + ridges) * old
        step = pull / (reach + ridges)
        if is_bounded := mode in data.nonnegative:
            step = np.maximum(step, -old)
        change = self._block.model_values([step if m == mode else f for m, f in enumerate(factors)])
        bend = self._sum_by_row(change * change, mode) + np.einsum(
            "ir,ir->i", (spread + ridges) * step, step
        )
        length = np.einsum("ir,ir->i", pull, step) / np.where(bend > 0, bend, 1)
        length = np.minimum(length, 1) if is_bounded else length
        residuals -= length[self._indices[mode]] * change
        return old + length[:, None] * step, reach, spread

    def _tune(
        self, mean: ndarray, variance: ndarray, prior: ndarray, mode: int
    ) -> tuple[ndarray, ndarray, float, float, float]:
        """Move the biases' mean to the offset, and fit the priors by MacKay's rule.

        Also returns the posteriors' divergence from them, and the biases' doubt in the error.
        """
        counts, n_rows = self._counts[mode], self.n_rows[mode]
        seen = (counts > 0).astype(mean.dtype)
        shift = self._total(seen @ mean[:, -1], mode) / n_rows
        mean[:, -1] -= shift
        mean *= seen[:, None]
        sums = np.array(
            [
                seen @ terms
                for terms in (mean * mean, variance, np.log(variance + np.finfo(mean.dtype).tiny))
            ],
            float,
        )
        squares, variances, logs = self.data.partition.sum_over_rows(mode, sums)
        known = np.maximum(n_rows - variances * np.exp(-prior), 1e-3)
        # The divergence is that from the best prior, which the quicker rule only heads for.
        cost = np.sum(n_rows * np.log((squares + variances) / n_rows) - logs) / 2
        lowest = math.log(self._floor) * np.append([0.5] * (len(prior) - 1), 1)
        new = np.maximum.reduce([np.log(squares / known + 1e-300), prior - 1, lowest])
        return mean, new, shift, cost, self._total(counts @ variance[:, -1], mode)

    def _sum_by_row(self, values: ndarray, mode: int) -> ndarray:
        sums = np.bincount(self._indices[mode], values, self._block.shape[mode])
        return self.data.partition.sum_over_entries(mode, sums.astype(self.data.dtype))

    def _total(self, own: float, mode: int | None = None) -> float:
        """Complete a sum over this rank's entries, or over its rows of a mode."""
        partition = self.data.partition
        return float(
            partition.sum_over_rows(
                partition.mode if mode is None else mode, np.array([own], float)
            )[0]
        )


@dataclass
class RatingsSolver(SweepSolver):
    """Leaves data that is all but free of noise to the plain model, which completes it exactly."""

    plain: CPSolver

    def __post_init__(self) -> None:
        self._data = self.plain.data
        self._order = len(self._data.partition.shape)
        self.split = {
            place - self._order * n: rows
            for place, rows in self.plain.split.items()
            for n in (0, 1)
        }

    @cached_property
    def _bayes(self) -> VariationalBayes:
        return VariationalBayes(self._data)

    def start(self, number: int, generator: np.random.Generator) -> State:
        """From small random components it finds those of a large matrix, but not always others."""
        data, bayes, plain = self._data, self._bayes, self.plain
        if isinstance(plain.init, str):
            starts = [bayes.start(plain.rank, generator)]
        else:
            starts = [bayes.draw(None, plain.rank, generator, plain.init)]
        n_spare = data.n_observed - plain.rank * (sum(bayes.n_rows) - self._order + 1)
        is_ample = self._order == 2 and data.n_observed > _MANY
        if n_spare <= 0 or (is_ample and bayes.unexplained(starts[0]) > _PLAINLY_NOISY):
            return starts[0]
        for attempt in range(2):
            start = plain.start(number + attempt, generator)
            probe = polish(plain.sweep, start, _PROBING_SWEEPS, tol=1e-2)
            noise, is_wild = probe.error**2 * data.sum_of_squares / n_spare, plain.is_wild(probe)
            if noise <= _NOISE_FREE * bayes.variance and not is_wild:
                return probe.state
            starts.append(
                bayes.adopt(start if is_wild else probe.state, max(noise, 1e-3 * bayes.variance))
            )
        return Loop(starts.__getitem__, bayes.sweep, _SWEEPS_A_RANK, 0, len(starts)).run().state

    def sweep(self, state: State) -> Iterate:
        return (self.plain if len(state) == self._order else self._bayes).sweep(state)

    def describe(self, iterate: Iterate) -> Attributes:
        if len(iterate.state) == self._order:
            return self.plain.describe(iterate)
        data, order, width = self._data, self._order, iterate.state[0].shape[1] - 1
        priors, *state = (
            np.insert(a, [width] * (self.plain.rank - width), 0, axis=1) for a in iterate.state
        )
        means = data.partition.gather(state[order:])
        variances = [np.exp(logs.astype(float)) for logs in data.partition.gather(state[:order])]
        lengths = [np.linalg.norm(mean[:, :-1].astype(float), axis=0) for mean in means]
        weights = math.prod(lengths)
        weights = np.where(weights**2 > 1e-9 * math.exp(priors[-1, 1]), weights, 0)
        ranked = descending(weights)
        lengths = [np.where(weights > 0, length, np.inf)[ranked] for length in lengths]
        factors = [mean[:, ranked] * (weights[ranked] > 0) for mean in means]
        # In the units of loadings that carry the weights, beside unit columns.
        ridges = np.exp(priors[-1, 1] - priors[0])[[*ranked, -1]] / np.append(
            math.prod(lengths[1:]) ** 2, 1
        )
        return (
            describe_model(data, data.partition.scatter(factors), data.sum_squares(iterate.derived))
            | {
                "_unobserved": {},  # The prior speaks for them.
                "offset_": math.ldexp(priors[-1, 0], data.exponent),
                "biases_": [data.unscale(mean[:, -1]) for mean in means],
                "_ridges": ridges,
                "_variances": [
                    v[:, ranked] / length**2
                    for v, length in zip(variances[1:], lengths[1:], strict=True)
                ],
            }
        )
