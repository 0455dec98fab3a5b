import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import tensorly
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from tensorly.decomposition import parafac2
from tensorly.parafac2_tensor import parafac2_to_slices

from sklearn_decentral import PARAFAC2

from ...tensors import assert_same_model, random_dense, random_factors, to_sparse

HEIGHTS = [9, 14, 6, 11, 9, 20]


def planted(heights=HEIGHTS, shared=(12,), rank=3, noise=0.0, seed=0):
    """Return slices, their weights, and the shared modes' factors."""
    generator = np.random.default_rng(seed)
    weights, factors = generator.uniform(0.2, 2, (len(heights), rank)), random_factors(shared, rank)
    H = np.eye(rank) + 0.2 * generator.normal(size=(rank, rank))
    rows = [np.linalg.qr(generator.normal(size=(n, rank)))[0] @ H for n in heights]
    slices = [tensorly.cp_to_tensor((w, [B, *factors])) for w, B in zip(weights, rows, strict=True)]
    return [X + noise * generator.normal(size=X.shape) for X in slices], weights, factors


def fit(X, rank=3, **settings):
    return PARAFAC2(rank, **{"tol": 0, "max_iter": 15, "random_state": 0} | settings).fit(X)


def error_of(rebuilt, slices):
    X = np.concatenate([s.reshape(len(s), -1) for s in slices]).astype(float)
    model = np.concatenate(
        [r[: len(s)].reshape(len(s), -1) for r, s in zip(rebuilt, slices, strict=True)]
    )
    return np.linalg.norm((X - model) / X.max()) / np.linalg.norm(X / X.max())


def true_error(model, slices):
    A, H, *shared = (factor.astype(float) for factor in model.factors_)
    pairs = zip(A, model.projections_, strict=True)
    return error_of(
        [tensorly.cp_to_tensor((model.weights_ * a, [P @ H, *shared])) for a, P in pairs], slices
    )


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
def test_agrees_with_tensorly(form):
    slices = planted(noise=0.1)[0]
    start = [np.abs(f) for f in random_factors((6, 3, 12), 3)]
    init = (np.ones(3), [f.copy() for f in start], [np.eye(n, 3) for n in HEIGHTS])
    theirs = parafac2(slices, 3, 15, init, tol=1e-300, n_iter_parafac=1, linesearch=False)
    model = fit([form(X) for X in slices], init=start, extrapolate=False)
    expected = parafac2_to_slices(theirs)
    assert model.relative_error_ == pytest.approx(error_of(expected, slices), abs=1e-8)
    for ours, rebuilt in zip(parafac2_to_slices(model.to_tensorly()), expected, strict=True):
        np.testing.assert_allclose(ours, rebuilt, atol=1e-8)


@pytest.mark.parametrize("shared", [(12,), (7, 6), (4, 5, 3)])
def test_planted_models_are_recovered_and_new_slices_folded_in(shared):
    slices, weights, factors = planted(HEIGHTS * 4, shared)
    model = PARAFAC2(3, random_state=0).fit(slices[:18])
    assert model.relative_error_ < 1e-4
    for ours, factor in zip(model.factors_[2:], factors, strict=True):
        assert (
            np.abs(ours.T @ (factor / np.linalg.norm(factor, axis=0))).max(axis=0) > 0.999
        ).all()
    new = slices[18:]
    assert (np.corrcoef(model.transform(new).T, weights[18:].T)[:3, 3:].max(axis=0) > 0.999).all()
    assert error_of(model.reconstruct(new), new) < 1e-3
    assert model.score(new) == pytest.approx(1, abs=1e-6)
    np.testing.assert_allclose(
        model.transform(slices[:18]), model.factors_[0] * model.weights_, rtol=1e-2
    )


def test_every_container_and_thread_count_gives_the_same_model():
    X = random_dense((300, 40, 30, 4), 0.3)
    expected = fit(list(X), max_iter=3, n_threads=1)
    for same in (
        X,
        to_sparse(X),
        [to_sparse(s) for s in X],
        [X[0].tolist(), *map(to_sparse, X[1:])],
    ):
        assert_same_model(fit(same, max_iter=3, n_threads=3), expected)


