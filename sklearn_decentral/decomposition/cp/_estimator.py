"""The CP estimator."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, field, fields
from typing import Any, Self

import numpy as np
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from ...base import Attributes, with_parameters
from ...compute._linalg import khatri_rao
from ...compute._memory import check_memory
from ...compute._threads import single_threaded_blas
from ...constraints import Constraint, Nonnegative, SameAs
from ...losses import Loss, as_loss, name_of
from ...utils._checks import check_option, check_real, is_auto
from .._contracts import SweepSolver
from .._given_factors import read_factors, with_columns
from .._kruskal import peak_signs
from .._tensor_decomposition import TensorDecomposition
from ..data._data import Data
from ..data._held_tensor import HeldTensor
from ._model import BiasedModel, CPModel
from ._ratings import RatingsSolver
from ._search import FillingSolver, Gaps, has_few_gaps, most_useful
from ._solver import CPSolver
from ._start import check_factors, check_size, check_size_with_gaps, with_spares
from .constrained._model import ConstrainedModel
from .constrained._solver import ConstrainedSolver
from .general import _newton
from .general._model import GeneralModel, PoissonModel
from .general._solver import GeneralSolver

_OWN_SOLVERS = "squared_error", "poisson"  # The other losses share one.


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
    constraints : dict, default=None
        For some modes, by position or name, an object of :mod:`sklearn_decentral.constraints` or a
        list of them. ``transform`` honours those of mode 0.
    loss : str or Loss, default="squared_error"
        Also "huber" for outliers, "bernoulli" for zeros and ones, "poisson" or "negative_binomial"
        for counts, "gamma" or "rayleigh" for positive numbers, or an object of
        :mod:`sklearn_decentral.losses`. The last four make all factors nonnegative.
    alpha : float or "auto", default="auto"
        Add ``alpha`` times the factors' sum of squares to the deviance, with each weight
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
        In descending order, except that components of counts are ordered by their sums.
    factors_ : list of ndarray
        For each mode, a matrix of shape (length, n_components) with unit columns. In modes 1 and
        up, each column's largest entry is positive.
    alpha_ : float
        The ridge used.
    loss_ : Loss
        The loss as an object, with the parameters that the fit estimated.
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
    constraints: Mapping[Any, Constraint | Sequence[Constraint]] | None = None
    loss: str | Loss = "squared_error"
    alpha: float | str = "auto"
    unlisted: str = "zero"
    sample_shape: Sequence[int] | None = None

    weights_: np.ndarray = field(init=False)
    alpha_: float = field(init=False)
    offset_: float = field(init=False)
    biases_: list[np.ndarray] | None = field(init=False)
    _ridges: np.ndarray = field(init=False)  # As in BiasedModel, like the next.
    _variances: list[np.ndarray] = field(init=False)
    _loss: Loss = field(init=False)  # Only the solver that the other losses share sets it.

    @property
    def loss_(self) -> Loss:
        check_is_fitted(self)
        return as_loss(self.loss) if self._loss_name() in _OWN_SOLVERS else self._loss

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
            return self._as_model().measure_core(self._as_data(tensor))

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
        tags.input_tags.positive_only = self._is_positive_only()
        return tags

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_option("unlisted", self.unlisted, ("zero", "missing"))
        if not is_auto(self.alpha):
            check_real("alpha, unless 'auto',", self.alpha)
        if self._loss_name() == "poisson" and self._given_alpha():
            raise ValueError(
                f"alpha={self.alpha} is for the other losses. With loss='poisson', leave it 0."
            )

    def _loss_name(self) -> str:
        return name_of(as_loss(self.loss))

    def _is_positive_only(self) -> bool:
        try:
            return not as_loss(self.loss).accepts(np.array([-1.0]))[0]
        except (TypeError, ValueError):  # Tags must not fail; fit refuses the parameter.
            return False

    def _given_alpha(self) -> float | None:
        return None if is_auto(self.alpha) else float(self.alpha)

    def _is_warm(self) -> bool:
        if not super()._is_warm():
            return False
        # Under a ridge a component that has gone cannot grow back, so such a fit starts afresh.
        weights, has_ridge = self.weights_, self.alpha_ or self.biases_ or self._given_alpha()
        return bool(weights.min() > 1e-9 * weights.max() if has_ridge else weights.max() > 0)

    def _check_size(self, held: HeldTensor, n_ranks: int) -> None:
        shape, rank = held.shape, self.n_components
        check_size(held.local.dtype, shape, with_spares(rank))
        if self._loss_name() not in _OWN_SOLVERS:
            _newton.check_size(held.local, rank)
        if self._loss_name() == "squared_error":
            cut = shape[0] if isinstance(held.local, np.ndarray) else max(shape)
            n_rows = sum(shape) - cut + cut // n_ranks
            check_size_with_gaps(held.local, self.unlisted == "missing", n_rows, rank)

    def _given_start(self, shape: tuple[int, ...], described: Attributes) -> Any:
        if self._is_warm() or isinstance(self.init, str):
            return super()._given_start(shape, described)
        return check_factors(
            read_factors(self.init, described["_labels"]), shape, self.n_components
        )

    def _constraints_by_mode(self, order: int, names: Any) -> dict[int, list[Constraint]]:
        by_mode, by_loss = (
            super()._constraints_by_mode(order, names),
            as_loss(self.loss).nonnegative,
        )
        return {mode: own + [Nonnegative()] * by_loss for mode, own in by_mode.items()}

    def _sweep_solver(self, data: Data, given: Any) -> SweepSolver:
        alpha, loss, init = self._given_alpha(), self._loss_name(), given or self.init
        rank = self.n_components
        solver: SweepSolver
        if loss not in _OWN_SOLVERS:
            solver = GeneralSolver(data, rank, as_loss(self.loss), alpha, init)
        elif data.is_listed and alpha is None and loss == "squared_error" and not data.rules:
            solver = RatingsSolver(CPSolver(data, rank, loss, 0.0, init))
        else:
            solver = CPSolver(data, rank, loss, alpha, init)
        if not data.rules:
            return solver
        weights = self.weights_ if self._is_warm() else None
        return ConstrainedSolver(
            data, solver, list(data.rules), as_loss(self.loss), alpha, given, weights
        )

    def _search_solver(self, data: Data, given: Any, memory: dict[str, Any]) -> SweepSolver:
        if self._loss_name() != "squared_error" or data.rules or not has_few_gaps(data):
            return self._sweep_solver(data, given)
        if "gaps" not in memory:
            memory["gaps"] = Gaps(data)
        return FillingSolver(
            memory["gaps"], self.n_components, self._given_alpha(), given or self.init
        )

    def _finds_its_way(self) -> bool:
        """Those that leap do."""
        return self._loss_name() in _OWN_SOLVERS and self.unlisted == "zero"

    def _resize_start(self, start: Any, neighbour: Self, generator: np.random.Generator) -> Any:
        if neighbour._as_model().can_turn():  # Its singular vectors, so that none cancel.
            first, second = neighbour.factors_
            loadings = np.linalg.qr(first, "r") * (neighbour.weights_ / neighbour.weights_.max())
            vectors = np.linalg.svd(second @ loadings.T, full_matrices=False).U
            vectors = with_columns(vectors * peak_signs(vectors), self.n_components, generator)
            return [with_columns(np.linalg.qr(vectors).Q, self.n_components, generator)]
        kept = most_useful(neighbour.weights_, start, self.n_components)
        return [with_columns(factor[:, kept], self.n_components, generator) for factor in start]

    def _sample_constraints(self) -> list[Constraint]:
        own = self._constraints_by_mode(len(self.factors_), self.mode_names_)[0]
        return [constraint for constraint in own if not isinstance(constraint, SameAs)]

    def _as_model(self) -> CPModel:
        free = self._free_model()
        if not self._is_constrained(len(self.factors_), self.mode_names_):
            return free
        shared = {field.name: getattr(free, field.name) for field in fields(CPModel)}
        return ConstrainedModel(
            **shared,
            free=free,
            criterion=self.loss_,
            constraints=self._sample_constraints(),
            labels=self._labels[0],
            ridges=self._ridges,
        )

    def _free_model(self) -> CPModel:
        nonnegative = self._nonnegative_modes(len(self.factors_), self.mode_names_)
        loss = self._loss_name()
        settings = loss, self.alpha_, nonnegative, self.unlisted == "missing"
        if loss == "poisson":
            return PoissonModel(self.weights_, self.factors_, *settings)
        if loss != "squared_error":
            return GeneralModel(self.weights_, self.factors_, *settings, self._loss)
        if self.biases_ is None:
            return CPModel(self.weights_, self.factors_, *settings)
        priors = self._ridges, self._variances
        return BiasedModel(
            self.weights_, self.factors_, *settings, self.offset_, self.biases_, *priors
        )
