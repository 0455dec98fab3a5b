"""The estimator as users meet it."""

import gzip
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import pearsonr, spearmanr
from sklearn.metrics.pairwise import cosine_similarity
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

from sklearn_decentral import DPSGDClassifier, Shard, WordRankEmbedding

from ...callbacks import AtSweep
from ...test_examples import run_example
from ..corpora import topical

DOCUMENTS, TOPICS = topical()


@pytest.fixture(scope="module")
def news():
    sentences = [
        "The police said he saw the fire",
        "She took water to the fire",
        "They went to his",
    ]
    documents = [*DOCUMENTS[:30], *sentences * 100]
    return WordRankEmbedding(20, min_count=2, max_iter=4, random_state=0).fit(documents)


@pytest.mark.parametrize("n_nodes", [1, 3, 8])
@pytest.mark.parametrize("n_topics", [2, 20])
def test_small_vocabularies_part_by_topic(n_nodes, n_topics):
    model = WordRankEmbedding(n_nodes=n_nodes, random_state=0)
    model.fit(topical(30 * n_topics, n_topics)[0])
    words = [word for word in model.vocabulary_ if "w" in word]
    cosines = cosine_similarity(model.embeddings_[[model.vocabulary_[w] for w in words]])
    topics = np.array([word.partition("w")[0] for word in words])
    same = topics[:, None] == topics
    assert cosines[same].mean() > cosines[~same].mean() + 0.4
    assert cosines[~same].mean() < 0.3


@pytest.mark.parametrize(
    "documents",
    [["a"], ["a", "b", "c"], ["a b"], ["a a a a b"], ["the cat sat on the mat", "alone", "aside"]],
)
@pytest.mark.parametrize("xi", ["sampled", "exact"])
def test_tiny_corpora_give_finite_distinct_vectors(documents, xi):
    vectors = WordRankEmbedding(min_count=1, xi=xi, random_state=0).fit(documents).embeddings_
    assert np.linalg.norm(vectors, axis=1).min() > 1e-3
    assert np.triu(cosine_similarity(vectors), 1).max() < 0.99


@pytest.mark.parametrize("xi", ["sampled", "exact"])
def test_the_seed_and_the_nodes_fix_the_result(xi):
    def vectors(**settings):
        settings = {"n_nodes": 3, "random_state": 0, "n_threads": 1} | settings
        return WordRankEmbedding(17, max_iter=3, xi=xi, **settings).fit(DOCUMENTS).embeddings_

    assert_array_equal(vectors(), vectors(n_threads=2))
    assert_array_equal(vectors(), vectors(n_threads=5))
    assert not np.allclose(vectors(), vectors(random_state=1))


def test_fitted_attributes(news):
    assert list(news.vocabulary_.items())[:2] == [("the", 0), ("fire", 1)]
    assert news.embeddings_.dtype == np.float32
    assert_array_equal(news.embeddings_, news.word_vectors_ + news.context_vectors_)
    small = WordRankEmbedding(4, max_vocabulary=9, n_nodes=99, max_iter=2).fit(DOCUMENTS)
    assert (small.embeddings_.shape, small.n_nodes_, small.n_iter_) == ((9, 4), 2, 2)
    assert small.get_feature_names_out()[3] == "wordrankembedding3"


def test_transform_averages_the_known_words(news):
    rows = [news.vocabulary_[word] for word in ("the", "fire", "the")]
    expected = [news.embeddings_[rows].mean(axis=0), np.zeros(20), np.zeros(20)]
    for X in (["The xyzzy\nfire, the", "xyzzy", ""], [["the", "fire", "the"], ["The"], []]):
        assert_allclose(pickle.loads(pickle.dumps(news)).transform(iter(X)), expected, atol=1e-7)
    assert news.transform([]).shape == news.transform(Shard([])).data.shape == (0, 20)


