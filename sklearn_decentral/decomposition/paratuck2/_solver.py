"""Alternating least squares for PARATUCK2 (Harshman and Lundy, 1996).

The state is A, B, R, D and E. A matrix is a stack of slices with one column, whose B is 1.
"""

from dataclasses import dataclass

import numpy as np
from numpy import ndarray

from ...base import Attributes
from .._contracts import Iterate, State
from .._kruskal import peak_signs
from ..structured._search import (
    Step,
    Structure,
    affordable_descents,
    descend,
    metric,
    search,
    unflatten,
)
from ..structured._solver import StructuredSolver
from ..tucker._hooi import Factors, Ranks
from ._slices import fit_weights, gram_of, improve_weights, mix, solve, weigh_rows

_BALANCING_ROUNDS = 200
_MOST_SLICES = 500  # For Gauss-Newton steps.


@dataclass
class Interactions(Structure):
    """The structure of the core, for the search."""

    P: int
    Q: int

    def draw(self, shape: tuple[int, ...], generator: np.random.Generator) -> State:
        A, B = (np.linalg.qr(generator.normal(size=(n, n)))[0] for n in (self.P, self.Q))
        D, E = (generator.normal(1, 0.3, (shape[0], n)) for n in (self.P, self.Q))
        return [A, B, generator.normal(0, (D.size * self.Q) ** -0.5, (self.P, self.Q)), D, E]

    def reseat(self, cells: ndarray, state: State) -> State:
        """Read R off the slices' free cores, since small steps cannot flip its signs.

        D and E cancel from the doubly centred logarithms of a core, and from the sign of the
        product of any rectangle's corners.
        """
        A, B = (f / _nonzero(np.linalg.norm(f, axis=0)) for f in state[:2])
        free = np.linalg.pinv(A) @ cells @ np.linalg.pinv(B).T
        logs = np.log(np.abs(free) + 1e-12).mean(axis=0)
        logs += logs.mean() - logs.mean(axis=0) - logs.mean(axis=1, keepdims=True)
        corners = free * free[:, :1] * free[:, :, :1] * free[:, :1, :1]
        votes = np.sum(np.sign(corners) * np.abs(corners) ** 0.25, axis=0)
        R = np.where(votes < 0, -1, 1) * np.exp(logs)
        left, sizes, right = np.linalg.svd(free * R / (R**2 + 0.01))
        roots = np.sqrt(sizes[:, :1])
        return [A, B, R, left[:, :, 0] * roots, right[:, 0] * roots]

    def as_tucker(self, state: State) -> tuple[ndarray, Factors]:
        return mix(*state[2:]), [None, *state[:2]]

    def linearize(self, state: State, residual: ndarray) -> Step:
        """A slice's weights touch only that slice, so a Schur complement eliminates them."""
        A, B, R, D, E = state
        (K, P), Q = D.shape, self.Q
        left, right = A * D[:, None], B * E[:, None]
        after, before = right @ R.T, left @ R
        by_shared = [
            np.einsum("ia,kjp->kijap", np.eye(P), after * D[:, None]),
            np.einsum("jb,kiq->kijbq", np.eye(Q), before * E[:, None]),
            np.einsum("kip,kjq->kijpq", left, right),
        ]
        by_own = [A[:, None] * after[:, None], before[:, :, None] * B]
        parts = [part.reshape(K, P * Q, -1) for part in (*by_own, *by_shared, residual)]
        jacobian, n = np.concatenate(parts, axis=2), P + Q
        # The residual is the last column, so these products hold the slopes too.
        own, others = jacobian[:, :, :n].mT @ jacobian, jacobian[:, :, n:].reshape(K * P * Q, -1)
        shared, coupling = others[:, :-1].T @ others, own[:, :, n:]
        own_scales = np.diag(metric(np.einsum("kii->i", own[:, :, :n]) / K, [D[0], E[0]]))
        scales = np.diag(metric(shared.diagonal(), state[:3]))

        def step(damping: float) -> State:
            solved = np.linalg.inv(own[:, :, :n] + damping * own_scales) @ coupling
            reduced = shared - coupling.reshape(K * n, -1)[:, :-1].T @ solved.reshape(K * n, -1)
            change = np.linalg.solve(reduced[:, :-1] + damping * scales, reduced[:, -1])
            weights = solved[:, :, -1] - solved[:, :, :-1] @ change
            return [*unflatten(change, state[:3]), weights[:, :P], weights[:, P:]]

        return step

    def n_free(self, shape: tuple[int, ...]) -> int:
        P, Q = self.P, self.Q
        return P * (P - 1) + Q * (Q - 1) + (P - 1) * (Q - 1) + shape[0] * (P + Q - 1)

    def cost(self, shape: tuple[int, ...]) -> float:
        return float(np.prod(shape)) * (self.P + self.Q) ** 4


