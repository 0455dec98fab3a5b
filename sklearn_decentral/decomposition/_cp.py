"""The CP estimator."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, Self

import numpy as np
from sklearn.callback import with_callbacks
from sklearn.utils.validation import check_is_fitted

from .._checks import check_flag, check_integer, check_memory, check_option
from .._linalg import khatri_rao
from .._threads import single_threaded_blas
from ..backends import Backend
from ..distributed import is_empty_shard, keeps_shards
from ..tensor._convert import Tensor
from ._base import share_explained
from ._cp_als import AlternatingLeastSquares
from ._cp_start import (
    check_factors,
    check_size,
    given_start,
    orthogonal_start,
    random_start,
    with_spares,
)
from ._data import Data
from ._kruskal import canonical_form, squared_distance, unfold
from ._loop import Iterate
from ._single_tensor import SingleTensorModel
from ._source import local_data

_STARTS = {"orthogonal": orthogonal_start, "random": random_start}


@keeps_shards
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
    sample_shape : tuple of int, default=None
        Fold each row of a 2-D input into this shape.
    warm_start : bool, default=False
        Start from the fitted factors. The samples may differ from the last fit's.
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
    components_ : ndarray of shape (n_components, n_features_in_)
        Each component over one flattened sample. Dense, and computed on access.
    relative_error_ : float
        ``|X - model| / |X|`` in the Frobenius norm.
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

    def __init__(
        self,
        n_components: int = 2,
        *,
        tol: float = 1e-7,
        max_iter: int = 1000,
        init: Any = "orthogonal",
        n_init: int = 1,
        extrapolate: bool = True,
        sample_shape: Sequence[int] | None = None,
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
        self.sample_shape = sample_shape
        self.warm_start = warm_start
        self.backend = backend
        self.n_threads = n_threads
        self.random_state = random_state
        self.verbose = verbose

    @with_callbacks
    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit the model.

        Parameters
        ----------
        X : array-like, SparseTensor, or a sparse tensor of SciPy, pydata sparse or pyttb
            The whole data on every rank, or this rank's part in a ``Shard``.
        y : ignored
        """
        warm = bool(self.warm_start) and hasattr(self, "factors_")
        with self._job(X, fitted=warm) as job:
            team = job.team
            source, described = self._read_training_data(X, y, team)
            with team.together():
                rank = int(self.n_components)
                check_size(source.local.dtype, source.shape, with_spares(rank))
                given = self._given_factors(warm, source.shape, described)
            if given is not None:
                given = [team.backend.broadcast(factor.astype(np.float64)) for factor in given]
            data = source.split(team, job.n_threads)
            solver = AlternatingLeastSquares(data)

            def describe(iterate: Iterate) -> dict[str, Any]:
                factors = data.partition.gather([iterate.derived, *iterate.state])
                with team.together():
                    weights, factors = canonical_form(factors)
                    model = {"weights_": data.unscale(weights), "factors_": factors}
                return (
                    described | model | {"relative_error_": _error_of(model, data, iterate.error)}
                )

            starts = self._starts(solver, given, job.seed)
            run = self._iterate(team, X, y, solver.sweep, starts, describe)
        self._warn_unless_converged(run)
        return self

    def transform(self, X: Any) -> np.ndarray:
        """Solve for the samples' loadings, with the other modes fixed.

        Returns
        -------
        ndarray of shape (n_samples, n_components)
            The loadings, which carry the weights. A ``Shard`` of them for a ``Shard``.
        """
        if is_empty_shard(X):
            return np.empty((0, len(self.weights_)), self.weights_.dtype)
        tensor = self._read_new_data(X)[0]
        with single_threaded_blas():
            data, factors = self._fold_in(tensor)
        return np.ldexp(factors[0], data.exponent)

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
            data, factors = self._fold_in(aligned)
            explained = data.sum_of_squares - squared_distance(data, factors)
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
        return khatri_rao(self.factors_[1:]).T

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
            check_option("init", self.init, _STARTS)

    def _given_factors(
        self, warm: bool, shape: tuple[int, ...], described: dict[str, Any]
    ) -> list[np.ndarray] | None:
        """Return the factors of modes 1 and up that ``warm_start`` or ``init`` supplies."""
        if not warm:
            named = isinstance(self.init, str)
            return None if named else check_factors(self.init, shape, self.n_components)
        return self._warm_factors(1, [(n, self.n_components) for n in shape[1:]], described)

    def _starts(
        self, solver: AlternatingLeastSquares, given: list[np.ndarray] | None, seed: int
    ) -> Iterable[list[np.ndarray]]:
        if given is not None:
            return [given_start(solver, given)]
        generator, draw = np.random.default_rng(seed), _STARTS[self.init]
        return (draw(solver, int(self.n_components), generator) for _ in range(self.n_init))

    def _fold_in(self, tensor: Tensor) -> tuple[Data, list[np.ndarray]]:
        """Return the data of new samples, and the factors of their best model."""
        check_size(tensor.dtype, tensor.shape, len(self.weights_))
        data = local_data(tensor, self._count_threads())
        solver, used = AlternatingLeastSquares(data), self.weights_ > 0
        state = given_start(solver, [f if used.all() else f * used for f in self.factors_[1:]])
        return data, [solver.solve_samples(state), *state]


def _error_of(model: dict[str, Any], data: Data, last_error: float) -> float:
    """Measure the model that is returned; in float64 the last sweep's error is an estimate."""
    factors = data.partition.scatter(model["factors_"])
    factors[0] = factors[0] * np.ldexp(model["weights_"].astype(np.float64), -data.exponent)
    estimate = last_error**2 * data.sum_of_squares if data.dtype == np.float64 else None
    return data.relative_error(squared_distance(data, factors, estimate))