@pytest.mark.parametrize("form", [np.asarray, to_sparse])
@pytest.mark.parametrize(
    ("slices", "rank"),
    [
        ([random_dense((n, 7), seed=n) for n in (1, 2, 9, 5)], 4),
        ([np.ones((n, 5)) for n in (3, 4)], 2),
        ([random_dense((5, 4)), np.zeros((3, 4))], 6),
        ([random_dense((n, 70), seed=n) for n in (80, 90)], 66),
        ([X.astype(np.float32) for X in planted(noise=0.1)[0]], 3),
        ([X * 1e150 for X in planted()[0]], 3),
        ([X * 1e-150 for X in planted()[0]], 3),
    ],
)
def test_degenerate_data_gives_a_true_error(form, slices, rank):
    X = [form(piece) for piece in slices]
    model = fit(X, rank)
    assert model.weights_.dtype == model.transform(X).dtype == slices[0].dtype
    assert model.relative_error_ == pytest.approx(true_error(model, slices), abs=1e-7)
    assert model.relative_error_ < 0.6
    assert model.score(X) == pytest.approx(
        1 - error_of(model.reconstruct(X), slices) ** 2, abs=1e-5
    )
    assert (model.factors_[0] @ model.weights_ >= 0).all()
    for P in model.projections_:
        np.testing.assert_allclose(P.T @ P, np.eye(rank), atol=1e-5)


def test_transform_finds_weights_of_mixed_sign():
    C, H, V = factors = random_factors((15, 3, 12), 3)
    slices = [np.linalg.qr(random_dense((8 + k, 3)))[0] @ H * c @ V.T for k, c in enumerate(C)]
    assert fit(slices, init=factors).score(slices) == pytest.approx(1)


def test_zeros_and_slices_without_rows():
    assert fit([np.zeros((3, 4))] * 2).relative_error_ == 0
    model = fit([*planted()[0], np.empty((0, 12))])
    np.testing.assert_allclose(model.factors_[0][-1], 0)


def test_labels_pickle_and_warm_start():
    names, slices = np.array(list("abcdefghijkl")), planted(noise=0.05)[0]
    model = pickle.loads(
        pickle.dumps(fit([pd.DataFrame(X, columns=names) for X in slices], max_iter=300))
    )
    assert model.top_labels(2, 1) == names[np.abs(model.factors_[2]).argmax(axis=0), None].tolist()
    flipped = [to_sparse(X[:, ::-1], labels=[None, names[::-1]]) for X in slices]
    np.testing.assert_allclose(model.transform(flipped), model.transform(slices), rtol=1e-6)
    error = model.relative_error_
    assert (
        model.set_params(warm_start=True, max_iter=1).fit(flipped).relative_error_ <= error + 1e-12
    )


def test_grid_search_over_a_pipeline():
    slices, weights, _ = planted(HEIGHTS * 4, noise=0.01)
    pipeline = make_pipeline(PARAFAC2(tol=1e-5, random_state=0), LinearRegression())
    search = GridSearchCV(pipeline, {"parafac2__n_components": [1, 3]}, cv=2, error_score="raise")
    assert search.fit(slices, weights[:, 0]).best_score_ > 0.95


@pytest.mark.parametrize(
    ("X", "message"),
    [
        ([], "0 sample"),
        (np.ones((3, 4)), "list of slices"),
        ([np.ones((3, 4)), np.ones((3, 5))], "slice 1"),
        ([np.full((3, 4), np.inf)], "infinity"),
    ],
)
def test_bad_data(X, message):
    with pytest.raises(ValueError, match=message):
        fit(X)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_bike_sharing(data_folder, dtype):
    slices = [
        X.astype(dtype)
        for X in np.load(data_folder / "tensors" / "bike_sharing.npz").values()
        if X.ndim == 2
    ]
    assert 1 - PARAFAC2(4, random_state=0).fit(slices).relative_error_ ** 2 >= 0.68125
