"""What counts as a document and as a token."""

import bz2
import gzip
import lzma
import re
import unicodedata

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

from sklearn_decentral import WordRankEmbedding
from sklearn_decentral.embedding.text import _documents

from ..corpora import cooccurrences, topical

DOCUMENTS = topical(40)[0]


def fit(X, **settings):
    return WordRankEmbedding(6, **{"max_iter": 2, "random_state": 0} | settings).fit(X)


def assert_same(model, expected):
    assert list(model.vocabulary_) == list(expected.vocabulary_)
    assert_array_equal(model.embeddings_, expected.embeddings_)


def tokens(X, tokenizer=None):
    stretches = _documents.read_tokens(X, tokenizer, 2)
    return [[*words, "\n"][i] for words, ids in stretches for i in ids]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("A cat's toy,\nNo. 9_b!", "a cat s toy no 9_b"),
        ("Привет, МИР; ΟΔΟΣ", "привет мир οδος"),
        ("हिन्दी भाषा। தமிழ் مَدْرَسَة می\u200cروم", "हिन्दी भाषा தமிழ் مَدْرَسَة می\u200cروم"),
        (unicodedata.normalize("NFD", "Café 한국어"), "café 한국어"),
        ("北京 是 首都。我们喜欢北京", "北京 是 首都 我 们 喜 欢 北 京"),
        ("東京大学でコンピュータを学ぶ", "東 京 大 学 でコンピュータを 学 ぶ"),
        ("İstanbul \U0001f469\u200d\U0001f4bbcode 1\ufe0f\u20e3", "istanbul code 1"),
        ("co\xadoperate ❤\ufe0f \ud800 \U0001d538", "cooperate \U0001d538"),
    ],
)
def test_default_tokens(text, expected):
    assert tokens([text]) == [*expected.split(), "\n"]


@pytest.mark.parametrize("stretch", [1, 5, 64])
def test_stretches_cut_no_word_and_no_document(monkeypatch, tmp_path, stretch):
    monkeypatch.setattr(_documents, "_STRETCH", stretch)
    monkeypatch.setattr(_documents, "_STRETCH_OF_TOKENS", stretch)
    generator = np.random.default_rng(stretch)
    lines = ["".join(generator.choice(list("abé  ,"), n)) for n in (300, 0, 2, 0, 0, 64, 700)]
    expected = [token for line in lines for token in [*re.findall(r"\w+", line), "\n"]]
    (path := tmp_path / "text").write_text("\n".join(lines), "utf-8")
    split = re.compile(r"\w+").findall
    for X in (lines, path):
        assert tokens(X) == tokens(X, split) == expected
    assert tokens(map(split, lines)) == expected


def test_every_container_gives_the_same_model():
    lists, expected = [document.split() for document in DOCUMENTS], fit(DOCUMENTS)
    for X in (
        iter(DOCUMENTS),
        lists,
        (iter(tokens) for tokens in lists),
        np.array(DOCUMENTS),
        np.array(lists),
        pd.Series(DOCUMENTS),
        pl.Series(DOCUMENTS),
        pl.Series(lists),
        [*DOCUMENTS[:9], *lists[9:]],
    ):
        assert_same(fit(X), expected)
    assert_same(fit(DOCUMENTS, tokenizer=str.split), expected)


@pytest.mark.parametrize(
    ("name", "encode"),
    [
        ("plain.txt", str.encode),
        ("windows.txt", lambda text: f"{text}\n".replace("\n", "\r\n").encode("utf-8-sig")),
        ("mac.txt", lambda text: text.replace("\n", "\r").encode()),
        ("nul.txt", lambda text: f"{text}\0\0\0\0".replace(" ", "\0", 2).encode()),
        ("x.GZ", lambda text: gzip.compress(text.encode())),
        ("x.bz2", lambda text: bz2.compress(text.encode())),
        ("x.xz", lambda text: lzma.compress(text.encode())),
    ],
)
def test_files_as_people_save_them(tmp_path, name, encode):
    (path := tmp_path / name).write_bytes(encode("\n".join(DOCUMENTS)))
    model = fit(path)
    assert_same(model, fit(DOCUMENTS))
    assert_array_equal(model.transform(path), model.transform(DOCUMENTS))


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("x", "café".encode("cp1252"), "UTF-8"),
        ("x", "cafe".encode("utf-16"), "UTF-8"),
        ("x", "cafe".encode("utf-16-le"), "UTF-8"),
        ("x.xz", lzma.compress(b"cafe")[:-9], "whole .xz"),
        ("x.bz2", b"cafe", "whole .bz2"),
        ("x", b"", "min_count=5"),
    ],
)
def test_unreadable_files(tmp_path, name, data, message):
    (tmp_path / name).write_bytes(data)
    with pytest.raises(ValueError, match=message):
        fit(tmp_path / name)


