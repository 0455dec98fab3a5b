"""The DEDICOM estimator."""

import math
from dataclasses import KW_ONLY, field, replace
from typing import Any, Self

import numpy as np
from numpy import ndarray
from sklearn.utils import Tags

from ...base import Attributes, FitContext, with_parameters
from ...tensor._convert import as_factor
from ...tensor._labelled import Labelled
from ...utils._checks import check_flag
from ...utils._labels import has_repeats
from .._base import check_not_empty, describe_modes
from .._contracts import Model, SweepSolver
from .._given_factors import with_columns
from .._imputation import filling_gaps
from .._tensor_decomposition import TensorDecomposition, TrainingTensor
from ..data._data import Data
from ..data._held_tensor import HeldTensor
from ..data._hold_out import HoldOut
from ..data._unobserved import Masks, find_unobserved
from ._entities import label_both, pool_tables, unite_entities
from ._model import DedicomModel, check_size
from ._solver import DedicomSolver


@with_parameters
class DEDICOM(TensorDecomposition):
    """Directed relations between groups of entities, and how strong each group is in each slice.

    Slice k of a tensor of shape (slices, entities, entities) is modelled as
    ``A @ diag(d[k]) @ R @ diag(d[k]) @ A.T``, and a matrix as ``A @ R @ A.T``. If the two entity
    modes have labels, they are aligned on the union of those. In a dense tensor, NaN or a mask
    means missing. ``transform`` gives the strengths of slices; or, if a matrix was fitted, for each
    row the loadings L for which ``L @ R @ A.T`` fits it best.

    ``tol``, ``max_iter``, ``n_init``, ``extrapolate``, ``warm_start``, ``checkpoint``,
    ``backend``, ``n_threads``, ``random_state`` and ``verbose`` are those of
    :class:`CPDecomposition`.

    Parameters
    ----------
    n_components : int, default=2
    init : {"orthogonal", "random"} or array of shape (n_entities, n_components)
        The best of several bases of the entities' leading subspace; random loadings; or given ones.
    nonnegative : bool, default=False
        Keep A, R and d nonnegative.

    Attributes
    ----------
    loadings_ : ndarray of shape (n_entities, n_components)
        A, with unit columns whose largest entry is positive.
    relations_ : ndarray of shape (n_components, n_components)
        R, from the row's group to the column's. It carries the data's scale.
    strengths_ : ndarray of shape (n_slices, n_components)
        d. Each column's mean square is 1, and each row's sum nonnegative. A matrix has one row.
    factors_ : list of ndarray
        The strengths and the loadings, by mode.
    relative_error_ : float
    n_iter_ : int
    history_ : dict
    labels_, mode_names_ : tuple

    Examples
    --------
    >>> import numpy as np
    >>> mail = np.kron([[0, 3], [1, 0]], np.ones((2, 2)))
    >>> DEDICOM(2, nonnegative=True, random_state=0).fit(mail).relations_.max().round(4)
    np.float64(6.0)
    """

    _: KW_ONLY
    max_iter: int = 2000
    init: Any = "orthogonal"
    n_init: int = 1
    extrapolate: bool = True
    nonnegative: bool = False

    _absent_in_fit = 0  # As in a crosstab, which lacks the rows of those who never write.
    loadings_: ndarray = field(init=False)
    relations_: ndarray = field(init=False)
    strengths_: ndarray = field(init=False)

    def hold_out(self, X: Any, share: float, generator: np.random.Generator) -> HoldOut:
        given = self._read(X, fitted=False)
        return super().hold_out(unite_entities(given, given.shape), share, generator)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array = False
        return tags

    def _check_parameters(self) -> None:
        check_flag("nonnegative", self.nonnegative)
        super()._check_parameters()

    def _check_size(self, held: HeldTensor, n_ranks: int) -> None:
        check_size(held.shape, self.n_components)

    def _read(self, X: Any, *, fitted: bool) -> Labelled:
        given = super()._read(X, fitted=fitted)
        if given.tensor.ndim == 3 and isinstance(given.tensor, ndarray):
            return replace(given, labels=label_both(given.labels, given.shape))
        return given

    def _read_training_data(self, X: Any, y: Any, context: FitContext) -> TrainingTensor:
        data = super()._read_training_data(X, y, context)
        if self._is_warm():  # Rank 0's strengths take the place of the others'.
            data.settings["last fits"] = {"the number of slices": len(self.strengths_)}
        return data

    def _pool(self, data: TrainingTensor, context: FitContext) -> None:
        """Also give both entity modes the same labels."""
        super()._pool(data, context)
        held, described = data.held, data.attributes
        labels, shape = described["_labels"], held.shape
        has_own_rows = held.sharded and isinstance(held.local, ndarray) and len(shape) == 2
        if has_own_rows and isinstance(labels[0], ndarray) and labels[1] is not None:
            described["_samples_were_split"] = has_repeats(labels[0])
            held, labels = pool_tables(held, labels, context.holders)
        with context.holders.together():
            check_not_empty(shape)
            united = unite_entities(Labelled(held.local, labels), held.shape)
        shape = (*shape[:-2], united.shape[-1], united.shape[-1])
        described |= describe_modes(united.labels, described["mode_names_"])
        described["n_features_in_"] = math.prod(shape[1:])
        described.pop("feature_names_in_", None)  # The rows can bring further entities.
        data.held = replace(held, local=united.tensor, shape=shape)

    def _given_start(self, shape: tuple[int, ...], described: Attributes) -> list[ndarray]:
        """Return A from ``init``; or A, R and D from the last fit."""
        needed = shape[-1], self.n_components
        if self._is_warm():
            (A,) = self._warm_factors(len(shape) - 1, [needed], described)
            return [A, self.relations_, self.strengths_]
        if isinstance(self.init, str):
            return []
        A = as_factor(self.init, described["_labels"][-1])
        if A.shape != needed or not np.isfinite(A).all():
            raise ValueError(
                f"init must be finite loadings of shape {needed}, got shape {A.shape}."
            )
        return [A / (np.abs(A).max() or 1)]

    def _resize_start(self, start: Any, neighbour: Self, generator: np.random.Generator) -> Any:
        return [with_columns(start[0], self.n_components, generator)]

    def _sweep_solver(self, data: Data, given: Any) -> SweepSolver:
        return filling_gaps(DedicomSolver(data, self.n_components, given or self.init))

    def _find_unobserved(self, data: Data, attributes: Attributes) -> Masks:
        """An entity's loadings are determined if it was observed in either role."""
        masks, last = find_unobserved(data), len(data.partition.shape) - 1
        never: Any = masks.pop((last - 1,), False) & masks.pop((last,), False)
        return {**masks, (last - 1,): never, (last,): never} if np.any(never) else masks

    def _as_model(self) -> Model:
        return DedicomModel(self.factors_, self.relations_, self.strengths_, bool(self.nonnegative))
