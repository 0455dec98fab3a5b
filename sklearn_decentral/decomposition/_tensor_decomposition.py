"""The base of the models of one tensor: their input, its labels, and their samples."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from scipy.sparse import issparse
from sklearn.utils import check_array
from sklearn.utils.validation import check_is_fitted, validate_data

from ..base import Attributes, FitContext, TrainingData
from ..compute._memory import check_memory
from ..compute._threads import single_threaded_blas
from ..distributed import Communicator, Shard, fingerprint, is_empty_shard, unwrap
from ..tensor import SparseTensor
from ..tensor._convert import Tensor, contents, fold, is_plain_array
from ..tensor._labelled import Labelled
from ..utils._checks import check_integer
from ..utils._labels import Labels, column_labels, column_names, definite, match
from ..utils._masks import masked_as_nan
from ._base import Decomposition, check_not_empty, check_targets, describe_modes, warn_of_unseen
from ._output import keeps_labels
from .analysis._samples import Samples
from .analysis._score import Scored
from .constrained._rules import Rules
from .data._batches import batch_samples
from .data._data import Data
from .data._held_tensor import HeldTensor, check_listed_once, local_data
from .data._hold_out import HoldOut, hide_cells
from .data._shards import pool_labels, pool_shards
from .data._unobserved import blank, leave_out


@dataclass(kw_only=True)
class TrainingTensor(TrainingData):
    container: Any  # As the user gave it.
    given: Labelled
    held: HeldTensor
    nonnegative: frozenset[int] = frozenset()
    rules: Sequence[Rules] = ()


@keeps_labels
class TensorDecomposition(Decomposition):
    """Base of the models of one tensor, whose samples are mode 0.

    A new model declares its parameters, and defines ``_sweep_solver`` and ``_as_model``.
    """

    sample_shape: Sequence[int] | None = None
    unlisted = "zero"
    _absent_in_fit = math.nan  # What a dense part of the data has at the labels that it lacks.

    _folds_rows: bool
    _samples_were_split: bool
    _column_labels: Labels  # Of a 2-D input, before any folding.

    def fit_transform(self, X: Any, y: Any = None, **params: Any) -> Any:
        """Fit the model, and then transform the same data."""
        if self.fit(X, y, **params)._samples_were_split and isinstance(X, Shard):
            raise ValueError(
                "Some samples are spread over several shards, and transform sees only the local "
                "part. Give each sample to one rank, as X[rows] does, or call fit alone."
            )
        return self.transform(X)

    def transform(self, X: Any) -> np.ndarray:
        """Solve for each sample's loadings, with the rest of the model fixed.

        Returns
        -------
        ndarray with one row for each sample
            The loadings, which carry the weights. A ``Shard`` of them for a ``Shard``. A sample
            with no observed cell gets NaN, or in a model of ratings zeros.
        """
        if is_empty_shard(X):
            return np.empty((0, self._n_features_out), self.factors_[-1].dtype)
        tensor, model = self._read_new_data(X)[0], self._as_model()
        with single_threaded_blas():
            data = self._as_data(tensor)
            if model.is_linear and not data.exponent and data.observed is None:
                return model.fold_in(data)
            is_listed = isinstance(tensor, SparseTensor) and data.observed is not None
            batches, is_blank = batch_samples(tensor, is_listed)
            if model.ties_samples:
                batches = [np.arange(len(tensor))]
            loadings = np.empty((len(tensor), model.n_loadings()), data.dtype)
            for rows in batches:
                loadings[rows] = model.fold_in(
                    data if len(batches) == 1 else self._as_data(tensor[rows])
                )
        if not model.predicts_strangers:
            loadings[is_blank] = np.nan
        return loadings

    def inverse_transform(self, X: Any) -> Any:
        """Rebuild dense samples from their loadings, as rows if ``fit`` folded rows."""
        check_is_fitted(self)
        model = self._as_model()
        loadings, lengths = self._check_loadings(X, model.n_loadings()), model.shape()[1:]
        cells = model.rebuild(loadings).reshape(len(loadings), *lengths)
        samples = blank(self._unobserved_in_samples(), cells)
        if self._folds_rows:
            samples = samples.reshape(len(loadings), self.n_features_in_)
        return Shard(samples) if isinstance(X, Shard) else samples

    def _read_to_score(self, X: Any) -> Scored:
        aligned, whole = self._read_new_data(X)
        return Scored(self._as_data(aligned), aligned, whole)

    def hold_out(self, X: Any, share: float, generator: np.random.Generator) -> HoldOut:
        given = self._read(X, fitted=False)
        self._check_tensor(given.tensor)
        tensor = fold(given.tensor, self.sample_shape)
        split = hide_cells(tensor, share, generator, self.unlisted == "missing")
        names = given.names if tensor is given.tensor else None  # Parameters may name modes.
        return replace(split, training=Labelled(split.training, (None,) * tensor.ndim, names))

    def take_samples(self, X: Any) -> tuple[int, Callable[[np.ndarray], Any]]:
        given = self._read(X, fitted=False)
        return len(given.tensor), given.take

    def _read_samples(self, X: Any) -> Samples:
        given = self._read(X, fitted=True)
        tensor = self._read_new_data(X)[0]
        return Samples(tensor, definite(given.labels[0]), lambda: self._as_data(tensor))

    def _lists_observations(self) -> bool:
        return self.unlisted == "missing"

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

    def _read_own_part(self, X: Any, comm: Communicator) -> Labelled:
        part, warm = unwrap(X), self._is_warm()
        if isinstance(X, Shard) and comm.size > 1 and issparse(part) and part.format != "coo":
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

    def _read_training_data(self, X: Any, y: Any, context: FitContext) -> TrainingTensor:
        given = self._read_own_part(X, context.comm)
        check_targets(y, given.labels[0])
        tensor = self._fold(given, context.sharded)
        return TrainingTensor(
            contents=[contents(tensor), given.labels, given.names],
            container=unwrap(X),
            given=given,
            held=HeldTensor(tensor, tensor.shape),
        )

    def _prepare(self, data: TrainingTensor, context: FitContext) -> None:
        self._pool(data, context)
        with context.holders.together():
            shape = data.held.shape
            check_not_empty(shape)
            data.nonnegative = self._nonnegative_modes(len(shape), data.attributes["mode_names_"])
            data.rules = self._make_rules(shape, data.attributes)
            self._check_size(data.held, context.comm.size)
            data.start = self._given_start(shape, data.attributes)

    def _pool(self, data: TrainingTensor, context: FitContext) -> None:
        """Unite the shards' labels and shapes, and describe the whole tensor."""
        holders, sharded, given, tensor = (
            context.holders,
            context.sharded,
            data.given,
            data.held.local,
        )
        folded, is_sparse = self._folds(given), isinstance(tensor, SparseTensor)
        form: dict[str, Any] = {"naming of columns": bool(column_names(data.container))}
        form["folding"] = folded
        if holders.size > 1:
            form["folded labels"] = folded and is_sparse and fingerprint(given.labels[1])
            given, form = pool_labels(given, holders, self._absent_in_fit, form)
            if given is not data.given:  # On all ranks, or on none.
                with holders.together():
                    tensor = self._fold(given, sharded)
        if sharded:
            data.held = pool_shards(tensor, holders, not isinstance(data.container, SparseTensor))

        local, shape, labels, names = data.held.local, data.held.shape, given.labels, given.names
        if sharded and isinstance(local, SparseTensor):
            labels, names = local.labels, local.mode_names
        elif form["folding"] or len(labels) != len(shape):
            labels, names = (labels[0], *[None] * (len(shape) - 1)), None
        data.attributes = describe_modes(labels, names) | {
            "n_features_in_": math.prod(shape[1:]),
            "_absent": 0 if isinstance(local, SparseTensor) else self._absent_in_fit,
            "_column_labels": given.labels[1] if form["folding"] else None,
            "_folds_rows": form["folding"],
            "_samples_were_split": sharded and sum(holders.share(len(tensor))) > shape[0],
        }
        if form["naming of columns"]:
            data.attributes["feature_names_in_"] = given.labels[1]

    def _check_size(self, held: HeldTensor, n_ranks: int) -> None:
        """Refuse a model that the memory cannot hold."""

    def _given_start(self, shape: tuple[int, ...], described: Attributes) -> Any:
        """In a warm start, return the fitted factors of modes 1 and up."""
        if not self._is_warm():
            return None
        factors = self._warm_factors(1, [(n, self.n_components) for n in shape[1:]], described)
        return [factor.astype(np.float64) for factor in factors]

    def _identify(self, data: TrainingTensor) -> tuple[Any, Any]:
        return contents(data.held.local), data.start

    def _split(self, training: TrainingTensor, context: FitContext) -> Data:
        return training.held.split(context.comm, context.n_threads, self.unlisted == "missing")

    def _read_new_data(self, X: Any) -> tuple[Tensor, Tensor]:
        """Return new samples aligned with the fitted modes, and as they were before that."""
        check_is_fitted(self)
        X, model = unwrap(X), self._as_model()
        aligned = given = self._read(X, fitted=True)
        tensor, fitted_shape, n_unseen = given.tensor, model.shape()[1:], 0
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
        self._check_tied_indices(0, given.labels[0], len(tensor))
        warn_of_unseen(n_unseen)
        masks = self._unobserved_in_samples()
        return leave_out(masks, folded, rows_are_zero=model.zeroes_unobserved), tensor

    def _as_data(self, tensor: Tensor) -> Data:
        self._as_model().check_room(tensor)
        return local_data(tensor, self._count_threads(), self.unlisted == "missing")

    def _check_tensor(self, tensor: Tensor) -> None:
        if self.unlisted == "missing":
            check_listed_once(tensor)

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
