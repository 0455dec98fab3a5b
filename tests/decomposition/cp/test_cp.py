"""The mathematics of CP, against independent references."""

import numpy as np
import pandas as pd
import pytest
import tensorly
from sklearn.exceptions import ConvergenceWarning
from tensorly.decomposition import parafac

from sklearn_decentral import CPDecomposition, SparseTensor
from sklearn_decentral.compute._linalg import invert_gram

from ...tensors import (
    assert_same_model,
    planted,
    random_dense,
    random_factors,
    rebuild,
    to_sparse,
    true_error,
)

both_forms = pytest.mark.parametrize("form", [np.asarray, to_sparse], ids=["dense", "sparse"])


@both_forms
@pytest.mark.parametrize("shape", [(12, 9), (8, 11, 7), (5, 6, 7, 4), (4, 3, 5, 4, 3)])
def test_plain_als_agrees_with_tensorly(form, shape):
    X, start = random_dense(shape, 0.5), random_factors(shape, 3)
    theirs = parafac(X, 3, n_iter_max=15, init=(None, [f.copy() for f in start]), tol=0)
    model = CPDecomposition(3, init=start, tol=0, max_iter=15, extrapolate=False).fit(form(X))
    assert model.n_iter_ == 15
    np.testing.assert_allclose(rebuild(model), tensorly.cp_to_tensor(theirs), atol=1e-8, rtol=0)
    assert model.relative_error_ == pytest.approx(true_error(model, X), abs=1e-12)


@both_forms
def test_order_two_reaches_the_truncated_svd(form):
    X = random_dense((40, 30), 0.5)
    singular = np.linalg.svd(X, compute_uv=False)
    best = np.linalg.norm(singular[4:]) / np.linalg.norm(singular)
    model = CPDecomposition(4, tol=1e-6, random_state=0).fit(form(X))
    assert model.relative_error_ == pytest.approx(best, abs=1e-6)
    model.set_params(tol=0, max_iter=300).fit(form(X))
    assert model.relative_error_ == pytest.approx(best, abs=1e-10)


@pytest.mark.parametrize("seed", range(5))
def test_form_and_threads_change_nothing(seed):
    shape = np.random.default_rng(seed).integers(3, 70, size=3) if seed else (90, 80, 100)
    X = random_dense(tuple(shape), 0.3, seed)
    settings = {"n_components": 4, "tol": 0, "max_iter": 20, "n_init": 2, "random_state": seed}
    expected = CPDecomposition(**settings, n_threads=1).fit(X)
    assert_same_model(CPDecomposition(**settings, n_threads=3).fit(to_sparse(X)), expected)
    assert_same_model(CPDecomposition(**settings, n_threads=3).fit(X), expected)


def test_canonical_form():
    model = CPDecomposition(4, random_state=0).fit(planted((9, 8, 7), 4, noise=0.1))
    assert (np.diff(model.weights_) < 0).all()
    for factor in model.factors_:
        np.testing.assert_allclose(np.linalg.norm(factor, axis=0), 1)
    for factor in model.factors_[1:]:
        np.testing.assert_array_equal(factor.max(axis=0), np.abs(factor).max(axis=0))


def test_extrapolation_never_raises_the_error_and_saves_sweeps():
    X = tensorly.cp_to_tensor((None, [f + 1.5 for f in random_factors((20, 15, 10), 4)]))
    X += 0.05 * random_dense(X.shape)
    model = CPDecomposition(4, tol=0, init="random", random_state=0)
    errors = [model.set_params(max_iter=n).fit(X).relative_error_ for n in range(1, 50)]
    assert (np.diff(errors) < 1e-12).all()
    model.set_params(tol=1e-8, max_iter=5000)
    fast = model.fit(X).n_iter_
    assert 2 * fast < model.set_params(extrapolate=False).fit(X).n_iter_


def test_default_start_beats_random():
    X = tensorly.cp_to_tensor((0.7 ** np.arange(10), random_factors((25, 25, 25), 10)))

    def median_error(init):
        models = [CPDecomposition(10, init=init, tol=1e-5, random_state=s) for s in range(7)]
        return np.median([model.fit(X).relative_error_ for model in models])

    assert median_error("orthogonal") < median_error("random") / 2


