"""Awkward and bad input."""

import numpy as np
import pytest
import pyttb
import scipy.sparse
import sparse

from sklearn_decentral import CPDecomposition, SparseTensor

from ...tensors import (
    assert_same_model,
    planted,
    random_dense,
    random_factors,
    to_sparse,
    true_error,
)

both_forms = pytest.mark.parametrize("form", [np.asarray, to_sparse], ids=["dense", "sparse"])
BINARY = (random_dense((8, 7, 6)) > 0.5).astype(float)


def fit(X, n_components=2, **settings):
    settings = {"tol": 0, "max_iter": 10, "random_state": 0} | settings
    return CPDecomposition(n_components, **settings).fit(X)


@pytest.mark.parametrize(
    "convert",
    [
        lambda X: X.astype(np.uint8),
        lambda X: X.astype(bool),
        lambda X: X.astype(np.float16),
        lambda X: X.astype(">f8"),
        lambda X: X.tolist(),
        np.asfortranarray,
        lambda X: np.repeat(X, 2, axis=1)[:, ::2],
        np.ma.masked_invalid,
        scipy.sparse.coo_array,
        sparse.COO.from_numpy,
        sparse.GCXS.from_numpy,
        pyttb.tensor,
        lambda X: pyttb.tensor(X).to_sptensor(),
    ],
)
def test_every_container_gives_the_same_model(convert):
    assert_same_model(fit(convert(BINARY)), fit(BINARY))


def test_read_only_memory_map(tmp_path):
    np.save(tmp_path / "x.npy", BINARY * 1e200)
    assert_same_model(fit(np.load(tmp_path / "x.npy", mmap_mode="r")), fit(BINARY * 1e200))


def test_repeated_coordinates_in_scipy_input_add_up():
    coords = np.tile(np.nonzero(BINARY), 2)
    X = scipy.sparse.coo_array((np.full(coords.shape[1], 0.5), tuple(coords)), BINARY.shape)
    assert_same_model(fit(X), fit(BINARY))
    assert X.nnz == coords.shape[1]


def test_init_is_never_changed_and_takes_other_libraries_models():
    start = random_factors(BINARY.shape, 2)
    expected = fit(BINARY, init=start)
    for factor, original in zip(start, random_factors(BINARY.shape, 2), strict=True):
        np.testing.assert_array_equal(factor, original)
    assert_same_model(fit(BINARY, init=pyttb.ktensor(start)), expected)
    assert_same_model(fit(BINARY, init=expected.to_tensorly()), fit(BINARY, init=expected.factors_))


@both_forms
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize(
    ("X", "rank"),
    [
        (np.ones((4, 5, 6)), 2),
        (np.ones((4, 5)), 3),
        (np.pad(random_dense((3, 4, 5)), 2), 2),
        (random_dense((2, 3, 4)), 9),
        (random_dense((1, 1, 1)), 3),
        (random_dense((6, 3)), 5),
        (planted((9, 8, 7), 2), 2),
        (planted((9, 8, 7), 2), 5),
    ],
)
def test_degenerate_data_gives_a_true_error(form, dtype, X, rank):
    X = X.astype(dtype)
    model = fit(form(X), rank, max_iter=50)
    assert (
        model.weights_.dtype == model.factors_[0].dtype == model.transform(form(X)).dtype == dtype
    )
    # Sparse data's zeros are never visited, which costs the error half its digits near 0.
    tolerance = 1e-12 if form is np.asarray else 1e-7
    assert model.relative_error_ == pytest.approx(true_error(model, X.astype(float)), abs=tolerance)
    assert model.relative_error_ < (0.8 if X.shape == (7, 8, 9) else 0.01)


@both_forms
def test_all_zeros(form):
    X = form(np.zeros((3, 4, 5)))
    model = CPDecomposition().fit(X)
    assert (model.relative_error_, model.score(X)) == (0, 1)
    assert not model.weights_.any()
    assert not model.transform(np.ones((1, 4, 5))).any()
    assert all(np.isfinite(factor).all() for factor in model.factors_)


