"""What all decompositions share: labels, warm starts, and the loop of sweeps."""

import math
import warnings
from abc import abstractmethod
from collections.abc import Hashable, Sequence
from dataclasses import KW_ONLY, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, Self

import narwhals.stable.v2 as nw
import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from ..base import Attributes, FitContext, Solver, with_parameters
from ..base._estimator import DistributedEstimator
from ..constraints import Constraint, Nonnegative
from ..distributed import unwrap
from ..tensor import SparseTensor
from ..tensor._convert import Tensor
from ..tensor._labelled import Labelled
from ..utils._checks import check_flag, check_integer, check_option, check_real
from ..utils._labels import Labels, Names, as_index, definite, is_indexed_by, match
from ._contracts import Model, SweepSolver
from ._loop import Loop
from ._named_factors import NamedFactors, find_mode
from ._output import ByMode
from ._sweeping import Sweeping
from .constrained._rules import Rules, is_nonnegative, list_constraints, make_rules, sort_by_mode
from .data._cells import find_cells
from .data._data import Data
from .data._held_tensor import local_data
from .data._hold_out import HoldOut
from .data._unobserved import Masks, blank, find_unobserved, is_unobserved


@with_parameters
class Decomposition(ClassNamePrefixFeaturesOutMixin, TransformerMixin, DistributedEstimator):
    """Base of the models that have one factor for each mode of a tensor."""

    n_components: Any = 2
    _: KW_ONLY
    tol: float = 1e-4

    # A model that declares one of these as a parameter gets it checked and used.
    if TYPE_CHECKING:
        init: Any = field(init=False)
        nonnegative: Any = field(init=False)
        constraints: Any = field(init=False)
    init, nonnegative, constraints, n_init, extrapolate = "random", False, None, 1, True
    _named_starts: ClassVar[tuple[str, ...]] = ("orthogonal", "random")

    factors_: list[np.ndarray] = field(init=False)
    labels_: tuple[np.ndarray | None, ...] = field(init=False)
    mode_names_: Names = field(init=False)
    n_features_in_: int = field(init=False)
    relative_error_: float = field(init=False)
    _labels: tuple[Labels, ...] = field(init=False)  # What new data and cells are aligned on.
    _absent: float = field(init=False)  # What dense new data has at the labels that it lacks.
    _unobserved: Masks = field(init=False)

    def fit(self, X: Any, y: Any = None, **params: Any) -> Self:
        """Fit the model.

        Parameters
        ----------
        X : array-like, table, DataArray, SparseTensor, or a sparse tensor of another library
            The whole data on every rank, or this rank's part in a ``Shard``. PARAFAC2 also takes
            a list of slices.
        y : ignored
        **params
            Metadata for the callbacks.
        """
        # ScoringMonitor scores nothing without targets, though ``score`` ignores them.
        return self._fit(X, np.zeros(1) if y is None else y, params)

    def named_factors(self) -> NamedFactors:
        """Return the factors with their labels, to read, plot or compare."""
        check_is_fitted(self)
        model, factors = self._as_model(), {}
        for mode in model.named_modes():
            factor, mask = self.factors_[mode], self._unobserved.get((mode,))
            factors[mode] = factor if mask is None else blank({(0,): mask}, factor.copy())
        return NamedFactors(factors, self._labels, self.mode_names_, model.component_weights())

    def core_consistency(self, X: Any) -> float:
        """Return :func:`~sklearn_decentral.metrics.core_consistency`, or NaN for other models."""
        return math.nan

    @abstractmethod
    def hold_out(self, X: Any, share: float, generator: np.random.Generator) -> HoldOut:
        """Split X into what to fit and a share of hidden cells, as the rank search does."""

    def top_labels(self, mode: int | str, n: int = 5) -> list[list[Any]]:
        """List, for each component, the labels with the largest absolute loadings in a mode.

        Parameters
        ----------
        mode : int or str
            A mode's position or name.
        n : int, default=5
            How many labels to list, the strongest first. An unlabelled mode gives indices.
        """
        named = self.named_factors()
        check_integer("n", n)
        factor = named.factors[position := named.find(mode)]
        n_known = int(np.sum(~np.isnan(factor[:, 0])))
        top = np.argsort(-np.abs(factor.T), axis=1, kind="stable")[:, : min(int(n), n_known)]
        labels = self.labels_[position]
        if labels is None:
            return top.tolist()
        # tolist would turn nanosecond times into integers.
        return [list(row) if labels.dtype.kind in "mM" else row.tolist() for row in labels[top]]

    def to_frames(self, library: str = "pandas") -> dict[Hashable, Any]:
        """Return each mode's factor as a DataFrame, under the mode's name or else its position.

        There is one column for each component. With pandas the labels are the index; with
        ``library="polars"`` they are the first column. A mode that is left whole has no frame,
        and an index with no observed cell has NaN.
        """
        named = self.named_factors()
        check_option("library", library, ("pandas", "polars"))
        frames = ByMode()
        frames.names = self.mode_names_ or ()
        for mode, factor in named.factors.items():
            name, labels = named.name(mode), self.labels_[mode]
            labels = np.arange(len(factor)) if labels is None else labels
            columns = {f"component {r}": column.copy() for r, column in enumerate(factor.T)}
            if library == "pandas":
                frame = nw.from_dict(columns, backend="pandas").to_native()
                frames[name] = frame.set_axis(as_index(labels, name))
            else:
                frames[name] = nw.from_dict(
                    {"label": labels} | columns, backend="polars"
                ).to_native()
        return frames

    def predict_entries(self, cells: Any) -> np.ndarray:
        """Return the model's values at some cells of the fitted tensor, without densifying it.

        A cell is NaN if ``fit`` observed no cell at one of its indices, except in a model of
        ratings, which also takes labels that it has never seen.

        Parameters
        ----------
        cells : array-like of shape (order, n_cells), DataFrame, dict or SparseTensor
            Integer arrays are positions, like ``SparseTensor.coords``. A DataFrame or dict has a
            column of labels under each mode's name or position, and so has any other sequence of
            columns, in order. For a SparseTensor, the result is in the order of its ``values``.
        """
        check_is_fitted(self)
        if isinstance(cells := unwrap(cells), SparseTensor):
            Labelled.read(cells, self.mode_names_)  # Refuses another order of modes.
        model, labels = self._as_model(), tuple(map(definite, self._labels))
        coords = find_cells(
            cells, model.shape(), labels, self.mode_names_, model.predicts_strangers
        )
        values = model.evaluate(coords)
        if self._unobserved:
            values[is_unobserved(self._unobserved, coords)] = np.nan
        return values

    @abstractmethod
    def _as_model(self) -> Model:
        """Wrap the fitted attributes."""

    @abstractmethod
    def _split(self, training: Any, context: FitContext) -> Data:
        """Take this rank's share of the tensor."""

    @abstractmethod
    def _sweep_solver(self, data: Data, given: Any) -> SweepSolver:
        """Return the solver. ``given`` is the start that the user or the last fit gave, if any."""

    @property
    def _n_features_out(self) -> int:
        return self._as_model().n_loadings()

    def _find_unobserved(self, data: Data, attributes: Attributes) -> Masks:
        return find_unobserved(data)

    def _unobserved_in_samples(self) -> Masks:
        """Return the masks that hold for new samples too."""
        return {modes: mask for modes, mask in self._unobserved.items() if 0 not in modes}

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.three_d_array = tags.input_tags.allow_nan = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def _check_parameters(self) -> None:
        super()._check_parameters()
        for rank in self._listed_ranks():
            check_integer("n_components", rank)
        check_real("tol", self.tol)
        check_integer("n_init", self.n_init)
        check_flag("extrapolate", self.extrapolate)
        if isinstance(self.init, str):
            check_option("init", self.init, self._named_starts)
        if not isinstance(
            self.nonnegative, bool | np.bool_ | list | tuple | range | set | np.ndarray
        ):
            raise TypeError(
                f"nonnegative must be True, False or a list of modes, got {self.nonnegative!r}."
            )

        self._listed_constraints()

    def _listed_constraints(self) -> list[tuple[Any, Constraint]]:
        """Return pairs of a mode and a constraint. A model may add its own."""
        return list_constraints(self.constraints)

    def _constraints_by_mode(self, order: int, names: Names) -> dict[int, list[Constraint]]:
        nonnegative = self._modes_listed_as_nonnegative(order, names)
        return sort_by_mode(self._listed_constraints(), order, names, nonnegative)

    def _listed_ranks(self) -> list[Any]:
        return [self.n_components]

    def _nonnegative_modes(self, order: int, names: Names) -> frozenset[int]:
        """Return the modes that ``nonnegative`` or ``constraints`` keep so."""
        by_mode = self._constraints_by_mode(order, names)
        return frozenset(m for m, own in by_mode.items() if any(map(is_nonnegative, own)))

    def _modes_listed_as_nonnegative(self, order: int, names: Names) -> frozenset[int]:
        if isinstance(self.nonnegative, bool | np.bool_):
            return frozenset(range(order if self.nonnegative else 0))
        return frozenset(find_mode(mode, order, names, "nonnegative") for mode in self.nonnegative)

    def _is_constrained(self, order: int, names: Names) -> bool:
        """Tell whether the solvers that know only signs fall short."""
        return any(type(own) is not Nonnegative for _, own in self._listed_constraints())

    def _make_rules(self, shape: Sequence[int], described: Attributes) -> list[Rules]:
        """Return the factors' rules, or none if they are at most nonnegative."""
        if not self._is_constrained(len(shape), described["mode_names_"]):
            return []
        by_mode = self._constraints_by_mode(len(shape), described["mode_names_"])
        return make_rules(by_mode, shape, self.n_components, described["_labels"])

    def _make_solver(self, training: Any, context: FitContext) -> Solver:
        data, attributes, given = (
            self._split(training, context),
            training.attributes,
            training.start,
        )
        data = replace(data, nonnegative=training.nonnegative, rules=training.rules)
        data.require_observations()
        given = given and [
            f if f is None else context.comm.follow_first(f.astype(float)) for f in given
        ]
        solver, generator = self._sweep_solver(data, given), np.random.default_rng(context.seed)
        loop = Loop(
            lambda number: solver.start(number, generator), solver.sweep, self.max_iter, self.tol
        )
        loop.extrapolate, loop.n_fixed = self.extrapolate, solver.n_fixed
        loop.n_threads = data.n_threads
        # A start that the user gave or a fixed number of sweeps leaves no room for spare starts.
        if not given:
            loop.n_starts = self.n_init
            loop.is_wild = solver.is_wild if self.tol and data.observed is not None else None
            loop.leap = (
                partial(solver.leap, generator=generator) if self.tol and self.extrapolate else None
            )
        loop.mend = solver.mend if self.tol else None

        def describe_data() -> Attributes:
            return attributes | {"_unobserved": self._find_unobserved(data, attributes)}

        return Sweeping(solver, loop, generator, describe_data)

    def _warm_factors(
        self, first_mode: int, shapes: Sequence[tuple[int, int]], described: Attributes
    ) -> list[np.ndarray]:
        """Return the fitted factors from ``first_mode`` on, with their rows moved to new labels."""
        factors = list(self.factors_[first_mode:])
        pairs = zip(self._labels[first_mode:], described["_labels"][first_mode:], strict=False)
        for mode, (old, new) in enumerate(pairs):
            has_rows = first_mode + mode in self._as_model().named_modes()
            if has_rows and (rows := match(new, among=old)) is not None:
                # A new label starts small, not at zero, where a block of them could stay for good.
                small = np.random.default_rng(mode).random((len(new), factors[mode].shape[1]))
                factors[mode] = np.where(rows[:, None] >= 0, factors[mode][rows], small / len(new))
        if (fitted := [factor.shape for factor in factors]) != list(shapes):
            raise ValueError(
                f"warm_start needs factors of shapes {shapes} for modes {first_mode} and up, but "
                f"the last fit left {fitted}. Keep the modes and ranks, or set warm_start=False."
            )
        return factors


