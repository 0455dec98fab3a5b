"""Choosing the number of components."""

import math
import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import numpy as np
from numpy import ndarray
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

from .backends import get_backend
from .base import agreeing
from .decomposition import Decomposition, HoldOut
from .distributed import Communicator, Shard
from .utils._checks import check_integer, check_real

__all__ = ["RankSelection", "select_n_components"]

# Shares of the held-out sum of squares.
_ROUNDING, _SLIGHT_GAIN = 1e-7, 1e-3
_CONSISTENT = 90


@dataclass(frozen=True, repr=False)
class RankSelection:
    """The result of :func:`select_n_components`. Printing it shows the table.

    Attributes
    ----------
    best_n_components : int
    best_estimator : estimator
        With that many components, fitted to all of X.
    table : dict of ndarray
        ``n_components``, ``held_out_error``, ``core_consistency`` and ``agreement``, with one row
        for each candidate; ``pandas.DataFrame(table)`` takes it. NaN where a measure does not
        apply to the model.
    """

    best_n_components: Any
    best_estimator: Any
    table: dict[str, ndarray]

    def __repr__(self) -> str:
        lines = ["  ".join(self.table)]
        for rank, error, consistency, agreement in zip(*self.table.values(), strict=True):
            mark = "  <- best" if rank == self.best_n_components else ""
            lines.append(
                f"{rank!s:>12}  {error:14.4g}  {consistency:16.4g}  {agreement:9.3f}{mark}"
            )
        return "\n".join(lines)


def select_n_components(
    estimator: Decomposition,
    X: Any,
    candidates: Iterable[Any],
    *,
    held_out: float = 0.1,
    n_starts: int = 3,
    random_state: int | np.random.RandomState | None = None,
) -> RankSelection:
    """Choose the number of components by the error on cells that the fits have not seen.

    Scoring held-out *samples*, as ``GridSearchCV`` does, always favours more components, because
    their loadings are fitted too. Here a larger candidate wins only if it lowers the squared error
    on held-out *cells* by more than a standard error; and, for CP, if a gain below 0.1% of the sum
    of squares comes with a core consistency of at least 90.

    Parameters
    ----------
    estimator : a decomposition
        All its other settings are used, such as ``nonnegative`` and ``backend``.
    X : whatever it fits
        The whole data, on every rank.
    candidates : iterable
        Values of ``n_components``.
    held_out : float, default=0.1
        The share of cells to hide.
    n_starts : int, default=3
        Fits for each candidate. ``agreement`` is the mean factor match score of the best with the
        others.
    random_state : int or RandomState, default=None
        Seeds the hidden cells and the starts. By default, the estimator's.

    Examples
    --------
    >>> from sklearn_decentral import CPDecomposition
    >>> X = np.einsum("ir,jr,kr->ijk", *np.random.default_rng(0).normal(size=(3, 9, 2)))
    >>> select_n_components(CPDecomposition(random_state=0), X, [1, 2, 3]).best_n_components
    2
    """
    _check_search(estimator, X, held_out, n_starts)
    ranks = _distinct(candidates)
    template = clone(estimator).set_params(warm_start=False, n_components=ranks[0])
    if random_state is not None:
        template.set_params(random_state=random_state)
    return _search(template, X, ranks, float(held_out), int(n_starts))


def _check_search(estimator: Any, X: Any, held_out: float, n_starts: int) -> None:
    if not isinstance(estimator, Decomposition):
        raise TypeError(f"estimator must be one of the decompositions, got {estimator!r}.")
    if isinstance(X, Shard):
        raise TypeError("select_n_components needs the whole data on every rank, not a Shard.")
    if not isinstance(estimator.init, str) or getattr(estimator, "max_error", None) is not None:
        raise ValueError("Given factors in init, or max_error, fix the rank. Leave them unset.")
    check_integer("n_starts", n_starts)
    check_real("held_out", held_out, positive=True)
    if held_out >= 1:
        raise ValueError(f"held_out must be a share below 1, got {held_out}.")


def _search(
    template: Any, X: Any, ranks: list[Any], held_out: float, n_starts: int
) -> RankSelection:
    settings = {"candidates": ranks, "held_out": held_out, "n_starts": n_starts}
    with Communicator.assemble(get_backend(template.backend)) as comm:
        with agreeing(template, comm, X, **settings) as context:
            pass
        generator = np.random.default_rng(context.seed)
        with comm.together():
            split = template.hold_out(X, held_out, generator)
    ranks.sort(key=lambda rank: _size(rank, getattr(split.training, "shape", (1,))))
    seeds = generator.integers(2**31, size=n_starts).tolist()

    rows, best = [], None
    for rank in ranks:
        trial = _try(clone(template).set_params(n_components=rank), X, split, seeds)
        rows.append((math.sqrt(trial.errors.sum()), trial.consistency, trial.agreement))
        if best is None or comm.share(trial.beats(best))[0]:
            best = trial
    assert best is not None
    names = np.array(ranks) if all(map(np.isscalar, ranks)) else np.fromiter(ranks, object)
    measures = zip(
        ("held_out_error", "core_consistency", "agreement"), np.array(rows).T, strict=True
    )
    for warning in best.warnings:
        warnings.warn(warning.message, stacklevel=3)
    return RankSelection(
        best.model.n_components, best.model, {"n_components": names} | dict(measures)
    )


def _distinct(candidates: Any) -> list[Any]:
    if not np.iterable(candidates) or not (given := list(candidates)):
        raise ValueError(f"candidates must list values of n_components, got {candidates!r}.")
    return list(dict.fromkeys(map(_plain, given)))


def _plain(rank: Any) -> Any:
    """Check a candidate, and return it as a number or as tuples, which can be compared."""
    if np.iterable(rank) and not isinstance(rank, str):
        return tuple(part if part is None else _plain(part) for part in rank)
    check_integer("Each candidate", rank)
    return int(rank)


def _size(rank: Any, shape: tuple[int, ...]) -> int:
    """Count the cells of a core with these ranks, or of several such cores."""
    ranks = rank if np.iterable(rank) else [rank] * len(shape)
    if any(map(np.iterable, ranks)):
        return sum(_size(term, shape) for term in ranks)
    return math.prod(n or length for n, length in zip(ranks, shape, strict=False))


@dataclass(frozen=True)
class _Trial:
    model: Any
    errors: ndarray
    consistency: float
    agreement: float
    warnings: list[warnings.WarningMessage]

    def beats(self, smaller: "_Trial") -> bool:
        gains = smaller.errors - self.errors
        least = _SLIGHT_GAIN if self.consistency < _CONSISTENT else _ROUNDING
        return bool(gains.sum() > max(least, gains.std() * math.sqrt(len(gains))))


def _try(estimator: Any, X: Any, split: HoldOut, seeds: list[int]) -> _Trial:
    with warnings.catch_warnings(record=True) as caught:
        # Too many components converge slowly, which the table is there to show.
        warnings.simplefilter("ignore", ConvergenceWarning)
        fits = [
            clone(estimator).set_params(random_state=seed).fit(split.training) for seed in seeds
        ]
        model = min(fits, key=lambda fit: round(fit.history_["objective"][-1], 9))
        errors, agreement, own = split.squared_errors(model), math.nan, model.named_factors()
        if len(fits) > 1 and own.weights is not None:
            agreement = fmean(own.match(fit.named_factors()) for fit in fits if fit is not model)
        warnings.simplefilter("always", ConvergenceWarning)
        model.set_params(warm_start=True).fit(X).set_params(warm_start=False)
    return _Trial(model, errors, model.core_consistency(X), agreement, caught)
