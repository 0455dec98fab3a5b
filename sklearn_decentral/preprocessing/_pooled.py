"""A scikit-learn transformer that is fitted to all shards."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, Self

import numpy as np
import scipy.sparse
from sklearn import preprocessing
from sklearn.base import BaseEstimator, TransformerMixin, clone
from sklearn.compose import ColumnTransformer
from sklearn.feature_extraction import text
from sklearn.impute import SimpleImputer
from sklearn.pipeline import Pipeline
from sklearn.utils import Tags, get_tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from ..backends import Backend, get_backend
from ..base import fitted_state
from ..distributed import (
    Communicator,
    OwnSamples,
    Shard,
    describe_settings,
    is_collection,
    is_empty_shard,
    map_partitions,
    on_cluster,
    on_dask,
    pooling,
    unwrap,
)
from ..utils._labels import column_names
from . import _labels, _numbers
from ._forms import agree_on_form, as_container, peek


def _transformer_has(name: str) -> Any:
    return available_if(lambda self: hasattr(self.transformer, name))


class Pooled(BaseEstimator):
    """Fit one of scikit-learn's transformers to all shards, as if to the pooled data.

    It takes ``StandardScaler``, ``MinMaxScaler``, ``MaxAbsScaler``, ``RobustScaler``,
    ``Normalizer``, ``SimpleImputer`` with the mean or median, ``OneHotEncoder`` and
    ``OrdinalEncoder`` without infrequent categories, ``CountVectorizer``, ``TfidfVectorizer``,
    ``TfidfTransformer``, and a ``Pipeline`` or ``ColumnTransformer`` of those. It refuses all else.

    Parameters
    ----------
    transformer : estimator
    backend : str or Backend, default="serial"
        As for the estimators. X is then a ``Shard`` or a Dask collection; whole data is fitted as
        the transformer itself would.

    Attributes
    ----------
    transformer_ : estimator
        The fitted copy, which is the same on all ranks.

    Examples
    --------
    >>> from sklearn.preprocessing import StandardScaler
    >>> from sklearn_decentral import Shard
    >>> scaler = Pooled(StandardScaler()).fit(Shard([[1.0], [3.0]]))
    >>> scaler.transform(Shard([[4.0]]))
    Shard(array([[2.]]))
    """

    def __init__(self, transformer: Any, *, backend: str | Backend = "serial") -> None:
        self.transformer = transformer
        self.backend = backend

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit the transformer. Every rank must call this. Only ``StandardScaler`` takes weights."""
        _check_poolable(self.transformer)
        options = {} if sample_weight is None else {"sample_weight": sample_weight}
        if options and type(self.transformer) is not preprocessing.StandardScaler:
            raise TypeError(f"{type(self.transformer).__name__} takes no sample_weight.")
        if is_collection(X):
            function = partial(_fit_state, on_dask(self))
            state = on_cluster(
                get_backend(self.backend), function, {"X": X} | options, keeps_order=False
            )
            self.__dict__.update(state)
            return self
        fitted, (first, own) = _clone_that_copies(self.transformer), peek(unwrap(X))
        if isinstance(X, Shard):
            with pooling(self.backend) as comm:
                nothing = _no_result(comm, _fit(comm, fitted, own, **options), first)
        else:
            fitted.fit(X if own is None else own, **options)
            nothing = _no_result(Communicator(), fitted, first)
        self.transformer_, self._nothing = fitted, nothing
        return self

    def transform(self, X: Any) -> Any:
        """Transform X. The result is a ``Shard`` for a ``Shard``, and lazy for Dask."""
        check_is_fitted(self)
        function = self.transformer_.transform
        if is_collection(X):
            return map_partitions(function, X, self._nothing)
        if isinstance(X, Shard):
            return OwnSamples(self._nothing if is_empty_shard(X) else function(X.data))
        return function(X)

    def fit_transform(self, X: Any, y: Any = None, **params: Any) -> Any:
        """Fit, and then transform the same data."""
        if isinstance(documents := unwrap(X), Iterator):
            X = Shard(list(documents)) if isinstance(X, Shard) else list(documents)
        return self.fit(X, y, **params).transform(X)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        check_is_fitted(self)
        return self.transformer_.get_feature_names_out(input_features)

    @_transformer_has("set_output")
    def set_output(self, *, transform: str | None = None) -> Self:
        """Set the container that the transformer returns."""
        self.transformer.set_output(transform=transform)
        if transform and hasattr(self, "transformer_"):
            self.transformer_.set_output(transform=transform)
            if not scipy.sparse.issparse(self._nothing):
                self._nothing = as_container(self._nothing, transform, self.get_feature_names_out())
        return self

    @property
    def n_features_in_(self) -> int:
        return self.transformer_.n_features_in_

    @property
    def feature_names_in_(self) -> np.ndarray:
        return self.transformer_.feature_names_in_

    def __sklearn_tags__(self) -> Tags:
        return get_tags(self.transformer)


