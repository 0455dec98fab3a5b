"""The DEDICOM estimator."""

import math
from dataclasses import replace
from functools import partial
from os import PathLike
from typing import Any, Self

import numpy as np
from numpy import ndarray
from sklearn.callback import with_callbacks
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from .._checks import check_flag, check_integer, check_memory, check_option
from .._estimator import Job
from .._labels import has_repeats
from .._threads import single_threaded_blas
from ..backends import Backend
from ..distributed import Team, is_empty_shard
from ..tensor._convert import Tensor, as_factor, contents
from ..tensor._labelled import Labelled
from ._base import Attributes, describe_modes, keeps_labels, share_explained
from ._data import Data
from ._dedicom_als import DedicomSolver, excess, mix
from ._dedicom_fold_in import fold_in_rows, fold_in_slices, solve_strengths
from ._entities import label_both, pool_tables, unite_entities
from ._entries import cp_entries, tucker_entries
from ._imputation import Imputation
from ._kruskal import peak_signs
from ._loop import Iterate, State
from ._plan import Plan
from ._signs import signs_of_sums
from ._single_tensor import SingleTensorModel
from ._source import Source, local_data
from ._square_slices import SquareSlices
from ._unobserved import Masks, find_unobserved


@keeps_labels
class DEDICOM(SingleTensorModel):
    """Directed relations between groups of entities, and how strong each group is in each slice.

    Slice k of a tensor of shape (slices, entities, entities) is modelled as
    ``A @ diag(d[k]) @ R @ diag(d[k]) @ A.T``, and a matrix as ``A @ R @ A.T``. If the two entity
    modes have labels, they are aligned on the union of those. In a dense tensor, NaN or a mask
    means missing.

    ``tol``, ``max_iter``, ``n_init``, ``extrapolate``, ``warm_start``, ``checkpoint``,
    ``backend``, ``n_threads``, ``random_state`` and ``verbose`` are those of
    :class:`CPDecomposition`.

    Parameters
    ----------
    n_components : int, default=2
    init : {"orthogonal", "random"} or array of shape (n_entities, n_components)
        The best of several bases of the entities' leading subspace; random loadings; or given ones.
    nonnegative : bool, default=False
        Keep A, R and d nonnegative.

    Attributes
    ----------
    loadings_ : ndarray of shape (n_entities, n_components)
        A, with unit columns whose largest entry is positive.
    relations_ : ndarray of shape (n_components, n_components)
        R, from the row's group to the column's. It carries the data's scale.
    strengths_ : ndarray of shape (n_slices, n_components)
        d. Each column's mean square is 1, and each row's sum nonnegative. A matrix has one row.
    factors_ : list of ndarray
        The strengths and the loadings, by mode.
    relative_error_ : float
    n_iter_ : int
    history_ : dict
    labels_, mode_names_ : tuple

    Examples
    --------
    >>> mail = np.kron([[0, 3], [1, 0]], np.ones((2, 2)))
    >>> DEDICOM(2, nonnegative=True, random_state=0).fit(mail).relations_.max().round(4)
    np.float64(6.0)
    """

    sample_shape = None
    _absent_in_fit = 0  # As in a crosstab, which lacks the rows of those who never write.
    _is_linear = False
    loadings_: ndarray
    relations_: ndarray
    strengths_: ndarray

    def __init__(
        self,
        n_components: int = 2,
        *,
        tol: float = 1e-7,
        max_iter: int = 2000,
        init: Any = "orthogonal",
        n_init: int = 1,
        extrapolate: bool = True,
        nonnegative: bool = False,
        warm_start: bool = False,
        checkpoint: str | PathLike[str] | None = None,
        backend: str | Backend = "serial",
        n_threads: int | None = None,
        random_state: int | np.random.RandomState | None = None,
        verbose: int = 0,
    ) -> None:
        self.n_components = n_components
        self.tol = tol
        self.max_iter = max_iter
        self.init = init
        self.n_init = n_init
        self.extrapolate = extrapolate
        self.nonnegative = nonnegative
        self.warm_start = warm_start
        self.checkpoint = checkpoint
        self.backend = backend
        self.n_threads = n_threads
        self.random_state = random_state
        self.verbose = verbose

    @with_callbacks
    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit a dense or sparse tensor of order 3 or 2, or this rank's part in a ``Shard``."""
        warm = self._is_warm()
        with self._job(X, fitted=warm) as job:
            team = job.team
            source, described = self._read_entities(X, y, team)
            with team.together():
                self._check_size(source.shape)
                given = self._given_start(warm, source.shape, described)
            self._open_checkpoint(job, X, contents(source.local), given)
            data = source.split(team, job.n_threads)
            described["_unobserved"] = _find_unobserved(data)
            solver = DedicomSolver(SquareSlices(data), bool(self.nonnegative))
            gaps = None if data.observed is None else Imputation(solver, solver.rebuild)
            plan = Plan(
                solver.sweep,
                partial(self._start, solver, given, job),
                lambda iterate: described | _describe(solver, gaps, iterate),
                int(self.n_init),
                self.extrapolate,
            )
            run = self._iterate(job, X, y, plan.with_gaps(gaps))
        self._warn_unless_converged(run)
        return self

    def transform(self, X: Any) -> ndarray:
        """Return the strengths of slices, with the rest fixed.

        If a matrix was fitted, return for each row of X the loadings L for which ``L @ R @ A.T``
        fits it best.
        """
        if is_empty_shard(X):
            return np.empty((0, self._n_features_out), self.loadings_.dtype)
        return self._transform(X)

    def inverse_transform(self, X: Any) -> Any:
        """Rebuild dense slices, or rows, from the result of ``transform``."""
        check_is_fitted(self)
        given, A, R = self._check_loadings(X, self._n_features_out), self.loadings_, self.relations_
        cells = (A @ mix(R, given) if len(self.factors_) == 3 else given @ R) @ A.T
        return self._as_samples(cells, len(given), X)

    def score(self, X: Any, y: Any = None) -> float:
        """Return the share of the sum of squares that the model explains."""
        if is_empty_shard(X):
            return math.nan
        aligned, whole = self._read_new_data(X)
        with single_threaded_blas():
            data = self._as_data(aligned)
            return share_explained(self._fold_in(data)[1], data, aligned, whole)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array = False
        return tags

    @property
    def _n_features_out(self) -> int:
        return len(self.relations_)

    def _check_parameters(self) -> None:
        check_flag("nonnegative", self.nonnegative)
        super()._check_parameters()
        check_integer("n_components", self.n_components)
        check_integer("n_init", self.n_init)
        check_flag("extrapolate", self.extrapolate)
        if isinstance(self.init, str):
            check_option("init", self.init, ("orthogonal", "random"))

    def _check_size(self, shape: tuple[int, ...]) -> None:
        rank, n_slices = int(self.n_components), shape[0] if len(shape) == 3 else 1
        n_bytes = 8 * (10 * shape[-1] * rank + 30 * n_slices * rank**2 + 5 * rank**4)
        cure = "Lower n_components, or number the indices in use afresh, as from_dataframe does."
        check_memory(n_bytes, f"A model of rank {rank} and shape {shape}", cure)

    def _read(self, X: Any, *, fitted: bool) -> Labelled:
        given = super()._read(X, fitted=fitted)
        if given.tensor.ndim == 3 and isinstance(given.tensor, ndarray):
            return replace(given, labels=label_both(given.labels, given.shape))
        return given

    def _read_entities(self, X: Any, y: Any, team: Team) -> tuple[Source, Attributes]:
        """Read the training data, and give both entity modes the same labels."""
        source, described = self._read_training_data(X, y, team)
        local, labels, shape = source.local, described["_labels"], source.shape
        has_own_rows = source.sharded and isinstance(local, ndarray) and len(shape) == 2
        if has_own_rows and isinstance(labels[0], ndarray) and labels[1] is not None:
            source, labels = pool_tables(source, labels, team)
            described["_samples_were_split"] = has_repeats(described["_labels"][0])
        with team.together():
            united = unite_entities(Labelled(source.local, labels), source.shape)
        shape = (*shape[:-2], united.shape[-1], united.shape[-1])
        described |= describe_modes(united.labels, described["mode_names_"])
        described["n_features_in_"] = math.prod(shape[1:])
        described.pop("feature_names_in_", None)  # The rows can bring further entities.
        return replace(source, local=united.tensor, shape=shape), described

    def _given_start(
        self, warm: bool, shape: tuple[int, ...], described: Attributes
    ) -> list[ndarray]:
        """Return A from ``init``; or A, R and D from the last fit."""
        needed = shape[-1], self.n_components
        if warm:
            (A,) = self._warm_factors(len(shape) - 1, [needed], described)
            return [A, self.relations_, self.strengths_]
        if isinstance(self.init, str):
            return []
        A = as_factor(self.init, described["_labels"][-1])
        if A.shape != needed or not np.isfinite(A).all():
            raise ValueError(
                f"init must be finite loadings of shape {needed}, got shape {A.shape}."
            )
        return [A / (np.abs(A).max() or 1)]

    def _start(self, solver: DedicomSolver, given: State, job: Job, number: int) -> State:
        rank, size = int(self.n_components), solver.slices.size
        if given:
            A, *rest = (job.team.backend.broadcast(array.astype(np.float64)) for array in given)
            if not rest:
                return solver.start_from(A)
            R, D, slices = (
                np.ldexp(rest[0], -solver.data.exponent),
                np.ones((1, rank)),
                solver.slices,
            )
            if slices.n_slices > 1:  # They may be other slices than last time.
                Y = slices.compress(A, slices.times(A))
                D = job.team.backend.broadcast(
                    solve_strengths(Y, A.T @ A, R, rest[1], solver.nonnegative)
                )
            return [A.astype(solver.data.dtype), R, D]
        # The nonnegative start is the same every time, so further ones are random.
        if self.init == "random" or rank > size or (number and self.nonnegative):
            return solver.start_from(job.generator.random((size, rank)))
        return solver.orthogonal_start(rank, job.generator)

    def _entries(self, coords: ndarray) -> ndarray:
        A, R, D = self.loadings_, self.relations_, self.strengths_
        if len(coords) == 2:
            return cp_entries([A @ R, A], coords)
        return tucker_entries(mix(R, D), [None, A, A], coords)

    def _as_data(self, tensor: Tensor) -> Data:
        self._check_size(tensor.shape)
        return local_data(tensor, self._count_threads())

    def _loadings(self, data: Data) -> ndarray:
        return self._fold_in(data)[0].astype(data.dtype)

    def _fold_in(self, data: Data) -> tuple[ndarray, float]:
        """Return the best weights of new samples, and the sum of squares explained."""
        A, R = self.loadings_.astype(np.float64), self.relations_.astype(np.float64)
        peak = np.abs(R).max() or 1
        R, ratio = R / peak, math.ldexp(1 / peak, data.exponent)
        if len(self.factors_) == 2:
            rows, explained = fold_in_rows(data, A, R, bool(self.nonnegative))
            return rows * ratio, explained
        fitted = self.strengths_.astype(float)
        D, explained = fold_in_slices(data, A, R, fitted, bool(self.nonnegative))
        return D * signs_of_sums(D) * math.sqrt(ratio), explained