def test_fit_transform_reads_a_generator_once():
    model = WordRankEmbedding(4, max_iter=2, random_state=0)
    expected = model.fit(DOCUMENTS).transform(DOCUMENTS)
    assert_array_equal(model.fit_transform(text for text in DOCUMENTS), expected)
    assert_array_equal(model.fit_transform(Shard(iter(DOCUMENTS))).data, expected)
    assert_array_equal(
        model.set_output(transform="pandas").fit_transform(iter(DOCUMENTS)), expected
    )


def test_a_search_over_a_pipeline():
    pipeline = make_pipeline(WordRankEmbedding(8, random_state=0), DPSGDClassifier(random_state=0))
    search = GridSearchCV(pipeline, {"wordrankembedding__window": [2, 5]}, cv=2)
    assert search.fit(DOCUMENTS, TOPICS).best_score_ > 0.95


def test_the_example():
    assert "accuracy" in (output := run_example("classify_texts.py"))
    assert float(output.split("accuracy")[1].split("%")[0]) > 90


def test_warm_start_keeps_what_known_words_learned():
    model = WordRankEmbedding(8, warm_start=True, random_state=0).fit(DOCUMENTS)
    old = dict(zip(model.vocabulary_, model.embeddings_, strict=True))
    model.set_params(max_iter=1, random_state=1).fit([*DOCUMENTS, *["new words"] * 500])
    new = model.embeddings_[[model.vocabulary_[word] for word in old]]
    assert np.diag(cosine_similarity(new, list(old.values()))).mean() > 0.9
    with pytest.raises(ValueError, match="n_components=8"):
        model.set_params(n_components=9).fit(DOCUMENTS)


def test_a_callback_stops_the_fit():
    assert WordRankEmbedding(4).set_callbacks(AtSweep(2, lambda: True)).fit(DOCUMENTS).n_iter_ == 2


@pytest.mark.parametrize(
    "setting",
    [
        {"window": 0},
        {"loss": "log"},
        {"rank_transform": 1},
        {"rank_offset": 0},
        {"xi": None},
        {"subwords": "yes"},
        {"weighting": 1},
        {"whitening": 2},
        {"n_nodes": "all"},
        {"tokenizer": "split"},
        {"step_size": 1e6},
        {"step_size": 1e300},
    ],
)
def test_bad_parameters_are_named(setting):
    with pytest.raises((ValueError, TypeError), match=next(iter(setting))):
        WordRankEmbedding(**setting).fit(DOCUMENTS)


def cosines_with(model, *words):
    rows = [model.vocabulary_[word] for word in words]
    return cosine_similarity(model.embeddings_[rows], model.embeddings_)


def test_queries_follow_their_definitions(news):
    words, (a, b, c) = list(news.vocabulary_), cosines_with(news, "he", "his", "they")
    asked = [news.vocabulary_[word] for word in ("he", "his", "they")]
    length = np.sqrt((b + c - a)[asked] @ [-1, 1, 1])
    for method, scores in [
        ("3cosadd", (b + c - a) / length),
        ("3cosmul", (1 + b) / 2 * (1 + c) / 2 / ((1 + a) / 2 + 1e-6)),
    ]:
        best = [row for row in np.argsort(-scores) if row not in asked][:10]
        found, found_scores = zip(
            *news.analogy("he", "his", "they", n=10, method=method), strict=True
        )
        assert list(found) == [words[row] for row in best]
        assert_allclose(found_scores, scores[best], rtol=1e-4)
    assert news.most_similar("Fire")[0][0] == words[np.argsort(cosines_with(news, "fire")[0])[-2]]
    assert len(news.most_similar("fire", n=10**6)) == len(words) - 1
    with pytest.raises(KeyError, match="xyzzy"):
        news.most_similar("xyzzy")


