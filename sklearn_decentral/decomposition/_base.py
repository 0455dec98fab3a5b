"""What all decompositions share: labels, warm starts, and the loop of sweeps."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import KW_ONLY, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from ..backends import get_backend
from ..base import Attributes, FitContext, Solver, with_parameters
from ..base._estimator import DistributedEstimator
from ..compute._threads import single_threaded_blas
from ..constraints import Constraint, Nonnegative
from ..distributed import (
    Communicator,
    Events,
    OwnSamples,
    Shard,
    is_collection,
    is_empty_shard,
    on_cluster,
    on_dask,
    pooling,
    unwrap,
    warn_caller,
)
from ..tensor import SparseTensor
from ..tensor._convert import as_sparse_tensor
from ..utils._checks import check_flag, check_integer, check_option, check_real
from ..utils._labels import Labels, Names, definite, is_indexed_by, match, same_labels
from ._contracts import SweepSolver
from ._loop import Loop
from ._named_factors import find_mode
from ._output import TIED_SAMPLES
from ._sweeping import Sweeping
from .analysis._mixin import ReadsComponents
from .analysis._score import Scored, check_samples_are_whole, share_explained
from .constrained._rules import Rules, is_nonnegative, list_constraints, make_rules, sort_by_mode
from .data._data import Data
from .data._hold_out import HoldOut
from .data._unobserved import Masks, find_unobserved


@with_parameters
class Decomposition(
    ReadsComponents, ClassNamePrefixFeaturesOutMixin, TransformerMixin, DistributedEstimator
):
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
    _numbers_its_samples: ClassVar[bool] = True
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

    def score(self, X: Any, y: Any = None) -> float:
        """Return the share of the samples' sum of squares that the model explains.

        For other losses it is the share of the deviance of a model that expects X's mean in every
        cell. Entries whose labels ``fit`` has not seen count as unexplained. For a ``Shard`` it is
        the share of all shards, so every rank must call it.
        """
        check_is_fitted(self)
        model = self._as_model()
        if model.ties_samples and (isinstance(X, Shard) or is_collection(X)):
            raise ValueError(TIED_SAMPLES)
        if is_collection(X):
            X = X.by_sample() if isinstance(X, Events) else X
            return on_cluster(
                get_backend(self.backend), on_dask(self).score, {"X": X}, keeps_order=False
            )
        with (
            pooling(self.backend) if isinstance(X, Shard) else nullcontext(Communicator()) as comm,
            single_threaded_blas(),
        ):
            X = self._as_own_part(X, comm) if isinstance(X, OwnSamples) else X
            with comm.together():
                own = None if is_empty_shard(X) else self._read_to_score(X)
            if comm.size > 1:
                check_samples_are_whole(unwrap(X), comm)
            return share_explained(model, own, comm, self._lists_observations())

    @abstractmethod
    def _read_to_score(self, X: Any) -> Scored: ...

    def _as_own_part(self, X: OwnSamples, comm: Communicator) -> Shard:
        """Shards of a sparse tensor add up, so rows cut from one get their positions as labels."""
        with comm.together() as n_rows:
            rows = None if isinstance(X.data, SparseTensor) else as_sparse_tensor(X.data)
            n_rows.own = 0 if rows is None else len(rows)
        if rows is None:
            return X
        rows.labels = [sum(n_rows.all[: comm.rank]) + np.arange(len(rows)), *rows.labels[1:]]
        return Shard(rows)

    def _arguments_to_send(self, arguments: dict[str, Any]) -> dict[str, Any]:
        return {"y": None}

    def core_consistency(self, X: Any) -> float:
        """Return :func:`~sklearn_decentral.metrics.core_consistency`, which only CP has."""
        raise TypeError(f"model must be a fitted CPDecomposition, got {type(self).__name__}.")

    @abstractmethod
    def take_samples(self, X: Any) -> tuple[int, Callable[[np.ndarray], Any]]:
        """Read X once. Return how many samples it has, and a function that picks some to fit."""

    @abstractmethod
    def hold_out(self, X: Any, share: float, generator: np.random.Generator) -> HoldOut:
        """Split X into what to fit and a share of hidden cells, as the rank search does."""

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

    def _check_tied_indices(self, mode: int, labels: Labels, length: int | None) -> None:
        """Refuse new data whose indices are not those for which a constraint has its rows."""
        if not self._listed_constraints():
            return
        own = self._constraints_by_mode(len(self.factors_), self.mode_names_)[mode]
        ours, theirs = definite(self._labels[mode]), definite(labels)
        is_reordered = not (ours is None or theirs is None or same_labels(ours, theirs))
        is_other = is_reordered or length not in (None, len(self.factors_[mode]))
        if is_other and any(constraint._knows_rows for constraint in own):
            raise ValueError(
                f"Mode {mode} has a design or a fixed factor, which holds only for the fitted "
                f"{'rows' if mode else 'samples'}. Pass those, in the same order."
            )

    def _make_rules(self, shape: Sequence[int], described: Attributes) -> list[Rules]:
        """Return the factors' rules, or none if they are at most nonnegative."""
        if not self._is_constrained(len(shape), described["mode_names_"]):
            return []
        by_mode = self._constraints_by_mode(len(shape), described["mode_names_"])
        return make_rules(by_mode, shape, self.n_components, described["_labels"])

    def _make_solver(self, training: Any, context: FitContext) -> Solver:
        data, given = self._take_share(training, context), as_start(training.start, context.comm)
        attributes = training.attributes
        data = replace(data, nonnegative=training.nonnegative, rules=training.rules)

        def describe_data() -> Attributes:
            return attributes | {"_unobserved": self._find_unobserved(data, attributes)}

        # A start that the user gave leaves no room for spare starts or leaps.
        solver = self._sweep_solver(data, given)
        return self._loop(solver, data, context.seed, describe_data, may_roam=not given)

    def _take_share(self, training: Any, context: FitContext) -> Data:
        (data := self._split(training, context)).require_observations()
        return data

    def _loop(
        self,
        solver: SweepSolver,
        data: Data,
        seed: int,
        describe_data: Callable[[], Attributes],
        *,
        may_roam: bool,
    ) -> Sweeping:
        generator = np.random.default_rng(seed)
        loop = Loop(
            lambda number: solver.start(number, generator), solver.sweep, self.max_iter, self.tol
        )
        loop.extrapolate, loop.n_fixed = self.extrapolate, solver.n_fixed
        loop.n_threads, loop.n_starts = data.n_threads, self.n_init if may_roam else 1
        if self.tol:  # A fixed number of sweeps has no room for these.
            loop.mend = solver.mend
            loop.is_wild = solver.is_wild if may_roam and data.observed is not None else None
            if may_roam and self.extrapolate:
                loop.leap = partial(solver.leap, generator=generator)
        return Sweeping(solver, loop, generator, describe_data)

    def _search_solver(self, data: Data, given: Any, memory: dict[str, Any]) -> SweepSolver:
        """Return the solver for one of many fits to the same data, which share ``memory``."""
        return self._sweep_solver(data, given)

    def _finds_its_way(self) -> bool:
        """Tell whether a fit from a poor start does about as well as one from the default start."""
        return False

    def _resize_start(self, start: Any, neighbour: Self, generator: np.random.Generator) -> Any:
        """Turn the warm start of a model of another rank into one for this. None starts afresh."""
        return None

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
        warn_caller(UserWarning(message))


def check_not_empty(shape: tuple[int, ...]) -> None:
    """Refuse a tensor without cells, in scikit-learn's words."""
    if 0 in shape:
        what = "sample" if shape[0] == 0 else "feature"
        raise ValueError(
            f"Found array with 0 {what}(s) (shape={shape}) while a minimum of 1 is required."
        )


def as_start(given: Any, comm: Communicator) -> Any:
    """Return given factors in float64, and the same on all ranks."""
    return given and [f if f is None else comm.follow_first(f.astype(float)) for f in given]
