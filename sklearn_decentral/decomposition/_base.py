"""What all decompositions share: labels, warm starts, and running the iteration loop."""

import math
import warnings
from collections.abc import Callable, Hashable, Iterable, Sequence
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from .._checks import check_integer, check_real
from .._estimator import DistributedEstimator, Progress
from .._labels import find, is_indexed_by
from ..distributed import Team
from ..tensor._convert import Tensor
from ._data import Data
from ._loop import Iterate, Loop, Run
from ._source import local_data

Attributes = dict[str, Any]


class Decomposition(ClassNamePrefixFeaturesOutMixin, TransformerMixin, DistributedEstimator):
    """Base of the models that have one factor for each mode of a tensor."""

    tol: float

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
        position = self._find_mode(mode)
        if not isinstance(self.factors_[position], np.ndarray):
            raise ValueError(f"Mode {mode!r} was left whole, so it has no components.")
        top = np.argsort(-np.abs(self.factors_[position].T), axis=1, kind="stable")[:, :n]
        labels = self.labels_[position]
        if labels is None:
            return top.tolist()
        # tolist would turn nanosecond times into integers.
        return [list(row) if labels.dtype.kind in "mM" else row.tolist() for row in labels[top]]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.three_d_array = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_real("tol", self.tol)

    def _find_mode(self, mode: int | str) -> int:
        order = len(self.factors_)
        if isinstance(mode, Integral) and -order <= int(mode) < order:
            return int(mode) % order
        if mode in (names := self.mode_names_ or ()):
            return names.index(mode)
        known = f" or one of {list(names)}" if names else ""
        raise ValueError(f"mode must be a position below {order}{known}, got {mode!r}.")

    def _check_mode_names(self, names: tuple[Hashable, ...] | None) -> None:
        fitted = self.mode_names_
        if (
            names
            and fitted
            and any(n in fitted and n != f for n, f in zip(names, fitted, strict=True))
        ):
            raise ValueError(f"X has the modes {names}, but fit had {fitted}. Keep their order.")

    def _iterate(
        self, team: Team, X: Any, y: Any, sweep: Callable[[list[np.ndarray]], Iterate],
        starts: Iterable[list[np.ndarray]], describe: Callable[[Iterate], Attributes],
    ) -> Run:  # fmt: skip
        """Run the loop, and store the model. All ranks call ``describe`` together."""
        # ScoringMonitor scores nothing without targets, though ``score`` ignores them.
        targets = np.zeros(1) if y is None else y
        n_sweeps = int(getattr(self, "n_init", 1)) * int(self.max_iter)
        progress = Progress(self, team, n_sweeps, X, targets)

        def report(n_iter: int, iterate: Iterate) -> bool:
            if self.verbose and team.rank == 0:
                print(f"Sweep {n_iter}: relative error {iterate.error:.9f}")
            if not progress.watched:
                return False
            if team.size == 1:  # Only if a callback asks for the model.
                return progress.step("sweep", lambda: describe(iterate) | {"n_iter_": n_iter})
            attributes = describe(iterate) | {"n_iter_": n_iter}
            return progress.step("sweep", lambda: attributes)

        extrapolate = getattr(self, "extrapolate", False)
        run = Loop(sweep, report, self.max_iter, self.tol, extrapolate).best_of(starts)
        self._store(describe(run.last) | {"n_iter_": run.n_iter})
        progress.finish()
        return run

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


def share_explained(explained: float, data: Data, aligned: Tensor, whole: Tensor) -> float:
    """Divide a sum of squares of ``data`` by that of the tensor before labels were left out."""
    everything = data if aligned is whole else local_data(whole, 1)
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