def _fit_state(pooled: Pooled, X: Shard, **options: Any) -> dict[str, Any]:
    return fitted_state(clone(pooled).fit(X, **options))


def _clone_that_copies(transformer: Any) -> Any:
    """Work in place would change partitions that Dask keeps, and rows that are looked at twice."""
    names = [name for name in transformer.get_params() if name.split("__")[-1] == "copy"]
    return clone(transformer).set_params(**dict.fromkeys(names, True))


def _fit(comm: Communicator, transformer: Any, X: Any, **options: Any) -> Any:
    """X is None for an empty shard."""
    with comm.together() as shards:
        settings = describe_settings(
            {"transformer": type(transformer).__name__} | transformer.get_params(False)
        )
        shards.own = settings, None if X is None else _describe_columns(transformer, X)
    comm.require_same("parameters", {rank: own for rank, (own, _) in enumerate(shards.all)})
    if not (forms := {rank: form for rank, (_, form) in enumerate(shards.all) if form}):
        comm.refuse(ValueError("All shards are empty."))
    comm.require_same("shards", forms)
    with comm.together():  # So that what scikit-learn refuses leaves the backend usable.
        _FITS[type(transformer)](comm, transformer, X, **options)
    if not isinstance(transformer, Pipeline | ColumnTransformer):
        vars(transformer).pop("feature_names_in_", None)
        if names := forms[min(forms)]["columns"]:
            transformer.feature_names_in_ = np.array(names, object)
            if (indicator := getattr(transformer, "indicator_", None)) is not None:
                indicator.feature_names_in_ = transformer.feature_names_in_
    return transformer


def _describe_columns(transformer: Any, X: Any) -> dict[str, Any]:
    """Return what must be the same on all shards that have samples."""
    form: dict[str, Any] = {"columns": column_names(X)}
    if not isinstance(transformer, text.CountVectorizer | Pipeline):
        form["width"] = np.shape(peek(X)[0])[1:]
    for name, _, picked in getattr(transformer, "transformers", []):
        if callable(picked):  # It may go by dtypes, which can differ.
            form[f"the selection for {name!r}"] = np.asarray(picked(X)).tolist()
    return form


def _no_result(comm: Communicator, fitted: Any, first: Any) -> Any:
    """Return a result without rows, given each rank's first sample or None."""
    with comm.together():
        result = None if first is None else fitted.transform(first)
    return agree_on_form(comm, result)


def _fit_stateless(comm: Communicator, transformer: Any, X: Any) -> None:
    transformer.fit(np.ones((1, _numbers.read_numbers(comm, transformer, X).shape[1])))


def _fit_pipeline(comm: Communicator, pipeline: Pipeline, X: Any) -> None:
    X = list(X) if isinstance(X, Iterator) else X
    for step in (step for _, step in pipeline.steps if not isinstance(step, str | None)):
        _fit(comm, step, X)
        with comm.together():
            X = None if X is None or step is pipeline[-1] else step.transform(X)


