"""The Tucker estimator."""

import math
import warnings
from collections.abc import Sequence
from functools import partial
from os import PathLike
from typing import Any, Self

import numpy as np
import scipy.sparse
from numpy import ndarray
from sklearn.callback import with_callbacks
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from .._checks import check_integer, check_memory, check_option, check_real
from .._estimator import Job
from .._threads import single_threaded_blas
from ..backends import Backend
from ..distributed import is_empty_shard
from ..tensor._convert import Tensor, contents
from ._base import Attributes, keeps_labels, share_explained
from ._cp_start import read_factors
from ._data import Data
from ._entries import tucker_entries
from ._hooi import Factors, OrthogonalIteration, Ranks, check_size, sum_of_squares, unfold
from ._imputation import Imputation
from ._least_squares import pack, solve_observed, solve_rows
from ._loop import Iterate
from ._plan import Plan
from ._single_tensor import SingleTensorModel
from ._source import local_data
from ._tucker_error import expand, rebuild, true_error
from ._tucker_form import canonical_form
from ._tucker_nonnegative import NonnegativeTucker
from ._tucker_start import (
    check_factors,
    given_start,
    hosvd_start,
    random_start,
    start_for_error,
    with_spares,
)
from ._unobserved import find_unobserved

_STARTS = {"hosvd": hosvd_start, "random": random_start}


