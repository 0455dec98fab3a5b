import numpy as np
import pytest
import tensorly
from sklearn.datasets import load_digits
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks
from tensorly.decomposition import tucker

from sklearn_decentral import SparseTensor, TuckerDecomposition

from ...tensors import assert_same_model, random_dense, to_sparse

both_forms = pytest.mark.parametrize("form", [np.asarray, to_sparse], ids=["dense", "sparse"])


def orthonormal(shape, ranks):
    return [
        np.linalg.qr(random_dense((n, r), seed=n))[0] for n, r in zip(shape, ranks, strict=True)
    ]


def planted(shape, ranks, noise=0.0):
    X = tensorly.tucker_to_tensor((random_dense(ranks), orthonormal(shape, ranks)))
    return X + noise * X.std() * random_dense(shape, seed=5)


def fit(X, ranks=2, **settings):
    return TuckerDecomposition(ranks, **{"random_state": 0} | settings).fit(X)


def true_error(model, X):
    core, factors = model.to_tensorly()
    rebuilt = tensorly.tucker_to_tensor((core.astype(float), [f.astype(float) for f in factors]))
    return np.linalg.norm((X - rebuilt) / X.max()) / np.linalg.norm(X.astype(float) / X.max())


@parametrize_with_checks([TuckerDecomposition()])
def test_estimator_checks(estimator, check):
    check(estimator)


@both_forms
@pytest.mark.parametrize(
    ("shape", "ranks"),
    [
        ((12, 9), (3, 3)),
        ((8, 30, 7), (3, 4, 2)),
        ((5, 6, 7, 4), (2, 3, 3, 2)),
        ((3, 200, 70), (2, 66, 66)),
    ],
)
def test_agrees_with_tensorly(form, shape, ranks):
    X, start = random_dense(shape, 0.5), orthonormal(shape, ranks)
    theirs = tucker(
        X, ranks, init=(np.zeros(ranks), [f.copy() for f in start]), n_iter_max=6, tol=0
    )
    model = fit(form(X), ranks, init=start, tol=0, max_iter=6)
    error = np.linalg.norm(X - tensorly.tucker_to_tensor(theirs)) / np.linalg.norm(X)
    assert model.relative_error_ == pytest.approx(error, abs=1e-8)
    assert model.relative_error_ == pytest.approx(true_error(model, X), abs=1e-10)
    for ours, factor in zip(model.factors_, theirs.factors, strict=True):
        np.testing.assert_allclose(ours @ ours.T, factor @ factor.T, atol=1e-8)


@pytest.mark.parametrize("ranks", [(3, 4, 5), (None, 3, 4), (4, None, 3), (None, 5, None)])
def test_form_and_threads_change_nothing(ranks):
    X, settings = random_dense((70, 80, 60), 0.3), {"tol": 0, "max_iter": 3}
    expected = fit(X, ranks, n_threads=1, **settings)
    model = fit(to_sparse(X), ranks, n_threads=3, **settings)
    assert_same_model(model, expected)
    np.testing.assert_allclose(model.transform(to_sparse(X)), expected.transform(X), atol=1e-8)
    assert model.relative_error_ == pytest.approx(true_error(model, X))


@both_forms
def test_planted_ranks_and_subspaces_are_found(form):
    shape, ranks = (30, 25, 20), (6, 3, 4)
    model = fit(form(planted(shape, ranks, noise=0.01)), max_error=0.02)
    assert model.core_.shape == ranks
    for ours, factor in zip(model.factors_, orthonormal(shape, ranks), strict=True):
        np.testing.assert_allclose(ours @ ours.T, factor @ factor.T, atol=0.01)


@pytest.mark.parametrize("max_error", [0, 0.3, 0.9])
def test_max_error_is_met(max_error):
    X = random_dense((9, 20, 6))
    assert true_error(fit(X, max_error=max_error), X) <= max_error + 1e-12


