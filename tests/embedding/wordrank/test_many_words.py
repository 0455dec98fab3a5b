"""What thousands of words get: a spectral start, balanced weights and whitening."""

from copy import deepcopy

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

from sklearn_decentral import WordRankEmbedding

from ...callbacks import AtSweep
from .. import corpora
from ..corpora import MANY_WORDS, cooccurrences, topical


@pytest.fixture(scope="module")
def model():
    settings = {"max_iter": 3, "n_nodes": 3, "n_threads": 1, "random_state": 0}
    return WordRankEmbedding(32, min_count=2, **settings).fit(MANY_WORDS)


def share_of_neighbours_on_topic(model):
    words = [word for word in model.vocabulary_ if "w" in word][::10]
    neighbours = [model.most_similar(word, n=1)[0][0] for word in words]
    topics = np.char.partition([words, neighbours], "w")[..., 0]
    return np.mean(topics[0] == topics[1])


def test_words_part_by_topic(model):
    assert len(model.vocabulary_) > 2000
    assert share_of_neighbours_on_topic(model) > 0.98


def test_the_start_alone_finds_the_topics(model):
    unmoved = clone(model).set_params(max_iter=1, step_size=1e-9).fit(MANY_WORDS)
    assert share_of_neighbours_on_topic(unmoved) > 0.9


def test_threads_and_a_break_change_nothing(model, tmp_path):
    expected = clone(model).set_params(subwords=True).fit(MANY_WORDS)
    other = clone(expected).set_params(n_threads=3, checkpoint=tmp_path)
    assert deepcopy(other).set_callbacks(AtSweep(2, lambda: True)).fit(MANY_WORDS).n_iter_ == 2
    words = ["t1w1", "t1w1x"]
    assert_array_equal(other.fit(MANY_WORDS).embeddings_, expected.embeddings_)
    assert_array_equal(other.transform(words), expected.transform(words))


def test_a_warm_start_leaves_other_words_where_they_are(model):
    later = deepcopy(model).set_params(warm_start=True).fit(["t0w0 t0w1 new"] * 9)
    assert_array_equal(later.transform(["t1w0", "t2w5"]), model.transform(["t1w0", "t2w5"]))


def test_full_whitening_makes_the_texts_covariance_round():
    documents = topical(100)[0]
    model = WordRankEmbedding(5, whitening=1, max_iter=2, random_state=0).fit(documents)
    counts = cooccurrences([document.split() for document in documents], 15, 5)[1].sum(axis=1)
    covariance = np.cov(model.embeddings_.T, aweights=counts + 1)
    assert_allclose(covariance / covariance[0, 0], np.eye(5), atol=1e-4)
    assert_allclose(np.average(model.embeddings_, 0, counts + 1), 0, atol=1e-5)


def test_the_objective_with_balanced_weights():
    documents = topical(150, n_topics=12)[0]
    X = cooccurrences([document.split() for document in documents], 15, 5)[1]
    sums = X.sum(axis=1, keepdims=True)
    chance = np.minimum(0.3 * sums * sums.T / X.sum(), 97)
    factors = np.minimum(1, 14 * sums.mean() / sums) ** 0.5
    r = corpora.weights(X) * np.maximum(0, 1 - chance / np.clip(X, 1e-9, 100)) * factors
    model = WordRankEmbedding(5, weighting="balanced", max_iter=2, random_state=0).fit(documents)
    scores = model.word_vectors_ @ model.context_vectors_.T + model.context_bias_
    expected = corpora.objective(r, scores.astype(float), "hinge", "log") / r.sum()
    assert X.max() > 100
    assert factors.min() < 1
    assert model.objective(documents) == pytest.approx(expected, rel=1e-5)
    assert model.objective(scipy.sparse.csr_array(X)) == pytest.approx(expected, rel=1e-5)
