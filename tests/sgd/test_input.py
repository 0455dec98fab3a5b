"""Masks and labels on the input of the D-PSGD estimators, and shards stored differently."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

from sklearn_decentral import DPSGDClassifier, DPSGDKerasClassifier, DPSGDRegressor, Shard
from sklearn_decentral.backends import get_backend

from ..launch import launch, require
from .objectives import gap

X = np.random.default_rng(0).normal(size=(64, 4))
Y = (X[:, 0] > X[:, 3]).astype(int)
SHUFFLED = [2, 0, 3, 1]
COLUMNS = {
    "years": pd.Index([2021, 2022, 2023, 2024]),
    "positions": pd.RangeIndex(4),
    "dates": pd.date_range("2020", periods=4),
    "levels": pd.MultiIndex.from_product([["a", "b"], [1, 2]]),
}


@pytest.fixture(params=[DPSGDClassifier, DPSGDRegressor, DPSGDKerasClassifier])
def model(request):
    if request.param is DPSGDKerasClassifier:
        require("tensorflow")
        return request.param(max_iter=1, n_nodes=2, random_state=0)
    return request.param(max_iter=2, tol=None, random_state=0)


def scores(model, rows):
    return getattr(model, "decision_function", model.predict)(rows)


def test_masked_values_are_refused_everywhere(model):
    clean = {"X": X, "y": Y, "sample_weight": np.ones(len(X))}
    expected = scores(model.fit(**clean), X)
    for name, values in clean.items():
        masked = np.ma.array(values, copy=True)
        masked[3] = np.ma.masked
        for method in model.fit, model.score, getattr(model, "partial_fit", model.fit):
            for form in masked, list(masked), Shard(masked):
                with pytest.raises(ValueError, match=f"{name} has masked"):
                    method(**clean | {name: form})
    with pytest.raises(ValueError, match="X has masked"):
        model.predict(np.ma.masked_less(X, 0))
    model.fit(*map(np.ma.array, clean.values()))
    assert_array_equal(scores(model, np.ma.array(X)), expected)


@pytest.mark.parametrize("name", COLUMNS)
def test_columns_are_aligned_by_label(model, name):
    table = pd.DataFrame(X, columns=COLUMNS[name])
    shuffled = table.iloc[:, SHUFFLED]
    twin, expected = clone(model).fit(X, Y), scores(model.fit(table, Y), X)
    assert_allclose(scores(model, shuffled), expected, atol=1e-6)
    with pytest.raises(ValueError, match=r"labels|unique column names"):
        model.predict(table.iloc[:, [0, 1, 2, 2]])
    for estimator, rows in (model, shuffled), (twin, X):
        getattr(estimator.set_params(warm_start=True), "partial_fit", estimator.fit)(rows, Y)
    assert_allclose(scores(model, table), scores(twin, X), atol=1e-6)


def test_coordinates_are_aligned_and_strings_keep_their_rules(model):
    array = xr.DataArray(X, dims=["row", "band"], coords={"band": list("abcd")})
    expected = scores(model.fit(array, Y), X)
    assert_allclose(scores(model, array[:, SHUFFLED]), expected, atol=1e-6)
    with pytest.raises(ValueError, match="'z'"):
        model.predict(array.assign_coords(band=list("abcz")))
    with pytest.raises(ValueError, match="Transpose"):
        model.predict(array[:4].T)
    table = array.to_pandas()
    with pytest.raises(ValueError, match="same order"):
        model.fit(table, Y).predict(table.iloc[:, SHUFFLED])


def test_every_mode_of_a_networks_samples_is_aligned():
    require("tensorflow")
    images = xr.DataArray(X.reshape(-1, 2, 2), {"v": [5, 6], "h": [7, 8]}, ["row", "v", "h"])
    model = DPSGDKerasClassifier(max_iter=1, random_state=0).fit(images, Y)
    assert_array_equal(scores(model, images[:, ::-1, ::-1]), scores(model, images))


def test_targets_and_weights_pair_by_position(model):
    weights, backwards = np.linspace(1, 2, len(X)), np.arange(len(X))[::-1]
    expected = scores(model.fit(X, Y, weights), X)
    model.fit(pd.DataFrame(X), pd.Series(Y, backwards), pd.Series(weights, backwards))
    assert_allclose(scores(model, X), expected, atol=1e-6)


def test_shards_under_mpi():
    assert launch("mpiexec", 3, "-m", __name__, seconds=200).count("passed") == 3


def dense_and_wide_sparse_shards_stay_in_step(backend):
    generator = np.random.default_rng(0)
    rows = np.zeros((120, 10_000))
    rows[:, ::2000] = generator.normal(size=(120, 5))
    y = rows.sum(axis=1) + generator.normal(size=120)
    own = [slice(60), slice(60, None), slice(0)][backend.rank]
    shard = scipy.sparse.csr_array(rows[own]) if backend.rank == 1 else rows[own]
    model = DPSGDRegressor(max_iter=100, tol=None, backend=backend, random_state=0)
    model.fit(Shard(shard), y[own])
    assert np.count_nonzero(model.coef_) == 5
    model.coef_ = model.coef_[::2000]  # The reference would invert a matrix of all features.
    assert gap(model, rows[:, ::2000], y) < 0.02


def shards_agree_on_their_columns(backend):
    own = [slice(0), slice(30), slice(30, None)][backend.rank]
    model = DPSGDRegressor(max_iter=2, tol=None, backend=backend, random_state=0)
    for columns in COLUMNS.values():
        table = pd.DataFrame(X, columns=columns)
        shuffled = table.iloc[:, SHUFFLED]
        model.fit(Shard(table[own] if backend.rank else X[own]), Y[own])
        assert_allclose(model.predict(shuffled), model.predict(X))
        with pytest.raises(ValueError, match="different features"):
            model.fit(Shard((shuffled if backend.rank == 2 else table)[own]), Y[own])


if __name__ == "__main__":
    for check in dense_and_wide_sparse_shards_stay_in_step, shards_agree_on_their_columns:
        check(get_backend("mpi").set_params(timeout=100))
    print("passed")
