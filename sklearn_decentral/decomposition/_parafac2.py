"""The PARAFAC2 estimator."""

import math
from collections.abc import Hashable, Sequence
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
from .._labels import column_names, match
from .._linalg import khatri_rao
from .._threads import single_threaded_blas
from ..backends import Backend
from ..distributed import (
    Shard,
    Team,
    agree_on_data,
    is_empty_shard,
    unwrap,
)
from ..tensor import SparseTensor
from ..tensor._convert import contents, from_dense
from ..tensor._masks import masked_as_nan
from ._base import (
    Attributes,
    Decomposition,
    check_not_empty,
    check_targets,
    describe_modes,
    keeps_labels,
    share_explained,
    warn_of_unseen,
)
from ._batches import batch_samples
from ._cp_als import AlternatingLeastSquares
from ._cp_start import check_size, random_start, read_factors
from ._data import Data
from ._entries import cp_entries
from ._imputation import Imputation
from ._kruskal import canonical_form, squared_distance, unfold
from ._loop import Iterate, State
from ._parafac2_als import Parafac2Solver
from ._plan import Plan
from ._signs import likely_weights, signs_of_sums, typical_weights
from ._slices import Slices, pool_slices
from ._unobserved import Masks, blank, find_unobserved, leave_out

_POWER_SWEEPS = {"orthogonal": 5, "random": 0}


