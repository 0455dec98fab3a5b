"""Checks of pooled transformers, scores and searches that run inside a multi-process job."""

import pickle
from copy import copy

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose
from sklearn import metrics
from sklearn import preprocessing as pre
from sklearn.base import clone
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.datasets import load_iris
from sklearn.exceptions import FitFailedWarning
from sklearn.feature_extraction.text import CountVectorizer, TfidfTransformer, TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline

from sklearn_decentral import PARAFAC2, CPDecomposition, DPSGDClassifier, DPSGDRegressor, Shard
from sklearn_decentral.distributed import pooled_score
from sklearn_decentral.metrics import pooled
from sklearn_decentral.model_selection import ShardedSearchCV
from sklearn_decentral.preprocessing import Pooled

from ..tensors import hide, planted, random_dense, to_sparse, uneven_part

GENERATOR = np.random.default_rng(0)
NUMBERS = hide(random_dense((40, 4)) * [1, 5, 0, 1e-3] + [0, -2, 0.1, 1e6], 0.2)
NUMBERS[:20, 0] = np.nan  # Some shards know nothing of this column.
SPARSE = scipy.sparse.csr_array(random_dense((40, 5), density=0.3))
TABLE = pd.DataFrame(NUMBERS, columns=list("abcd")).assign(
    town=["Ely"] * 15 + ["Rye", None] * 10 + ["Ayr"] * 5, floor=np.arange(40) // 9
)
WORDS = ["the", "a", "cat", "dog", "sat", "ran", "far", "near", "home", "away"]
TEXTS = ["", *(" ".join(GENERATOR.choice(WORDS[: 3 + n // 5], 6)) for n in range(39))]


def lengths_of_words(text):
    return map(len, text.split())


TRANSFORMERS = [
    (pre.StandardScaler(), NUMBERS),
    (pre.StandardScaler(with_mean=False), SPARSE),
    (pre.MinMaxScaler((-1, 2)), TABLE[list("abc")]),
    (pre.MaxAbsScaler(), SPARSE),
    (pre.RobustScaler(quantile_range=(10, 70), unit_variance=True), NUMBERS),
    (pre.Normalizer(), SPARSE),
    (SimpleImputer(add_indicator=True), TABLE[["a", "floor"]]),
    (SimpleImputer(strategy="median"), NUMBERS),
    (SimpleImputer(missing_values=np.int64(0)), np.resize([-1.0, 0, 1, 0], (1, 40)).T),
    (pre.MinMaxScaler(copy=False).set_output(transform="polars"), np.arange(3.0, 43)[:, None]),
    (pre.OneHotEncoder(drop="first"), TABLE[["town", "floor"]]),
    (pre.OrdinalEncoder(), TABLE[["floor"]].to_numpy()),
    (CountVectorizer(ngram_range=(1, 2), min_df=2, max_df=0.8, max_features=15), TEXTS),
    (TfidfVectorizer(stop_words=["the"], sublinear_tf=True), TEXTS),
    (CountVectorizer(analyzer=lengths_of_words), TEXTS),
    (  # Sparse by the density of all rows, but not by that of the last ones.
        make_pipeline(
            make_column_transformer((CountVectorizer(), 0), sparse_threshold=0.42),
            pre.MaxAbsScaler(),
        ),
        np.array(TEXTS)[:, None],
    ),
    (make_pipeline(CountVectorizer(binary=True), TfidfTransformer(smooth_idf=False)), TEXTS),
    (
        make_column_transformer(
            (make_pipeline(SimpleImputer(), pre.StandardScaler()), ["a", "b"]),
            (pre.OneHotEncoder(), ["town"]),
            ("drop", ["c", "d"]),
            remainder="passthrough",
        ),
        TABLE,
    ),
]


def dense(result):
    return result.toarray() if scipy.sparse.issparse(result) else np.asarray(result)


def transformers_give_the_pooled_result(backend):
    for transformer, X in TRANSFORMERS:
        own, expected = uneven_part(40, backend), clone(transformer).fit(X)
        found, whole = Pooled(transformer, backend=backend), expected.transform(copy(X))
        part = found.fit_transform(Shard(X[own])).data
        assert type(part) is type(whole)
        assert_allclose(dense(part), dense(whole)[own], atol=1e-6)
        restored = pickle.loads(pickle.dumps(found.transformer_))
        assert_allclose(dense(restored.transform(X)), dense(whole), atol=1e-6)
        assert list(found.get_feature_names_out()) == list(expected.get_feature_names_out())
    weights = np.arange(40) // 20  # Some shards have none.
    found = Pooled(pre.StandardScaler(), backend=backend).fit(
        Shard(NUMBERS[own]), None, weights[own]
    )
    assert_allclose(found.transformer_.mean_, np.nanmean(NUMBERS[20:], axis=0))
    words = make_pipeline(CountVectorizer(), TfidfTransformer())
    found = Pooled(words, backend=backend).fit(Shard(iter(TEXTS[own])))
    assert_allclose(found.transformer_[1].idf_, words.fit(TEXTS)[1].idf_)
    bad_input_is_refused_on_all_ranks(backend)


def bad_input_is_refused_on_all_ranks(backend):
    by_dtype = make_column_transformer((pre.Normalizer(), make_column_selector(dtype_include=int)))
    cases = [(pre.MinMaxScaler((2, 1)), NUMBERS, "feature range")]
    if backend.size > 1:
        cases += [
            (pre.StandardScaler(), NUMBERS[:, : 1 + backend.rank], "different shards"),
            (by_dtype, pd.DataFrame({"a": [1, backend.rank or 0.5]}), "the selection"),
            (pre.Normalizer(), [[1.0], [backend.rank or np.nan]], "NaN"),
        ]
    for transformer, X, problem in cases:
        with pytest.raises(ValueError, match=problem):
            Pooled(transformer, backend=backend).fit(Shard(X))


IRIS, CLASSES = load_iris(return_X_y=True)
SPECIES = np.array(["setosa", "versicolor", "virginica"])[CLASSES]


def scores_are_pooled(backend):
    own, weights = uneven_part(150, backend), 1 + np.arange(150) % 3
    for model, y in ((DPSGDClassifier(), SPECIES), (DPSGDRegressor(), IRIS[:, 3])):
        model.set_params(backend=backend, random_state=0).fit(IRIS[:, :2], y)
        found = model.score(Shard(IRIS[own, :2]), y[own], weights[own])
        expected = pytest.approx(model.score(IRIS[:, :2], y, weights))
        assert found == expected
        data = model, backend, Shard(IRIS[own, :2]), y[own], weights[own]
        assert pooled_score("accuracy" if y is SPECIES else "r2", *data) == expected
    found = pooled_score(lambda model, X, y: model.score(X, y), *data[:-1])
    assert found == pytest.approx(model.score(IRIS[:, :2], y))
    auc = pooled(metrics.roc_auc_score, backend=backend)(CLASSES[own] == 1, IRIS[own, 1])
    assert auc == metrics.roc_auc_score(CLASSES == 1, IRIS[:, 1])
    X = np.round(planted((9, 6, 5), 2, noise=0.5) ** 2) * np.arange(1, 10)[:, None, None]
    for model in (CPDecomposition(), CPDecomposition(loss="poisson"), PARAFAC2()):
        model.set_params(tol=0, max_iter=4, backend=backend, random_state=0).fit(X)
        for whole in (X, to_sparse(X)):
            assert model.score(Shard(whole[uneven_part(9, backend)])) == pytest.approx(
                model.score(X)
            )
    if backend.size > 1:
        with pytest.raises(ValueError, match="spread over"):
            model.score(Shard(to_sparse(X * (1 + backend.rank))))


def sparse_rows_reach_a_decomposition(backend):
    own, model = uneven_part(len(TEXTS), backend), CPDecomposition(2, random_state=0, tol=0)
    model.set_params(max_iter=5)
    expected = make_pipeline(TfidfVectorizer(), clone(model)).fit(TEXTS)
    steps = Pooled(TfidfVectorizer(), backend=backend), model.set_params(backend=backend)
    pipeline = make_pipeline(*steps)
    loadings = pipeline.fit_transform(Shard(TEXTS[own])).data
    assert_allclose(loadings, expected.transform(TEXTS)[own], atol=1e-8)
    assert pipeline.score(Shard(TEXTS[own])) == pytest.approx(expected.score(TEXTS))


def all_ranks_choose_the_same_winner(backend):
    own, model = uneven_part(150, backend), DPSGDClassifier(backend=backend, random_state=0)
    pipeline = make_pipeline(Pooled(pre.StandardScaler(), backend=backend), model)
    grid = {"dpsgdclassifier__alpha": [30, 1e-3, -1]}
    for scoring in (None, "neg_log_loss"):
        search = ShardedSearchCV(pipeline, grid, cv=3, scoring=scoring)
        with pytest.warns(FitFailedWarning, match="alpha"):
            search.fit(Shard(IRIS[own]), SPECIES[own])
        means = backend.allgather(search.cv_results_["mean_test_score"])
        np.testing.assert_array_equal(means, [means[0]] * backend.size)
        assert search.cv_results_["rank_test_score"].tolist() == [2, 1, 3]
        assert search.score(Shard(IRIS[own]), SPECIES[own]) == pytest.approx(
            search.score(IRIS, SPECIES)
        )
        assert np.mean(search.predict(IRIS) == SPECIES) > 0.95


CHECKS = [
    transformers_give_the_pooled_result,
    scores_are_pooled,
    sparse_rows_reach_a_decomposition,
    all_ranks_choose_the_same_winner,
]
