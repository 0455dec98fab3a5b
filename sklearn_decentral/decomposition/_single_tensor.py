"""How CP and Tucker take their input: validation, folding, and alignment by label."""

import math
from collections.abc import Sequence
from itertools import zip_longest
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from scipy.sparse import issparse
from sklearn.utils import check_array
from sklearn.utils.validation import check_is_fitted, validate_data

from .._checks import check_integer, check_memory
from .._labels import as_labels, column_names, table_labels
from ..distributed import Shard, Team, agree_on_data, fingerprint, is_empty_shard, unwrap
from ..tensor import SparseTensor
from ..tensor._convert import (
    Tensor,
    as_dense,
    as_tensor,
    contents,
    fold,
    from_dense,
    is_plain_array,
    relabel,
)
from ._base import Decomposition, check_not_empty, check_targets, warn_of_unseen
from ._source import Source, pool_shards


class SingleTensorModel(Decomposition):
    """Base of the models that have one factor for each mode of a tensor."""

    sample_shape: Sequence[int] | None

    _table_labels: tuple[np.ndarray | None, ...] = ()  # A pandas table's index and columns.
    _folds_rows: bool
    _samples_were_split: bool
    _column_labels: np.ndarray | None  # Of a 2-D input, before any folding.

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

    def _read_training_data(self, X: Any, y: Any, team: Team) -> tuple[Source, dict[str, Any]]:
        """Return the tensor to fit, and the fitted attributes that describe it."""
        part, sharded = unwrap(X), isinstance(X, Shard)
        with team.together():
            if sharded and team.size > 1 and issparse(part) and part.format != "coo":
                raise ValueError(
                    f"Shards of a sparse tensor add up, but rows cut from a {part.format} matrix "
                    "are renumbered. Take them with SparseTensor's X[rows], which labels them, or "
                    "pass a COO array with the whole tensor's indices."
                )
            absent = is_empty_shard(X) and not isinstance(part, SparseTensor)
            unfolded = np.empty((0, 0)) if absent else as_tensor(part)
            self._check_tensor(unfolded)
            tensor = unfolded if is_empty_shard(X) else fold(unfolded, self.sample_shape)
            columns = column_names(part)
            check_targets(y, tensor.labels[0] if isinstance(tensor, SparseTensor) else None)
        source = Source(tensor, tensor.shape)
        column_labels = unfolded.labels[1] if isinstance(unfolded, SparseTensor) else None
        if sharded:
            source = pool_shards(tensor, team, not isinstance(part, SparseTensor))
        with team.together():
            check_not_empty(source.shape)
        agree_on_data(team, contents(tensor), sharded)
        folded = tensor.ndim != unfolded.ndim
        own = (
            {
                "columns": columns,
                "folding": folded,
                "folded labels": folded and team.size > 1 and fingerprint(column_labels),
            }
            if len(tensor)
            else None
        )
        tables = {rank: table for rank, table in enumerate(team.share(own)) if table}
        team.require_same("tables", tables)
        columns, folded, _ = tables[min(tables)].values()

        order = len(source.shape)
        described: dict[str, Any] = {
            "n_features_in_": math.prod(source.shape[1:]),
            "labels_": getattr(source.local, "labels", (None,) * order),
            "mode_names_": getattr(source.local, "mode_names", None),
            "_folds_rows": folded,
            "_samples_were_split": sharded and sum(team.share(len(tensor))) > source.shape[0],
        }
        if columns is not None:
            described["feature_names_in_"] = as_labels(columns)
            if order == 2:
                described["labels_"] = (None, described["feature_names_in_"])
        if not folded:
            column_labels = described["labels_"][1] if order == 2 else None
        elif columns is not None:
            column_labels = described["feature_names_in_"]
        of_table = (None, None) if sharded else table_labels(part)
        described["_table_labels"] = of_table[: 1 if folded else 2]
        return source, described | {"_column_labels": column_labels}

    def _read_new_data(self, X: Any) -> tuple[Tensor, Tensor]:
        """Return new samples aligned with the fitted modes, and as they were before that."""
        check_is_fitted(self)
        X = unwrap(X)
        tensor = as_tensor(X)
        self._check_tensor(tensor)
        was_dense, fitted_shape = isinstance(tensor, np.ndarray), self._sample_lengths()
        check_not_empty(tensor.shape[:1])
        if (
            column_names(X)
            and self._column_labels is not None
            and not hasattr(self, "feature_names_in_")
        ):
            X = tensor = from_dense(tensor, [None, column_names(X)])  # type: ignore[arg-type]
        if tensor.ndim == 2 and not isinstance(X, SparseTensor):
            table = X if nw.dependencies.is_into_dataframe(X) else tensor
            validate_data(self, table, reset=False, skip_check_array=True)
        aligned, n_unseen = tensor, 0
        labels = (self._column_labels,) if tensor.ndim == 2 else self.labels_[1:]
        if isinstance(tensor, SparseTensor) and tensor.ndim == 1 + len(labels):
            self._check_mode_names(tensor.mode_names)
            aligned, n_unseen = relabel(tensor, (None, *labels))
        aligned = fold(aligned, None if self.sample_shape is None else fitted_shape)
        if aligned.shape[1:] != fitted_shape:
            raise ValueError(
                f"X has samples of shape {aligned.shape[1:]}, but {type(self).__name__} was fitted "
                f"on samples of shape {fitted_shape}. Give new data the same modes, or labels."
            )
        warn_of_unseen(n_unseen)
        if was_dense and isinstance(aligned, SparseTensor):  # NaN means missing only in an array.
            return as_dense(aligned), as_dense(tensor)
        return aligned, tensor

    def _check_tensor(self, tensor: Tensor) -> None:
        """Refuse input that the parameters rule out."""

    def _cell_labels(self) -> tuple[np.ndarray | None, ...]:
        pairs = zip_longest(self.labels_, self._table_labels)
        return tuple(of_table if own is None else own for own, of_table in pairs)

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
            loadings = check_array(
                loadings, dtype=(np.float64, np.float32), ensure_min_samples=least
            )
        if loadings.shape[1] != n_columns:
            raise ValueError(f"X has {loadings.shape[1]} columns, but transform gives {n_columns}.")
        n_bytes = len(loadings) * self.n_features_in_ * loadings.itemsize
        check_memory(n_bytes, f"{len(loadings)} dense samples", "Rebuild fewer samples at once.")
        return loadings

    def _as_samples(self, cells: np.ndarray, n_samples: int, like: Any) -> Any:
        """Shape rebuilt cells as ``fit`` got them, in a Shard if ``like`` is one."""
        shape = [self.n_features_in_] if self._folds_rows else self._sample_lengths()
        samples = cells.reshape(n_samples, *shape)
        return Shard(samples) if isinstance(like, Shard) else samples
