"""A quadratic function of one factor, and how to lower it under that factor's rules."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy import ndarray

from ...compute._linalg import invert_gram
from ...constraints import Orthogonal
from ...constraints._structure import Dependent
from .._least_squares import improve_rows, pack, solve_rows
from ._rules import Rules

_MOST_STEPS = 30
_FLATTEST = 1e-9  # The least curvature of a row, as a share of the greatest.


@dataclass
class Quadratic:
    """The sum over the rows x of ``x @ gram @ x - 2 x @ product``."""

    product: ndarray
    gram: ndarray  # One for all rows, or one for each.

    def times(self, factor: ndarray) -> ndarray:
        if self.gram.ndim == 2:
            return factor @ self.gram
        return np.einsum("irs,is->ir", self.gram, factor)

    def value(self, factor: ndarray) -> float:
        return float(np.einsum("ir,ir", factor, self.times(factor) - 2 * self.product))

    def pull(self, factor: ndarray) -> ndarray:
        """Return minus half the gradient."""
        return self.product - self.times(factor)

    def scaled(self, scales: ndarray) -> "Quadratic":
        """Restate it for a factor whose columns are still to be multiplied by ``scales``."""
        return Quadratic(self.product * scales, self.gram * np.outer(scales, scales))

    def with_ridge(self, ridges: ndarray) -> "Quadratic":
        return Quadratic(self.product, self.gram + np.diag(ridges)) if ridges.any() else self

    def mixed(self, mixing: ndarray) -> "Quadratic":
        """Restate it for a factor that is still to be multiplied by a matrix."""
        return Quadratic(self.product @ mixing.T, mixing @ self.gram @ mixing.T)

    @staticmethod
    def around(factor: ndarray, pull: ndarray, gram: ndarray) -> "Quadratic":
        """Return the one that has this pull at ``factor``."""
        return Quadratic(pull + Quadratic(pull, gram).times(factor), gram)


def improve(factor: ndarray, problem: Quadratic, rules: Rules, n_threads: int = 1) -> ndarray:
    """Return a factor that obeys the rules, and is lower in the problem plus the penalties."""
    is_shared, is_alone = problem.gram.ndim == 2, len(rules.parts) + rules.nonnegative == 1
    if not rules.parts:
        return _solve(factor, problem, rules.nonnegative, n_threads)
    if is_alone and isinstance(part := rules.parts[0], Dependent):
        free = _solve(factor @ part.mixing.T, problem.mixed(part.mixing), False, n_threads)
        return free @ part.mixing
    if is_shared and is_alone and rules.all("_turns"):  # Along its axes, the columns part ways.
        turn = np.linalg.eigh(problem.gram)[1].T
        return _by_column(factor @ turn.T, problem.mixed(turn), rules) @ turn
    if rules.all("by_column"):
        return _by_column(factor, problem, rules)
    if is_shared and any(isinstance(part, Orthogonal) for part in rules.parts):
        problem = replace(problem, gram=np.diag(problem.gram.diagonal()))  # The rest meets zeros.
    return _descend(factor, problem, rules)


def _solve(factor: ndarray, problem: Quadratic, nonnegative: bool, n_threads: int) -> ndarray:
    if problem.gram.ndim == 2 and nonnegative:
        return improve_rows(factor, problem.product, problem.gram, True, n_threads)
    if problem.gram.ndim == 2:
        return problem.product @ invert_gram(problem.gram, factor.dtype)
    squares = np.einsum("irr->r", problem.gram)
    even = problem.scaled(scales := np.where(squares > 0, squares, np.inf) ** -0.5)
    grams = np.ascontiguousarray(pack(even.gram))
    return solve_rows(grams, np.ascontiguousarray(even.product), nonnegative, n_threads)[0] * scales


def _by_column(factor: ndarray, problem: Quadratic, rules: Rules) -> ndarray:
    """One pass of coordinate descent (HALS). For a column alone, one proximal step is exact."""
    factor, product, gram = np.array(factor, order="F"), problem.product, problem.gram
    for r in range(factor.shape[1]):
        old, own = factor[:, (column := slice(r, r + 1))], rules.for_columns(column)
        if gram.ndim == 2:
            pull = product[:, column] - factor @ gram[:, column]
        else:
            pull = product[:, column] - np.einsum("ir,ir->i", factor, gram[:, r])[:, None]
        if gram.ndim == 2 and len(rules.parts) == 1 and (size := float(gram[r, r])) > 0:
            old[:] = own.prox(old + pull / size, 0.5 / size)
        else:
            old[:] = _descend(old, Quadratic.around(old, pull, gram[..., column, column]), own)
    return factor


def _descend(factor: ndarray, problem: Quadratic, rules: Rules) -> ndarray:
    """Accelerated proximal gradient steps, as many as the problem's condition calls for."""
    smooth = _by_gradient(rules)
    rest = replace(rules, parts=[part for part in rules.parts if part not in smooth])
    highest, lowest = _curvatures(problem.gram, rest.all("_steps_by_row"))
    if not np.all(highest):  # Another mode has lost these components.
        return rules.project(factor)
    highest = highest + sum(np.max(rules.price(part)) * part._curvature for part in smooth) / 2
    root = min(math.sqrt(np.max(highest / np.maximum(lowest, 1e-6 * highest))), _MOST_STEPS)
    step, momentum = 0.5 / highest, (root - 1) / (root + 1)
    is_exact = root == 1 and len(rest.parts) < 2
    start = new = ahead = factor if is_exact else rules.project(factor)
    for _ in range(round(2 * root - 1)):
        pull = problem.pull(ahead) - sum(rules.price(p) * p._gradient(ahead) for p in smooth) / 2
        old, new = new, rest.prox(ahead + pull / highest, step)
        ahead = new + momentum * (new - old)
    if is_exact:
        return new
    before, after = (problem.value(x) + rules.penalty(x) for x in (start, new))
    return new if after <= before + 1e-12 * abs(before) else start


def _by_gradient(rules: Rules) -> list[Any]:
    """Beside other constraints, a smooth penalty is best left out of the proximal step."""
    return [part for part in rules.penalties if part._curvature and len(rules.parts) > 1]


def _curvatures(gram: ndarray, by_row: bool) -> tuple[Any, Any]:
    """Return the greatest and the least eigenvalue, of each row's matrix if the steps may vary."""
    values = gram[..., 0] if gram.shape[-1] == 1 else np.linalg.eigvalsh(gram)
    if gram.ndim == 2:
        return max(float(values[-1]), 0), float(values[0])
    if not by_row:
        return float(values.max()), float(values[:, 0].mean())
    values = np.maximum(values, _FLATTEST * values.max())
    return values[:, -1:], values[:, :1]
