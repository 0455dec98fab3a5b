"""The CP estimator."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from os import PathLike
from typing import Any, Self

import numpy as np
from sklearn.callback import with_callbacks
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from .._checks import check_flag, check_integer, check_memory, check_option, check_real
from .._estimator import Job
from .._linalg import khatri_rao
from .._threads import single_threaded_blas
from ..backends import Backend
from ..distributed import is_empty_shard
from ..tensor._convert import Tensor, contents
from ._base import keeps_labels, share_explained
from ._cp_als import AlternatingLeastSquares
from ._cp_constrained import ConstrainedLeastSquares
from ._cp_poisson import PoissonSolver
from ._cp_start import (
    check_factors,
    check_size,
    given_start,
    orthogonal_start,
    random_start,
    read_factors,
    with_spares,
)
from ._data import Data
from ._entries import cp_entries
from ._kruskal import canonical_form, squared_distance, unfold
from ._loop import Iterate, State
from ._plan import Plan
from ._single_tensor import SingleTensorModel
from ._source import check_listed_once, local_data
from ._unobserved import find_unobserved

Solver = AlternatingLeastSquares | PoissonSolver


@keeps_labels
class CPDecomposition(SingleTensorModel):
    """Canonical polyadic (PARAFAC) decomposition, by alternating least squares.

    Models a dense or sparse tensor of order 2 or more as a weighted sum of outer products.
    Mode 0 holds the samples.

    Parameters
    ----------
    n_components : int, default=2
        The rank.
    tol : float, default=1e-7
        Stop when a plain sweep lowers the relative error by less. 0 runs ``max_iter`` sweeps.
    max_iter : int, default=1000
        The most sweeps from one start.
    init : {"orthogonal", "random"} or list of arrays, default="orthogonal"
        ``"orthogonal"`` tries out spare components for a few sweeps and keeps the most useful.
        Otherwise uniform random factors, or one given factor for each mode (a tensorly
        ``CPTensor`` and a pyttb ``ktensor`` work too).
    n_init : int, default=1
        How many starts to try; the lowest error wins. Given factors are tried once.
    extrapolate : bool, default=True
        Begin each sweep further along the last step, and keep it only if the error falls.
    nonnegative : bool or list of modes, default=False
        Keep all factors nonnegative, or those of some modes, given by position or name.
    loss : {"squared_error", "poisson"}, default="squared_error"
        "poisson" maximizes the likelihood of counts, and makes all factors nonnegative.
    alpha : float, default=0
        Add ``alpha`` times the factors' sum of squares to the squared error, with each weight
        spread evenly over the modes.
    unlisted : {"zero", "missing"}, default="zero"
        What the cells are that a sparse tensor does not list. In a dense one, NaN or a mask means
        missing.
    sample_shape : tuple of int, default=None
        Fold each row of a 2-D input into this shape.
    warm_start : bool, default=False
        Start from the fitted factors. The samples may differ from the last fit's.
    checkpoint : str or path, default=None
        A directory in which to save progress. The same fit, run again, resumes from there.
    backend : {"serial", "horovod", "ring", "mpi"} or Backend, default="serial"
        How the processes of a job talk to each other.
    n_threads : int, default=None
        By default, this process's share of the cores.
    random_state : int or RandomState, default=None
        Seeds the start.
    verbose : int, default=0
        If positive, rank 0 prints the error after each sweep.

    Attributes
    ----------
    weights_ : ndarray of shape (n_components,)
        In descending order.
    factors_ : list of ndarray
        For each mode, a matrix of shape (length, n_components) with unit columns. In modes 1 and
        up, each column's largest entry is positive.
    components_ : ndarray of shape (n_components, n_features)
        Each component over one flattened sample. Dense, and computed on access.
    relative_error_ : float
        ``|X - model| / |X|`` in the Frobenius norm, over the observed cells.
    history_ : dict
        Its ``"objective"`` is what the fit lowers, after each sweep of the winning start.
    n_iter_ : int
        Sweeps of the winning start.
    labels_, mode_names_ : tuple
        Those of the fitted tensor.
    n_features_in_ : int
        The number of cells in one sample.

    Examples
    --------
    >>> X = np.einsum("i,j,k->ijk", [1, 2, 2], [3, 4], [0, 1])
    >>> model = CPDecomposition(n_components=1, random_state=0).fit(X)
    >>> model.weights_.round(6)
    array([15.])
    >>> model.transform(X).round(6).ravel()
    array([ 5., 10., 10.])
    """

    weights_: np.ndarray
    _unobserved_rows_are_zero = True

    def __init__(
        self,
        n_components: int = 2,
        *,
        tol: float = 1e-7,
        max_iter: int = 1000,
        init: Any = "orthogonal",
        n_init: int = 1,
        extrapolate: bool = True,
        nonnegative: bool | Sequence[int | str] = False,
        loss: str = "squared_error",
        alpha: float = 0.0,
        unlisted: str = "zero",
        sample_shape: Sequence[int] | None = None,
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
        self.loss = loss
        self.alpha = alpha
        self.unlisted = unlisted
        self.sample_shape = sample_shape
        self.warm_start = warm_start
        self.checkpoint = checkpoint
        self.backend = backend
        self.n_threads = n_threads
        self.random_state = random_state
        self.verbose = verbose

    @with_callbacks
    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit the model.

        Parameters
        ----------
        X : array-like, table, DataArray, SparseTensor, or a sparse tensor of another library
            The whole data on every rank, or this rank's part in a ``Shard``.
        y : ignored
        """
        warm = self._is_warm()
        with self._job(X, fitted=warm) as job:
            team = job.team
            source, described = self._read_training_data(X, y, team)
            with team.together():
                rank = int(self.n_components)
                check_size(source.local.dtype, source.shape, with_spares(rank))
                given = self._given_factors(warm, source.shape, described)
                nonnegative = self._nonnegative_modes(len(source.shape), described["mode_names_"])
            if given is not None:
                given = [team.backend.broadcast(factor.astype(np.float64)) for factor in given]
            self._open_checkpoint(job, X, contents(source.local), given)
            data = source.split(team, job.n_threads, self.unlisted == "missing")
            described["_unobserved"] = find_unobserved(data)
            with team.together():
                self._check_size_of_pairs(data, rank)
            solver = self._solver(data, nonnegative)

            def describe(iterate: Iterate) -> dict[str, Any]:
                factors = data.partition.gather(solver.factors(iterate))
                with team.together():
                    weights, factors = canonical_form(factors, nonnegative)
                    model = {"weights_": data.unscale(weights), "factors_": factors}
                is_error = self.loss == "squared_error" and not self.alpha
                error = _error_of(model, data, iterate.error if is_error else None)
                return described | model | {"relative_error_": error}

            start = partial(self._start, solver, given, job)
            plan = Plan(solver.sweep, start, describe, int(self.n_init), self.extrapolate)
            # A state ends with the last mode's factor, but may lack the first.
            split = {data.partition.mode - len(source.shape): data.partition.n_own}
            has_gaps = isinstance(solver, ConstrainedLeastSquares) and data.observed is not None
            is_wild = solver.is_wild if has_gaps else None  # type: ignore[union-attr]
            run = self._iterate(job, X, y, replace(plan, split=split, is_wild=is_wild))
        self._warn_unless_converged(run)
        return self

    def transform(self, X: Any) -> np.ndarray:
        """Solve for the samples' loadings, with the other modes fixed.

        Returns
        -------
        ndarray of shape (n_samples, n_components)
            The loadings, which carry the weights. A ``Shard`` of them for a ``Shard``. A sample
            with no observed cell gets NaN.
        """
        if is_empty_shard(X):
            return np.empty((0, len(self.weights_)), self.weights_.dtype)
        return self._transform(X)

    def inverse_transform(self, X: Any) -> Any:
        """Rebuild dense samples from their loadings, as rows if ``fit`` folded rows."""
        check_is_fitted(self)
        loadings = self._check_loadings(X, len(self.weights_))
        left, right = unfold([loadings, *(f.astype(loadings.dtype) for f in self.factors_[1:])])
        return self._as_samples(left @ right.T, len(loadings), X)

    def score(self, X: Any, y: Any = None) -> float:
        """Return the share of the samples' sum of squares that the components explain.

        Entries whose labels ``fit`` has not seen count as unexplained.
        """
        if is_empty_shard(X):
            return math.nan
        aligned, whole = self._read_new_data(X)
        with single_threaded_blas():
            data = self._as_data(aligned)
            explained = data.sum_of_squares - squared_distance(data, self._fold_in(data))
            return share_explained(explained, data, aligned, whole)

    def to_tensorly(self) -> Any:
        """Return a copy of the model as a ``tensorly.cp_tensor.CPTensor``."""
        check_is_fitted(self)
        import tensorly

        factors = [tensorly.tensor(factor) for factor in self.factors_]
        return tensorly.cp_tensor.CPTensor((tensorly.tensor(self.weights_), factors))

    @property
    def components_(self) -> np.ndarray:
        check_is_fitted(self)
        n_bytes = self.n_features_in_ * self.weights_.nbytes
        check_memory(n_bytes, "The dense components_", "Use factors_ instead.")
        return khatri_rao([self._readable_factor(m) for m in range(1, len(self.factors_))]).T

    def __dir__(self) -> list[str]:
        # scikit-learn's notebook display reads every attribute listed, and this one may be huge.
        return [n for n in object.__dir__(self) if n != "components_" and hasattr(self, n)]

    @property
    def _n_features_out(self) -> int:
        return len(self.weights_)

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_integer("n_components", self.n_components)
        check_integer("n_init", self.n_init)
        check_flag("extrapolate", self.extrapolate)
        if isinstance(self.init, str):
            check_option("init", self.init, ("orthogonal", "random"))
        check_option("loss", self.loss, ("squared_error", "poisson"))
        check_option("unlisted", self.unlisted, ("zero", "missing"))
        check_real("alpha", self.alpha)
        if self.alpha and self.loss == "poisson":
            raise ValueError(
                f"alpha={self.alpha} is for the squared error. With loss='poisson', leave it 0."
            )

    def _is_warm(self) -> bool:
        if not super()._is_warm():
            return False
        # Under a ridge a component that has gone cannot grow back, so such a fit starts afresh.
        weights = self.weights_
        return bool(weights[-1] > 1e-9 * weights[0] if self.alpha else weights[0] > 0)

    def _check_tensor(self, tensor: Tensor) -> None:
        if self.unlisted == "missing":
            check_listed_once(tensor)

    def _check_size_of_pairs(self, data: Data, rank: int) -> None:
        if data.observed is not None and self.loss == "squared_error":
            n_bytes = 2 * sum(data.block.shape) * rank * (rank + 1) * data.dtype.itemsize
            check_memory(n_bytes, f"With missing cells, rank {rank}", "Lower n_components.")

    def _solver(self, data: Data, nonnegative: frozenset[int]) -> Solver:
        if self.loss == "poisson":
            return PoissonSolver(data)
        if nonnegative or self.alpha or data.observed is not None:
            return ConstrainedLeastSquares(data, nonnegative, self.alpha)
        return AlternatingLeastSquares(data)

    def _entries(self, coords: np.ndarray) -> np.ndarray:
        return cp_entries(
            [self.factors_[0], self.factors_[1] * self.weights_, *self.factors_[2:]], coords
        )

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.positive_only = self.loss == "poisson"
        return tags

    def _given_factors(
        self, warm: bool, shape: tuple[int, ...], described: dict[str, Any]
    ) -> list[np.ndarray] | None:
        """Return the factors of modes 1 and up that ``warm_start`` or ``init`` supplies."""
        if not warm:
            if isinstance(self.init, str):
                return None
            return check_factors(
                read_factors(self.init, described["_labels"]), shape, self.n_components
            )
        return self._warm_factors(1, [(n, self.n_components) for n in shape[1:]], described)

    def _start(self, solver: Solver, given: State | None, job: Job, number: int) -> State:
        plain, rank = AlternatingLeastSquares(solver.data), int(self.n_components)
        generator = job.generator
        if given is not None:
            shared = given_start(plain, given)
        elif self.init == "random":
            shared = random_start(plain, rank, generator)
        elif isinstance(solver, ConstrainedLeastSquares):
            shared = solver.orthogonal_start(rank, generator, is_first=number == 0)
        else:
            shared = orthogonal_start(plain, rank, generator)
        return solver.complete(shared, settle=given is None)

    def _as_data(self, tensor: Tensor) -> Data:
        check_size(tensor.dtype, tensor.shape, len(self.weights_))
        data = local_data(tensor, self._count_threads(), self.unlisted == "missing")
        self._check_size_of_pairs(data, len(self.weights_))
        return data

    def _loadings(self, data: Data) -> np.ndarray:
        return np.ldexp(self._fold_in(data)[0], data.exponent)

    def _fold_in(self, data: Data) -> list[np.ndarray]:
        """Return the factors of new samples' best model."""
        solver = self._solver(data, self._nonnegative_modes(len(self.factors_), self.mode_names_))
        used = self.weights_ > 0
        state = [
            (f if used.all() else f * used).astype(data.dtype, copy=False)
            for f in self.factors_[1:]
        ]
        return [solver.solve_samples(state, self.weights_), *state]


def _error_of(model: dict[str, Any], data: Data, last_error: float | None) -> float:
    """Measure the model that is returned; in float64 the last sweep's error is an estimate."""
    factors = data.partition.scatter(model["factors_"])
    factors[0] = factors[0] * np.ldexp(model["weights_"].astype(np.float64), -data.exponent)
    estimate = None
    if last_error is not None and data.dtype == np.float64:
        estimate = last_error**2 * data.sum_of_squares
    return data.relative_error(squared_distance(data, factors, estimate))
