"""Checks of WordRank that run inside a multi-process job."""

import numpy as np
import pytest
import scipy.sparse

from sklearn_decentral import Shard, WordRankEmbedding

from ..tensors import uneven_part
from .corpora import MANY_WORDS, cooccurrences, topical

DOCUMENTS = sorted(topical(60)[0])


def wordrank(backend="serial", **settings):
    settings = {"n_nodes": 5, "max_iter": 2, "random_state": 0} | settings
    return WordRankEmbedding(6, backend=backend, **settings)


def assert_same(model, expected):
    assert list(model.vocabulary_) == list(expected.vocabulary_)
    np.testing.assert_array_equal(model.embeddings_, expected.embeddings_)


def wordrank_gives_the_serial_vectors(backend):
    own = DOCUMENTS[uneven_part(len(DOCUMENTS), backend)]
    for X, settings in [(DOCUMENTS, {}), (Shard(iter(own)), {"n_nodes": 2, "xi": "exact"})]:
        assert_same(wordrank(backend, **settings).fit(X), wordrank(**settings).fit(DOCUMENTS))
    first = topical(60, n_topics=9)[0]
    model, expected = (wordrank(b, warm_start=True).fit(first) for b in (backend, "serial"))
    assert_same(model.fit(Shard(own)), expected.fit(DOCUMENTS))
    assert any(word.startswith("t8") for word in model.vocabulary_)


def many_words_and_subwords_give_the_serial_vectors(backend):
    own = MANY_WORDS[uneven_part(len(MANY_WORDS), backend)]
    settings = {"min_count": 2, "subwords": True, "n_nodes": 2}
    model, expected = wordrank(backend, **settings), wordrank(**settings)
    assert_same(model.fit(Shard(own)), expected.fit(MANY_WORDS))
    np.testing.assert_array_equal(model.transform(["t1w1x"]), expected.transform(["t1w1x"]))


def shards_of_counts_add_up(backend):
    _, X = cooccurrences([document.split() for document in DOCUMENTS], 1)
    parts = np.random.default_rng(0).multinomial(X.astype(int), [1 / backend.size] * backend.size)
    expected = wordrank().fit(scipy.sparse.csr_array(X))
    own = scipy.sparse.csr_array(parts[..., backend.rank])
    assert_same(wordrank(backend).fit(Shard(own)), expected)
    expected = wordrank(weighting="balanced").fit(scipy.sparse.csr_array(X))
    assert_same(wordrank(backend, weighting="balanced").fit(Shard(own)), expected)


def errors_in_text_reach_every_rank(backend):
    odd = backend.rank == 1
    for settings, X, message in [
        ({}, DOCUMENTS[odd:], "different data"),
        ({}, Shard(DOCUMENTS), "same data"),
        ({}, Shard("text" if odd else DOCUMENTS), "string object"),
        ({}, scipy.sparse.eye_array(9) if odd else DOCUMENTS, "storage"),
        ({}, Shard(scipy.sparse.eye_array(9 + odd)), "list of words"),
        ({"min_count": 10**6}, DOCUMENTS, "min_count"),
        ({"step_size": 1e9}, DOCUMENTS, "step_size"),
    ]:
        with pytest.raises(ValueError, match=message):
            wordrank(backend, **settings).fit(X)
