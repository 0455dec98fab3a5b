import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
import xarray as xr
from numpy.testing import assert_allclose
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from sklearn_decentral import PARAFAC2, CPDecomposition
from sklearn_decentral.metrics import residuals
from sklearn_decentral.preprocessing import TensorScaler

from ..tensors import hide, planted, random_dense, to_sparse

X = hide(planted((9, 6, 5), 2) * np.arange(1, 6) + 3, 0.2)
LABELS = {"sample": list("abcdefghi"), "time": np.arange(6.0), "sensor": list("vwxyz")}


@parametrize_with_checks([TensorScaler(), TensorScaler(center=None)])
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("center", range(3))
@pytest.mark.parametrize("scale", range(3))
def test_it_follows_its_definition_and_inverts(center, scale):
    centred = X - np.nanmean(X, center, keepdims=True)
    others = tuple(m for m in range(3) if m != scale)
    expected = centred / np.sqrt(np.nanmean(centred**2, others, keepdims=True))
    scaler = TensorScaler(center, scale)
    assert_allclose(found := scaler.fit_transform(X), expected, atol=1e-12)
    assert_allclose(scaler.inverse_transform(found), X)
    assert_allclose(scaler.transform(X[2:5]), expected[2:5], atol=1e-12)
    assert_allclose(scaler.fit_transform(X * 1e200), expected, atol=1e-12)
    listed = TensorScaler(center, scale, unlisted="missing").fit_transform(
        to_sparse(np.nan_to_num(X))
    )
    assert_allclose(listed.toarray(), np.nan_to_num(expected), atol=1e-12)


@pytest.mark.parametrize("kind", [np.array, pd.DataFrame, pl.DataFrame])
def test_on_a_matrix_it_is_the_standard_scaler(kind):
    matrix = np.column_stack([X[:, :, 0], np.full(9, 0.1)])
    found = TensorScaler().fit_transform(kind(matrix))
    assert type(found) is type(kind(matrix))
    assert_allclose(found, StandardScaler().fit_transform(matrix), atol=1e-12)


def test_labels_are_kept_and_aligned_on():
    given = xr.DataArray(X, LABELS, attrs={"unit": "V"})
    scaler = TensorScaler("sample", "sensor")
    expected = scaler.fit_transform(given)
    moved = given.isel(sensor=[3, 0], sample=[5, 1]).transpose("sensor", "sample", "time")
    found = scaler.transform(moved)
    xr.testing.assert_identical(found, expected.sel(moved.coords).transpose(*moved.dims))
    xr.testing.assert_allclose(scaler.inverse_transform(found), moved)


def test_a_sparse_tensor_stays_sparse_and_unchanged():
    dense = random_dense((5, 6, 4), density=0.3)
    sparse = to_sparse(dense, labels=[None, list("abcdef"), None])
    found = TensorScaler(center=None).fit_transform(sparse)
    assert_allclose(found.toarray(), TensorScaler(center=None).fit_transform(dense))
    assert_allclose(sparse.toarray(), dense)
    assert found.labels[1].tolist() == list("abcdef")
    assert TensorScaler(center=None).fit_transform(scipy.sparse.csr_array(dense[0])).format == "csr"
    with pytest.raises(ValueError, match="would fill"):
        TensorScaler().fit(sparse)


def test_only_the_fitted_samples_own_statistics_can_be_undone():
    with pytest.raises(ValueError, match="only fitted ones"):
        TensorScaler(center=1).fit(X).inverse_transform(X[:3])


def test_in_pipelines():
    given = xr.DataArray(X, LABELS)
    pipeline = make_pipeline(TensorScaler(scale="sensor"), CPDecomposition(random_state=0)).fit(
        given
    )
    assert pipeline.score(given) > 0.97
    assert list(residuals(pipeline, given).index) == LABELS["sample"]
    slices = [pd.DataFrame(own[: 3 + k % 4], columns=LABELS["sensor"]) for k, own in enumerate(X)]
    slices[1] = slices[1].iloc[:, ::-1]
    scaled = TensorScaler(center=1, scale=2).fit_transform(slices)
    assert_allclose((pd.concat(scaled) ** 2).mean(), 1)
    assert list(scaled[1]) == list(slices[1])
    assert PARAFAC2(tol=0, max_iter=2).fit(scaled).labels_[2].tolist() == LABELS["sensor"]


def test_set_output_leaves_the_container_alone():
    table = pd.DataFrame(X[:, 0], columns=LABELS["sensor"])
    pipeline = make_pipeline(TensorScaler(), CPDecomposition(random_state=0)).set_output(
        transform="pandas"
    )
    assert_allclose(pipeline.fit(table).transform(table.iloc[:, ::-1]), pipeline.transform(table))
    assert pipeline.fit_transform(X).shape == (9, 2)
