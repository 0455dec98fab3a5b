"""Vectors for unseen words."""

import pickle
from copy import deepcopy

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

from sklearn_decentral import WordRankEmbedding
from sklearn_decentral.embedding.vectors import _subwords
from sklearn_decentral.embedding.vectors._ngrams import count_ngrams

TOPICS = [
    "invoice refund charge receipt payment",
    "parcel courier tracking doorstep delivery",
    "password username profile locked überprüfung",
]
TYPOS = {"invoise": "invoice", "Pasword": "password", "delivry": "delivery"}
TYPOS |= {
    "cuorier": "courier",
    "lcked": "locked",
    "refunds": "refund",
    "überprufung": "überprüfung",
}
DOCUMENTS = [
    " ".join(np.random.default_rng(n).choice(TOPICS[n % 3].split(), 8)) for n in range(150)
]


@pytest.fixture(scope="module")
def model():
    return WordRankEmbedding(20, subwords=True, random_state=0).fit(DOCUMENTS)


def ngrams_of(word):
    word = f"<{word}>"
    return [word[i : i + n] for n in range(3, 7) for i in range(len(word) - n + 1)]


def test_ngrams_are_runs_of_characters():
    words = ["", "a", "banana", "ananas", "北京大学", "北京", "\ud800x"]
    counts = count_ngrams(words, 2**31).tocoo()
    found = np.zeros((len(words), counts.nnz))
    np.add.at(found, (counts.row, np.unique(counts.col, return_inverse=True)[1]), counts.data)
    shared = [[sum(map(ngrams_of(a).count, ngrams_of(b))) for b in words] for a in words]
    assert_array_equal(found @ found.T, shared)


def test_unseen_words_get_the_ridge_regressions_prediction(model):
    plain = clone(model).set_params(subwords=False).fit(DOCUMENTS).embeddings_
    words = [*model.vocabulary_, "invoicing", "trackable"]
    ngrams = sorted({ngram for word in words for ngram in ngrams_of(word)})
    A = np.array([[ngrams_of(word).count(ngram) for ngram in ngrams] for word in words], float)
    A /= np.sqrt(A.sum(axis=1, keepdims=True))
    A *= np.maximum((A[:-2] > 0).sum(axis=0), 1) ** (-_subwords._RARITY_POWER / 2)
    lengths = np.linalg.norm(plain, axis=1, keepdims=True)
    gram = A[:-2].T @ A[:-2] + _subwords._RIDGE * np.eye(len(ngrams))
    expected = A[-2:] @ np.linalg.solve(gram, A[:-2].T @ (plain / lengths)) * lengths.mean()
    assert_allclose(model.transform(words[-2:]), expected, atol=1e-4)


def test_misspellings_land_beside_their_words(model):
    opened = pickle.loads(pickle.dumps(model))
    assert {typo: opened.most_similar(typo)[0][0] for typo in TYPOS} == TYPOS
    with pytest.raises(KeyError, match="spelled like"):
        model.most_similar("zzz")


def test_a_word_that_shares_only_buckets_is_unknown(model):
    runes = ["".join(word) for word in np.random.default_rng(0).choice(list("ᚠᚢᚦᚨᚱᚲᚷᚹ"), (200, 9))]
    assert not model.transform(runes).any()


def test_queries_keep_the_case_of_a_vocabulary_that_has_it(model):
    upper = clone(model).fit([document.upper().split() for document in DOCUMENTS])
    assert upper.most_similar("DELIVRY")[0][0] == "DELIVERY"
    assert model.most_similar("DELIVRY")[0][0] == "delivery"


def test_a_warm_start_adds_new_spellings_and_keeps_the_old(model):
    later = deepcopy(model).set_params(warm_start=True).fit(["zebra crossing parcel"] * 9)
    assert [later.most_similar(typo)[0][0] for typo in ("zebrra", "invoise")] == [
        "zebra",
        "invoice",
    ]


def test_transform_counts_unseen_words(model):
    each = model.transform(["parcel", "parcels", "zzz"])
    assert [vector.any() for vector in each] == [True, True, False]
    assert_allclose(model.transform(["Parcels zzz parcel"])[0], each[:2].mean(axis=0), atol=1e-6)
    rare, fresh = [*DOCUMENTS, "parcels"], clone(model)
    assert_array_equal(fresh.fit_transform(iter(rare)), fresh.transform(rare))
    assert not fresh.set_params(subwords=False).fit(rare).transform(["parcels"]).any()


def test_files_cover_unseen_words(model, tmp_path):
    model.save_word2vec_format(path := tmp_path / "vectors", words=["invoise", "parcel"])
    read = WordRankEmbedding.load_word2vec_format(path, subwords=False)
    assert list(read.vocabulary_) == ["invoise", "parcel"]
    assert_array_equal(read.embeddings_, model.transform(["invoise", "parcel"]))
    model.save_word2vec_format(path)
    read = WordRankEmbedding.load_word2vec_format(path, subwords=True)
    assert read.most_similar("delivry")[0][0] == "delivery"
