"""The Tucker estimator."""

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, field
from typing import Any, ClassVar, Self

import numpy as np
from numpy import ndarray
from sklearn.utils.validation import check_is_fitted

from ...base import Attributes, with_parameters
from ...compute._memory import check_memory
from ...utils._checks import check_real
from .._contracts import Model, SweepSolver
from .._given_factors import read_factors, with_columns
from .._imputation import filling_gaps
from .._tensor_decomposition import TensorDecomposition
from ..data._data import Data
from ..data._held_tensor import HeldTensor
from ..data._unobserved import Masks, find_unobserved
from ._gaps import completing
from ._hooi import Factors, Ranks, check_size
from ._model import TuckerModel
from ._solver import TuckerSolver
from ._start import check_factors, with_spares


@with_parameters
class TuckerDecomposition(TensorDecomposition):
    """Tucker decomposition, by higher-order orthogonal iteration.

    Models a dense or sparse tensor as a small core, multiplied in each mode by a factor with
    orthonormal columns. Mode 0 holds the samples. In a dense tensor, NaN or a mask means missing.
    ``transform`` gives coordinates along the core's unit slices, or flat cores if mode 0 is whole.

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
    tol : float, default=1e-4
        Stop when a sweep lowers the relative error e by less than about the share
        ``tol * min(e, 0.2)`` of itself. 0 runs ``max_iter`` sweeps.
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
    >>> import numpy as np
    >>> X = np.arange(60).reshape(3, 4, 5)
    >>> TuckerDecomposition(max_error=1e-4, random_state=0).fit(X).core_.shape
    (2, 2, 2)
    """

    _: KW_ONLY
    max_error: float | None = None
    max_iter: int = 500
    init: Any = "hosvd"
    nonnegative: bool | Sequence[int | str] = False
    sample_shape: Sequence[int] | None = None

    _named_starts: ClassVar = "hosvd", "random"
    core_: ndarray = field(init=False)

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

    def _check_parameters(self) -> None:
        super()._check_parameters()
        if self.max_error is not None:
            check_real("max_error", self.max_error)
            if self.warm_start or not (isinstance(self.init, str) and self.init == "hosvd"):
                raise ValueError("max_error finds its own start. Leave init and warm_start unset.")
            if self.nonnegative if np.isscalar(self.nonnegative) else len(self.nonnegative):  # type: ignore[arg-type]
                raise ValueError(
                    "max_error cannot choose ranks with nonnegative. Give n_components."
                )

    def _ranks(self, shape: tuple[int, ...]) -> Ranks:
        ranks: Any = (
            self.n_components
            if np.iterable(self.n_components)
            else [self.n_components] * len(shape)
        )
        if len(ranks) != len(shape):
            raise ValueError(f"n_components has {len(ranks)} ranks, but X has shape {shape}.")
        return [rank and min(int(rank), length) for rank, length in zip(ranks, shape, strict=True)]

    def _listed_ranks(self) -> list[Any]:
        ranks = self.n_components
        return [rank for rank in ranks if rank is not None] if np.iterable(ranks) else [ranks]

    def _check_size(self, held: HeldTensor, n_ranks: int) -> None:
        ranks = with_spares(held.shape, self._ranks(held.shape))
        check_size(held.shape, ranks, sparse=not isinstance(held.local, ndarray))

    def _given_start(self, shape: tuple[int, ...], described: Attributes) -> Factors | None:
        ranks = self._ranks(shape)
        if self._is_warm():
            shapes = [(n, rank or n) for n, rank in zip(shape[1:], ranks[1:], strict=True)]
            factors = [None, *self._warm_factors(1, shapes, described)]
        elif isinstance(self.init, str):
            return None
        else:
            factors = read_factors(self.init, described["_labels"])
        nonnegative = self._nonnegative_modes(len(shape), described["mode_names_"])
        return check_factors(factors, shape, ranks, nonnegative)

    def _resize_start(self, start: Any, neighbour: Self, generator: np.random.Generator) -> Any:
        shape = neighbour._as_model().shape()
        ranks, nonnegative = (
            self._ranks(shape),
            self._nonnegative_modes(len(shape), neighbour.mode_names_),
        )
        if [rank is None for rank in ranks] != [factor is None for factor in start]:
            return None
        pairs = zip(neighbour.factors_, ranks, strict=True)
        factors = [rank and with_columns(factor, rank, generator) for factor, rank in pairs]
        return check_factors(factors, shape, ranks, nonnegative)

    def _sweep_solver(self, data: Data, given: Any) -> SweepSolver:
        if data.observed is not None and self.max_error is not None:
            problem = "X has missing cells, so max_error cannot choose the ranks."
            cure = "Give n_components, or use select_n_components."
            data.partition.comm.refuse(ValueError(f"{problem} {cure}"))
        ranks = self._ranks(data.partition.shape)
        solver = TuckerSolver(data, ranks, self.max_error, given or self.init)
        return filling_gaps(solver) if given else completing(solver)

    def _find_unobserved(self, data: Data, attributes: Attributes) -> Masks:
        ranks = self._ranks(data.partition.shape)
        return find_unobserved(data, joint=[m for m, rank in enumerate(ranks) if rank is None])

    def _as_model(self) -> Model:
        nonnegative = self._nonnegative_modes(len(self.factors_), self.mode_names_)
        return TuckerModel(self.core_, self.factors_, nonnegative)

    def _list_shortfalls(self, converged: bool) -> list[str]:
        found, error = super()._list_shortfalls(converged), self.relative_error_
        if self.max_error and error > self.max_error:
            found.append(f"Rounding keeps the error at {error:.3g}, above max_error.")
        return found