@dataclass
class Paratuck2Solver(StructuredSolver):
    ranks: tuple[int, int]

    def free_ranks(self) -> Ranks:
        return [None, *self.ranks][: len(self.data.partition.shape)]

    def start(self, number: int, generator: np.random.Generator) -> State:
        A, B, R = self.given or self._search(generator)
        seen = self._seen(A, B)
        return [A, B, R, *fit_weights(seen, gram_of(A, B), R)]

    def sweep(self, state: State) -> Iterate:
        A, B, R, D, E = state
        core, factors = self._core(R, D, E), self._factors(A, B)
        for mode in range(1, core.ndim):
            factor = self.best_factor(core, factors, mode)
            factors[mode] = factor / (np.linalg.norm(factor) or 1)
        A, B = [*factors[1:], B][:2]
        seen, gram = self._seen(A, B), gram_of(A, B)
        D, E = improve_weights(seen, gram, R, E)
        weights = mix(np.ones_like(R), D, E).reshape(len(D), R.size)
        product = np.sum(weights * seen.reshape(weights.shape), axis=0)
        gram = gram.reshape(R.size, R.size) * (weights.T @ weights)
        R = solve(gram, product, seen.dtype).reshape(R.shape)
        core = self._core(R, D, E)
        return self.conclude([A, B, R, D, E], core, factors, seen.reshape(core.shape))

    def describe(self, iterate: Iterate) -> Attributes:
        A, B, R, D, E = (a.astype(self.data.dtype) for a in canonical_form(*iterate.state))
        factors = self._factors(A, B)
        error = self.exact_error(self._core(R.astype(float), D, E), factors)
        factors[0] = np.hstack([self.data.unscale(D), E])
        return {"factors_": factors, "R_": R, "relative_error_": error}

    def _search(self, generator: np.random.Generator) -> State:
        """A few slices determine A, B and R, and the strongest have the least noise."""
        cells, bases, noise = self.compress(generator)
        cells = cells.reshape(-1, *self.ranks)
        sizes = np.linalg.norm(cells, axis=(1, 2)).round(10)
        strongest = np.argsort(-sizes, kind="stable")[:_MOST_SLICES]
        few, structure = strongest[: 3 * sum(self.ranks) + 6], Interactions(*self.ranks)
        gains = 1 / _nonzero(sizes[few]) / len(few) ** 0.5
        equal, noise = cells[few] * gains[:, None, None], noise * np.mean(gains**2)
        A, B, R, *_ = search(structure, equal, noise, generator)
        cells = cells[strongest]
        D, E = fit_weights(A.T @ cells @ B, gram_of(A, B), R)
        roots = np.sqrt(_nonzero(np.linalg.norm(D, axis=1, keepdims=True)))
        if affordable_descents(structure, cells.shape):
            A, B, R, *_ = descend(structure, cells, [A, B, R, D / roots, E * roots])[0]
        return self.agree([bases[1] @ A, bases[2] @ B if len(bases) == 3 else np.ones((1, 1)), R])

    def _seen(self, A: ndarray, B: ndarray) -> ndarray:
        return self.project(self._factors(A, B)).reshape(-1, *self.ranks).astype(self.data.dtype)

    def _factors(self, A: ndarray, B: ndarray) -> Factors:
        return [None, A, B][: len(self.data.partition.shape)]

    def _core(self, R: ndarray, D: ndarray, E: ndarray) -> ndarray:
        core = mix(R, D, E)
        return core if len(self.data.partition.shape) == 3 else core[:, :, 0]


def canonical_form(A: ndarray, B: ndarray, R: ndarray, D: ndarray, E: ndarray) -> State:
    """Fix the order, sizes and signs, which the model leaves open."""
    a, b = (np.linalg.norm(f, axis=0) * peak_signs(f) for f in (A, B))
    A, B, D, E = A / _nonzero(a), B / _nonzero(b), D * a, E * b
    energy = np.square(mix(R, D, E)).sum(axis=0)
    p, q = (np.argsort(-energy.sum(axis), kind="stable") for axis in (1, 0))
    A, B, R, D, E = A[:, p], B[:, q], R[np.ix_(p, q)], D[:, p], E[:, q]
    for _ in range(_BALANCING_ROUNDS):
        rows = _nonzero(np.copysign(np.sqrt(np.mean(R**2, axis=1)), R[:, 0]))
        R, D = R / rows[:, None], D * rows
        columns = _nonzero(np.copysign(np.sqrt(np.mean(R**2, axis=0)), R[0]))
        R, E = R / columns, E * columns
    return [A, B, R, *weigh_rows(D, E)]


def _nonzero(sizes: ndarray) -> ndarray:
    return np.where(sizes == 0, 1, sizes)
