"""Files of word2vec and GloVe, whole and broken."""

import gzip
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics.pairwise import paired_cosine_distances

from sklearn_decentral import WordRankEmbedding

from ..corpora import topical

load = WordRankEmbedding.load_word2vec_format
WORDS = ["the", "1984", "北京", "no\xa0break"]
VECTORS = np.float32([[0.5, -1.25, 3], [1e-3, 2, 0], [-4, 0.75, 1], [1, 1, 0.125]])
LINES = [
    " ".join([word, *(f"{x:f}" for x in row)]) for word, row in zip(WORDS, VECTORS, strict=True)
]
GLOVE = "".join(f"{line}\n" for line in LINES).encode()
TEXT = b"4 3\n" + GLOVE


def binary(end):
    entries = (f"{w} ".encode() + v.tobytes() + end for w, v in zip(WORDS, VECTORS, strict=True))
    return b"4 3\n" + b"".join(entries)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "vectors"


@pytest.mark.parametrize(
    "contents",
    [
        TEXT,
        GLOVE,
        GLOVE[:-1],
        b"\xef\xbb\xbf" + TEXT.replace(b"\n", b" \r\n") + b"\r\n",
        GLOVE.replace(b" ", b"\t"),
        binary(b"\n"),
        binary(b""),
    ],
)
@pytest.mark.parametrize(("suffix", "pack"), [("", bytes), (".gz", gzip.compress)])
def test_every_layout_gives_the_same_model(path, contents, suffix, pack):
    (path := path.with_suffix(suffix)).write_bytes(pack(contents))
    model = pickle.loads(pickle.dumps(load(path)))
    assert list(model.vocabulary_) == WORDS
    assert_array_equal(model.embeddings_, VECTORS)
    assert_allclose(model.transform(["The 1984"]), [VECTORS[:2].mean(axis=0)])
    assert model.most_similar("1984", n=1)[0][0] == "no\xa0break"
    assert list(load(path, limit=2).vocabulary_) == WORDS[:2]


def test_gloves_binary_file(path):
    rows = np.random.default_rng(0).normal(size=(2, 4, 4))
    path.write_bytes(rows.tobytes())
    vocabulary = path.with_name("vocab.txt")
    vocabulary.write_text("".join(f"{word} 9\n" for word in WORDS), "utf-8")
    model = load(path, vocabulary=vocabulary)
    assert list(model.vocabulary_) == WORDS
    assert_allclose(model.embeddings_, rows[0, :, :3] + rows[1, :, :3], rtol=1e-6)
    with pytest.raises(ValueError, match="pass its vocabulary"):
        load(path)
    (one_line := path.with_name("mac.txt")).write_bytes(
        vocabulary.read_bytes().replace(b"\n", b"\r")
    )
    with pytest.raises(ValueError, match=r"Line 1 .* carriage return"):
        load(path, vocabulary=one_line)
    path.write_bytes(rows.tobytes()[:-8])
    with pytest.raises(ValueError, match=r"4 lines of .* cut off"):
        load(path, vocabulary=vocabulary)