def test_scores_follow_their_definitions(news, tmp_path):
    others, path = list(news.vocabulary_)[2:21], tmp_path / "entries"
    ratings, cosines = np.random.default_rng(0).random(20), cosines_with(news, "fire")[0, 2:21]
    pairs = zip([*others, "xyzzy"], ratings, strict=True)
    path.write_text("".join(f"fire\t{word}\t{rating}\n" for word, rating in pairs))
    expected = [test(cosines, ratings[:19]).statistic for test in (spearmanr, pearsonr)]
    assert news.score_similarities(path) == pytest.approx([*expected, 0.95], abs=1e-5)

    (right, _), (wrong, _) = news.analogy("he", "his", "they", n=2)
    asked = "he his they"
    path.write_text(f": a\n{asked} {right}\n{asked} {wrong}\n: b\n{asked} {right}\n{asked} xyzzy\n")
    assert news.score_analogies(path) == (2 / 3, {"a": 0.5, "b": 1}, 0.75)


def test_rating_files_as_people_save_them(news, tmp_path):
    rows = [("fire", "water", "3.5"), ("he", "she", "9"), ("Police", "the", "1"), ("x y", "a", "2")]
    path, scores = tmp_path / "ratings", []
    for header, line in [
        ("", "{}\t{}\t{}"),
        ("\ufeffWord 1,Word 2,Human (mean)\r\n", '"{}","{}",{}\r'),
        ("# Comment\n\na;b;rating\n", "{};{};{}"),
        ("word1\tword2\tPOS\tSimLex999\tconc\n", "{}\t{}\tN\t{}\t1"),
    ]:
        path.write_text(header + "\n".join(line.format(*row) for row in rows), "utf-8", newline="")
        scores.append(news.score_similarities(path))
    assert scores == [scores[0]] * 4
    assert scores[0].coverage == 0.75
    path.write_text("he she 1\nhe she\n")
    for score in (news.score_similarities, news.score_analogies):
        with pytest.raises(ValueError, match="Line"):
            score(path)


@pytest.mark.parametrize(("name", "opener"), [("vectors", open), ("vectors.gz", gzip.open)])
@pytest.mark.parametrize("binary", [False, True])
def test_the_export_has_word2vecs_format(tmp_path, name, opener, binary):
    tokens = ["new york", "new_york", "new\nyork", "", "北京", " "]
    model = WordRankEmbedding(3, min_count=1, max_iter=1).fit([tokens])
    model.save_word2vec_format(tmp_path / name, binary=binary)
    spellings = ["_", "__", "new_york_", "new_york__", "new_york", "北京"]
    with opener(tmp_path / name, "rb") as file:
        assert file.readline() == b"6 3\n"
        for word, vector in zip(map(str.encode, spellings), model.embeddings_, strict=True):
            assert file.read(len(word) + 1) == word + b" "
            if binary:
                assert file.read(13) == vector.astype("<f4").tobytes() + b"\n"
            else:
                assert_array_equal(np.array(file.readline().split(), np.float32), vector)
        assert file.read() == b""
    assert [path.name for path in tmp_path.iterdir()] == [name]


@pytest.mark.parametrize("integer", [np.int8, np.uint8, np.uint64])
def test_numpy_integers_act_as_pythons(integer, tmp_path):
    settings = {"n_components": 127, "window": 127, "min_count": 1, "max_vocabulary": 127}
    settings |= {"rank_scale": 100, "rank_offset": 99, "step_size": 1, "max_iter": 2}
    settings |= {"n_nodes": 3, "random_state": 127, "n_threads": 2, "verbose": 0}
    documents = topical(100, n_topics=30)[0]
    expected = WordRankEmbedding(**settings).fit(documents)
    model = WordRankEmbedding(**{name: integer(n) for name, n in settings.items()}).fit(documents)
    assert_array_equal(model.embeddings_, expected.embeddings_)
    assert model.objective(documents) == expected.objective(documents)
    model.set_params(max_vocabulary=None).fit(documents)
    assert model.most_similar("the0", n=integer(5)) == model.most_similar("the0", n=5)
    (path := tmp_path / "questions").write_text(" ".join(list(model.vocabulary_)[:4]))
    assert model.score_analogies(path, max_vocabulary=integer(127)).coverage == 1


def test_weights_of_words_are_not_ignored(news):
    with pytest.raises(TypeError, match="weighted"):
        news.most_similar({"fire": 2.0})