@keeps_labels
class TuckerDecomposition(SingleTensorModel):
    """Tucker decomposition, by higher-order orthogonal iteration.

    Models a dense or sparse tensor as a small core, multiplied in each mode by a factor with
    orthonormal columns. Mode 0 holds the samples. In a dense tensor, NaN or a mask means missing.

    ``sample_shape``, ``warm_start``, ``checkpoint``, ``backend``, ``n_threads``, ``random_state``
    and ``verbose`` are those of :class:`CPDecomposition`.

    Parameters
    ----------
    n_components : int or sequence, default=2
        One rank for all modes, or one for each, where None leaves a mode whole. A rank is lowered
        to its mode's length.
    max_error : float, default=None
        Choose small ranks whose relative error is at most this. Of ``n_components``, only the
        modes left whole then count.
    tol : float, default=1e-7
        Stop when a sweep lowers the relative error by less. 0 runs ``max_iter`` sweeps.
    max_iter : int, default=500
    init : {"hosvd", "random"} or list of arrays, default="hosvd"
        A randomized, sequentially truncated HOSVD; random factors; or one factor for each mode.
    nonnegative : bool or list of modes, default=False
        Give all modes, or some, nonnegative unit columns in place of orthonormal ones. If that is
        all factors, the core is nonnegative too.

    Attributes
    ----------
    core_ : ndarray
        Along each mode that is not whole, its slices are orthogonal and of descending norm.
    factors_ : list
        Each column's largest entry is positive. A whole mode has a sparse identity matrix.
    relative_error_ : float
    n_iter_ : int
    labels_, mode_names_ : tuple

    Examples
    --------
    >>> X = np.arange(60).reshape(3, 4, 5)
    >>> TuckerDecomposition(max_error=1e-4, random_state=0).fit(X).core_.shape
    (2, 2, 2)
    """

    core_: ndarray

    def __init__(
        self,
        n_components: int | Sequence[int | None] = 2,
        *,
        max_error: float | None = None,
        tol: float = 1e-7,
        max_iter: int = 500,
        init: Any = "hosvd",
        nonnegative: bool | Sequence[int | str] = False,
        sample_shape: Sequence[int] | None = None,
        warm_start: bool = False,
        checkpoint: str | PathLike[str] | None = None,
        backend: str | Backend = "serial",
        n_threads: int | None = None,
        random_state: int | np.random.RandomState | None = None,
        verbose: int = 0,
    ) -> None:
        self.n_components = n_components
        self.max_error = max_error
        self.tol = tol
        self.max_iter = max_iter
        self.init = init
        self.nonnegative = nonnegative
        self.sample_shape = sample_shape
        self.warm_start = warm_start
        self.checkpoint = checkpoint
        self.backend = backend
        self.n_threads = n_threads
        self.random_state = random_state
        self.verbose = verbose

    @with_callbacks
    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit the model to a dense or sparse tensor, or to this rank's part in a ``Shard``."""
        warm = self._is_warm()
        with self._job(X, fitted=warm) as job:
            team = job.team
            source, described = self._read_training_data(X, y, team)
            with team.together():
                ranks = self._ranks(source.shape)
                sparse = not isinstance(source.local, ndarray)
                check_size(source.shape, with_spares(source.shape, ranks), sparse)
                nonnegative = self._nonnegative_modes(len(ranks), described["mode_names_"])
                given = self._given_factors(warm, source.shape, ranks, described, nonnegative)
            self._open_checkpoint(job, X, contents(source.local), given)
            data = source.split(team, job.n_threads)
            whole = [mode for mode, rank in enumerate(ranks) if rank is None]
            described["_unobserved"] = find_unobserved(data, joint=whole)
            solver = (
                NonnegativeTucker(data, nonnegative) if nonnegative else OrthogonalIteration(data)
            )
            gaps = None
            if data.observed is not None:
                if self.max_error is not None:
                    team.refuse(
                        ValueError(
                            "X has missing cells, so max_error cannot choose the ranks. Give "
                            "n_components, or use select_n_components."
                        )
                    )
                gaps = Imputation(
                    solver, lambda it: rebuild(data, it.derived, it.state[: len(ranks)])
                )
            plan = Plan(
                solver.sweep,
                partial(self._start, solver, ranks, given, job),
                lambda iterate: described | _describe(solver, gaps, iterate, nonnegative),
                n_starts=1,
                extrapolate=bool(nonnegative or gaps),
                # Orthonormal factors may turn freely between sweeps, so their steps mean nothing.
                n_fixed=0 if nonnegative else len(ranks),
                split={data.partition.mode: data.partition.n_own},
            )
            run = self._iterate(job, X, y, plan.with_gaps(gaps))
        self._warn_unless_converged(run)
        if self.max_error and self.relative_error_ > self.max_error:
            message = f"Rounding keeps the error at {self.relative_error_:.3g}, above max_error."
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        return self

    def transform(self, X: Any) -> ndarray:
        """Return the samples' loadings, or their flattened cores if mode 0 is left whole.

        Loadings carry the weights: they are coordinates along the core's unit slices.
        """
        if is_empty_shard(X):
            return np.empty((0, self._n_features_out), self.core_.dtype)
        return self._transform(X)

    def inverse_transform(self, X: Any) -> Any:
        """Rebuild dense samples from the result of ``transform``."""
        check_is_fitted(self)
        cores = loadings = self._check_loadings(X, self._n_features_out)
        if (slices := self._unit_slices()) is not None:
            cores = loadings @ slices.astype(loadings.dtype)
        cores = cores.reshape(len(cores), *self.core_.shape[1:])
        return self._as_samples(expand(cores, self._shared_factors(cores.dtype)), len(cores), X)

    def score(self, X: Any, y: Any = None) -> float:
        """Return the share of the samples' sum of squares that the model explains."""
        if is_empty_shard(X):
            return math.nan
        aligned, whole = self._read_new_data(X)
        with single_threaded_blas():
            data = self._as_data(aligned)
            return share_explained(self._fold_in(data)[1], data, aligned, whole)

    def to_tensorly(self) -> Any:
        """Return a copy of the model as a ``tensorly.tucker_tensor.TuckerTensor``."""
        check_is_fitted(self)
        import tensorly

        n_bytes = sum(math.prod(factor.shape) for factor in self.factors_) * self.core_.itemsize
        check_memory(n_bytes, "Dense factors", "Use core_ and factors_ instead.")
        factors = [
            tensorly.tensor(f if isinstance(f, ndarray) else f.toarray()) for f in self.factors_
        ]
        return tensorly.tucker_tensor.TuckerTensor((tensorly.tensor(self.core_), factors))

    @property
    def _n_features_out(self) -> int:
        whole = not isinstance(self.factors_[0], ndarray)
        return math.prod(self.core_.shape[1:]) if whole else len(self.core_)

    def _check_parameters(self) -> None:
        super()._check_parameters()
        ranks = self.n_components
        for rank in [r for r in ranks if r is not None] if np.iterable(ranks) else [ranks]:  # type: ignore[union-attr]
            check_integer("n_components", rank)
        if isinstance(self.init, str):
            check_option("init", self.init, _STARTS)
        if self.max_error is not None:
            check_real("max_error", self.max_error)
            if self.warm_start or not (isinstance(self.init, str) and self.init == "hosvd"):
                raise ValueError("max_error finds its own start. Leave init and warm_start unset.")
            if self.nonnegative if np.isscalar(self.nonnegative) else len(self.nonnegative):  # type: ignore[arg-type]
                raise ValueError(
                    "max_error cannot choose ranks with nonnegative. Give n_components."
                )

    def _start(
        self,
        solver: OrthogonalIteration,
        ranks: Ranks,
        given: Factors | None,
        job: Job,
        number: int,
    ) -> Factors:
        plain, generator = OrthogonalIteration(solver.data), job.generator
        if self.max_error is not None:
            return start_for_error(plain, [r is None for r in ranks], self.max_error, generator)
        if given is None:  # The HOSVD is much the same every time, so spare starts are random.
            start = _STARTS["random" if number else self.init](plain, ranks, generator)
        else:
            share = job.team.backend.broadcast
            start = given_start(plain, [f if f is None else share(f) for f in given])
        if not isinstance(solver, NonnegativeTucker):
            return start
        if given is not None and start[0] is not None:  # A given start lacks mode 0.
            start[0] = plain.sweep(start).state[0]
        return solver.complete(start)

    def _entries(self, coords: ndarray) -> ndarray:
        return tucker_entries(self.core_, self.factors_, coords)

    def _ranks(self, shape: tuple[int, ...]) -> Ranks:
        ranks: Any = (
            self.n_components
            if np.iterable(self.n_components)
            else [self.n_components] * len(shape)
        )
        if len(ranks) != len(shape):
            raise ValueError(f"n_components has {len(ranks)} ranks, but X has shape {shape}.")
        return [rank and min(int(rank), length) for rank, length in zip(ranks, shape, strict=True)]

    def _given_factors(
        self,
        warm: bool,
        shape: tuple[int, ...],
        ranks: Ranks,
        described: Attributes,
        nonnegative: frozenset[int],
    ) -> Factors | None:
        if warm:
            shapes = [(n, rank or n) for n, rank in zip(shape[1:], ranks[1:], strict=True)]
            return check_factors(
                [None, *self._warm_factors(1, shapes, described)], shape, ranks, nonnegative
            )
        if isinstance(self.init, str):
            return None
        factors = read_factors(self.init, described["_labels"])
        return check_factors(factors, shape, ranks, nonnegative)

    def _shared_factors(self, dtype: np.dtype) -> Factors:
        return [
            None,
            *(
                f.astype(dtype, copy=False) if isinstance(f, ndarray) else None
                for f in self.factors_[1:]
            ),
        ]

    def _unit_slices(self) -> ndarray | None:
        """Return the core's flattened slices along mode 0, at unit length; None if it is whole."""
        if not isinstance(self.factors_[0], ndarray):
            return None
        slices = unfold(self.core_, 0).astype(np.float64)
        slices /= np.abs(slices).max() or 1
        lengths = np.sqrt(np.sum(slices * self._times_grams(slices), axis=1, keepdims=True))
        # A slice at the level of rounding has no direction.
        return slices / np.where(
            lengths > np.finfo(self.core_.dtype).eps ** 0.7 * lengths.max(), lengths, np.inf
        )

    def _times_grams(self, cores: ndarray) -> ndarray:
        """Multiply flattened cores by the shared factors' Gram matrices, to take inner products."""
        if self.nonnegative is False:
            return cores
        grams = [f if f is None else f.T @ f for f in self._shared_factors(np.dtype(float))]
        return expand(cores.reshape(-1, *self.core_.shape[1:]), grams).reshape(cores.shape)

    def _as_data(self, tensor: Tensor) -> Data:
        n_bytes = 2 * len(tensor) * math.prod(self.core_.shape[1:]) * tensor.dtype.itemsize
        check_memory(n_bytes, f"The cores of {len(tensor)} samples", "Transform fewer at once.")
        return local_data(tensor, self._count_threads())

    def _loadings(self, data: Data) -> ndarray:
        loadings, reduced = (
            np.ldexp(self._fold_in(data)[0], data.exponent),
            self._modes_with_factors(),
        )
        if data.observed is None or 0 in reduced:
            return loadings
        # Along whole modes, a sample's core has parts that only their own cells determine.
        seen = data.observed.values.any(axis=tuple(reduced), keepdims=True)
        cores = loadings.reshape(len(loadings), *self.core_.shape[1:])
        return np.where(seen, cores, np.nan).reshape(loadings.shape)

    def _fold_in(self, data: Data) -> tuple[ndarray, float]:
        """Return the loadings of new samples, and the sum of squares explained."""
        size, slices = math.prod(self.core_.shape[1:]), self._unit_slices()
        product = unfold(data.block.project(self._shared_factors(data.dtype)), 0)
        if slices is not None:
            product = product @ slices.T.astype(data.dtype)
        modes = self._nonnegative_modes(len(self.factors_), self.mode_names_)
        if not modes and data.observed is None:
            return product, sum_of_squares(product)
        whole = slices is None
        n_bytes = 24 * product.shape[1] * (size if data.observed is None else self.n_features_in_)
        check_memory(n_bytes, "The samples' basis", "Lower n_components.")
        slices = np.eye(size) if slices is None else slices
        nonnegative = (
            bool(modes) and modes.issuperset(self._modes_with_factors()) if whole else 0 in modes
        )
        if data.observed is None:
            gram = pack(slices @ self._times_grams(slices).T)
            return solve_rows(gram, product, nonnegative, data.n_threads)
        cores = slices.reshape(-1, *self.core_.shape[1:])
        basis = unfold(expand(cores, self._shared_factors(cores.dtype)), 0)
        observed = unfold(data.observed.values, 0)
        return solve_observed(basis, observed, product, nonnegative, data.n_threads)


def _describe(
    solver: OrthogonalIteration,
    gaps: Imputation | None,
    iterate: Iterate,
    nonnegative: frozenset[int],
) -> Attributes:
    """Bring a model into canonical form, and measure it."""
    iterate = gaps.restore(iterate) if gaps else iterate
    data, partition = solver.data, solver.data.partition
    factors = [
        partition.team.concatenate(f) if m == partition.mode and f is not None else f
        for m, f in enumerate(iterate.state[: len(partition.shape)])
    ]
    core, factors = canonical_form(iterate.derived, factors, nonnegative)
    core = core.astype(data.dtype, copy=False)
    held = [f if f is None else f[partition.rows(mode)] for mode, f in enumerate(factors)]
    if gaps:
        error = gaps.error_of(rebuild(data, core.astype(np.float64), held))
    else:
        error = true_error(solver, core, held, iterate.error)
    with partition.team.together():
        core = np.ascontiguousarray(data.unscale(core))
    pairs = zip(factors, partition.shape, strict=True)
    factors = [
        scipy.sparse.eye_array(n, dtype=data.dtype, format="csr") if f is None else f
        for f, n in pairs
    ]
    return {"core_": core, "factors_": factors, "relative_error_": error}
