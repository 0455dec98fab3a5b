"""The objective near a point, as a quadratic: its minimum, and the nodes' steps toward it."""

from typing import Any

import numpy as np
from numpy import ndarray
from scipy.linalg.blas import daxpy

from ...compute._lasso import inverse_root, solve_lasso
from ...compute._simd import kernel, summing_kernel
from ...compute._threads import run_each
from ...compute.products._batch import add_product, add_transposed_product, multiply_blocks
from .._trainer import Problem
from ..algorithms._gossip import mix_rows
from ..algorithms._optimizer import descend
from ._curvature import Curvature
from ._losses import LOG
from ._objective import Objective, Point
from ._rows import gather, make_block


class Quadratic:
    """Holds the gradient g, and a preconditioner that recent steps correct, as in L-BFGS.

    With an L1 penalty it covers the coefficients that are not to be 0.
    """

    def __init__(
        self, objective: Objective, point: Point, curvature: Curvature, memory: list[Any]
    ) -> None:
        theta, l1, l2 = point.theta, objective.l1, objective.l2
        self.curvature, self._inside = curvature, np.append(curvature.features, -1)
        self.gradient, ridge = point.gradient, np.full(theta.shape, l2)
        ridge[-1] = 0 if objective.fit_intercept else np.inf
        spreads, bend = objective.scales.spreads[:, None], max(point.mean_bend, 1e-6)
        if objective.past:
            ridge += objective.past.anchor
        self._forced: Any = None
        gain = None
        if l1:
            if curvature.is_exact:
                is_zero, gain = self._choose_zeros(theta, l1, ridge, bend * spreads)
            else:  # A zero stays unless it is pulled harder than the penalty holds it.
                self._signs = np.sign(np.where(theta, theta, -self.gradient))
                is_zero = (theta == 0) & (np.abs(self.gradient) <= l1)
                self._signs[-1], is_zero[-1] = 0, False
            is_free, ridge[is_zero] = ~is_zero, np.inf
            self.gradient = (self.gradient + l1 * self._signs) * is_free
            memory = [(s * is_free, y * is_free) for s, y in memory]
        if not (curvature.is_exact or l2 > l1):  # Without a ridge, this bounds the scores' change.
            reach = 2 * (point.scale / bend) ** 0.5 / np.append(objective.scales.sizes, 1)
            ridge += (np.abs(self.gradient) + l1 / 3) / reach[:, None]
        self._factor(ridge, spreads, bend)

        self._pairs = [(s, y, 1 / product) for s, y in memory if (product := np.vdot(s, y)) > 0]
        trust = 1.0
        if self._pairs:  # The last step shows how far the preconditioner may be trusted.
            _, y, inverse = self._pairs[-1]
            trust = min(1 / (inverse * self._precondition(y)[2]), 1.0)
            self.roots *= trust**0.5
        remainder, self._shares, twice = self.gradient.copy(), [], 0.0
        for s, y, inverse in reversed(self._pairs):
            self._shares.append(share := inverse * np.vdot(s, remainder))
            daxpy(y.ravel(), remainder.ravel(), a=-share)
            twice += share * (share / inverse)
        self.target, self._outside, rest = self._precondition(remainder, trust)
        self.decrement = objective.nodes.comm.follow_first(
            float((twice + rest / trust) / 2 if gain is None else gain)
        )

    def direction(self, whitened: ndarray) -> ndarray:
        """Complete the block's step, which is ``target`` before the nodes have improved it."""
        step, means = self._outside.copy(), self.curvature.means
        step[self._inside] = multiply_blocks(self.roots, whitened, False)
        step[-1] -= means @ step if len(means) else 0
        for (s, y, inverse), share in zip(self._pairs, reversed(self._shares), strict=True):
            daxpy(s.ravel(), step.ravel(), a=-share - inverse * np.vdot(y, step))
        return step if self._forced is None else step + self._forced

    def land(self, theta: ndarray, direction: ndarray) -> ndarray:
        """Take a step in which a coefficient stops at 0 sooner than leave its sign."""
        landed = theta + direction
        landed[landed * self._signs < 0] = 0
        return landed

    def _choose_zeros(self, theta: ndarray, l1: float, ridge: ndarray, spare: ndarray) -> Any:
        """Solve the model with its L1 penalty. Return where that has zeros, and its gain."""
        split, limits, best, gain = (
            self.curvature.split,
            np.full(theta.shape, l1),
            theta.copy(),
            0.0,
        )
        is_solved = True
        limits[-1] = np.where(np.isfinite(ridge[-1]), 0, 1e300)
        blocks = map(
            split, (np.nan_to_num(ridge, posinf=0), self.gradient, best, limits, spare + 0 * theta)
        )
        for matrix, extra, gradient, own, *others in zip(
            self.curvature.matrices, *blocks, strict=True
        ):
            own[:], own_gain, has_ended = solve_lasso(
                matrix + np.diag(extra), gradient, own, *others
            )
            gain, is_solved = gain + own_gain, is_solved and has_ended
        if not is_solved:  # Its free coefficients may be too many to have a minimum.
            self._signs, self._forced = 0 * theta, best - theta
            return np.ones(theta.shape, bool), max(gain, l1 * np.abs(theta[:-1]).sum())
        is_zero = (best == 0) & (limits > 0)
        self._signs, self._forced = np.sign(best) * (limits > 0), -theta * is_zero
        self.gradient = self.gradient + self.curvature.times(self._forced)
        return is_zero, gain

    def _precondition(
        self, gradient: ndarray, trust: float = 1.0
    ) -> tuple[ndarray, ndarray, float]:
        """Return the block's step, whitened, the step outside it, and twice what they promise."""
        whitened, outside = (
            -multiply_blocks(self.roots, gradient[self._inside], True),
            np.empty_like(gradient),
        )
        twice = _divide(gradient, self.curvature.means, self._outer, trust, outside)
        return whitened, outside, twice + np.vdot(whitened, whitened)

    def _factor(self, ridge: ndarray, spreads: ndarray, bend: float) -> None:
        """A feature without any curvature is given that of its usual values."""
        (_, matrices, diagonal, *_), inside = self.curvature, self._inside
        spare = bend * spreads[inside].repeat(ridge.shape[1], axis=1)
        self.roots = np.array(
            list(map(inverse_root, matrices, *map(self.curvature.split, (ridge[inside], spare))))
        )
        self.ridge = np.where(np.isfinite(ridge[inside]), ridge[inside], 0)
        if len(diagonal):
            ridge += diagonal[:, None]
        self._outer = ridge if ridge.all() else np.where(ridge, ridge, bend * spreads)
        self._outer[inside] = np.inf


