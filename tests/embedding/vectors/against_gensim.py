"""Checks against gensim, which has no build for this Python. `.ci/check-gensim` runs them."""

from pathlib import Path

import pytest
from gensim.models import KeyedVectors
from gensim.test.utils import datapath
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.preprocessing import normalize

from sklearn_decentral import WordRankEmbedding


@pytest.fixture(scope="module")
def lee():
    model = WordRankEmbedding(20, min_count=2, max_iter=4, random_state=0)
    return model.fit(Path(datapath("lee_background.cor")))


def test_queries_agree_with_gensim(lee):
    theirs, (a, b, c) = lee.to_gensim(), ("he", "his", "they")
    for ours, expected in [
        (lee.most_similar("Fire"), theirs.most_similar("fire")),
        (lee.analogy(a, b, c, n=10), theirs.most_similar([b, c], [a])),
        (lee.analogy(a, b, c, n=10, method="3cosmul"), theirs.most_similar_cosmul([b, c], [a])),
    ]:
        assert dict(ours) == pytest.approx(dict(expected), rel=1e-4)
        assert ours[0][0] == expected[0][0]
    assert len(lee.most_similar("fire", n=10**6)) == len(lee.vocabulary_) - 1
    with pytest.raises(KeyError, match="xyzzy"):
        lee.most_similar("xyzzy")


def test_scores_agree_with_gensim(lee):
    theirs = lee.to_gensim()
    for path in map(datapath, ["wordsim353.tsv", "simlex999.txt"]):
        pearson, spearman, unknown = theirs.evaluate_word_pairs(path)
        expected = spearman.statistic, pearson.statistic, 1 - unknown / 100
        assert lee.score_similarities(path) == pytest.approx(expected, abs=1e-4)
    path = datapath("questions-words.txt")
    accuracy, sections = theirs.evaluate_word_analogies(path, restrict_vocab=3000)
    score = lee.score_analogies(path, max_vocabulary=3000)
    assert score.accuracy == pytest.approx(accuracy)
    assert score.coverage * 19544 == pytest.approx(
        len(sections[-1]["correct"] + sections[-1]["incorrect"])
    )


@pytest.mark.parametrize("name", ["vectors", "vectors.gz"])
@pytest.mark.parametrize("binary", [False, True])
def test_gensim_reads_the_export(lee, tmp_path, name, binary):
    tokens = ["new york", "new_york", "new\nyork", "", "北京", " "]
    model = clone(lee).fit([tokens] * 2)
    model.save_word2vec_format(tmp_path / name, binary=binary)
    read = KeyedVectors.load_word2vec_format(tmp_path / name, binary=binary)
    assert read.index_to_key == ["_", "__", "new_york_", "new_york__", "new_york", "北京"]
    assert_array_equal(read.vectors, model.embeddings_)
    assert [path.name for path in tmp_path.iterdir()] == [name]


def test_gensim_gives_unseen_words_our_directions(lee, tmp_path):
    model = clone(lee).set_params(subwords=True).fit([["überprüfung", "北京大学", "fire"]] * 9)
    model.to_gensim().save(path := str(tmp_path / "vectors"))
    words = ["fire", "firemen", "überprüfen", "北京大"]
    for theirs in (model.to_gensim(), KeyedVectors.load(path)):
        assert_allclose(theirs["fire"], model.transform(["fire"])[0], atol=1e-5)
        assert_allclose(normalize(theirs[words]), normalize(model.transform(words)), atol=1e-5)


@pytest.mark.parametrize(
    ("name", "layout"),
    [
        ("euclidean_vectors.bin", {"binary": True}),
        ("word2vec_pre_kv_c", {}),
        ("lee_fasttext.vec", {}),
        ("crime-and-punishment.vec", {}),
        ("test_glove.txt", {"no_header": True}),
    ],
)
def test_we_read_what_gensim_reads(name, layout, tmp_path):
    theirs = KeyedVectors.load_word2vec_format(datapath(name), **layout)
    theirs.save_word2vec_format(again := str(tmp_path / "vectors"), binary=True)
    for ours in map(WordRankEmbedding.load_word2vec_format, (datapath(name), again)):
        assert list(ours.vocabulary_) == theirs.index_to_key
        assert_array_equal(ours.embeddings_, theirs.vectors)
