"""Counts, ranks, gradients and draws against the paper's definitions."""

from itertools import product

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import approx_fprime

from sklearn_decentral import WordRankEmbedding
from sklearn_decentral.distributed import Communicator, Nodes
from sklearn_decentral.embedding.text import _corpus, _counting
from sklearn_decentral.embedding.text._documents import read_tokens
from sklearn_decentral.embedding.text._pairs import Pairs, weigh
from sklearn_decentral.embedding.wordrank._draws import draw_pairs, draw_rivals
from sklearn_decentral.embedding.wordrank._kernels import Rivals, Step, train_block
from sklearn_decentral.embedding.wordrank._objective import exact_ranks, slope

from ...callbacks import AtSweep
from .. import corpora
from ..corpora import LOSSES, RHOS, cooccurrences, rank_bounds, topical, weights

EVERY_OBJECTIVE = pytest.mark.parametrize(("loss", "rho"), list(product(LOSSES, RHOS)))


def make_objective(loss, rho, alpha=100.0, beta=99.0):
    model = WordRankEmbedding(loss=loss, rank_transform=rho, rank_scale=alpha, rank_offset=beta)
    return model._objective(1)


@pytest.mark.parametrize("seed", range(12))
def test_counts_in_any_blocks_and_chunks(monkeypatch, seed):
    generator = np.random.default_rng(seed)
    monkeypatch.setattr(_corpus, "_BLOCK", int(generator.choice([1, 7, 50, 10**6])))
    monkeypatch.setattr(_counting, "_SMALLEST_CHUNK", int(generator.choice([1, 10**6])))
    window, n_nodes = int(generator.choice([1, 3, 15, 40])), 1 + seed % 3
    lengths = generator.choice([0, 1, 2, 30, 400], 8)
    documents = [[f"w{n % 150}" for n in generator.zipf(1.3, length)] for length in [9, *lengths]]
    words, X = cooccurrences(documents, window, min_count=2)
    with _corpus.Corpus() as corpus:
        corpus.extend(read_tokens(documents, None, 1))
        vocabulary = _corpus.choose_vocabulary(corpus.count_words(Communicator()), 2, None)
        blocks, nodes = corpus.replay(vocabulary), Nodes(Communicator(), [n_nodes])
        counts = _counting.count_pairs(blocks, len(words), window, nodes, Communicator(), 2)
    assert list(vocabulary) == words
    assert_allclose(counts.sums()[0], X.sum(axis=1), rtol=2e-6)
    for node, own in enumerate(weigh(counts, False, nodes, 2)):
        expected = scipy.sparse.csr_array(weights(X)[node::n_nodes])
        assert_array_equal(own.bounds, expected.indptr)
        assert_array_equal(own.contexts, expected.indices)
        assert_allclose(own.values, expected.data, rtol=2e-6)


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("spread", [0, 0.1, 2])
def test_exact_ranks(loss, spread):
    generator = np.random.default_rng(0)
    u, v = generator.normal(0, spread, (2, 37, 5)).astype(np.float32)
    wanted = scipy.sparse.random_array((37, 37), density=0.1, format="csr", rng=generator)
    ranks = exact_ranks(make_objective(loss, "log"), u, v, wanted.indptr, wanted.indices)
    expected = rank_bounds(u.astype(float) @ v.T, loss)[wanted.nonzero()]
    assert_allclose(ranks, expected, rtol=1e-5, atol=1e-5)


