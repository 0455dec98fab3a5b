"""Choosing the number of components, and checking that they are real."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy import ndarray
from sklearn.base import clone

from ..backends import get_backend
from ..base import agreeing
from ..compute._threads import single_threaded_blas
from ..decomposition import Decomposition, Search, Trial
from ..distributed import Communicator, Shard, is_collection, on_cluster
from ..utils._checks import check_integer, check_real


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
        ranks, *_ = self.table.values()
        shown = {name: own for name, own in list(self.table.items())[1:] if not np.isnan(own).all()}
        lines = ["  ".join(["n_components", *shown])]
        for row, rank in enumerate(ranks):
            cells = [f"{own[row]:{len(name)}.4g}" for name, own in shown.items()]
            mark = ["<- best"] * bool(rank == self.best_n_components)
            lines.append("  ".join([f"{rank!s:>12}", *cells, *mark]))
        return "\n".join(lines)


def select_n_components(
    estimator: Decomposition,
    X: Any,
    candidates: Iterable[Any],
    *,
    held_out: float = 0.1,
    n_starts: int = 2,
    random_state: int | np.random.RandomState | None = None,
) -> RankSelection:
    """Choose the number of components by the error on cells that the fits have not seen.

    Scoring held-out *samples*, as ``GridSearchCV`` does, always favours more components, because
    their loadings are fitted too. Here a larger candidate wins only if it lowers the model's loss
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
    n_starts : int, default=2
        Fits for each candidate: passes down the ranks and up again, in which each starts from its
        neighbour's model. ``agreement`` is the mean factor match score of the best with the others.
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
    template = _template(estimator, random_state).set_params(n_components=ranks[0])
    if (backend := get_backend(template.backend)).starts_ranks:
        search = partial(
            select_n_components, template, candidates=ranks, held_out=held_out, n_starts=n_starts
        )
        return on_cluster(backend, search, {"X": X})
    trials, best = _search(template, X, ranks, float(held_out), int(n_starts))
    table = {
        "n_components": np.array(ranks)
        if all(map(np.isscalar, ranks))
        else np.fromiter(ranks, object),
        "held_out_error": np.array([trial.error for trial in trials]),
        "core_consistency": np.array([trial.consistency for trial in trials]),
        "agreement": np.array([trial.agreement for trial in trials]),
    }
    model = best.model.set_params(warm_start=True).fit(X).set_params(warm_start=False)
    return RankSelection(model.n_components, model, table)


def split_half(
    estimator: Decomposition,
    X: Any,
    *,
    n_splits: int = 5,
    random_state: int | np.random.RandomState | None = None,
) -> ndarray:
    """Fit random halves of the samples apart, and return how alike each pair of models is.

    Real components appear in both halves, and score near 1. The score is the factor match score
    of the other modes; where components can be rotated, the mean cosine between the spans.

    Parameters
    ----------
    estimator : a decomposition
    X : whatever it fits
        The whole data, on every rank.
    n_splits : int, default=5
    random_state : int or RandomState, default=None
        Seeds the halves and the starts. By default, the estimator's.

    Examples
    --------
    >>> from sklearn_decentral import CPDecomposition
    >>> X = np.einsum("ir,jr,kr->ijk", *np.random.default_rng(0).normal(size=(3, 9, 2)))
    >>> split_half(CPDecomposition(2), X, n_splits=2, random_state=0).round(3)
    array([1., 1.])
    """
    _check_whole(estimator, X)
    check_integer("n_splits", n_splits)
    template = _template(estimator, random_state)
    with (
        Communicator.assemble(get_backend(template.backend)) as comm,
        agreeing(template, comm, X, n_splits=n_splits) as context,
    ):
        n_samples, take = template.take_samples(X)
        if n_samples < 2:
            raise ValueError(f"X has {n_samples} samples, too few to split.")
    generator, scores = np.random.default_rng(context.seed), []
    for _ in range(n_splits):
        halves = np.array_split(generator.permutation(n_samples), 2)
        seeds = generator.integers(2**31, size=2).tolist()
        a, b = (
            clone(template).set_params(random_state=seed).fit(take(np.sort(rows))).named_factors()
            for rows, seed in zip(halves, seeds, strict=True)
        )
        scores.append(a.agreement(b, skip=0))
    return np.array(scores)


def _template(estimator: Decomposition, random_state: Any) -> Any:
    seed = estimator.random_state if random_state is None else random_state
    return clone(estimator).set_params(warm_start=False, random_state=seed)


def _check_whole(estimator: Any, X: Any) -> None:
    if not isinstance(estimator, Decomposition):
        raise TypeError(f"estimator must be one of the decompositions, got {estimator!r}.")
    if isinstance(X, Shard) or is_collection(X):
        raise TypeError("This needs the whole data, not a Shard or a Dask collection.")


def _check_search(estimator: Any, X: Any, held_out: float, n_starts: int) -> None:
    _check_whole(estimator, X)
    if not isinstance(estimator.init, str) or getattr(estimator, "max_error", None) is not None:
        raise ValueError("Given factors in init, or max_error, fix the rank. Leave them unset.")
    check_integer("n_starts", n_starts)
    check_real("held_out", held_out, positive=True)
    if held_out >= 1:
        raise ValueError(f"held_out must be a share below 1, got {held_out}.")


def _search(
    template: Any, X: Any, ranks: list[Any], held_out: float, n_starts: int
) -> tuple[list[Trial], Trial]:
    settings = {"candidates": ranks, "held_out": held_out, "n_starts": n_starts}
    with Communicator.assemble(get_backend(template.backend)) as comm, single_threaded_blas():
        with agreeing(template, comm, X, **settings) as context:
            pass
        generator = np.random.default_rng(context.seed)
        with comm.together():
            split = template.hold_out(X, held_out, generator)
        ranks.sort(key=lambda rank: _size(rank, getattr(split.training, "shape", (1,))))
        return Search(template, split, context).run(
            ranks, generator.integers(2**31, size=n_starts).tolist()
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