def describe_modes(labels: Sequence[Labels], names: Names) -> Attributes:
    """Return the fitted attributes that hold labels and mode names."""
    return {"_labels": tuple(labels), "labels_": tuple(map(definite, labels)), "mode_names_": names}


def share_explained(explained: float, data: Data, aligned: Tensor, whole: Tensor) -> float:
    """Divide a sum of squares of ``data`` by that of the tensor before labels were left out."""
    everything = data if aligned is whole else local_data(whole, 1)
    everything.require_observations()
    if everything.sum_of_squares == 0:
        return 1.0
    share = explained / everything.sum_of_squares
    return math.ldexp(share, 2 * (data.exponent - everything.exponent))


def check_targets(y: Any, labels: Labels) -> None:
    """Refuse labelled targets that a pipeline would pair with the wrong samples."""
    if is_indexed_by(y, definite(labels)):
        raise ValueError(
            "y is indexed by X's samples, but in another order. Pass X.align(y) for a "
            "SparseTensor, and otherwise y.loc[the samples' labels]."
        )


def warn_of_unseen(n_labels: int) -> None:
    if n_labels:
        message = f"{n_labels} labels were not seen in fit; their entries are left out."
        warnings.warn(message, stacklevel=3)


def check_not_empty(shape: tuple[int, ...]) -> None:
    """Refuse a tensor without cells, in scikit-learn's words."""
    if 0 in shape:
        what = "sample" if shape[0] == 0 else "feature"
        raise ValueError(
            f"Found array with 0 {what}(s) (shape={shape}) while a minimum of 1 is required."
        )