@EVERY_OBJECTIVE
@pytest.mark.parametrize("exact_xi", [False, True])
def test_a_step_follows_the_gradient(loss, rho, exact_xi):
    """One word, with all contexts for its rivals, and energies so large that steps are plain."""
    generator, n, d = np.random.default_rng(1), 16, 5
    words, contexts = np.zeros((1, 16), np.float32), np.zeros((n, 16), np.float32)
    words[:, : d + 1], contexts[:, : d + 1] = np.split(generator.normal(size=(n + 1, d + 1)), [1])
    words[:, -1] = contexts[:, -1] = 1e12
    drawn = np.uint32([0, 3, 4, 9, 15])
    objective = make_objective(loss, rho, 3.0, 2.0)

    def split(flat):
        return flat[None, : d + 1], flat[d + 1 :].reshape(n, d + 1)

    def value(flat):
        u, v = split(flat)
        return corpora.objective(np.isin(np.arange(n), drawn), u @ v.T, loss, rho, 3, 2)

    before = np.vstack([words, contexts])[:, : d + 1].astype(float).ravel()
    expected = approx_fprime(before, value, 1e-7)
    expected[d] = 0  # The word's bias coordinate is fixed.
    ranks = rank_bounds(split(before)[0] @ split(before)[1].T, loss)[0, drawn]

    # Each context is a rival many times, once with each of the loss's margins.
    repeats = 2000
    margins = np.repeat(objective.margins(repeats), n)
    rivals = Rivals(
        np.tile(np.arange(n, dtype=np.uint32), repeats)[None],
        np.full(n, 1 / repeats, np.float32),
        np.append(margins, np.float32(0)),
    )
    gain = approx_fprime([5.0], lambda R: RHOS[rho]((R[0] + 2) / 3))[0] / slope.py_func(
        objective, 5
    )
    step = Step(1e6, gain, 0.0, d, 1, 1 << 16, 32)
    groups, given = np.array([[0, 0, 0, len(drawn)]]), ranks if exact_xi else np.empty(0)
    train_block(words, contexts, groups, drawn, given, rivals, objective, step)
    moved = before - np.vstack([words, contexts])[:, : d + 1].ravel()
    assert_allclose(moved, expected, atol=5e-3 * np.abs(expected).max())


def test_pairs_are_drawn_in_proportion_to_their_weight():
    generator = np.random.default_rng(0)
    r = scipy.sparse.random_array((9, 200), density=0.6, format="csr", rng=generator).power(3)
    pairs = Pairs(r.indptr.astype(int), r.indices.astype(np.uint32), r.data.astype(np.float32))
    rows, blocks = np.divmod(np.arange(200), 3)
    counts = np.zeros((50, 9, 200))
    for count, offset in zip(counts, (np.arange(50) + 0.5) / 50, strict=True):
        draws = draw_pairs(pairs, 20.0, blocks, rows.astype(np.uint32), 3, 64, np.full(9, offset))
        for word, block, start, stop in draws.groups:
            assert 0 < stop - start <= 64
            np.add.at(count[word], 3 * draws.rows[start:stop] + block, 1)
    assert np.abs(counts - 20 * r.toarray()).max() < 1.001
    assert_allclose(counts.mean(axis=0), 20 * r.toarray(), atol=0.021)


def test_rivals_are_drawn_in_proportion_to_their_share():
    generator = np.random.default_rng(0)
    shares = generator.dirichlet(np.ones(50))
    rivals = draw_rivals(shares, 100, 16, generator)
    assert np.abs(np.bincount(rivals.ravel(), minlength=50) - 1600 * shares).max() < 1
    assert (np.diff(rivals.astype(int)) >= 0).all()


@EVERY_OBJECTIVE
@pytest.mark.parametrize("xi", ["sampled", "exact"])
def test_the_exact_objective_falls(loss, rho, xi):
    documents, _ = topical(100)
    r = weights(cooccurrences([document.split() for document in documents], 15, 5)[1])
    values = []

    class Measure(AtSweep):
        def on_fit_task_end(self, estimator, context, *, fitted_estimator):
            model = fitted_estimator
            scores = model.word_vectors_ @ model.context_vectors_.T + model.context_bias_
            values.append(corpora.objective(r, scores.astype(float), loss, rho) / r.sum())

    model = WordRankEmbedding(10, loss=loss, rank_transform=rho, xi=xi, n_nodes=2, random_state=0)
    model.set_callbacks(Measure(0, None)).fit(documents)
    assert values[0] > values[8] > values[-1]
    assert model.objective(documents) == pytest.approx(values[-1], rel=1e-5)