@keeps_labels
class PARAFAC2(Decomposition):
    """PARAFAC2, for slices whose first dimension varies.

    Slice k is modelled as a CP model whose first factor is ``projections_[k] @ factors_[1]``, whose
    weights are ``weights_ * factors_[0][k]``, and whose other factors all slices share. The slices
    are the samples; they may be dense or sparse, matrices or tensors of higher order. In dense
    slices, NaN or a mask means missing.

    ``tol``, ``max_iter``, ``n_init``, ``extrapolate``, ``warm_start``, ``checkpoint``,
    ``backend``, ``n_threads``, ``random_state`` and ``verbose`` are those of
    :class:`CPDecomposition`.

    Parameters
    ----------
    n_components : int, default=2
    init : {"orthogonal", "random"} or list of arrays, default="orthogonal"
        Start the shared modes at the stacked slices' leading directions, or at random; or give
        arrays shaped like ``factors_``, or a tensorly ``Parafac2Tensor``.
    nonnegative : bool or list of modes, default=False
        Keep the slices' weights (mode 0) and the shared modes (2 and up) nonnegative, or some.

    Attributes
    ----------
    weights_ : ndarray of shape (n_components,)
    factors_ : list of ndarray
        With unit columns: the slices, the square matrix that they share, and the shared modes.
        Each slice's weights have a nonnegative sum.
    projections_ : list of ndarray
        For each slice, a matrix with orthonormal columns, and at least ``n_components`` rows.
    relative_error_ : float
    n_iter_ : int
    labels_, mode_names_ : tuple

    Examples
    --------
    >>> slices = [np.outer([3, 4], [0, 1]), np.outer([2, 4, 4], [0, 1])]
    >>> PARAFAC2(n_components=1, random_state=0).fit_transform(slices).round(6).ravel()
    array([5., 6.])
    """

    weights_: ndarray
    projections_: list[ndarray]
    _heights: ndarray

    def __init__(
        self,
        n_components: int = 2,
        *,
        tol: float = 1e-7,
        max_iter: int = 2000,
        init: Any = "orthogonal",
        n_init: int = 1,
        extrapolate: bool = True,
        nonnegative: bool | Sequence[int | str] = False,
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
        """Fit a list of slices, or a tensor cut along mode 0. A ``Shard`` holds whole slices."""
        warm = self._is_warm()
        with self._job(X, fitted=warm) as job:
            team = job.team
            slices, described, identity = self._read_training_slices(X, y, team)
            counts, shape = team.share(len(slices)), slices.stacked.shape
            with team.together():
                check_not_empty((sum(counts), *shape[1:]))
                rank = int(self.n_components)
                check_size(slices.stacked.dtype, (shape[0] + len(slices) * rank, *shape[1:]), rank)
                given = self._given_factors(warm, (sum(counts), rank, *shape[1:]), described)
                nonnegative = self._nonnegative_modes(len(shape) + 1, described["mode_names_"])
            self._open_checkpoint(job, X, identity, given)
            data = slices.as_data(team, job.n_threads)
            solver = Parafac2Solver(data, slices.bounds, nonnegative)
            own = slice(sum(counts[: team.rank]), sum(counts[: team.rank + 1]))
            described["_heights"] = team.concatenate(np.diff(slices.bounds).astype(np.int64))
            described["_unobserved"] = _find_unobserved(data, described["_heights"])
            gaps = None if data.observed is None else Imputation(solver, solver.rebuild)
            plan = Plan(
                solver.sweep,
                partial(self._start, solver, given, own, job),
                lambda iterate: described | _describe(solver, gaps, iterate, own),
                int(self.n_init),
                self.extrapolate,
                split={0: len(slices)},
            )
            run = self._iterate(job, X, y, plan.with_gaps(gaps))
        self._warn_unless_converged(run)
        return self

    def fit_transform(self, X: Any, y: Any = None) -> Any:
        """Fit the model, and then transform the same slices."""
        return self.fit(X, y).transform(X)

    def transform(self, X: Any) -> ndarray:
        """Return each slice's weights, of shape (n_slices, n_components), with the rest fixed."""
        if is_empty_shard(X):
            return np.empty((0, len(self.weights_)), self.weights_.dtype)
        slices = self._read_new_slices(X)[0]
        batches, is_blank = batch_samples(slices.stacked, bounds=slices.bounds)
        weights = np.empty((len(slices), len(self.weights_)), slices.stacked.dtype)
        with single_threaded_blas():
            for which in batches:
                data, _, state = self._fold_in(slices.take(which))
                weights[which] = data.unscale(state[0])
        weights[is_blank] = np.nan
        return weights

    def reconstruct(self, X: Any) -> Any:
        """Return the model of each slice, as dense arrays whose shared modes are in fit's order."""
        if is_empty_shard(X):
            return Shard([])
        slices = self._read_new_slices(X)[0]
        n_bytes = math.prod(slices.stacked.shape) * slices.stacked.dtype.itemsize
        check_memory(n_bytes, "The dense slices", "Rebuild fewer slices at once.")
        by_slice: dict[int, ndarray] = {}
        with single_threaded_blas():
            for which in batch_samples(slices.stacked, bounds=slices.bounds)[0]:
                by_slice.update(zip(which, self._rebuild(slices.take(which)), strict=True))
        rebuilt = [by_slice[k] for k in range(len(slices))]
        return Shard(rebuilt) if isinstance(X, Shard) else rebuilt

    def score(self, X: Any, y: Any = None) -> float:
        """Return the share of the slices' sum of squares that ``reconstruct`` explains."""
        if is_empty_shard(X):
            return math.nan
        aligned, whole = self._read_new_slices(X)
        with single_threaded_blas():
            data, solver, state = self._fold_in(aligned)
            factors = [_stacked_rows(solver, solver.projections(state), state), *state[2:]]
            explained = data.sum_of_squares - squared_distance(data, factors)
            return share_explained(explained, data, aligned.stacked, whole.stacked)

    def to_tensorly(self) -> Any:
        """Return a copy as a ``Parafac2Tensor``, in which a slice's shared modes are flattened."""
        check_is_fitted(self)
        import tensorly

        check_memory(
            self.n_features_in_ * self.weights_.nbytes, "The flattened factor", "Use factors_."
        )
        factors = [*self.factors_[:2], khatri_rao(self.factors_[2:])]
        copies = ([tensorly.tensor(a) for a in arrays] for arrays in (factors, self.projections_))
        return tensorly.parafac2_tensor.Parafac2Tensor((tensorly.tensor(self.weights_), *copies))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array = False
        return tags

    @property
    def _n_features_out(self) -> int:
        return len(self.weights_)

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_integer("n_components", self.n_components)
        check_integer("n_init", self.n_init)
        check_flag("extrapolate", self.extrapolate)
        if isinstance(self.init, str):
            check_option("init", self.init, _POWER_SWEEPS)

    def _nonnegative_modes(self, order: int, names: Sequence[Hashable] | None) -> frozenset[int]:
        modes = super()._nonnegative_modes(order, names)
        if 1 in modes and not np.isscalar(self.nonnegative):
            raise ValueError(
                "nonnegative cannot include mode 1, whose rows differ from slice to slice."
            )
        return modes - {1}

    def _shape(self) -> tuple[int, ...]:
        n_slices, _, *shared = super()._shape()
        return n_slices, max(map(len, self.projections_)), *shared

    def _modes_with_factors(self) -> list[int]:
        return [0, *range(2, len(self.factors_))]

    def _unobserved_in_samples(self) -> Masks:
        """Number the modes as the stacked slices do."""
        return {(m - 1,): mask for (m,), mask in super()._unobserved_in_samples().items()}

    def _entries(self, coords: ndarray) -> ndarray:
        padded = np.array([len(P) for P in self.projections_])
        heights = self._heights[coords[0]]
        if (outside := coords[1] >= heights).any():
            k, row = coords[:2, outside.argmax()]
            raise ValueError(f"Slice {k} has {heights[outside.argmax()]} rows, got row {row}.")
        rows = np.concatenate(self.projections_) @ (self.factors_[1] * self.weights_)
        indices = [coords[0], (padded.cumsum() - padded)[coords[0]] + coords[1], *coords[2:]]
        return cp_entries([self.factors_[0], rows, *self.factors_[2:]], indices)

    def _read_training_slices(self, X: Any, y: Any, team: Team) -> tuple[Slices, Attributes, Any]:
        """Return this rank's slices, the attributes that describe all, and the contents of X."""
        sharded, part = isinstance(X, Shard), [] if is_empty_shard(X) else unwrap(X)
        with team.together():
            slices = Slices.read(part, self.mode_names_ if self._is_warm() else None)
            check_targets(y, slices.labels[0])
            identity = None if self.checkpoint is None else _identity(part, slices)
        agree_on_data(team, [contents(slices.stacked), slices.bounds, slices.labels], sharded)
        if sharded and team.size > 1:
            slices = pool_slices(part, slices, team)
        described = describe_modes(slices.labels, slices.names)
        described |= {
            "n_features_in_": math.prod(slices.stacked.shape[1:]),
            "labels_": (described["labels_"][0], None, *described["labels_"][2:]),
            "_absent": 0 if isinstance(slices.stacked, SparseTensor) else math.nan,
        }
        return slices if sharded else slices.take_share(team), described, identity

    def _read_new_slices(self, X: Any) -> tuple[Slices, Slices]:
        """Return new slices aligned with the fitted modes, and as they were before that."""
        check_is_fitted(self)
        slices = Slices.read(unwrap(X), self.mode_names_, self._absent)
        check_not_empty((len(slices),))
        rows, n_unseen, fitted = slices.rows, 0, tuple(map(len, self.factors_[2:]))
        if rows.tensor.ndim == 1 + len(fitted):
            rows, n_unseen = rows.align((None, *self._labels[2:]), self._absent)
        if (shape := rows.shape[1:]) != fitted:
            raise ValueError(f"The slices' rows have shape {shape}, but those in fit had {fitted}.")
        warn_of_unseen(n_unseen)
        stacked = leave_out(self._unobserved_in_samples(), rows.tensor)
        return replace(slices, stacked=stacked), slices

    def _rebuild(self, slices: Slices) -> list[ndarray]:
        data, solver, state = self._fold_in(slices)
        rows = data.unscale(_stacked_rows(solver, solver.projections(state), state))
        if data.observed is not None:  # Each row has free parameters of its own.
            rows[~data.observed.values.any(axis=tuple(range(1, slices.stacked.ndim)))] = np.nan
        left, right = unfold([rows, *state[2:]])
        cells = (left @ right.T).reshape(slices.stacked.shape)
        return np.split(blank(self._unobserved_in_samples(), cells), slices.bounds[1:-1])

    def _given_factors(
        self, warm: bool, shape: tuple[int, ...], described: Attributes
    ) -> list[ndarray] | None:
        shapes = [(length, shape[1]) for length in shape]
        if warm:
            first = self.factors_[0] * (self.weights_ / (self.weights_[0] or 1))
            typical = typical_weights(first)  # For slices that the last fit did not have.
            if (rows := match(described["_labels"][0], among=self._labels[0])) is not None:
                first = np.where(rows[:, None] >= 0, first[rows], typical)
            elif first.shape != shapes[0]:
                first = np.tile(typical, (shape[0], 1))
            return [first, *self._warm_factors(1, shapes[1:], described)]
        if isinstance(self.init, str):
            return None
        factors = read_factors(self.init, described["labels_"], first=0)
        if [np.shape(f) for f in factors] != shapes:
            raise ValueError(f"init must hold arrays like factors_, of shapes {shapes}.")
        weights: Any = (
            self.init[0] if isinstance(self.init, tuple) else getattr(self.init, "weights", None)
        )
        factors[0] *= masked_as_nan(weights) if np.ndim(weights) == 1 else 1
        if not all(np.isfinite(factor).all() for factor in factors):
            raise ValueError("init holds NaN, infinity or masked values. Give finite factors.")
        return [factor / (np.abs(factor).max() or 1) for factor in factors]

    def _start(
        self, solver: Parafac2Solver, given: State | None, own: slice, job: Job, number: int
    ) -> State:
        rank, data = int(self.n_components), solver.data
        if given is not None:
            C, H, *shared = (job.team.backend.broadcast(f.astype(float)) for f in given)
            return [C[own], H, *(factor.astype(data.dtype) for factor in shared)]
        stacked = AlternatingLeastSquares(data)
        shared = random_start(stacked, rank, job.generator)
        # Leading directions are the same every time, so further starts are random.
        for _ in range(0 if number else _POWER_SWEEPS[self.init]):
            shared = stacked.orthogonalize(shared)
        shared = [np.abs(f) if m in solver.nonnegative else f for m, f in enumerate(shared, 2)]
        return [np.ones((own.stop - own.start, rank)), np.eye(rank), *shared]

    def _fold_in(self, slices: Slices) -> tuple[Data, Parafac2Solver, list[ndarray]]:
        """Return the data of new slices, a solver that has them filled in, and their best model."""
        shape, rank = slices.stacked.shape, len(self.weights_)
        check_size(slices.stacked.dtype, (shape[0] + len(slices) * rank, *shape[1:]), rank)
        data = slices.as_data(Team(), self._count_threads())
        nonnegative = self._nonnegative_modes(len(self.factors_), self.mode_names_)
        solver = Parafac2Solver(data, slices.bounds, nonnegative)
        H = self.factors_[1].astype(np.float64) * (self.weights_ > 0)
        shared = [factor.astype(data.dtype, copy=False) for factor in self.factors_[2:]]
        fitted = self.factors_[0] * (self.weights_ / (self.weights_[0] or 1))
        guesses = likely_weights(fitted)
        if data.observed is not None:
            solver.fill_in(guesses, H, shared)
        C = solver.solve_slices(guesses, H, shared)
        return data, solver, [C * signs_of_sums(C), H, *shared]


def _identity(X: Any, slices: Slices) -> list[Any]:
    """Return what names a checkpoint. Its form is fixed by the checkpoints that exist."""
    stacked = slices.stacked
    are_tables = not isinstance(X, Slices) and isinstance(slices.labels[-1], ndarray)
    if isinstance(stacked, ndarray) and are_tables and column_names(next(iter(X))):
        stacked = from_dense(stacked, [None, slices.labels[2]])
    return [contents(stacked), slices.bounds, X.labels[0] if isinstance(X, SparseTensor) else None]


def _find_unobserved(data: Data, heights: ndarray) -> Masks:
    """Restate the stacked tensor's unobserved indices by slice, row and shared mode."""
    masks = {(mode + 1,): mask for (mode,), mask in find_unobserved(data).items()}
    if (stacked := masks.pop((1,), None)) is not None:
        exists = np.arange(heights.max()) < heights[:, None]
        masks[0, 1] = rows = np.zeros(exists.shape, bool)
        rows[exists] = stacked
        if (slices := (rows.sum(axis=1) == heights) & (heights > 0)).any():
            masks[(0,)] = slices
    return masks


def _stacked_rows(
    solver: Parafac2Solver, projections: list[ndarray], state: list[ndarray]
) -> ndarray:
    """Return the factor of the stacked slices' mode 0, without the padding."""
    C, H = state[:2]
    triples = zip(projections, np.diff(solver.bounds), C, strict=True)
    return np.concatenate([np.empty((0, len(H))), *(P[:n] @ (H * c) for P, n, c in triples)])


def _describe(
    solver: Parafac2Solver, gaps: Imputation | None, iterate: Iterate, own: slice
) -> Attributes:
    """Bring a model into canonical form, and measure it."""
    iterate = gaps.restore(iterate) if gaps else iterate
    data, team = gaps.data if gaps else solver.data, solver.data.partition.team
    C, H, *shared = iterate.state
    weights, (H, C, *shared) = canonical_form([H, team.concatenate(C), *shared])
    signs = signs_of_sums(C * weights)
    factors = [factor.astype(data.dtype) for factor in (C * signs, H, *shared)]
    pairs = zip(solver.projections(iterate.derived[0]), signs[own], strict=True)
    projections = [(P * sign).astype(data.dtype) for P, sign in pairs]
    with team.together():
        weights = data.unscale(weights)

    scaled = factors[0][own] * np.ldexp(weights.astype(np.float64), -data.exponent)
    rows = _stacked_rows(solver, projections, [scaled, factors[1].astype(np.float64)])
    error = data.relative_error(squared_distance(data, [rows, *factors[2:]]))
    ends = team.concatenate(np.array([len(P) for P in projections], np.int64)).cumsum()
    stacked = team.concatenate(np.concatenate([factors[1][:0], *projections]))
    model = {"weights_": weights, "factors_": factors, "projections_": np.split(stacked, ends[:-1])}
    return model | {"relative_error_": error}
