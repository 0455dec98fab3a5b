"""How CP and Tucker take their input: validation, folding, and alignment by label."""

import math
from collections.abc import Sequence
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from scipy.sparse import issparse
from sklearn.utils import check_array
from sklearn.utils.validation import check_is_fitted, validate_data

from .._checks import check_integer, check_memory
from .._labels import Labels, column_labels, column_names, definite, match
from .._threads import single_threaded_blas
from ..distributed import Shard, Team, agree_on_data, fingerprint, is_empty_shard, unwrap
from ..tensor import SparseTensor
from ..tensor._convert import Tensor, contents, fold, is_plain_array
from ..tensor._labelled import Labelled
from ..tensor._masks import masked_as_nan
from ._base import (
    Attributes,
    Decomposition,
    check_not_empty,
    check_targets,
    describe_modes,
    warn_of_unseen,
)
from ._batches import batch_samples
from ._data import Data
from ._source import Source, pool_labels, pool_shards
from ._unobserved import blank, leave_out


class SingleTensorModel(Decomposition):
    """Base of the models that have one factor for each mode of a tensor."""

    sample_shape: Sequence[int] | None

    _folds_rows: bool
    _samples_were_split: bool
    _column_labels: Labels  # Of a 2-D input, before any folding.

    _absent_in_fit = math.nan  # What a dense part of the data has at the labels that it lacks.
    _is_linear = True  # Whether loadings are found without squaring the data.
    _unobserved_rows_are_zero = False

    def fit_transform(self, X: Any, y: Any = None) -> Any:
        """Fit the model, and then transform the same data."""
        if self.fit(X, y)._samples_were_split:
            raise ValueError(
                "Some samples are spread over several shards, and transform sees only the local "
                "part. Give each sample to one rank, as X[rows] does, or call fit alone."
            )
        return self.transform(X)

    def _check_parameters(self) -> None:
        super()._check_parameters()
        if self.sample_shape is not None:
            if np.ndim(self.sample_shape) != 1 or len(self.sample_shape) == 0:
                raise TypeError(f"sample_shape must be a tuple, got {self.sample_shape!r}.")
            for length in self.sample_shape:
                check_integer("Each length in sample_shape", length)

    def _read(self, X: Any, *, fitted: bool) -> Labelled:
        """Read a container; if ``fitted``, with its modes in the model's order."""
        if fitted:
            return Labelled.read(X, self.mode_names_, self._absent)
        return Labelled.read(X, absent=self._absent_in_fit)

    def _read_own_part(self, X: Any, team: Team) -> Labelled:
        part, warm = unwrap(X), self._is_warm()
        if isinstance(X, Shard) and team.size > 1 and issparse(part) and part.format != "coo":
            raise ValueError(
                f"Shards of a sparse tensor add up, but rows cut from a {part.format} matrix "
                "are renumbered. Take them with SparseTensor's X[rows], which labels them, or "
                "pass a COO array with the whole tensor's indices."
            )
        if is_empty_shard(X) and not isinstance(part, SparseTensor):
            return Labelled(np.empty((0, 0)), (None, None))
        given = self._read(part, fitted=warm)
        self._check_tensor(given.tensor)
        if warm and self._folds_rows and self._folds(given):  # A column's place is its cell.
            given, n_unseen = given.align((None, self._column_labels), self._absent)
            warn_of_unseen(n_unseen)
        return given

    def _fold(self, X: Labelled, sharded: bool) -> Tensor:
        return X.tensor if sharded and not len(X.tensor) else fold(X.tensor, self.sample_shape)

    def _folds(self, X: Labelled) -> bool:
        return self.sample_shape is not None and len(X.labels) == 2 <= len(self.sample_shape)

    def _read_training_data(self, X: Any, y: Any, team: Team) -> tuple[Source, Attributes]:
        """Return the tensor to fit, and the fitted attributes that describe it."""
        part, sharded = unwrap(X), isinstance(X, Shard)
        with team.together():
            given = self._read_own_part(X, team)
            check_targets(y, given.labels[0])
            tensor = self._fold(given, sharded)
        folded, is_sparse = self._folds(given), isinstance(tensor, SparseTensor)
        form: dict[str, Any] = {"naming of columns": bool(column_names(part)), "folding": folded}
        if sharded and team.size > 1:
            form["folded labels"] = folded and is_sparse and fingerprint(given.labels[1])
            pooled, form = pool_labels(given, team, self._absent_in_fit, form)
            if pooled is not given:  # On all ranks, or on none.
                with team.together():
                    given, tensor = pooled, self._fold(pooled, sharded)
        source = Source(tensor, tensor.shape)
        if sharded:
            source = pool_shards(tensor, team, not isinstance(part, SparseTensor))
        with team.together():
            check_not_empty(source.shape)
        agree_on_data(team, [contents(tensor), given.labels, given.names], sharded)

        labels, names = given.labels, given.names
        if sharded and isinstance(source.local, SparseTensor):
            labels, names = source.local.labels, source.local.mode_names
        elif form["folding"] or len(labels) != len(source.shape):
            labels, names = (labels[0], *[None] * (len(source.shape) - 1)), None
        described = describe_modes(labels, names) | {
            "n_features_in_": math.prod(source.shape[1:]),
            "_absent": 0 if isinstance(source.local, SparseTensor) else self._absent_in_fit,
            "_column_labels": given.labels[1] if form["folding"] else None,
            "_folds_rows": form["folding"],
            "_samples_were_split": sharded and sum(team.share(len(tensor))) > source.shape[0],
        }
        if form["naming of columns"]:
            described["feature_names_in_"] = given.labels[1]
        return source, described

    def _read_new_data(self, X: Any) -> tuple[Tensor, Tensor]:
        """Return new samples aligned with the fitted modes, and as they were before that."""
        check_is_fitted(self)
        X = unwrap(X)
        aligned = given = self._read(X, fitted=True)
        tensor, fitted_shape, n_unseen = given.tensor, self._sample_lengths(), 0
        self._check_tensor(tensor)
        check_not_empty(tensor.shape[:1])
        is_flat = tensor.ndim == 2
        labels = (self._column_labels,) if is_flat and self._folds_rows else self._labels[1:]
        by_label = labels[0] is not None and definite(given.labels[1]) is not None
        if is_flat and not by_label and not isinstance(X, SparseTensor):
            table = X if nw.dependencies.is_into_dataframe(X) else tensor
            validate_data(self, table, reset=False, skip_check_array=True)
        if not isinstance(X, np.ndarray) and tensor.ndim == 1 + len(labels):
            aligned, n_unseen = given.align((None, *labels), self._absent)
        folded = fold(aligned.tensor, None if self.sample_shape is None else fitted_shape)
        if folded.shape[1:] != fitted_shape:
            raise ValueError(
                f"X has samples of shape {folded.shape[1:]}, but {type(self).__name__} was fitted "
                f"on samples of shape {fitted_shape}. Give new data the same modes, or labels."
            )
        warn_of_unseen(n_unseen)
        masks = self._unobserved_in_samples()
        return leave_out(masks, folded, rows_are_zero=self._unobserved_rows_are_zero), tensor

    def _transform(self, X: Any) -> np.ndarray:
        """Return each sample's loadings as it would have them alone; NaN if it is all gaps."""
        tensor = self._read_new_data(X)[0]
        with single_threaded_blas():
            data = self._as_data(tensor)
            if self._is_linear and not data.exponent and data.observed is None:
                return self._loadings(data)
            is_listed = isinstance(tensor, SparseTensor) and data.observed is not None
            batches, is_blank = batch_samples(tensor, is_listed)
            loadings = np.empty((len(tensor), self._n_features_out), data.dtype)
            for rows in batches:
                own = data if len(batches) == 1 else self._as_data(tensor[rows])
                loadings[rows] = self._loadings(own)
        loadings[is_blank] = np.nan
        return loadings

    def _as_data(self, tensor: Tensor) -> Data:
        """Prepare new samples, and refuse more than the memory holds."""
        raise NotImplementedError

    def _loadings(self, data: Data) -> np.ndarray:
        raise NotImplementedError

    def _check_tensor(self, tensor: Tensor) -> None:
        """Refuse input that the parameters rule out."""

    def _sample_lengths(self) -> tuple[int, ...]:
        return self._shape()[1:]

    def _check_loadings(self, X: Any, n_columns: int) -> np.ndarray:
        """Validate the input of ``inverse_transform``, and the size of its result."""
        least = int(not isinstance(X, Shard))
        loadings = unwrap(X)
        if not (
            is_plain_array(loadings)
            and loadings.ndim == 2
            and len(loadings)
            and np.isfinite(loadings).all()
        ):
            columns = column_labels(loadings)
            loadings = check_array(
                masked_as_nan(loadings),
                dtype=(np.float64, np.float32),
                ensure_min_samples=least,
                ensure_all_finite="allow-nan",
            )
            loadings = self._in_component_order(loadings, columns)
        if loadings.shape[1] != n_columns:
            raise ValueError(f"X has {loadings.shape[1]} columns, but transform gives {n_columns}.")
        n_bytes = len(loadings) * self.n_features_in_ * loadings.itemsize
        check_memory(n_bytes, f"{len(loadings)} dense samples", "Rebuild fewer samples at once.")
        return loadings

    def _in_component_order(self, loadings: np.ndarray, columns: Labels) -> np.ndarray:
        """Sort columns that have the names of ``set_output`` or ``to_frames``, or are numbers."""
        numbers = np.arange(self._n_features_out)
        of_frames = np.array([f"component {r}" for r in numbers], object)
        for names in (self.get_feature_names_out(), of_frames, numbers):
            order = match(names, among=columns)
            if order is not None and len(order) == loadings.shape[1] and (order >= 0).all():
                return loadings[:, order]
        return loadings

    def _as_samples(self, cells: np.ndarray, n_samples: int, like: Any) -> Any:
        """Shape rebuilt cells as ``fit`` got them, in a Shard if ``like`` is one."""
        shape = [self.n_features_in_] if self._folds_rows else self._sample_lengths()
        cells = cells.reshape(n_samples, *self._sample_lengths())
        samples = blank(self._unobserved_in_samples(), cells).reshape(n_samples, *shape)
        return Shard(samples) if isinstance(like, Shard) else samples
