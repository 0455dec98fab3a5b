"""The PARAFAC2 estimator."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy import ndarray
from sklearn.callback import with_callbacks
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from .._checks import check_flag, check_integer, check_memory, check_option
from .._labels import has_repeats
from .._linalg import khatri_rao
from .._threads import single_threaded_blas
from ..backends import Backend
from ..distributed import (
    Shard,
    Team,
    agree_on_data,
    is_empty_shard,
    keeps_shards,
    stack_labels,
    unwrap,
)
from ..tensor import SparseTensor
from ..tensor._convert import contents, relabel
from ._base import (
    Attributes,
    Decomposition,
    check_not_empty,
    check_targets,
    share_explained,
    warn_of_unseen,
)
from ._cp_als import AlternatingLeastSquares
from ._cp_start import check_size, list_factors, random_start
from ._kruskal import canonical_form, squared_distance, unfold
from ._loop import Iterate
from ._parafac2_als import Parafac2Solver
from ._slices import Slices

_MOST_SIGN_PATTERNS = 16
_POWER_SWEEPS = {"orthogonal": 5, "random": 0}


@keeps_shards
class PARAFAC2(Decomposition):
    """PARAFAC2, for slices whose first dimension varies.

    Slice k is modelled as a CP model whose first factor is ``projections_[k] @ factors_[1]``, whose
    weights are ``weights_ * factors_[0][k]``, and whose other factors all slices share. The slices
    are the samples; they may be dense or sparse, matrices or tensors of higher order.

    Parameters
    ----------
    n_components : int, default=2
    init : {"orthogonal", "random"} or list of arrays, default="orthogonal"
        Start the shared modes at the stacked slices' leading directions, or at random; or give
        arrays shaped like ``factors_``, or a tensorly ``Parafac2Tensor``.

    ``tol``, ``max_iter``, ``n_init``, ``extrapolate``, ``warm_start``, ``backend``, ``n_threads``,
    ``random_state`` and ``verbose`` are those of :class:`CPDecomposition`.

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

    def __init__(
        self,
        n_components: int = 2,
        *,
        tol: float = 1e-7,
        max_iter: int = 2000,
        init: Any = "orthogonal",
        n_init: int = 1,
        extrapolate: bool = True,
        warm_start: bool = False,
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
        self.warm_start = warm_start
        self.backend = backend
        self.n_threads = n_threads
        self.random_state = random_state
        self.verbose = verbose

    @with_callbacks
    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit a list of slices, or a tensor cut along mode 0. A ``Shard`` holds whole slices."""
        warm = bool(self.warm_start) and hasattr(self, "factors_")
        with self._job(X, fitted=warm) as job:
            team = job.team
            slices, described = self._read_training_slices(X, y, team)
            counts, shape = team.share(len(slices)), slices.stacked.shape
            with team.together():
                check_not_empty((sum(counts), *shape[1:]))
                rank = int(self.n_components)
                check_size(slices.stacked.dtype, (shape[0] + len(slices) * rank, *shape[1:]), rank)
                given = self._given_factors(warm, (sum(counts), rank, *shape[1:]), described)
            solver = Parafac2Solver(slices.as_data(team, job.n_threads), slices.bounds)
            own = slice(sum(counts[: team.rank]), sum(counts[: team.rank + 1]))
            starts = self._starts(solver, given, own, job.seed)
            run = self._iterate(
                team, X, y, solver.sweep, starts, lambda it: described | _describe(solver, it, own)
            )
        self._warn_unless_converged(run)
        return self

    def fit_transform(self, X: Any, y: Any = None) -> Any:
        """Fit the model, and then transform the same slices."""
        return self.fit(X, y).transform(X)

    def transform(self, X: Any) -> ndarray:
        """Return each slice's weights, of shape (n_slices, n_components), with the rest fixed."""
        if is_empty_shard(X):
            return np.empty((0, len(self.weights_)), self.weights_.dtype)
        with single_threaded_blas():
            solver, state = self._fold_in(self._read_new_slices(X)[0])
        return solver.data.unscale(state[0])

    def reconstruct(self, X: Any) -> Any:
        """Return the model of each slice, as dense arrays whose shared modes are in fit's order."""
        if is_empty_shard(X):
            return Shard([])
        slices = self._read_new_slices(X)[0]
        n_bytes = math.prod(slices.stacked.shape) * slices.stacked.dtype.itemsize
        check_memory(n_bytes, "The dense slices", "Rebuild fewer slices at once.")
        with single_threaded_blas():
            solver, state = self._fold_in(slices)
            rows = solver.data.unscale(_stacked_rows(solver, solver.projections(state), state))
        left, right = unfold([rows, *state[2:]])
        rebuilt = np.split((left @ right.T).reshape(slices.stacked.shape), slices.bounds[1:-1])
        return Shard(rebuilt) if isinstance(X, Shard) else rebuilt

    def score(self, X: Any, y: Any = None) -> float:
        """Return the share of the slices' sum of squares that ``reconstruct`` explains."""
        if is_empty_shard(X):
            return math.nan
        aligned, whole = self._read_new_slices(X)
        with single_threaded_blas():
            solver, state = self._fold_in(aligned)
            factors = [_stacked_rows(solver, solver.projections(state), state), *state[2:]]
            explained = solver.data.sum_of_squares - squared_distance(solver.data, factors)
            return share_explained(explained, solver.data, aligned.stacked, whole.stacked)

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

    def _read_training_slices(self, X: Any, y: Any, team: Team) -> tuple[Slices, Attributes]:
        """Return this rank's slices, and the fitted attributes that describe all of them."""
        sharded = isinstance(X, Shard)
        with team.together():
            slices = Slices.read([] if is_empty_shard(X) else unwrap(X))
            check_targets(y, slices.labels)
        agree_on_data(team, [contents(slices.stacked), slices.bounds, slices.labels], sharded)
        labels, names = slices.labels, slices.mode_names
        if sharded and team.size > 1:
            slices = slices.pool(team)
            labels = stack_labels(team, labels, len(slices), "The slices' labels")
            if labels is not None and has_repeats(labels):
                team.refuse(
                    ValueError("A slice is spread over several shards. Give it to one rank.")
                )
            names = next((tuple(n) for n in team.share(names and [*map(str, names)]) if n), None)
        shared = getattr(slices.stacked, "labels", [None] * slices.stacked.ndim)[1:]
        described = {
            "n_features_in_": math.prod(slices.stacked.shape[1:]),
            "labels_": (labels, None, *shared),
            "mode_names_": names,
        }
        return slices if sharded else slices.take_share(team), described

    def _read_new_slices(self, X: Any) -> tuple[Slices, Slices]:
        """Return new slices aligned with the fitted modes, and as they were before that."""
        check_is_fitted(self)
        aligned = slices = Slices.read(unwrap(X))
        check_not_empty((len(slices),))
        n_unseen, fitted = 0, tuple(len(factor) for factor in self.factors_[2:])
        if isinstance(slices.stacked, SparseTensor) and slices.stacked.ndim == 1 + len(fitted):
            self._check_mode_names(slices.mode_names)
            stacked, n_unseen = relabel(slices.stacked, (None, *self.labels_[2:]))
            aligned = replace(slices, stacked=stacked)
        if (shape := aligned.stacked.shape[1:]) != fitted:
            raise ValueError(f"The slices' rows have shape {shape}, but those in fit had {fitted}.")
        warn_of_unseen(n_unseen)
        return aligned, slices

    def _given_factors(
        self, warm: bool, shape: tuple[int, ...], described: Attributes
    ) -> list[ndarray] | None:
        shapes = [(length, shape[1]) for length in shape]
        if warm:
            first = self.factors_[0] * (self.weights_ / (self.weights_[0] or 1))
            if first.shape != shapes[0]:  # Other slices start from the typical weights.
                first = np.tile(_typical(first), (shape[0], 1))
            return [first, *self._warm_factors(1, shapes[1:], described)]
        if isinstance(self.init, str):
            return None
        factors = [np.array(factor, np.float64) for factor in list_factors(self.init)]
        if [f.shape for f in factors] != shapes or not all(np.isfinite(f).all() for f in factors):
            raise ValueError(f"init must hold finite arrays like factors_, of shapes {shapes}.")
        weights: Any = (
            self.init[0] if isinstance(self.init, tuple) else getattr(self.init, "weights", None)
        )
        factors[0] *= weights if np.ndim(weights) == 1 else 1
        return [factor / (np.abs(factor).max() or 1) for factor in factors]

    def _starts(
        self, solver: Parafac2Solver, given: list[ndarray] | None, own: slice, seed: int
    ) -> Iterator[list[ndarray]]:
        data, rank = solver.data, int(self.n_components)
        if given is not None:
            C, H, *shared = (data.partition.team.backend.broadcast(f.astype(float)) for f in given)
            yield [C[own], H, *(factor.astype(data.dtype) for factor in shared)]
            return
        generator, stacked = np.random.default_rng(seed), AlternatingLeastSquares(data)
        for number in range(self.n_init):
            shared = random_start(stacked, rank, generator)
            # Leading directions are the same every time, so further starts are random.
            for _ in range(0 if number else _POWER_SWEEPS[self.init]):
                shared = stacked.orthogonalize(shared)
            yield [np.ones((own.stop - own.start, rank)), np.eye(rank), *shared]

    def _fold_in(self, slices: Slices) -> tuple[Parafac2Solver, list[ndarray]]:
        """Return a solver for new slices, and their best model."""
        shape, rank = slices.stacked.shape, len(self.weights_)
        check_size(slices.stacked.dtype, (shape[0] + len(slices) * rank, *shape[1:]), rank)
        solver = Parafac2Solver(slices.as_data(Team(), self._count_threads()), slices.bounds)
        H = self.factors_[1].astype(np.float64) * (self.weights_ > 0)
        shared = [factor.astype(solver.data.dtype, copy=False) for factor in self.factors_[2:]]
        fitted = self.factors_[0] * (self.weights_ / (self.weights_[0] or 1))
        C = solver.solve_slices(_typical(fitted) * _likely_signs(fitted), H, shared)
        return solver, [C * _signs_of_sums(C), H, *shared]


def _typical(C: ndarray) -> ndarray:
    return np.abs(C).mean(axis=0, dtype=np.float64)


def _likely_signs(C: ndarray) -> ndarray:
    """List the commonest signs of the slices' weights, which alternation cannot flip."""
    patterns, counts = np.unique(np.where(C < 0, -1, 1), axis=0, return_counts=True)
    common = patterns[np.argsort(-counts, kind="stable")[:_MOST_SIGN_PATTERNS]]
    if len(common) == 1:
        return common
    return np.vstack([common, common[0] * (1 - 2 * np.eye(C.shape[1]))])


def _signs_of_sums(C: ndarray) -> ndarray:
    return np.where(C.sum(axis=1, keepdims=True) < 0, -1.0, 1.0)


def _stacked_rows(
    solver: Parafac2Solver, projections: list[ndarray], state: list[ndarray]
) -> ndarray:
    """Return the factor of the stacked slices' mode 0, without the padding."""
    C, H = state[:2]
    triples = zip(projections, np.diff(solver.bounds), C, strict=True)
    return np.concatenate([np.empty((0, len(H))), *(P[:n] @ (H * c) for P, n, c in triples)])


def _describe(solver: Parafac2Solver, iterate: Iterate, own: slice) -> Attributes:
    """Bring a model into canonical form, and measure it."""
    data, team = solver.data, solver.data.partition.team
    C, H, *shared = iterate.state
    weights, (H, C, *shared) = canonical_form([H, team.concatenate(C), *shared])
    signs = _signs_of_sums(C * weights)
    factors = [factor.astype(data.dtype) for factor in (C * signs, H, *shared)]
    pairs = zip(solver.projections(iterate.derived), signs[own], strict=True)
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
