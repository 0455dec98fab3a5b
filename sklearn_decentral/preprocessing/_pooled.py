"""A scikit-learn transformer that is fitted to all shards."""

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
from sklearn.utils.validation import check_is_fitted

from ..backends import Backend, get_backend
from ..base import fitted_state
from ..distributed import (
    Communicator,
    Shard,
    describe_settings,
    is_collection,
    is_empty_shard,
    map_partitions,
    on_cluster,
    on_dask,
    partitions,
    pooling,
    unwrap,
)
from ..utils._labels import column_names
from . import _labels, _numbers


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
        elif isinstance(X, Shard):
            with pooling(self.backend) as comm:
                own = None if is_empty_shard(X) else X.data
                # Only from a table, even one without rows, can columns be picked.
                table = X.data if type(self.transformer) is ColumnTransformer else own
                fitted = _fit(comm, clone(self.transformer), table, **options)
                self.transformer_, self._nothing = fitted, _agree_on_output(comm, fitted, own)
        else:
            self.transformer_, self._nothing = clone(self.transformer).fit(X, **options), None
        return self

    def transform(self, X: Any) -> Any:
        """Transform X. The result is a ``Shard`` for a ``Shard``, and lazy for Dask."""
        check_is_fitted(self)
        function, nothing = self.transformer_.transform, self._nothing
        if is_collection(X):
            if nothing is None:  # After a fit to whole data, only a sample shows the result's form.
                nothing = getattr(first := function(partitions(X)[0].compute()), "iloc", first)[:0]
            return map_partitions(function, X, nothing)
        if is_empty_shard(X):
            return Shard(
                np.empty((0, len(self.get_feature_names_out()))) if nothing is None else nothing
            )
        return Shard(function(X.data)) if isinstance(X, Shard) else function(X)

    def fit_transform(self, X: Any, y: Any = None, **params: Any) -> Any:
        """Fit, and then transform the same data."""
        if isinstance(documents := unwrap(X), Iterator):
            X = Shard(list(documents)) if isinstance(X, Shard) else list(documents)
        return self.fit(X, y, **params).transform(X)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        check_is_fitted(self)
        return self.transformer_.get_feature_names_out(input_features)

    def __sklearn_tags__(self) -> Tags:
        return get_tags(self.transformer)


def _fit_state(pooled: Pooled, X: Shard, **options: Any) -> dict[str, Any]:
    return fitted_state(clone(pooled).fit(X, **options))


def _fit(comm: Communicator, transformer: Any, X: Any, **options: Any) -> Any:
    """X is None for an empty shard."""
    with comm.together() as shards:
        settings = describe_settings(
            {"transformer": type(transformer).__name__} | transformer.get_params(False)
        )
        width = (
            np.shape(X[0] if isinstance(X, list) else X)[-1:]
            if _has_columns(transformer, X)
            else None
        )
        shards.own = settings, None if X is None else {"columns": column_names(X), "width": width}
    comm.require_same("parameters", {rank: own for rank, (own, _) in enumerate(shards.all)})
    if not (forms := {rank: form for rank, (_, form) in enumerate(shards.all) if form}):
        comm.refuse(ValueError("All shards are empty."))
    comm.require_same("shards", forms)
    _FITS[type(transformer)](comm, transformer, X, **options)
    if not isinstance(transformer, Pipeline | ColumnTransformer):
        vars(transformer).pop("feature_names_in_", None)
        if names := forms[min(forms)]["columns"]:
            transformer.feature_names_in_ = np.array(names, object)
            if (indicator := getattr(transformer, "indicator_", None)) is not None:
                indicator.feature_names_in_ = transformer.feature_names_in_
    return transformer


def _has_columns(transformer: Any, X: Any) -> bool:
    return X is not None and not isinstance(transformer, text.CountVectorizer | Pipeline)


def _fit_stateless(comm: Communicator, transformer: Any, X: Any) -> None:
    transformer.fit(np.ones((1, _numbers.read_numbers(comm, X).shape[1])))


def _fit_pipeline(comm: Communicator, pipeline: Pipeline, X: Any) -> None:
    for step in (step for _, step in pipeline.steps if not isinstance(step, str | None)):
        if type(step) is ColumnTransformer and comm.any(X is None):
            comm.refuse(ValueError("With an empty shard, give Pooled the ColumnTransformer alone."))
        _fit(comm, step, X)
        with comm.together():
            X = None if X is None or step is pipeline[-1] else step.transform(X)


def _fit_columns(comm: Communicator, columns: ColumnTransformer, table: Any) -> None:
    """It picks the columns itself, and its parts pool what they are given."""
    settings = columns.get_params(deep=False)
    parts = {name: inner for name, inner, _ in columns.transformers} | {
        "remainder": columns.remainder
    }
    pools = {
        name: _Part(inner, comm) for name, inner in parts.items() if not isinstance(inner, str)
    }
    columns.transformers = list(columns.transformers)  # Else the copy in settings would change too.
    columns.set_params(n_jobs=None, **pools).fit(table).set_params(**settings)
    columns.transformers_ = [
        (name, getattr(inner, "fitted_", getattr(inner, "unfitted", inner)), picked)
        for name, inner, picked in columns.transformers_
    ]
    # Sparse or dense, the numbers are the same, but the ranks must choose alike.
    columns.sparse_output_ = max(comm.share([table.shape[0], bool(columns.sparse_output_)]))[1]


class _Part(TransformerMixin, BaseEstimator):
    """Stands for one transformer of a ``ColumnTransformer`` while that is fitted."""

    def __init__(self, unfitted: Any, comm: Communicator) -> None:
        self.unfitted, self.comm = unfitted, comm

    def __sklearn_clone__(self) -> "_Part":
        return _Part(clone(self.unfitted), self.comm)

    def fit_transform(self, X: Any, y: Any = None) -> Any:
        own = X if X.shape[0] else None
        self.fitted_ = _fit(self.comm, self.unfitted, own)
        nothing = _agree_on_output(self.comm, self.fitted_, own)
        return np.empty(nothing.shape) if own is None else self.fitted_.transform(X)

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


def _agree_on_output(comm: Communicator, fitted: Any, X: Any) -> Any:
    """Return a result without rows, for empty shards and for Dask."""
    with comm.together() as forms:
        if X is not None and not isinstance(X, Iterator):
            own = fitted.transform(getattr(X, "iloc", X)[:1])
            kind = (
                "sparse"
                if scipy.sparse.issparse(own)
                else "frame"
                if hasattr(own, "iloc")
                else "dense"
            )
            forms.own = (
                kind,
                own.shape[1],
                np.asarray(own).dtype.str if kind != "sparse" else own.dtype.str,
            )
    if not any(forms.all):
        return None
    kind, width, dtype = next(filter(None, forms.all))
    nothing = np.empty((0, width), dtype)
    if kind == "frame":
        import pandas as pd

        return pd.DataFrame(nothing, columns=fitted.get_feature_names_out())
    return scipy.sparse.csr_array(nothing) if kind == "sparse" else nothing
