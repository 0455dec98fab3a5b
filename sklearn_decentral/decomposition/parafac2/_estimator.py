"""The PARAFAC2 estimator."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, Self

import numpy as np
from numpy import ndarray
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from ...base import Attributes, FitContext, TrainingData, with_parameters
from ...compute._linalg import khatri_rao
from ...compute._memory import check_memory
from ...compute._threads import single_threaded_blas
from ...constraints import Constraint, SameAs
from ...distributed import Communicator, Shard, is_empty_shard, unwrap
from ...tensor import SparseTensor
from ...tensor._convert import contents, from_dense
from ...utils._labels import Names, column_names, definite, match
from ...utils._masks import masked_as_nan
from .._base import Decomposition, check_not_empty, check_targets, describe_modes, warn_of_unseen
from .._contracts import SweepSolver
from .._given_factors import read_factors, with_columns
from .._imputation import filling_gaps
from .._named_factors import NamedFactors
from .._output import keeps_labels
from .._signs import typical_weights
from ..analysis._samples import Samples
from ..analysis._score import Scored
from ..constrained._rules import Rules, make_rules
from ..data._batches import batch_samples
from ..data._data import Data
from ..data._hold_out import HoldOut, hide_cells
from ..data._unobserved import Masks, blank, find_unobserved, leave_out
from ._constrained import ConstrainedParafac2, ConstrainedParafac2Model
from ._coupled import SliceRules
from ._model import Parafac2Model
from ._slices import Slices, pool_slices
from ._solver import Parafac2Solver


@dataclass(kw_only=True)
class TrainingSlices(TrainingData):
    container: Any  # As the user gave it.
    as_read: Slices
    own: Slices
    first_row: int = 0  # Of this rank, among all stacked rows.
    nonnegative: frozenset[int] = frozenset()
    rules: Sequence[Rules] = ()


@keeps_labels
@with_parameters
class PARAFAC2(Decomposition):
    """PARAFAC2, for slices whose first dimension varies.

    Slice k is modelled as a CP model whose first factor is ``projections_[k] @ factors_[1]``, whose
    weights are ``weights_ * factors_[0][k]``, and whose other factors all slices share. The slices
    are the samples; they may be dense or sparse, matrices or tensors of higher order. In dense
    slices, NaN or a mask means missing.

    ``tol``, ``max_iter``, ``n_init``, ``extrapolate``, ``warm_start``, ``checkpoint``,
    ``backend``, ``n_threads``, ``random_state`` and ``verbose`` are those of
    :class:`CPDecomposition`.

    Parameters
    ----------
    n_components : int, default=2
    init : {"orthogonal", "random"} or list of arrays, default="orthogonal"
        Start the shared modes at the stacked slices' leading directions, or at random; or give
        arrays shaped like ``factors_``, or a tensorly ``Parafac2Tensor``.
    nonnegative : bool or list of modes, default=False
        Keep the slices' weights (mode 0) and the shared modes (2 and up) nonnegative, or the modes
        of a list, which may include the profiles (mode 1).
    constraints : dict, default=None
        As in :class:`CPDecomposition`. Those of mode 1 hold for every slice's profiles.

    Attributes
    ----------
    weights_ : ndarray of shape (n_components,)
    factors_ : list of ndarray
        With unit columns: the slices, the square matrix that they share, and the shared modes.
        Each slice's weights have a nonnegative sum.
    projections_ : list of ndarray
        For each slice, a matrix with orthonormal columns, and at least ``n_components`` rows.
    profiles_ : list of ndarray
        For each slice, its factor in the varying mode: ``projections_[k] @ factors_[1]``.
    relative_error_ : float
    n_iter_ : int
    labels_, mode_names_ : tuple

    Examples
    --------
    >>> import numpy as np
    >>> slices = [np.outer([3, 4], [0, 1]), np.outer([2, 4, 4], [0, 1])]
    >>> PARAFAC2(n_components=1, random_state=0).fit_transform(slices).round(6).ravel()
    array([5., 6.])
    """

    _: KW_ONLY
    max_iter: int = 2000
    init: Any = "orthogonal"
    n_init: int = 1
    extrapolate: bool = True
    nonnegative: bool | Sequence[int | str] = False
    constraints: Mapping[Any, Constraint | Sequence[Constraint]] | None = None

    weights_: ndarray = field(init=False)
    projections_: list[ndarray] = field(init=False)
    _heights: ndarray = field(init=False)
    _profiles: list[ndarray] = field(init=False)  # Only under constraints, like the next.
    _ridges: ndarray = field(init=False)

    @property
    def profiles_(self) -> list[ndarray]:
        check_is_fitted(self)
        if self._is_constrained(
            len(self.factors_), self.mode_names_
        ):  # The product would break them by its rounding.
            return self._profiles
        pairs = zip(self.projections_, self._heights, strict=True)
        return [P[:height] @ self.factors_[1] for P, height in pairs]

    def fit_transform(self, X: Any, y: Any = None, **params: Any) -> Any:
        """Fit the model, and then transform the same slices."""
        return self.fit(X, y, **params).transform(X)

    def transform(self, X: Any) -> ndarray:
        """Return each slice's weights, of shape (n_slices, n_components), with the rest fixed."""
        if is_empty_shard(X):
            return np.empty((0, len(self.weights_)), self.weights_.dtype)
        slices = self._read_new_slices(X)[0]
        batches, is_blank = self._batch(slices)
        weights = np.empty((len(slices), len(self.weights_)), slices.stacked.dtype)
        with single_threaded_blas():
            for which in batches:
                weights[which] = self._as_model().fold_in(self._as_data(slices.take(which)))
        weights[is_blank] = np.nan
        return weights

    def reconstruct(self, X: Any) -> Any:
        """Return the model of each slice, as dense arrays whose shared modes are in fit's order."""
        if is_empty_shard(X):
            return Shard([])
        slices = self._read_new_slices(X)[0]
        n_bytes = math.prod(slices.stacked.shape) * slices.stacked.dtype.itemsize
        check_memory(n_bytes, "The dense slices", "Rebuild fewer slices at once.")
        by_slice: dict[int, ndarray] = {}
        with single_threaded_blas():
            for which in self._batch(slices)[0]:
                by_slice.update(zip(which, self._rebuild(slices.take(which)), strict=True))
        rebuilt = [by_slice[k] for k in range(len(slices))]
        return Shard(rebuilt) if isinstance(X, Shard) else rebuilt

    def _read_to_score(self, X: Any) -> Scored:
        aligned, whole = self._read_new_slices(X)
        return Scored(self._as_data(aligned), aligned.stacked, whole.stacked)

    def to_tensorly(self) -> Any:
        """Return a copy as a ``Parafac2Tensor``, in which a slice's shared modes are flattened."""
        check_is_fitted(self)
        import tensorly

        check_memory(
            self.n_features_in_ * self.weights_.nbytes, "The flattened factor", "Use factors_."
        )
        factors = [*self.factors_[:2], khatri_rao(self.factors_[2:])]
        copies = ([tensorly.tensor(a) for a in arrays] for arrays in (factors, self.projections_))
        return tensorly.parafac2_tensor.Parafac2Tensor((tensorly.tensor(self.weights_), *copies))

    def hold_out(self, X: Any, share: float, generator: np.random.Generator) -> HoldOut:
        slices = Slices.read(X)
        split = hide_cells(slices.stacked, share, generator)
        training = replace(slices, stacked=split.training, labels=(None,) * len(slices.labels))
        zeroed: Any = None if split.zeroed is None else slices.padded()
        return replace(split, training=training, coords=slices.unstack(split.coords), zeroed=zeroed)

    def named_factors(self) -> NamedFactors:
        named, profiles = super().named_factors(), [own.copy() for own in self.profiles_]
        if (gaps := self._unobserved.get((0, 1))) is not None:
            for own, rows in zip(profiles, gaps, strict=True):
                own[rows[: len(own)]] = np.nan
        return replace(named, profiles=profiles)

    def take_samples(self, X: Any) -> tuple[int, Callable[[ndarray], Any]]:
        slices = Slices.read(X)
        unlabelled = replace(slices, labels=(None, *slices.labels[1:]))
        return len(slices), unlabelled.take

    def _read_samples(self, X: Any) -> Samples:
        slices = self._read_new_slices(X)[0]
        return Samples(slices.padded(), definite(slices.labels[0]), lambda: self._as_data(slices))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array = False
        return tags

    def _modes_listed_as_nonnegative(self, order: int, names: Names) -> frozenset[int]:
        modes = super()._modes_listed_as_nonnegative(order, names)
        return modes - {1} if np.isscalar(self.nonnegative) else modes

    def _nonnegative_modes(self, order: int, names: Names) -> frozenset[int]:
        """Those of the direct fit. Profiles of one sign need weights of one sign to start from."""
        modes = super()._nonnegative_modes(order, names)
        return modes - {1} | {0} if 1 in modes else modes

    def _is_constrained(self, order: int, names: Names) -> bool:
        by_mode = self._constraints_by_mode(order, names)
        return bool(by_mode[1]) or super()._is_constrained(order, names)

    def _make_rules(self, shape: Sequence[int], described: Attributes) -> list[Rules]:
        """The profiles' come first."""
        if not self._is_constrained(len(shape), described["mode_names_"]):
            return []
        by_mode = self._constraints_by_mode(len(shape), described["mode_names_"])
        profiles = SliceRules.of(
            by_mode.pop(1), described["_heights"], self.n_components, described["_labels"][1]
        )
        ties = [(m, c.mode) for m, own in by_mode.items() for c in own if isinstance(c, SameAs)]
        if any({0, 1} & set(pair) for pair in ties):
            raise ValueError("In PARAFAC2, SameAs can tie only the shared modes, 2 and up.")
        return [profiles, *make_rules(by_mode, shape, self.n_components, described["_labels"])]

    def _unobserved_in_samples(self) -> Masks:
        """Number the modes as the stacked slices do."""
        return {(m - 1,): mask for (m,), mask in super()._unobserved_in_samples().items()}

    def _read_new_slices(self, X: Any) -> tuple[Slices, Slices]:
        """Return new slices aligned with the fitted modes, and as they were before that."""
        check_is_fitted(self)
        slices = Slices.read(unwrap(X), self.mode_names_, self._absent)
        check_not_empty((len(slices),))
        rows, n_unseen, fitted = slices.rows, 0, tuple(map(len, self.factors_[2:]))
        if rows.tensor.ndim == 1 + len(fitted):
            rows, n_unseen = rows.align((None, *self._labels[2:]), self._absent)
        if (shape := rows.shape[1:]) != fitted:
            raise ValueError(f"The slices' rows have shape {shape}, but those in fit had {fitted}.")
        self._check_tied_indices(0, slices.labels[0], len(slices))
        self._check_tied_indices(1, slices.labels[1], None)
        warn_of_unseen(n_unseen)
        stacked = leave_out(self._unobserved_in_samples(), rows.tensor)
        return replace(slices, stacked=stacked), slices

    def _batch(self, slices: Slices) -> tuple[list[ndarray], ndarray]:
        batches, is_blank = batch_samples(slices.stacked, bounds=slices.bounds)
        return [np.arange(len(slices))] if self._as_model().ties_samples else batches, is_blank

    def _as_data(self, slices: Slices) -> Data:
        slices.check_size(len(self.weights_))
        return slices.as_data(Communicator(), self._count_threads(), 0, len(slices.stacked))

    def _rebuild(self, slices: Slices) -> list[ndarray]:
        model = self._as_model()
        cells = model.rebuild(model.fold_in_rows(self._as_data(slices))).reshape(
            slices.stacked.shape
        )
        return np.split(blank(self._unobserved_in_samples(), cells), slices.bounds[1:-1])

    def _read_training_data(self, X: Any, y: Any, context: FitContext) -> TrainingSlices:
        part = [] if is_empty_shard(X) else unwrap(X)
        slices = Slices.read(part, self.mode_names_ if self._is_warm() else None)
        check_targets(y, slices.labels[0])
        arrays = [contents(slices.stacked), slices.bounds, slices.labels]
        return TrainingSlices(contents=arrays, container=part, as_read=slices, own=slices)

    def _prepare(self, data: TrainingSlices, context: FitContext) -> None:
        holders, slices, rank = context.holders, data.as_read, self.n_components
        if holders.size > 1:
            slices = pool_slices(data.container, slices, holders)
        heights = holders.concatenate(np.diff(slices.bounds).astype(np.int64))
        if context.sharded:
            data.own, data.first_row = (
                slices,
                sum(holders.share(len(slices.stacked))[: holders.rank]),
            )
        else:
            data.own, which = slices.take_share(context.comm)
            data.first_row = int(slices.bounds[which.start])
        described, shared = describe_modes(slices.labels, slices.names), slices.stacked.shape[1:]
        data.attributes = described | {
            "n_features_in_": math.prod(shared),
            "labels_": (described["labels_"][0], None, *described["labels_"][2:]),
            "_absent": 0 if isinstance(slices.stacked, SparseTensor) else math.nan,
            "_heights": heights,
        }
        with holders.together():
            check_not_empty((len(heights), *shared))
            data.own.check_size(rank)
            shape = len(heights), rank, *shared
            data.start = self._given_start(shape, data.attributes)
            data.rules = self._make_rules(shape, data.attributes)
            data.nonnegative = self._nonnegative_modes(2 + len(shared), slices.names)

    def _given_start(self, shape: tuple[int, ...], described: Attributes) -> list[ndarray] | None:
        shapes = [(length, shape[1]) for length in shape]
        if self._is_warm():
            first = self.factors_[0] * (self.weights_ / (self.weights_.max() or 1))
            typical = typical_weights(first)  # For slices that the last fit did not have.
            if (rows := match(described["_labels"][0], among=self._labels[0])) is not None:
                first = np.where(rows[:, None] >= 0, first[rows], typical)
            elif first.shape != shapes[0]:
                first = np.tile(typical, (shape[0], 1))
            return [first, *self._warm_factors(1, shapes[1:], described)]
        if isinstance(self.init, str):
            return None
        factors = read_factors(self.init, described["labels_"], first=0)
        if [np.shape(f) for f in factors] != shapes:
            raise ValueError(f"init must hold arrays like factors_, of shapes {shapes}.")
        weights: Any = (
            self.init[0] if isinstance(self.init, tuple) else getattr(self.init, "weights", None)
        )
        factors[0] *= masked_as_nan(weights) if np.ndim(weights) == 1 else 1
        if not all(np.isfinite(factor).all() for factor in factors):
            raise ValueError("init holds NaN, infinity or masked values. Give finite factors.")
        return [factor / (np.abs(factor).max() or 1) for factor in factors]

    def _identify(self, data: TrainingSlices) -> tuple[Any, Any]:
        X, slices, stacked = data.container, data.as_read, data.as_read.stacked
        are_tables = not isinstance(X, Slices) and isinstance(slices.labels[-1], ndarray)
        if isinstance(stacked, ndarray) and are_tables and column_names(next(iter(X))):
            stacked = from_dense(stacked, [None, slices.labels[2]])
        labels = X.labels[0] if isinstance(X, SparseTensor) else None
        return [contents(stacked), slices.bounds, labels], data.start

    def _split(self, training: TrainingSlices, context: FitContext) -> Data:
        n_rows = int(training.attributes["_heights"].sum())
        return training.own.as_data(context.comm, context.n_threads, training.first_row, n_rows)

    def _resize_start(self, start: Any, neighbour: Self, generator: np.random.Generator) -> Any:
        (C, H, *shared), rank = start, self.n_components
        kept, square = min(rank, len(H)), np.eye(rank)
        square[:kept, :kept] = np.linalg.qr(H[:, :kept], "r")  # It keeps their cross-products.
        C, *shared = (with_columns(factor, rank, generator) for factor in (C, *shared))
        return [C, square, *shared]

    def _sweep_solver(self, data: Data, given: Any) -> SweepSolver:
        free = filling_gaps(Parafac2Solver(data, self.n_components, given or self.init))
        return ConstrainedParafac2(data, free, is_given=bool(given)) if data.rules else free

    def _find_unobserved(self, data: Data, attributes: Attributes) -> Masks:
        """Restate the stacked tensor's unobserved indices by slice, row and shared mode."""
        heights = attributes["_heights"]
        masks: Masks = {(mode + 1,): mask for (mode,), mask in find_unobserved(data).items()}
        if (stacked := masks.pop((1,), None)) is not None:
            exists = np.arange(heights.max()) < heights[:, None]
            masks[0, 1] = rows = np.zeros(exists.shape, bool)
            rows[exists] = stacked
            if (slices := (rows.sum(axis=1) == heights) & (heights > 0)).any():
                masks[(0,)] = slices
        return masks

    def _as_model(self) -> Parafac2Model:
        modes = len(self.factors_), self.mode_names_
        fitted = self.weights_, self.factors_, self.projections_, self._heights
        if not self._is_constrained(*modes):
            return Parafac2Model(*fitted, self._nonnegative_modes(*modes))
        by_mode = self._constraints_by_mode(*modes)
        return ConstrainedParafac2Model(
            *fitted,
            self._nonnegative_modes(*modes),
            by_mode[0],
            by_mode[1],
            self._labels,
            self._ridges,
        )
