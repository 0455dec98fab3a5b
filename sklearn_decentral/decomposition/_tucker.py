"""The Tucker estimator."""

import math
import warnings
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import scipy.sparse
from numpy import ndarray
from sklearn.callback import with_callbacks
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from .._checks import check_integer, check_memory, check_option, check_real
from .._threads import single_threaded_blas
from ..backends import Backend
from ..distributed import is_empty_shard, keeps_shards
from ..tensor._convert import Tensor
from ..tensor._dense_block import multiply_mode
from ._base import Attributes, share_explained
from ._data import Data
from ._hooi import Factors, OrthogonalIteration, Ranks, check_size, sum_of_squares, truncate, unfold
from ._kruskal import peak_signs
from ._loop import Iterate
from ._single_tensor import SingleTensorModel
from ._source import local_data
from ._tucker_error import expand, true_error
from ._tucker_start import (
    check_factors,
    given_start,
    hosvd_start,
    random_start,
    start_for_error,
    with_spares,
)

_STARTS = {"hosvd": hosvd_start, "random": random_start}


@keeps_shards
class TuckerDecomposition(SingleTensorModel):
    """Tucker decomposition, by higher-order orthogonal iteration.

    Models a dense or sparse tensor as a small core, multiplied in each mode by a factor with
    orthonormal columns. Mode 0 holds the samples.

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

    ``sample_shape``, ``warm_start``, ``backend``, ``n_threads``, ``random_state`` and ``verbose``
    are those of :class:`CPDecomposition`.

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
        sample_shape: Sequence[int] | None = None,
        warm_start: bool = False,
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
        self.sample_shape = sample_shape
        self.warm_start = warm_start
        self.backend = backend
        self.n_threads = n_threads
        self.random_state = random_state
        self.verbose = verbose

    @with_callbacks
    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit the model to a dense or sparse tensor, or to this rank's part in a ``Shard``."""
        warm = bool(self.warm_start) and hasattr(self, "factors_")
        with self._job(X, fitted=warm) as job:
            team, generator = job.team, np.random.default_rng(job.seed)
            source, described = self._read_training_data(X, y, team)
            with team.together():
                ranks = self._ranks(source.shape)
                sparse = not isinstance(source.local, ndarray)
                check_size(source.shape, with_spares(source.shape, ranks), sparse)
                given = self._given_factors(warm, source.shape, ranks, described)
            solver = OrthogonalIteration(source.split(team, job.n_threads))
            if self.max_error is not None:
                start = start_for_error(
                    solver, [r is None for r in ranks], self.max_error, generator
                )
            elif given is not None:
                start = given_start(
                    solver, [f if f is None else team.backend.broadcast(f) for f in given]
                )
            else:
                start = _STARTS[self.init](solver, ranks, generator)
            run = self._iterate(
                team, X, y, solver.sweep, [start], lambda it: described | _describe(solver, it)
            )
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
        data, loadings = self._fold_in(self._read_new_data(X)[0])
        return np.ldexp(loadings, data.exponent)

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
        data, loadings = self._fold_in(aligned)
        return share_explained(sum_of_squares(loadings), data, aligned, whole)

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
        self, warm: bool, shape: tuple[int, ...], ranks: Ranks, described: Attributes
    ) -> Factors | None:
        if warm:
            shapes = [(n, rank or n) for n, rank in zip(shape[1:], ranks[1:], strict=True)]
            return check_factors([None, *self._warm_factors(1, shapes, described)], shape, ranks)
        return None if isinstance(self.init, str) else check_factors(self.init, shape, ranks)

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
        lengths = np.linalg.norm(slices, axis=1, keepdims=True)
        # A slice at the level of rounding has no direction.
        return slices / np.where(
            lengths > np.finfo(self.core_.dtype).eps ** 0.7 * lengths.max(), lengths, np.inf
        )

    def _fold_in(self, tensor: Tensor) -> tuple[Data, ndarray]:
        n_bytes = 2 * len(tensor) * math.prod(self.core_.shape[1:]) * tensor.dtype.itemsize
        check_memory(n_bytes, f"The cores of {len(tensor)} samples", "Transform fewer at once.")
        with single_threaded_blas():
            data = local_data(tensor, self._count_threads())
            cores, slices = (
                unfold(data.block.project(self._shared_factors(data.dtype)), 0),
                self._unit_slices(),
            )
            return data, cores if slices is None else cores @ slices.T.astype(data.dtype)


def _describe(solver: OrthogonalIteration, iterate: Iterate) -> Attributes:
    """Bring a model into canonical form, and measure it."""
    data, partition = solver.data, solver.data.partition
    factors = [
        partition.team.concatenate(f) if m == partition.mode and f is not None else f
        for m, f in enumerate(iterate.state)
    ]
    core, factors = truncate(
        iterate.derived, factors, [f if f is None else f.shape[1] for f in factors]
    )
    for mode, factor in enumerate(factors):
        if factor is not None:
            signs = peak_signs(factor).astype(data.dtype)
            core, factors[mode] = multiply_mode(core, np.diag(signs), mode), factor * signs
    held = [f if f is None else f[partition.rows(mode)] for mode, f in enumerate(factors)]
    error = true_error(solver, core, held, iterate.error)
    with partition.team.together():
        core = np.ascontiguousarray(data.unscale(core))
    pairs = zip(factors, partition.shape, strict=True)
    factors = [
        scipy.sparse.eye_array(n, dtype=data.dtype, format="csr") if f is None else f
        for f, n in pairs
    ]
    return {"core_": core, "factors_": factors, "relative_error_": error}
