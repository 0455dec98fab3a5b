"""The PARATUCK2 estimator."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, field
from typing import Any

import numpy as np
from numpy import ndarray

from ...base import Attributes, with_parameters
from .._contracts import Model, State, SweepSolver
from .._tensor_decomposition import TensorDecomposition
from ..data._data import Data
from ..data._held_tensor import HeldTensor
from ..tucker._gaps import completing
from ._model import Paratuck2Model, check_size
from ._solver import Paratuck2Solver


@with_parameters
class PARATUCK2(TensorDecomposition):
    """PARATUCK2: slice k along mode 0 is ``A @ diag(D[k]) @ R @ diag(E[k]) @ B.T``.

    In a dense tensor, NaN or a mask means missing. A matrix is read as slices of one column.
    ``transform`` gives each slice's D and E side by side. The other parameters are those of
    :class:`TuckerDecomposition`.

    Parameters
    ----------
    n_components : int or (int, int), default=2
        The numbers of columns of A and B. Each is lowered to its mode's length.
    max_iter : int, default=500

    Attributes
    ----------
    factors_ : list of ndarray
        D and E side by side, then A and B, which have unit columns. E has unit rows.
    R_ : ndarray of shape (P, Q)
        Its rows and columns have a mean square of 1, and the first of each is nonnegative.
    relative_error_ : float
    n_iter_ : int
    labels_, mode_names_ : tuple

    Examples
    --------
    >>> import numpy as np
    >>> X = np.random.default_rng(0).random((6, 7, 8))
    >>> PARATUCK2((2, 3), tol=0, max_iter=5, random_state=0).fit_transform(X).shape
    (6, 5)
    """

    _: KW_ONLY
    max_iter: int = 500
    sample_shape: Sequence[int] | None = None

    R_: ndarray = field(init=False)

    def _listed_ranks(self) -> list[Any]:
        ranks: Any = self.n_components
        ranks = list(ranks) if np.iterable(ranks) else [ranks, ranks]
        if len(ranks) != 2:
            raise ValueError(f"n_components must be a number or a pair, got {self.n_components!r}.")
        return ranks

    def _ranks(self, shape: tuple[int, ...]) -> tuple[int, int]:
        P, Q = map(min, self._listed_ranks(), (*shape[1:], 1))
        return int(P), int(Q)

    def _check_size(self, held: HeldTensor, n_ranks: int) -> None:
        if len(held.shape) > 3:
            raise ValueError(
                f"PARATUCK2 needs a stack of matrices, got shape {held.shape}. Give X three modes."
            )
        check_size(held.shape, *self._ranks(held.shape))

    def _given_start(self, shape: tuple[int, ...], described: Attributes) -> State | None:
        if not self._is_warm():
            return None
        shapes = list(zip(shape[1:], self._ranks(shape), strict=False))
        A, B = [*self._warm_factors(1, shapes, described), np.ones((1, 1))][:2]
        return [A, B, self.R_]

    def _sweep_solver(self, data: Data, given: Any) -> SweepSolver:
        return completing(Paratuck2Solver(data, given, self._ranks(data.partition.shape)))

    def _as_model(self) -> Model:
        return Paratuck2Model(self.factors_, self.R_)
