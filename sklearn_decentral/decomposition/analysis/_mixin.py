"""The methods that read a fitted decomposition, whichever it is."""

from abc import abstractmethod
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np
from numpy import ndarray
from sklearn.utils.validation import check_is_fitted

from ...compute._threads import single_threaded_blas
from ...distributed import Shard, unwrap
from ...tensor import SparseTensor
from ...tensor._labelled import Labelled
from ...utils._checks import check_integer, check_option
from ...utils._labels import Labels, Names, definite
from .._contracts import Model
from .._named_factors import NamedFactors, find_mode
from ..data._cells import find_cells
from ..data._unobserved import Masks, blank, is_unobserved
from . import _export
from ._recommend import Catalogue, read_queries
from ._residuals import has_error, slab_deviances
from ._samples import Samples


class ReadsComponents:
    """Labelled output, predictions and diagnostics, for ``Decomposition``."""

    factors_: list[ndarray]
    labels_: tuple[ndarray | None, ...]
    mode_names_: Names
    relative_error_: float
    _labels: tuple[Labels, ...]
    _unobserved: Masks
    _count_threads: Callable[[], int]

    @abstractmethod
    def _as_model(self) -> Model:
        """Wrap the fitted attributes."""

    @abstractmethod
    def _read_samples(self, X: Any) -> Samples: ...

    def _lists_observations(self) -> bool:
        """Tell whether a sparse tensor's unlisted cells are missing."""
        return False

    def named_factors(self) -> NamedFactors:
        """Return the factors with their labels, to read, plot or compare."""
        check_is_fitted(self)
        model, factors = self._as_model(), {}
        for mode in model.named_modes():
            factor, mask = self.factors_[mode], self._unobserved.get((mode,))
            factors[mode] = factor if mask is None else blank({(0,): mask}, factor.copy())
        weights, shares = model.component_weights(), {m: model.component_shares(m) for m in factors}
        return NamedFactors(
            factors, self._labels, self.mode_names_, weights, shares, can_turn=model.can_turn()
        )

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
        and an index with no observed cell has NaN. PARAFAC2's mode 1 has each slice's profiles.
        """
        check_option("library", library, ("pandas", "polars"))
        return _export.to_frames(self.named_factors(), library)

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

    def to_xarray(self) -> Any:
        """Return the whole model as an ``xarray.Dataset``, with the modes' labels as coordinates.

        It has ``<mode>_loadings`` for each mode, each component's ``weight`` and ``share``, and
        what else the model has: ``profiles``, ``core``, ``relations``, or ``offset`` and biases.
        """
        dataset = _export.to_xarray(self.named_factors(), self._as_model())
        return dataset.assign_attrs(model=type(self).__name__, relative_error=self.relative_error_)

    def component_shares(self, mode: int | str = -1) -> ndarray:
        """Return each component's share of the fit. The shares sum to 1.

        A share is the component's inner product with the model, over the model's sum of squares;
        for counts, its share of the events. Components that cancel can have shares below 0.

        Parameters
        ----------
        mode : int or str, default=-1
            For a model with a core, the mode whose components are meant.
        """
        named = self.named_factors()
        if (shares := named.shares[named.find(mode)]) is None:
            raise ValueError(f"The columns of mode {mode!r} have no shares of the fit.")
        return shares

    def residuals(self, X: Any, mode: int | str = 0) -> tuple[ndarray, ndarray | None]:
        """Return :func:`~sklearn_decentral.metrics.residuals` as an array, and their labels."""
        samples, model = self._read_whole(X), self._as_model()
        mode, X = find_mode(mode, len(self.factors_), self.mode_names_), samples.tensor
        only_listed, rows = (
            self._lists_observations(),
            samples.find_among(self.labels_[0], model.shape()[0]),
        )
        with single_threaded_blas():
            is_fitted = np.array_equal(rows, np.arange(model.shape()[0]))
            if not (
                is_fitted and has_error(model, X, self.relative_error_, only_listed=only_listed)
            ):
                model = model.for_samples(samples.lay_out())
            sums = slab_deviances(model, X, mode, only_listed=only_listed)
        if isinstance(X, ndarray):
            sums[np.isnan(X).all(axis=tuple(m for m in range(X.ndim) if m != mode))] = np.nan
        elif only_listed:
            sums[np.bincount(X.coords[mode], minlength=len(sums)) == 0] = np.nan
        return sums, definite(self._labels[mode]) if mode else samples.labels

    def recommend(self, X: Any, given: Any = None, *, n: int = 10, library: str = "pandas") -> Any:
        """List the labels of one mode at which the model is largest, without those already seen.

        Parameters
        ----------
        X : tensor or None
            What was seen, such as the fitted tensor: a sparse one's entries, or a dense one's
            cells that are not NaN or, if it has no NaN, not 0. Samples that ``fit`` did not have
            are folded in from their cells. None leaves nothing out.
        given : dict or DataFrame, default=None
            Labels for every mode but the one to rank, under the modes' names or positions. By
            default each of X's samples, which is all that a matrix needs.
        n : int, default=10
        library : {"pandas", "polars"}, default="pandas"

        Returns
        -------
        DataFrame
            Up to ``n`` rows for each query, the best first, with a column for each mode and
            ``"score"``, the model's value there.
        """
        check_is_fitted(self)
        check_integer("n", n)
        check_option("library", library, ("pandas", "polars"))
        samples, order = None if X is None else self._read_whole(X), len(self.factors_)
        catalogue = Catalogue(
            self._as_model(),
            [*map(definite, self._labels)],
            self._unobserved,
            self._count_threads(),
        )
        if given is None:
            own, cells = (
                (samples.labels, samples.tensor) if samples else (self.labels_[0], self.factors_[0])
            )
            given = {0: np.arange(cells.shape[0]) if own is None else own}
        columns = read_queries(given, order, self.mode_names_)
        table = catalogue.recommend(columns, samples, int(n))
        names = [*(self.mode_names_ or range(order))]
        names.append("model score" if "score" in names else "score")
        return _export.to_table(names, table, library)

    def _read_whole(self, X: Any) -> Samples:
        check_is_fitted(self)
        if isinstance(X, Shard):
            raise TypeError("This needs the samples themselves, not a Shard of them.")
        return self._read_samples(X)