@pytest.mark.parametrize(("dtype", "max_error"), [(np.float64, 1e-9), (np.float32, 3e-4)])
def test_max_error_near_rounding(dtype, max_error):
    X = (1 / (3 + np.indices((30, 30, 30)).sum(axis=0))).astype(dtype)
    model = fit(X, max_error=max_error, random_state=1)
    assert true_error(model, X) <= max_error
    assert max(model.core_.shape) < 16


@pytest.mark.parametrize("ranks", [(3, 4, 2), (None, 4, 2)])
def test_transform_is_a_projection(ranks):
    X = planted((20, 8, 7), (4, 4, 3), noise=0.1)
    model = fit(X, ranks, tol=0, max_iter=100)
    loadings = model.transform(X)
    assert loadings.shape == (20, ranks[0] or 8) == (20, len(model.get_feature_names_out()))
    rebuilt = tensorly.tucker_to_tensor(model.to_tensorly())
    np.testing.assert_allclose(model.inverse_transform(loadings), rebuilt, atol=1e-8)
    assert model.score(X) == pytest.approx(1 - model.relative_error_**2)


@both_forms
@pytest.mark.parametrize(
    ("X", "ranks"),
    [
        (np.ones((4, 5, 6)), 2),
        (np.ones((4, 5, 6), np.float32), 3),
        (random_dense((9, 8, 7)).astype(np.float32), (None, 3, 3)),
        (np.pad(random_dense((3, 4, 5)), 2), 4),
        (random_dense((2, 3, 40)), 9),
        (random_dense((6, 5)), (4, 2)),
        (random_dense((4, 5, 6)) * 1e150, 2),
        (random_dense((4, 5, 6)) * 1e-150, 2),
    ],
)
def test_degenerate_data_gives_a_true_error(form, X, ranks):
    model = fit(form(X), ranks)
    assert model.core_.dtype == model.transform(form(X)).dtype == X.dtype
    assert model.relative_error_ == pytest.approx(true_error(model, X), abs=1e-7)
    assert model.score(form(X)) == pytest.approx(1 - model.relative_error_**2, abs=1e-4)
    for factor in model.to_tensorly().factors:
        np.testing.assert_allclose(factor.T @ factor, np.eye(factor.shape[1]), atol=1e-5)


@both_forms
def test_zeros_and_nan(form):
    assert fit(form(np.zeros((3, 4, 5)))).relative_error_ == 0
    with pytest.raises(ValueError, match="NaN"):
        fit(form(np.full((3, 4, 5), np.nan)))


def test_huge_sparse_tensors():
    X = SparseTensor(np.tile([7, 9_999], (5, 1)), [4, 3], (10_000,) * 5)
    assert fit(X).relative_error_ < 1e-7
    with pytest.raises(MemoryError, match="GiB"):
        fit(X, 100)


def test_labels_and_warm_start():
    X, names = planted((9, 4, 5), (2, 2, 2), noise=0.1), np.array(list("abcd"))
    model = fit(to_sparse(X, labels=[None, names, None]))
    flipped, error = to_sparse(X[:, ::-1], labels=[None, names[::-1], None]), model.relative_error_
    np.testing.assert_allclose(model.transform(flipped), model.transform(X))
    top = model.top_labels(1, 2)
    model.set_params(warm_start=True).fit(flipped)
    assert (model.n_iter_, model.top_labels(1, 2)) == (2, top)
    assert model.relative_error_ == pytest.approx(error, abs=1e-6)


def test_grid_search_over_a_pipeline():
    pipeline = make_pipeline(TuckerDecomposition(sample_shape=(8, 8)), LinearDiscriminantAnalysis())
    search = GridSearchCV(pipeline, {"tuckerdecomposition__n_components": [2, (None, 5, 5)]}, cv=2)
    assert search.fit(*load_digits(return_X_y=True)).best_score_ > 0.85


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("n_components", (2, 2)),
        ("n_components", 0),
        ("max_error", -1),
        ("init", "svd"),
        ("init", [1]),
    ],
)
def test_bad_parameters_are_named(name, value):
    with pytest.raises((ValueError, TypeError), match=name):
        TuckerDecomposition(**{name: value}).fit(np.ones((3, 3, 3)))