@pytest.mark.parametrize("seed", range(5))
def test_default_start_keeps_weak_and_nearly_parallel_components(seed):
    X = tensorly.cp_to_tensor((np.logspace(0, -1, 8), random_factors((30, 30, 30), 8, seed)))
    assert CPDecomposition(8, random_state=seed).fit(X).relative_error_ < 1e-4
    left, right = (np.random.default_rng(n).random((n, 5), np.float32) for n in (300, 200))
    assert CPDecomposition(5, random_state=seed).fit(left @ right.T).relative_error_ < 1e-3


@pytest.mark.parametrize("size", [5, 80])
@pytest.mark.parametrize("n_rows", [3, 200])
def test_gram_matrices_are_inverted_as_far_as_they_can_be(size, n_rows):
    columns = random_dense((n_rows, size)) * np.geomspace(1e-3, 1e3, size)
    inverse = invert_gram(columns.T @ columns, columns.dtype)
    np.testing.assert_allclose(
        columns @ inverse @ columns.T, columns @ np.linalg.pinv(columns), atol=1e-8
    )


def test_more_starts_are_never_worse():
    X, model = random_dense((10, 9, 8)), CPDecomposition(3, tol=0, max_iter=5, random_state=0)
    errors = [model.set_params(n_init=n).fit(X).relative_error_ for n in range(1, 8)]
    assert errors == sorted(errors, reverse=True)
    assert errors[-1] < errors[0]


def test_warm_start_continues():
    X = random_dense((10, 9, 8))
    settings = {"n_components": 3, "tol": 0, "extrapolate": False, "random_state": 0}
    model = CPDecomposition(**settings, max_iter=4, warm_start=True).fit(X).fit(X)
    expected = CPDecomposition(**settings, max_iter=8).fit(X)
    np.testing.assert_allclose(rebuild(model), rebuild(expected), atol=1e-10)
    assert model.fit(X[:5]).factors_[0].shape == (5, 3)
    with pytest.raises(ValueError, match="warm_start"):
        model.fit(X[:, :5])


def test_max_iter_before_tol_warns():
    with pytest.warns(ConvergenceWarning, match="max_iter=2"):
        CPDecomposition(3, max_iter=2).fit(random_dense((10, 9, 8)))


@both_forms
def test_transform_is_least_squares_and_changes_nothing(form):
    X = planted((14, 8, 7), 3, noise=0.2)
    model = CPDecomposition(3, random_state=0).fit(form(X[:10]))
    before, new = rebuild(model), X[10:]
    design = tensorly.tenalg.khatri_rao(model.factors_[1:])
    expected = np.linalg.lstsq(design, new.reshape(4, -1).T)[0].T
    np.testing.assert_allclose(model.transform(form(new)), expected, atol=1e-10)
    np.testing.assert_allclose(model.components_, design.T)
    rebuilt = model.inverse_transform(expected)
    np.testing.assert_allclose(rebuilt, (expected @ design.T).reshape(new.shape))
    assert model.score(form(new)) == pytest.approx(
        1 - ((new - rebuilt) ** 2).sum() / (new**2).sum()
    )
    np.testing.assert_array_equal(rebuild(model), before)
    np.testing.assert_allclose(tensorly.cp_to_tensor(model.to_tensorly()), before)


@pytest.mark.parametrize("seed", range(3))
def test_reference_values_with_defaults(data_folder, seed):
    folder, model = data_folder / "tensors", CPDecomposition(3, random_state=seed)
    (amino_acids, *_) = np.load(folder / "amino_acids.npz").values()
    assert 1 - model.fit(amino_acids).relative_error_ ** 2 >= 0.99937
    model.set_params(n_components=10)
    emails = pd.read_csv(folder / "enron_emails.csv.gz")
    X = SparseTensor.from_dataframe(emails, ["month", "sender", "recipient"])
    X.values = np.log1p(X.values)
    assert model.fit(X).relative_error_ <= 0.816
    triples = pd.read_csv(folder / "umls_triples.csv.gz")
    assert model.fit(SparseTensor.from_dataframe(triples, list(triples))).relative_error_ <= 0.679
