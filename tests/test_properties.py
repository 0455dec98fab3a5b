"""Changes to the input that must leave every estimator's model as it is."""

import pickle

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

from sklearn_decentral import (
    DEDICOM,
    PARAFAC2,
    CPDecomposition,
    DPSGDClassifier,
    DPSGDRegressor,
    SparseTensor,
    TuckerDecomposition,
    WordRankEmbedding,
)
from sklearn_decentral.compute import _threads

from .embedding.corpora import topical
from .tensors import all_entries

DECOMPOSITIONS = [
    CPDecomposition(),
    CPDecomposition(nonnegative=True),
    CPDecomposition(loss="poisson"),
    TuckerDecomposition(),
    TuckerDecomposition(nonnegative=True),
    PARAFAC2(),
    PARAFAC2(nonnegative=True),
    DEDICOM(),
    DEDICOM(nonnegative=True),
]
SEEDS = pytest.mark.parametrize("seed", range(3))


@pytest.fixture
def threads_for_any_size(monkeypatch):
    monkeypatch.setattr(_threads, "_OPERATIONS_A_THREAD", 1)


def layouts(X, folder):
    """The same numbers in other kinds of array."""
    np.save(folder / "X.npy", X)
    yield np.load(folder / "X.npy", mmap_mode="r")
    yield np.asfortranarray(X)
    yield np.repeat(X, 2, axis=-1)[..., ::2]
    yield X.astype(np.int16)


@SEEDS
@pytest.mark.parametrize("template", DECOMPOSITIONS, ids=repr)
@pytest.mark.usefixtures("threads_for_any_size")
def test_decompositions(template, seed, tmp_path):
    generator = np.random.default_rng(seed)
    shape = generator.integers(4, 9, size=3)
    shape[2] = shape[1] if isinstance(template, DEDICOM) else shape[2]
    X = generator.poisson(3 * generator.random(shape) ** 2).astype(float)
    settings = {"tol": 0, "max_iter": 4, "n_threads": 1, "random_state": seed}
    model = (
        clone(template).set_params(n_components=int(generator.integers(1, 4)), **settings).fit(X)
    )
    entries, loadings = all_entries(model, X.shape), model.transform(X)

    def assert_unchanged(given, scale=1, **changes):
        other = clone(model).set_params(**changes).fit(given)
        assert other.relative_error_ == pytest.approx(model.relative_error_, abs=1e-7)
        assert_allclose(all_entries(other, X.shape) / scale, entries, atol=1e-6)
        if scale == 1:
            assert_allclose(other.transform(given), loadings, atol=1e-5)

    coords = np.tile(np.nonzero(X), 2)[:, generator.permutation(2 * np.count_nonzero(X))]
    sparse = SparseTensor(coords, X[*coords] / 2, X.shape)
    for given in (sparse, sparse.to_scipy(), *layouts(X, tmp_path)):
        assert_unchanged(given)
    for given in (X, sparse):
        assert_unchanged(given, n_threads=3)
    for scale in (1e-150, 7, 1e150):
        assert_unchanged(X * scale, scale)
    assert_array_equal(pickle.loads(pickle.dumps(model)).transform(X), loadings)
    order = generator.permutation(len(X))
    assert_allclose(model.transform(X[order]), loadings[order], atol=1e-6)


@SEEDS
@pytest.mark.parametrize("kind", [DPSGDClassifier, DPSGDRegressor])
@pytest.mark.usefixtures("threads_for_any_size")
def test_linear_models(kind, seed, tmp_path):
    generator = np.random.default_rng(seed)
    X = generator.poisson(1, (300, generator.integers(2, 9))).astype(float)
    y = np.minimum(X[:, 0] + generator.integers(2, size=len(X)), 1 + seed)
    y[:60] = generator.permutation(y[:60])  # Separable classes would have no optimum to compare.
    settings = {"max_iter": 20, "tol": None, "n_threads": 1, "random_state": seed}
    model = kind(penalty=None, compression=[None, "int8", None][seed], **settings).fit(X, y)
    assert_array_equal(clone(model).set_params(n_threads=3).fit(X, y).coef_, model.coef_)
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict(X), model.predict(X))
    tolerance = 0.02 if model.compression else 1e-6  # Rounding to 8 bits can tip either way.
    for given in (scipy.sparse.csr_array(X), scipy.sparse.coo_matrix(X), *layouts(X, tmp_path)):
        assert_allclose(clone(model).fit(given, y).coef_, model.coef_, tolerance, tolerance)
    scales = 2.0 ** generator.integers(-30, 30, X.shape[1])
    assert_allclose(
        clone(model).fit(X * scales, y).coef_ * scales, model.coef_, tolerance, tolerance
    )


@SEEDS
def test_word_vectors(seed):
    documents = topical(50, seed=seed)[0]
    model = WordRankEmbedding(5, max_iter=2, n_nodes=1 + seed, n_threads=1, random_state=0)
    vectors = model.fit_transform(documents)
    shuffled = np.random.default_rng(seed).permutation(documents)
    other = clone(model).set_params(n_threads=3).fit([text.upper() for text in shuffled])
    assert_array_equal(pickle.loads(pickle.dumps(other)).transform(documents), vectors)