def _fit_columns(comm: Communicator, columns: ColumnTransformer, table: Any) -> None:
    """It picks the columns itself, and its parts pool what they are given."""
    settings, stand_in = columns.get_params(deep=False), agree_on_form(comm, peek(table)[0])
    parts = {name: inner for name, inner, _ in columns.transformers} | {
        "remainder": columns.remainder
    }
    pools = {
        name: _Part(inner, comm) for name, inner in parts.items() if not isinstance(inner, str)
    }
    columns.transformers = list(columns.transformers)  # Else the copy in settings would change too.
    if table is None:  # scikit-learn would divide by zero for the density of a sparse one.
        table = np.empty(stand_in.shape) if scipy.sparse.issparse(stand_in) else stand_in
    with comm.together() as shards:
        columns.set_params(n_jobs=None, **pools).fit(table).set_params(**settings)
        shards.own = np.shape(table)[0], _count_gaps(columns, table)
    lengths, gaps = zip(*shards.all, strict=True)
    size = sum(lengths) * max(place.stop for place in columns.output_indices_.values())
    columns.sparse_output_ = any(gaps) and (size - sum(map(sum, gaps))) / size < (
        columns.sparse_threshold
    )
    columns.transformers_ = [
        (name, getattr(inner, "fitted_", getattr(inner, "unfitted", inner)), picked)
        for name, inner, picked in columns.transformers_
    ]


def _count_gaps(columns: ColumnTransformer, table: Any) -> list[int]:
    """For each sparse piece of the result, count the cells that it does not store."""
    pieces: list[Any] = [
        table.tocsr()[:, picked]
        # A FunctionTransformer stands for "passthrough".
        if isinstance(inner, preprocessing.FunctionTransformer) and scipy.sparse.issparse(table)
        else getattr(inner, "result_", None)
        for _, inner, picked in columns.transformers_
    ]
    return [math.prod(own.shape) - own.nnz for own in pieces if scipy.sparse.issparse(own)]


class _Part(TransformerMixin, BaseEstimator):
    """Stands for one transformer of a ``ColumnTransformer`` while that is fitted."""

    def __init__(self, unfitted: Any, comm: Communicator) -> None:
        self.unfitted, self.comm = unfitted, comm

    def __sklearn_clone__(self) -> "_Part":
        return _Part(clone(self.unfitted), self.comm)

    def fit_transform(self, X: Any, y: Any = None) -> Any:
        first, own = peek(X)
        self.fitted_ = _fit(self.comm, self.unfitted, own)
        nothing = _no_result(self.comm, self.fitted_, first)
        with self.comm.together():
            self.result_ = np.empty(nothing.shape) if own is None else self.fitted_.transform(own)
        return self.result_

    def transform(self, X: Any) -> Any:
        return self.fitted_.transform(X)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        return self.fitted_.get_feature_names_out(input_features)


_FITS: dict[type, Callable[..., None]] = {
    preprocessing.StandardScaler: _numbers.fit_standard,
    preprocessing.MinMaxScaler: _numbers.fit_extremes,
    preprocessing.MaxAbsScaler: _numbers.fit_extremes,
    preprocessing.RobustScaler: _numbers.fit_robust,
    preprocessing.Normalizer: _fit_stateless,
    SimpleImputer: _numbers.fit_imputer,
    preprocessing.OneHotEncoder: _labels.fit_encoder,
    preprocessing.OrdinalEncoder: _labels.fit_encoder,
    text.CountVectorizer: _labels.fit_vectorizer,
    text.TfidfVectorizer: _labels.fit_vectorizer,
    text.TfidfTransformer: _labels.fit_tfidf,
    Pipeline: _fit_pipeline,
    ColumnTransformer: _fit_columns,
}


def _check_poolable(transformer: Any) -> None:
    """A subclass may fit anything, so only the classes themselves pass."""
    name = type(transformer).__name__
    if type(transformer) not in _FITS:
        known = ", ".join(kind.__name__ for kind in _FITS)
        raise TypeError(
            f"Pooled cannot pool a {name}, and will not fit each shard alone. It takes {known}."
        )
    if getattr(transformer, "strategy", "mean") not in ("mean", "median"):
        raise ValueError(f"Pooled takes a {name} only with strategy='mean' or 'median'.")
    if getattr(transformer, "min_frequency", None) or getattr(transformer, "max_categories", None):
        raise ValueError(f"Pooled takes a {name} only without min_frequency and max_categories.")
    entries = [*getattr(transformer, "steps", []), *getattr(transformer, "transformers", [])]
    for inner in [*(entry[1] for entry in entries), getattr(transformer, "remainder", None)]:
        if not isinstance(inner, str | None):
            _check_poolable(inner)
