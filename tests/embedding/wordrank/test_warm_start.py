"""Going on from a fitted model with other text."""

from copy import deepcopy

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

from sklearn_decentral import WordRankEmbedding

from ...callbacks import AtSweep

OLD, NEW = ["a a a b b c d e"] * 9, [*["x x x y y c z"] * 9, "e"]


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