@both_forms
@pytest.mark.parametrize(
    "scale", [1e150, 1e-150, 1e300, 1e-300, np.float32(1e30), np.float32(1e-30)]
)
def test_scale_changes_only_the_weights(form, scale):
    X = planted((8, 7, 6), 2, noise=0.1).astype(type(scale))
    model, expected = fit(form(X * scale)), fit(X)
    tolerance = 1e-3 if X.dtype == np.float32 else 1e-8
    np.testing.assert_allclose(model.weights_ / scale, expected.weights_, rtol=tolerance)
    assert model.relative_error_ == pytest.approx(expected.relative_error_, rel=tolerance)
    assert model.score(form(X * scale)) == pytest.approx(expected.score(X), rel=tolerance)
    loadings = model.transform(form(X * scale)) / scale
    np.testing.assert_allclose(loadings, expected.transform(X), atol=10 * tolerance)


def test_more_cells_than_an_integer_holds():
    shape = (10_000,) * 5
    X = SparseTensor(np.tile([7, 9_999], (5, 1)), [4, 3], shape)
    model = fit(X)
    np.testing.assert_allclose(model.weights_, [4, 3])
    assert model.score(X) == pytest.approx(1)
    assert "CPDecomposition" in model._repr_html_()
    for densify in (lambda: model.components_, lambda: model.inverse_transform([[1, 1]])):
        with pytest.raises(MemoryError, match="GiB"):
            densify()


def test_default_start_on_two_long_dense_modes():
    assert fit(planted((512, 3, 3, 512), 2)).relative_error_ < 1e-3


def test_a_model_too_large_for_memory_is_refused():
    with pytest.raises(MemoryError, match=r"1000000000001.* [\d,.]+ GiB"):
        fit(SparseTensor([[0], [10**12], [1]], [1.0]))


@both_forms
@pytest.mark.parametrize(("value", "message"), [(np.inf, "infinity"), (-np.inf, "infinity")])
def test_values_that_are_not_finite(form, value, message):
    X, model = BINARY.copy(), fit(BINARY)
    X[1, 2, 3] = value
    for method in (model.fit, model.transform, model.score):
        with pytest.raises(ValueError, match=message):
            method(form(X))
    assert_same_model(model, fit(BINARY))


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (np.ma.masked_all((3, 4)), "Every cell"),
        (BINARY[:0], "0 sample"),
        (to_sparse(BINARY[:, :0]), "0 feature"),
        (np.ones(5), "2D"),
        (scipy.sparse.coo_array(np.ones(5)), "2 modes"),
        (sparse.COO.from_numpy(BINARY, fill_value=1), "fill_value"),
    ],
)
def test_bad_data(X, message):
    with pytest.raises(ValueError, match=message):
        fit(X)


@pytest.mark.parametrize("X", [BINARY[:, :3], BINARY[..., None], to_sparse(BINARY[:, 0])])
def test_new_data_of_another_shape(X):
    with pytest.raises(ValueError, match=r"samples of shape \(7, 6\)"):
        fit(BINARY).transform(X)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("n_components", 0),
        ("n_components", 2.5),
        ("tol", np.nan),
        ("max_iter", 0),
        ("n_init", True),
        ("init", "svd"),
        ("init", None),
        ("init", []),
        ("init", random_factors((8, 7, 5), 2)),
        ("init", [np.zeros((n, 2)) for n in BINARY.shape]),
        ("extrapolate", "no"),
        ("sample_shape", (5, 5)),
        ("sample_shape", 42),
        ("backend", "spark"),
        ("n_threads", -1),
        ("random_state", "seed"),
    ],
)
def test_bad_parameters_are_named(name, value):
    with pytest.raises((ValueError, TypeError), match=name):
        CPDecomposition(**{name: value}).fit(BINARY)
