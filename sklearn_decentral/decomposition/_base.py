"""What all decompositions share: labels, warm starts, and running the iteration loop."""

import math
import warnings
from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import partial
from numbers import Integral
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from .._checks import check_integer, check_option, check_real
from .._estimator import DistributedEstimator, Job, Progress
from .._labels import find, is_indexed_by
from ..distributed import unwrap
from ..tensor import SparseTensor
from ..tensor._convert import Tensor
from ._data import Data
from ._entries import find_cells
from ._loop import N_SPARE_STARTS, Loop, Run
from ._plan import Plan
from ._source import local_data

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
        top = np.argsort(-np.abs(factor.T), axis=1, kind="stable")[:, :n]
        labels = self.labels_[position]
        if labels is None:
            return top.tolist()
        # tolist would turn nanosecond times into integers.
        return [list(row) if labels.dtype.kind in "mM" else row.tolist() for row in labels[top]]

    def to_frames(self, library: str = "pandas") -> dict[Hashable, Any]:
        """Return each mode's factor as a DataFrame, under the mode's name or else its position.

        There is one column for each component. With pandas the labels are the index; with
        ``library="polars"`` they are the first column. A mode that is left whole has no frame.
        """
        check_is_fitted(self)
        check_option("library", library, ("pandas", "polars"))
        frames = {}
        for mode, factor in self._readable_factors().items():
            name, labels = (
                self.mode_names_[mode] if self.mode_names_ else mode,
                self._cell_labels()[mode],
            )
            labels = np.arange(len(factor)) if labels is None else labels
            columns = {f"component {r}": column.copy() for r, column in enumerate(factor.T)}
            frame = nw.from_dict({"label": labels} | columns, backend=library).to_native()  # type: ignore[arg-type]
            frames[name] = (
                frame.set_index("label").rename_axis(name) if library == "pandas" else frame
            )
        return frames

    def predict_entries(self, cells: Any) -> np.ndarray:
        """Return the model's values at some cells of the fitted tensor, without densifying it.

        Parameters
        ----------
        cells : array-like of shape (order, n_cells), DataFrame, dict or SparseTensor
            Integer arrays are positions, like ``SparseTensor.coords``. A DataFrame or dict has a
            column of labels under each mode's name (or position, if the modes have no names), and
            so has any other sequence of columns, in order. For a SparseTensor, the result is in
            the order of its ``values``.
        """
        check_is_fitted(self)
        if isinstance(cells := unwrap(cells), SparseTensor):
            self._check_mode_names(cells.mode_names)
        return self._entries(
            find_cells(cells, self._shape(), self._cell_labels(), self.mode_names_)
        )

    def _entries(self, coords: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def _cell_labels(self) -> tuple[np.ndarray | None, ...]:
        return self.labels_

    def _shape(self) -> tuple[int, ...]:
        return tuple(factor.shape[0] for factor in self.factors_)

    def _readable_factors(self) -> dict[int, np.ndarray]:
        """Return the factors that have a row for each position of their mode."""
        return {mode: f for mode, f in enumerate(self.factors_) if isinstance(f, np.ndarray)}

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

    def _check_mode_names(self, names: tuple[Hashable, ...] | None) -> None:
        fitted = self.mode_names_
        if (
            names
            and fitted
            and any(n in fitted and n != f for n, f in zip(names, fitted, strict=True))
        ):
            raise ValueError(f"X has the modes {names}, but fit had {fitted}. Keep their order.")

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
        if len(factors) == len(shapes):
            self._check_mode_names(described["mode_names_"])
        pairs = zip(self.labels_[first_mode:], described["labels_"][first_mode:], strict=False)
        for mode, (old, new) in enumerate(pairs):
            if old is not None and new is not None and isinstance(factors[mode], np.ndarray):
                rows = find(new, among=old)
                # A new label starts small, not at zero, where a block of them could stay for good.
                small = np.random.default_rng(mode).random((len(new), factors[mode].shape[1]))
                factors[mode] = np.where(rows[:, None] >= 0, factors[mode][rows], small / len(new))
        if (fitted := [factor.shape for factor in factors]) != list(shapes):
            raise ValueError(
                f"warm_start needs factors of shapes {shapes} for modes {first_mode} and up, but "
                f"the last fit left {fitted}. Keep the modes and ranks, or set warm_start=False."
            )
        return factors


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


def check_targets(y: Any, labels: np.ndarray | None) -> None:
    """Refuse labelled targets that a pipeline would pair with the wrong samples."""
    if is_indexed_by(y, labels):
        raise ValueError("y is indexed by X's samples, but in another order. Pass X.align(y).")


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