@summing_kernel
def _divide(
    gradient: ndarray, means: ndarray, diagonal: ndarray, trust: float, step: ndarray
) -> float:
    """Find the step of features that are centred on their means, and twice what it promises."""
    twice = 0.0
    for j in range(len(step)):
        for k in range(step.shape[1]):
            pull = (means[j] * gradient[-1, k] if len(means) else 0.0) - gradient[j, k]
            step[j, k] = trust * pull / diagonal[j, k]
            twice += step[j, k] * pull
    return twice


class Refinement(Problem):
    """The quadratic over the block, in coordinates z where the preconditioner is the identity.

    A node's gradient is g plus its batch's Hessian times z, so it has no noise at z = 0.
    """

    def __init__(
        self, objective: Objective, quadratic: Quadratic, target: ndarray, bends: ndarray
    ) -> None:
        block = make_block(quadratic.curvature.features, objective.n_features)
        past = objective.past.curvature.matrices if objective.past else np.empty((0, 1, 1))
        is_softmax = objective.loss.kind == LOG and target.shape[1] > 1
        self.model = (
            (objective.rows, block, objective.scales.centre, bends, is_softmax),
            (quadratic.roots, quadratic.ridge, past, target),
        )
        self._parts = objective.parts

    def gradients(
        self, x: ndarray, order: ndarray, starts: ndarray, ends: ndarray, out: ndarray
    ) -> Any:
        def work(part: slice) -> None:
            refine(self.model, x[part], (order, starts[part], ends[part]), out[part])

        run_each(work, self._parts)
        return np.zeros(len(x)), out

    def run_at_once(self, x: ndarray, batches: Any, rule: Any) -> bool:
        if len(self._parts) == 1:
            _run_steps(self.model, x, batches, rule)
        return len(self._parts) == 1


@kernel
def _run_steps(model: Any, x: ndarray, batches: Any, rule: Any) -> None:
    (order, bounds), (links, velocity, momentum, sizes) = batches, rule
    gradient, mixed = np.empty_like(x), np.empty_like(x)
    for step, size in enumerate(sizes):
        refine(model, x, (order, bounds[step], bounds[step + 1]), gradient)
        mix_rows(links, x, x[:0], mixed, 0, len(x))
        descend(mixed, gradient, velocity, momentum, size)
        x[:] = mixed


@summing_kernel
def refine(model: Any, x: ndarray, batches: Any, out: ndarray) -> None:
    """Put each node's gradient into ``out``."""
    (X, block, centre, all_bends, is_softmax), (roots, ridge, past, target) = model
    order, starts, ends = batches
    for node in range(len(x)):
        step = multiply_blocks(roots, x[node].astype(np.float64).reshape(target.shape), False)
        rows = gather(X, order[starts[node] : ends[node]], block, centre)
        bends, scores = all_bends[starts[node] : ends[node]], np.zeros((len(rows), step.shape[1]))
        add_product(rows, step, scores)
        for i in range(len(rows)):
            mean, total = 0.0, 1e-300
            for k in range(step.shape[1] * is_softmax):
                mean, total = mean + bends[i, k] * scores[i, k], total + bends[i, k]
            for k in range(step.shape[1]):
                scores[i, k] = bends[i, k] * (scores[i, k] - mean / total)
        product = multiply_blocks(past, step, False) if len(past) else np.zeros_like(step)
        for j in range(len(step)):
            for k in range(step.shape[1]):
                product[j, k] += ridge[j, k] * step[j, k]
        add_transposed_product(rows, scores, product)
        whitened, pull = multiply_blocks(roots, product, True).reshape(-1), target.reshape(-1)
        for j in range(len(pull)):
            out[node, j] = whitened[j] - pull[j]
