"""The CP estimator."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, field
from typing import Any

import numpy as np
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from ...base import Attributes, with_parameters
from ...compute._linalg import khatri_rao
from ...compute._memory import check_memory
from ...compute._threads import single_threaded_blas
from ...tensor.blocks._sparse import SparseBlock
from ...utils._checks import check_option, check_real, is_auto
from .._contracts import SweepSolver
from .._given_factors import read_factors
from .._tensor_decomposition import TensorDecomposition
from ..data._data import Data
from ..data._held_tensor import HeldTensor, local_data
from ._consistency import measure_core
from ._model import BiasedModel, CPModel
from ._ratings import RatingsSolver
from ._solver import CPSolver
from ._start import check_factors, check_size, check_size_with_gaps, with_spares


@with_parameters
class CPDecomposition(TensorDecomposition):
    """Canonical polyadic (PARAFAC) decomposition, by alternating least squares.

    Models a dense or sparse tensor of order 2 or more as a weighted sum of outer products.
    Mode 0 holds the samples.

    Parameters
    ----------
    n_components : int, default=2
        The rank.
    tol : float, default=1e-4
        Stop when a plain sweep lowers the relative error e by less than about the share
        ``tol * min(e, 0.2)`` of itself. 0 runs ``max_iter`` sweeps.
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
    alpha : float or "auto", default="auto"
        Add ``alpha`` times the factors' sum of squares to the squared error, with each weight
        spread evenly over the modes. "auto" is 0, or about the least that keeps components from
        cancelling each other. With ``unlisted="missing"`` it makes the model a recommender, with
        biases and a penalty that the data chooses.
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
    alpha_ : float
        The ridge used.
    offset_ : float
    biases_ : list of ndarray, or None
        A recommender adds the offset, and one bias from each mode, to every cell.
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
    >>> import numpy as np
    >>> X = np.einsum("i,j,k->ijk", [1, 2, 2], [3, 4], [0, 1])
    >>> model = CPDecomposition(n_components=1, random_state=0).fit(X)
    >>> model.weights_.round(6)
    array([15.])
    >>> model.transform(X).round(6).ravel()
    array([ 5., 10., 10.])
    """

    _: KW_ONLY
    init: Any = "orthogonal"
    n_init: int = 1
    extrapolate: bool = True
    nonnegative: bool | Sequence[int | str] = False
    loss: str = "squared_error"
    alpha: float | str = "auto"
    unlisted: str = "zero"
    sample_shape: Sequence[int] | None = None

    weights_: np.ndarray = field(init=False)
    alpha_: float = field(init=False)
    offset_: float = field(init=False)
    biases_: list[np.ndarray] | None = field(init=False)
    _ridges: np.ndarray = field(init=False)  # As in BiasedModel, like the next.
    _variances: list[np.ndarray] = field(init=False)

    def core_consistency(self, X: Any) -> float:
        check_is_fitted(self)
        given = self._read(X, fitted=True)
        has_all = given.shape[0] == len(self.factors_[0])
        given, n_unseen = given.align([self._labels[0], *[None] * (len(given.shape) - 1)])
        tensor = self._read_new_data(given)[0]
        if n_unseen or not has_all:
            raise ValueError(
                "X has other samples than the model was fitted to. Pass the fitted tensor."
            )
        with single_threaded_blas():
            data = local_data(tensor, self._count_threads(), self.unlisted == "missing")
            return measure_core(self.weights_, self.factors_, self._as_model().without_biases(data))

    def to_tensorly(self) -> Any:
        """Return a copy of the model as a ``tensorly.cp_tensor.CPTensor``.

        Biases become one more component for each mode.
        """
        check_is_fitted(self)
        import tensorly

        weights, factors = self._as_model().as_components()
        return tensorly.cp_tensor.CPTensor(
            (tensorly.tensor(weights), list(map(tensorly.tensor, factors)))
        )

    @property
    def components_(self) -> np.ndarray:
        check_is_fitted(self)
        n_bytes = self.n_features_in_ * self.weights_.nbytes
        check_memory(n_bytes, "The dense components_", "Use factors_ instead.")
        return khatri_rao(list(self.named_factors().factors.values())[1:]).T

    def __dir__(self) -> list[str]:
        # scikit-learn's notebook display reads every attribute listed, and this one may be huge.
        return [n for n in object.__dir__(self) if n != "components_" and hasattr(self, n)]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.positive_only = self.loss == "poisson"
        return tags

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_option("loss", self.loss, ("squared_error", "poisson"))
        check_option("unlisted", self.unlisted, ("zero", "missing"))
        if not is_auto(self.alpha):
            check_real("alpha, unless 'auto',", self.alpha)
        if self._given_alpha() and self.loss == "poisson":
            raise ValueError(
                f"alpha={self.alpha} is for the squared error. With loss='poisson', leave it 0."
            )

    def _given_alpha(self) -> float | None:
        return None if is_auto(self.alpha) else float(self.alpha)

    def _is_warm(self) -> bool:
        if not super()._is_warm():
            return False
        # Under a ridge a component that has gone cannot grow back, so such a fit starts afresh.
        weights, has_ridge = self.weights_, self.alpha_ or self.biases_ or self._given_alpha()
        return bool(weights[-1] > 1e-9 * weights[0] if has_ridge else weights[0] > 0)

    def _check_size(self, held: HeldTensor, n_ranks: int) -> None:
        shape, rank = held.shape, self.n_components
        check_size(held.local.dtype, shape, with_spares(rank))
        if self.loss == "squared_error":
            cut = shape[0] if isinstance(held.local, np.ndarray) else max(shape)
            n_rows = sum(shape) - cut + cut // n_ranks
            check_size_with_gaps(held.local, self.unlisted == "missing", n_rows, rank)

    def _given_start(self, shape: tuple[int, ...], described: Attributes) -> Any:
        if self._is_warm() or isinstance(self.init, str):
            return super()._given_start(shape, described)
        return check_factors(
            read_factors(self.init, described["_labels"]), shape, self.n_components
        )

    def _sweep_solver(self, data: Data, given: Any) -> SweepSolver:
        alpha, is_listed = (
            self._given_alpha(),
            self.unlisted == "missing" and isinstance(data.block, SparseBlock),
        )
        if is_listed and alpha is None and self.loss == "squared_error":
            return RatingsSolver(
                CPSolver(data, self.n_components, self.loss, 0.0, given or self.init)
            )
        return CPSolver(data, self.n_components, self.loss, alpha, given or self.init)

    def _as_model(self) -> CPModel:
        nonnegative = self._nonnegative_modes(len(self.factors_), self.mode_names_)
        settings = self.loss, self.alpha_, nonnegative, self.unlisted == "missing"
        if self.biases_ is None:
            return CPModel(self.weights_, self.factors_, *settings)
        priors = self._ridges, self._variances
        return BiasedModel(
            self.weights_, self.factors_, *settings, self.offset_, self.biases_, *priors
        )
