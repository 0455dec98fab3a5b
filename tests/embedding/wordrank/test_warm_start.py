"""Going on from a fitted model with other text."""

import re
from copy import deepcopy

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

from sklearn_decentral import WordRankEmbedding

from ...callbacks import AtSweep
from ..corpora import topical

OLD, NEW = ["a a a b b c d e"] * 9, [*["x x x y y c z"] * 9, "e"]
LITTLE = ["p x"] * 50


@pytest.fixture
def model():
    return WordRankEmbedding(4, max_iter=3, warm_start=True, random_state=0).fit(OLD)


def test_words_that_the_new_text_lacks_keep_their_vectors(model):
    before = deepcopy(model)
    model.fit(NEW)
    assert list(model.vocabulary_) == list("xyczabde")
    assert_array_equal(model.transform(list("abde")), before.transform(list("abde")))
    assert_array_equal(model.context_bias_[4:], before.context_bias_[[0, 1, 3, 4]])
    assert len(model.most_similar("a")) == 7


def test_a_fit_between_does_not_disturb_other_words(model):
    expected = deepcopy(model).fit(OLD).transform(list("abcde"))
    assert_array_equal(model.fit(["p q"] * 9).fit(OLD).transform(list("abcde")), expected)


def test_new_words_get_the_room_that_is_left(model):
    assert list(model.set_params(max_vocabulary=6).fit(NEW).vocabulary_) == list("xcabde")
    with pytest.raises(ValueError, match="fill max_vocabulary=6"):
        model.fit(["p q"] * 9)
    with pytest.raises(ValueError, match="6 words, more than max_vocabulary=5"):
        model.set_params(max_vocabulary=5).fit(NEW)


def test_a_matrix_of_other_words(model):
    counts = scipy.sparse.csr_array([[0, 9], [9, 0]])
    assert_allclose(model.fit_transform(counts, words=["x", "c"]), model.embeddings_[[1, 0]], 1e-6)
    assert list(model.vocabulary_) == list("xcabde")
    padded = scipy.sparse.block_diag([counts, np.zeros((4, 4))])
    assert model.objective(counts) == model.objective(padded)
    with pytest.raises(ValueError, match="7 words, more than max_vocabulary=6"):
        model.set_params(max_vocabulary=6).fit(counts, words=["y", "c"])


@pytest.mark.parametrize("most", [None, 6])
def test_a_warm_start_resumes_from_its_checkpoint(model, tmp_path, most):
    expected = deepcopy(model.set_params(max_vocabulary=most)).fit(NEW)
    model.set_params(checkpoint=tmp_path)
    assert deepcopy(model).set_callbacks(AtSweep(1, lambda: True)).fit(NEW).n_iter_ == 1
    assert model.fit(NEW).vocabulary_ == expected.vocabulary_
    assert_array_equal(model.embeddings_, expected.embeddings_)
    assert len(list(tmp_path.glob("*.npz"))) == 1


@pytest.mark.parametrize(("flag", "words"), [(np.False_, "xycz"), (np.True_, "xyczabde")])
def test_numpy_flags(model, flag, words):
    expected = deepcopy(model).set_params(warm_start=bool(flag)).fit(NEW)
    assert list(model.set_params(warm_start=flag).fit(NEW).vocabulary_) == list(words)
    assert_array_equal(model.embeddings_, expected.embeddings_)


def test_a_word_moves_by_its_share_of_the_evidence(model):
    model.fit(["p q"] * 500)
    untaught = deepcopy(model)
    untaught._counts = None  # As release 0.1.0 pickled it.
    before, held, free = (
        own.transform(["p"]) for own in (deepcopy(model), model.fit(LITTLE), untaught.fit(LITTLE))
    )
    assert np.abs(free - before).max() > 1e-4
    assert_allclose(held - before, (free - before) * 50 / 500, atol=1e-7)


def on_topic(model):
    """The share of the first four topics' words whose nearest word has their topic."""
    words = [word for word in model.vocabulary_ if re.match(r"t[0-3]w", word)]
    return np.mean([model.most_similar(word, n=1)[0][0][:2] == word[:2] for word in words])


@pytest.mark.parametrize(("scale", "offset", "d"), [(1, 0, 20), (1e-3, 0, 31), (1e3, 1, 50)])
def test_training_keeps_and_improves_foreign_vectors(tmp_path, scale, offset, d):
    """The file knows five topics roughly. The text has four of them, and a new word."""
    generator = np.random.default_rng(0)
    words = [f"t{topic}w{n}" for n in range(15) for topic in range(5)]
    topics = np.tile(generator.normal(size=(5, d)), (15, 1))
    vectors = scale * (offset + topics + 0.5 * d**0.4 * generator.normal(size=(75, d)))
    np.savetxt(path := tmp_path / "vectors", np.column_stack([words, vectors]), "%s")
    read = WordRankEmbedding.load_word2vec_format(path, random_state=0)

    little = deepcopy(read).fit(topical(10)[0]).transform(words)
    assert np.linalg.norm(little - vectors) < 0.1 * np.linalg.norm(vectors - vectors.mean(axis=0))
    much = deepcopy(read).fit([*topical(1000)[0], *["t0w1 newcomer t0w2 t0w3"] * 20])
    assert_allclose(much.transform(words[4::5]), vectors[4::5], atol=1e-5 * scale)
    assert on_topic(read) < 0.8 < 0.9 < on_topic(much)
    assert much.most_similar("newcomer")[0][0].startswith("t0")