@pytest.mark.parametrize("contents", [TEXT, binary(b"")])
def test_a_cut_at_any_byte_names_the_line(path, contents):
    starts = [contents.index(word.encode()) for word in WORDS]
    for length in range(4, len(contents.rstrip(b"\n"))):
        path.write_bytes(contents[:length])
        line = 1 + np.searchsorted(starts, length + contents[length:].startswith(b"\n"), "right")
        with pytest.raises(ValueError, match=f"Line {line} of"):
            load(path)


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (b"", "Line 1 .* no vectors"),
        (b"just some text\n", "Line 1 .* 'some' in place of a number"),
        (b"0.5 1.5\n2.5 1.0\n", "Line 1 .* no word before"),
        (b"a 1 2\rb 1 2\r", "Line 1 .* carriage return"),
        (b"a\t1\t2\nb\t1\t2\t3\n", "Line 2 .* more than 2"),
        (b"2 0\na\nb\n", "Line 1 .* 0 dimensions"),
        (b"a 1 2\n\nb 1\n", "Line 3 .* 1 numbers after its word, not 2"),
        (b"a 1 2\nb 1 2 3\n", "Line 2 .* more than 2"),
        (b"a 1 2\nb 1 2,5\n", "Line 2 .* '2,5'"),
        (b"a 1 2\nb 1 nan\n", "Line 2 .* not finite"),
        (b"a 1 2\nb 1 1e99\n", "Line 2 .* not finite"),
        (b"a 1 2\n\xe9 1 2\n", "Line 2 .* not UTF-8"),
        (b"1 2\na 1 2\nb 1 2\n", "Line 3 .* beyond the 1 words"),
        (b"99999999999999 2\na 1 2\n", "Line 3 .* cut off after 1 of"),
        (b"4 2" + binary(b"\n")[3:], "Line 3 "),
    ],
)
def test_malformed_files(path, contents, message):
    path.write_bytes(contents)
    with pytest.raises(ValueError, match=message):
        load(path)


def test_a_cut_archive_names_the_line(path):
    lines = b"".join(b"w%d %d 1\n" % (i, i) for i in range(50_000))
    (path := path.with_suffix(".gz")).write_bytes(gzip.compress(lines)[:-999])
    with pytest.raises(ValueError, match=r"Line \d{5} .* not a whole"):
        load(path)


@pytest.mark.parametrize(
    ("contents", "words"),
    [
        (b"a 0.5 -1.125\nb 0.375 0.25", ["a", "b"]),
        (b"new york\t0.5\t-1.125\napollo 11\t0.375\t0.25\n", ["new york", "apollo 11"]),
        (b"apollo 11\t0.5 -1.125\nweb 2.0\t0.375 0.25\n", ["apollo 11", "web 2.0"]),
        (b"7 0.5\t-1.125\t\n8 0.375\t0.25\t\n", ["7", "8"]),
    ],
)
def test_files_that_scripts_write(path, contents, words):
    path.write_bytes(contents)
    model = load(path)
    assert list(model.vocabulary_) == words
    assert_array_equal(model.embeddings_, [[0.5, -1.125], [0.375, 0.25]])


def test_a_files_vectors_are_whitened_on_request(path):
    path.write_bytes(TEXT)
    covariance = np.cov(load(path, whitening=1).embeddings_.T, aweights=400 / np.arange(1, 5) + 1)
    assert_allclose(covariance / covariance[0, 0], np.eye(3), atol=1e-4)


def test_odd_words(path):
    path.write_bytes(b"a 1 2\n. . . 3 4\na 5 6\n\xe5\x8c 7 8\n")
    with pytest.warns(UserWarning, match="'a' in line 3"):
        model = load(path, errors="replace")
    assert list(model.vocabulary_) == ["a", ". . .", "\N{REPLACEMENT CHARACTER}"]
    assert_array_equal(model.embeddings_, [[1, 2], [3, 4], [7, 8]])


@pytest.mark.parametrize("binary", [False, True])
def test_training_goes_on_from_a_file(path, binary):
    first = WordRankEmbedding(20, random_state=0).fit(topical(n_topics=5)[0])
    first.save_word2vec_format(path, binary=binary)
    model = load(path, random_state=1)
    assert_array_equal(model.embeddings_, first.embeddings_)
    model.fit([*topical(seed=1)[0], *["t0w1 newcomer t0w2 t0w3"] * 20])
    words = list(first.vocabulary_)
    moves = paired_cosine_distances(model.transform(words), first.embeddings_)
    assert_allclose(moves[np.char.startswith(words, "t4")], 0, atol=1e-6)
    assert 1e-3 < np.median(moves) < 0.3
    assert model.most_similar("newcomer")[0][0].startswith("t0")