@pytest.mark.parametrize(
    ("X", "message"),
    [
        ("one text", "string object received"),
        (pd.DataFrame({"text": DOCUMENTS}), "column"),
        (np.array(DOCUMENTS)[:, None], "column"),
        (np.array([[text, "spam"] for text in DOCUMENTS]), "column"),
        (np.array([(text, "spam") for text in DOCUMENTS], "U200,U4"), "column"),
        (np.ma.masked_equal(np.array(DOCUMENTS, object), DOCUMENTS[0]), "masked"),
        ([np.ma.array(["a", "b"], mask=[0, 1])], "masked"),
        ([set(text.split()) for text in DOCUMENTS], "list of strings"),
        ([*DOCUMENTS, None], "missing texts"),
        ([*DOCUMENTS, np.nan], "missing texts"),
        ([b"bytes"], "Decode"),
        (np.ones((3, 3)), "Tokens must be strings"),
        (["each word once"], "min_count=5"),
        (scipy.sparse.eye_array(3, 4), "square"),
        (-scipy.sparse.eye_array(3), "negative"),
        (scipy.sparse.coo_array((10**12, 10**12)), "GiB"),
    ],
)
def test_bad_input_keeps_the_fitted_model(X, message):
    model = fit(DOCUMENTS)
    with pytest.raises((ValueError, TypeError), match=message):
        model.fit(X)
    assert_same(model, fit(DOCUMENTS))


def test_a_short_phrase_counts_as_its_characters():
    model = fit(["他们住在北京市中心"] * 9)
    assert_array_equal(model.transform(["住在北京", "上京"]), model.transform(["住 在 北 京", ""]))


def test_an_iterable_that_runs_only_once():
    class Once:
        documents = iter(DOCUMENTS)

        def __iter__(self):
            yield from self.documents

    expected = fit(DOCUMENTS)
    assert_array_equal(expected.transform(DOCUMENTS), expected.fit_transform(Once()))


def test_texts_in_place_of_tokens_are_noticed():
    with pytest.warns(UserWarning, match="look like texts"):
        fit(DOCUMENTS).transform([[text] for text in DOCUMENTS])


def test_a_matrix_gives_the_model_of_its_text():
    words, X = cooccurrences([document.split() for document in DOCUMENTS], 2, 5)
    expected = fit(DOCUMENTS, window=2)
    model = fit(DOCUMENTS).fit(scipy.sparse.coo_matrix(X), words=words)
    assert_same(model, expected)
    assert list(fit(scipy.sparse.csr_array(X)).vocabulary_)[:2] == ["0", "1"]
    assert_allclose(model.transform(3 * scipy.sparse.eye_array(len(X))), model.embeddings_, 1e-6)
    with pytest.raises(ValueError, match="rows once"):
        model.fit(scipy.sparse.csr_array(X), words=["a"] * len(X))


@pytest.mark.parametrize(
    "words", [{"c": 2, "b": 0, "a": 1}, pd.Series({"c": 2, "b": 0, "a": 1}), pd.Series(list("bac"))]
)
def test_words_name_the_rows_that_they_say(words):
    model = fit(DOCUMENTS).fit(scipy.sparse.eye_array(3), words=words)
    assert list(model.vocabulary_) == ["b", "a", "c"]


@pytest.mark.parametrize(
    "words", ["abc", {"a", "b", "c"}, {"a": 9, "b": 5, "c": 5}, ["a", None, "c"], [b"a", "b", "c"]]
)
def test_words_are_not_made_up(words):
    with pytest.raises((TypeError, ValueError), match="words must"):
        WordRankEmbedding().fit(scipy.sparse.eye_array(3), words=words)