def _find_unobserved(data: Data) -> Masks:
    """An entity's loadings are determined if it was observed in either role."""
    masks, last = find_unobserved(data), len(data.partition.shape) - 1
    never = masks.pop((last - 1,), False) & masks.pop((last,), False)
    return masks | dict.fromkeys([(last - 1,), (last,)], never) if np.any(never) else masks


def _describe(solver: DedicomSolver, gaps: Imputation | None, iterate: Iterate) -> Attributes:
    """Bring a model into canonical form, and measure it."""
    observed_error, iterate = iterate.error, gaps.restore(iterate) if gaps else iterate
    data, slices = solver.data, solver.slices
    A, R, D = (array.astype(np.float64) for array in iterate.state)
    if len(D) == 1 and not solver.nonnegative and len(R) <= len(A):  # Any basis fits as well.
        A, triangle = np.linalg.qr(A)
        R = triangle @ R @ triangle.T
        turn = np.linalg.eigh(R @ R.T + R.T @ R)[1]
        A, R = A @ turn, turn.T @ R @ turn
    lengths, sizes = np.linalg.norm(A, axis=0), np.sqrt(np.mean(D**2, axis=0))
    used = lengths * sizes > 0
    A = np.where(used, A / np.where(used, lengths, 1), len(A) ** -0.5)
    D = np.where(used, D / np.where(used, sizes, 1), 1)
    # A row of D may change its sign, so columns are signed by how they vary with each other.
    leading = np.linalg.eigh(D.T @ D)[1][:, -1]
    flips = np.where(leading * peak_signs(leading[:, None]) < 0, -1, 1) if D.min() < 0 else 1
    signs = peak_signs(A)
    A, R, D = (
        A * signs,
        mix(R, lengths * sizes * signs * flips),
        D * flips * signs_of_sums(D * flips),
    )
    weights = np.sum(R**2 + R.T**2, axis=0)
    order = np.argsort(-np.round(weights / (weights.max() or 1), 12), kind="stable")
    A, D = (array.take(order, axis=1).astype(data.dtype) for array in (A, D))
    with data.partition.team.together():
        relations = data.unscale(R[np.ix_(order, order)])
    A64, B = (
        A.astype(float),
        mix(np.ldexp(relations.astype(float), -data.exponent), D.astype(float)),
    )
    squared_error = (
        data.sum_of_squares + excess(slices.compress(A64, slices.times(A64)), A64.T @ A64, B).sum()
    )
    return {
        "loadings_": A,
        "relations_": relations,
        "strengths_": D,
        "factors_": [D, A, A][-len(data.partition.shape) :],
        "relative_error_": observed_error
        if gaps
        else data.partition.team.follow_first(data.relative_error(squared_error)),
    }
