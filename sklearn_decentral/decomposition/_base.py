"""What all decompositions share: labels, warm starts, and running the iteration loop."""

import math
import warnings
from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import partial, wraps
from itertools import zip_longest
from numbers import Integral
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from .._checks import check_integer, check_option, check_real
from .._estimator import DistributedEstimator, Job, Progress
from .._labels import (
    Labels,
    Names,
    as_index,
    definite,
    is_indexed_by,
    match,
    mode_order,
    read_labels,
    read_list_labels,
)
from ..distributed import keeps_shards, unwrap
from ..tensor import SparseTensor
from ..tensor._convert import Tensor
from ..tensor._labelled import Labelled
from ._data import Data
from ._entries import find_cells
from ._loop import N_SPARE_STARTS, Loop, Run
from ._plan import Plan
from ._source import local_data
from ._unobserved import Masks, blank, is_unobserved

Attributes = dict[str, Any]


class Decomposition(ClassNamePrefixFeaturesOutMixin, TransformerMixin, DistributedEstimator):
    """Base of the models that have one factor for each mode of a tensor."""

    init: Any
    tol: float
    nonnegative: bool | Sequence[int | str]

    factors_: list[np.ndarray]
    labels_: tuple[np.ndarray | None, ...]
    mode_names_: tuple[Hashable, ...] | None
    n_features_in_: int
    n_iter_: int
    relative_error_: float

    _labels: tuple[Labels, ...]  # What new data and cells are aligned on.
    _absent: float  # What dense new data has at the labels that it lacks.
    _unobserved: Masks

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "labels_" in state and "_labels" not in state:  # From release 0.1.
            state = dict(state)
            of_table = state.pop("_table_labels", ())
            pairs = zip_longest(state["labels_"], of_table)
            state["labels_"] = tuple(table if own is None else own for own, table in pairs)
            labels = list(state["labels_"])
            if "projections_" in state:
                labels[1] = state.pop("_row_labels", None)
                state.setdefault("_heights", np.array([len(P) for P in state["projections_"]]))
            was_table = "feature_names_in_" in state or any(t is not None for t in of_table)
            absent = math.nan if was_table and "relations_" not in state else 0
            state |= {"_labels": tuple(labels), "_absent": absent, "_unobserved": {}}
        super().__setstate__(state)

    def top_labels(self, mode: int | str, n: int = 5) -> list[list[Any]]:
        """List, for each component, the labels with the largest absolute loadings in a mode.

        Parameters
        ----------
        mode : int or str
            A mode's position or name.
        n : int, default=5
            How many labels to list, the strongest first. An unlabelled mode gives indices.
        """
        check_is_fitted(self)
        check_integer("n", n)
        position = find_mode(mode, len(self.factors_), self.mode_names_)
        if (factor := self._readable_factors().get(position)) is None:
            raise ValueError(f"Mode {mode!r} was left whole, so it has no components.")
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
        check_is_fitted(self)
        check_option("library", library, ("pandas", "polars"))
        frames = _ByMode()
        frames.names = self.mode_names_ or ()
        for mode, factor in self._readable_factors().items():
            name, labels = self.mode_names_[mode] if self.mode_names_ else mode, self.labels_[mode]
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

        A cell is NaN if ``fit`` observed no cell at one of its indices.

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
        labels = tuple(map(definite, self._labels))
        coords = find_cells(cells, self._shape(), labels, self.mode_names_)
        values = self._entries(coords)
        if self._unobserved:
            values[is_unobserved(self._unobserved, coords)] = np.nan
        return values

    def _entries(self, coords: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def _shape(self) -> tuple[int, ...]:
        return tuple(factor.shape[0] for factor in self.factors_)

    def _readable_factors(self) -> dict[int, np.ndarray]:
        """Return the factors that have a row for each index, with NaN in unobserved rows."""
        return {mode: self._readable_factor(mode) for mode in self._modes_with_factors()}

    def _readable_factor(self, mode: int) -> np.ndarray:
        factor, mask = self.factors_[mode], self._unobserved.get((mode,))
        return factor if mask is None else blank({(0,): mask}, factor.copy())

    def _modes_with_factors(self) -> list[int]:
        return [mode for mode, f in enumerate(self.factors_) if isinstance(f, np.ndarray)]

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
        check_real("tol", self.tol)
        if not isinstance(
            self.nonnegative, bool | np.bool_ | list | tuple | range | set | np.ndarray
        ):
            raise TypeError(
                f"nonnegative must be True, False or a list of modes, got {self.nonnegative!r}."
            )

    def _nonnegative_modes(self, order: int, names: Sequence[Hashable] | None) -> frozenset[int]:
        if isinstance(self.nonnegative, bool | np.bool_):
            return frozenset(range(order if self.nonnegative else 0))
        return frozenset(find_mode(mode, order, names, "nonnegative") for mode in self.nonnegative)

    def _iterate(self, job: Job, X: Any, y: Any, plan: Plan) -> Run:
        """Run the loop, and store the model."""
        team, search = job.team, plan.unpack(job)
        # A start that the user gave or a fixed number of sweeps leaves no room for spare starts.
        is_wild = plan.is_wild if self.tol and self._chooses_start() else None
        n_starts = plan.n_starts if self._chooses_start() else 1
        n_sweeps = int(self.max_iter) * (n_starts + N_SPARE_STARTS * bool(is_wild))
        # ScoringMonitor scores nothing without targets, though ``score`` ignores them.
        progress = Progress(self, team, n_sweeps, X, np.zeros(1) if y is None else y)

        state = partial(plan.pack, job, search)

        def describe(run: Run) -> Attributes:
            history = {"objective": np.array(run.errors)}
            return plan.describe(run.last) | {"n_iter_": run.n_iter, "history_": history}

        def report(run: Run) -> bool:
            job.checkpoint.save_if_due(state)
            if self.verbose and team.rank == 0:
                print(f"Sweep {run.n_iter}: relative error {run.last.error:.9f}")
            if not progress.watched:
                return False
            # Alone, a rank describes the model only if a callback asks for it.
            return progress.step(
                "sweep", partial(describe, run) if team.size == 1 else describe(run).copy
            )

        if search.current and job.checkpoint.was_stopped:
            search.current.interrupted = report(search.current)
        settings = self.max_iter, self.tol, plan.extrapolate, plan.n_fixed, is_wild
        run = Loop(plan.sweep, report, *settings).best_of(plan.start, n_starts, search)
        interrupted = bool(search.current and search.current.interrupted)
        job.checkpoint.save_last(state, finished=not interrupted)
        self._store(describe(run))
        progress.finish()
        return replace(run, interrupted=interrupted)

    def _is_warm(self) -> bool:
        return bool(self.warm_start) and hasattr(self, "factors_")

    def _chooses_start(self) -> bool:
        return isinstance(self.init, str) and not self._is_warm()

    def _warn_unless_converged(self, run: Run) -> None:
        if self.tol and not (run.converged or run.interrupted):
            self._warn_unconverged(self.tol)

    def _warm_factors(
        self, first_mode: int, shapes: Sequence[tuple[int, int]], described: Attributes
    ) -> list[np.ndarray]:
        """Return the fitted factors from ``first_mode`` on, with their rows moved to new labels."""
        factors = list(self.factors_[first_mode:])
        pairs = zip(self._labels[first_mode:], described["_labels"][first_mode:], strict=False)
        for mode, (old, new) in enumerate(pairs):
            has_rows = first_mode + mode in self._modes_with_factors()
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


class _ByMode(dict):
    """Keyed by the modes' names, and answers to their positions too."""

    names: tuple[Hashable, ...] = ()

    def __missing__(self, mode: Any) -> Any:
        if mode in range(len(self.names)) and self.names[mode] in self:
            return self[self.names[mode]]
        raise KeyError(mode)


def keeps_labels(cls: Any) -> Any:
    """Index ``set_output("pandas")``'s tables by the samples' labels, and keep Shards."""
    unlabelled_transform = cls.transform

    @wraps(unlabelled_transform)
    def transform(self: Any, X: Any) -> Any:
        part, fitted = unwrap(X), getattr(self, "mode_names_", None)
        if hasattr(X, "iloc") and fitted and mode_order(read_labels(X)[1], fitted):
            X = part = X.T  # scikit-learn takes the result's index from this table.
        result = unlabelled_transform(self, X)
        if not hasattr(result, "iloc"):
            return result
        if hasattr(part, "iloc"):
            return result.set_axis(part.index)
        labels, name = read_list_labels(part) if isinstance(part, list | tuple) else (None, None)
        by_mode, names = read_labels(part)
        if by_mode:
            mode = (mode_order(names, fitted) or [0])[0]
            labels, name = by_mode[mode], names[mode] if names else None
        return result if labels is None else result.set_axis(as_index(np.asarray(labels), name))

    cls.transform = transform
    return keeps_shards(cls)


def describe_modes(labels: Sequence[Labels], names: Names) -> Attributes:
    """Return the fitted attributes that hold labels and mode names."""
    return {"_labels": tuple(labels), "labels_": tuple(map(definite, labels)), "mode_names_": names}


def find_mode(mode: Any, order: int, names: Sequence[Hashable] | None, what: str = "mode") -> int:
    """Return the position of a mode that is given by position or by name."""
    if isinstance(mode, Integral) and not isinstance(mode, bool) and -order <= int(mode) < order:
        return int(mode) % order
    if names and mode in names:
        return names.index(mode)
    known = f" or one of {list(names)}" if names else ""
    raise ValueError(f"{what} must be a position below {order}{known}, got {mode!r}.")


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
