"""The CP estimator."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, Self

import numpy as np
from sklearn.callback import with_callbacks
from sklearn.utils import check_array
from sklearn.utils.validation import check_is_fitted

from .._checks import check_flag, check_integer, check_memory, check_option
from .._estimator import Progress
from .._labels import find
from .._linalg import khatri_rao
from .._threads import single_threaded_blas
from ..backends import Backend
from ..distributed import Shard, is_empty_shard, keeps_shards, unwrap
from ..tensor._convert import Tensor
from ._base import Decomposition
from ._cp_als import AlternatingLeastSquares
from ._cp_start import check_factors, given_start, orthogonal_start, random_start, with_spares
from ._data import Data
from ._kruskal import canonical_form, squared_distance, unfold
from ._loop import Iterate, Loop
from ._source import local_data

_STARTS = {"orthogonal": orthogonal_start, "random": random_start}
_WORKING_COPIES = 7  # Of the factors: a sweep's input, output and padding, and extrapolation.


@keeps_shards
class CPDecomposition(Decomposition):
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
    relative_error_: float
    n_iter_: int
    _folds_rows: bool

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
                if warm:
                    self._check_mode_names(described["mode_names_"])
                _check_size(source.local.dtype, source.shape, with_spares(rank))
                given = self._given_factors(warm, source.shape, described["labels_"])
            if given is not None:
                given = [team.backend.broadcast(factor.astype(np.float64)) for factor in given]
            data = source.split(team, job.n_threads)
            solver = AlternatingLeastSquares(data)
            # ScoringMonitor scores nothing without targets, though ``score`` ignores them.
            targets = y if y is not None else lambda: np.zeros(len(source.local))
            progress = Progress(self, team, int(self.n_init) * int(self.max_iter), X, targets)

            def report(n_iter: int, iterate: Iterate) -> bool:
                if self.verbose and team.rank == 0:
                    print(f"Sweep {n_iter}: relative error {iterate.error:.9f}")
                if not progress.watched:
                    return False
                factors = data.partition.gather([iterate.derived, *iterate.state])
                known = {**described, "n_iter_": n_iter, "relative_error_": iterate.error}
                return progress.step("sweep", lambda: known | _model(data, factors))

            loop = Loop(solver.sweep, report, self.max_iter, self.tol, self.extrapolate)
            run = loop.best_of(self._starts(solver, given, job.seed))
            factors = data.partition.gather([run.last.derived, *run.last.state])
            with team.together():
                model = _model(data, factors)
            error = _error_of(model, data, run.last.error)
            self._store({**described, **model, "n_iter_": run.n_iter, "relative_error_": error})
            progress.finish()
        if self.tol and not (run.converged or run.interrupted):
            self._warn_unconverged(self.tol)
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
        sharded = isinstance(X, Shard)
        loadings = check_array(
            unwrap(X), dtype=(np.float64, np.float32), ensure_min_samples=int(not sharded)
        )
        if loadings.shape[1] != len(self.weights_):
            raise ValueError(
                f"X has {loadings.shape[1]} columns, but there are {len(self.weights_)} components."
            )
        factors = [loadings, *(f.astype(loadings.dtype, copy=False) for f in self.factors_[1:])]
        shape = tuple(len(factor) for factor in factors)
        n_bytes = math.prod(shape) * loadings.itemsize
        check_memory(n_bytes, f"A dense array of shape {shape}", "Rebuild fewer samples at once.")
        left, right = unfold(factors)
        rebuilt = (left @ right.T).reshape(
            (len(loadings), self.n_features_in_) if self._folds_rows else shape
        )
        return Shard(rebuilt) if sharded else rebuilt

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
            everything = data if aligned is whole else local_data(whole, 1)
        if everything.sum_of_squares == 0:
            return 1.0
        share = explained / everything.sum_of_squares
        return math.ldexp(share, 2 * (data.exponent - everything.exponent))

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
        self, warm: bool, shape: tuple[int, ...], labels: Sequence[np.ndarray | None]
    ) -> list[np.ndarray] | None:
        """Return the factors of modes 1 and up that ``warm_start`` or ``init`` supplies."""
        if not warm:
            named = isinstance(self.init, str)
            return None if named else check_factors(self.init, shape, self.n_components)
        factors = self.factors_[1:]
        for mode, (old, new) in enumerate(zip(self.labels_[1:], labels[1:], strict=False)):
            if old is not None and new is not None:
                rows = find(new, among=old)[:, None]
                # A new label starts small, not at zero, where a block of them could stay for good.
                small = np.random.default_rng(mode).random((len(new), len(self.weights_))) / len(
                    new
                )
                factors[mode] = np.where(rows >= 0, factors[mode][rows[:, 0]], small)
        shapes, needed = [f.shape for f in factors], [(n, self.n_components) for n in shape[1:]]
        if shapes != needed:
            raise ValueError(
                f"warm_start needs factors of shapes {needed} for modes 1 and up, but the last fit "
                f"left {shapes}. Keep the modes and n_components, or set warm_start=False."
            )
        return factors

    def _starts(
        self, solver: AlternatingLeastSquares, given: list[np.ndarray] | None, seed: int
    ) -> Iterable[list[np.ndarray]]:
        if given is not None:
            return [given_start(solver, given)]
        generator, draw = np.random.default_rng(seed), _STARTS[self.init]
        return (draw(solver, int(self.n_components), generator) for _ in range(self.n_init))

    def _fold_in(self, tensor: Tensor) -> tuple[Data, list[np.ndarray]]:
        """Return the data of new samples, and the factors of their best model."""
        _check_size(tensor.dtype, tensor.shape, len(self.weights_))
        data = local_data(tensor, self._count_threads())
        solver, used = AlternatingLeastSquares(data), self.weights_ > 0
        state = given_start(solver, [f if used.all() else f * used for f in self.factors_[1:]])
        return data, [solver.solve_samples(state), *state]


def _check_size(dtype: np.dtype, shape: tuple[int, ...], n_components: int) -> None:
    n_numbers = _WORKING_COPIES * (sum(shape) + len(shape) * n_components) * n_components
    check_memory(
        n_numbers * dtype.itemsize,
        f"A CP model of shape {shape}",
        "Lower n_components, or number the indices in use afresh, as from_dataframe does.",
    )


def _model(data: Data, factors: list[np.ndarray]) -> dict[str, Any]:
    """Return the fitted attributes for whole factors of the scaled data."""
    weights, units = canonical_form(factors)
    with np.errstate(over="ignore"):
        weights = np.ldexp(weights, data.exponent).astype(data.dtype)
    if not np.isfinite(weights).all():
        raise ValueError(f"The model's weights overflow {data.dtype}. Scale X down.")
    return {"weights_": weights, "factors_": units}


def _error_of(model: dict[str, Any], data: Data, last_error: float) -> float:
    """Measure the model that is returned; in float64 the last sweep's error is an estimate."""
    factors = data.partition.scatter(model["factors_"])
    factors[0] = factors[0] * np.ldexp(model["weights_"].astype(np.float64), -data.exponent)
    estimate = last_error**2 * data.sum_of_squares if data.dtype == np.float64 else None
    return data.relative_error(squared_distance(data, factors, estimate))
