"""Labels of every container are kept, aligned on and returned."""

import pickle
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_index_equal

from sklearn_decentral import DEDICOM, PARAFAC2, CPDecomposition, Shard, TuckerDecomposition
from sklearn_decentral.metrics import core_consistency, factor_match_score
from sklearn_decentral.model_selection import select_n_components

from ..launch import launch
from ..tensors import assert_same_model, planted, to_sparse

KINDS = [CPDecomposition, TuckerDecomposition, PARAFAC2, DEDICOM]
EVERY_KIND = pytest.mark.parametrize("kind", KINDS)
CUBE = xr.DataArray(
    planted((6, 5, 5), 2, noise=0.1) ** 2,
    {"day": list("fedcba"), "from": [30, 10, 20, 50, 40], "to": [30, 10, 20, 50, 40]},
    ["day", "from", "to"],
)
SHUFFLED = [3, 0, 4, 1, 2]
AXES = [
    pd.Index(list("caebd")),
    pd.Index([2024, 2021, 2022, 2023, 2020]),
    pd.Index([4, 2, 3, 0, 1]),
    pd.RangeIndex(5),
    pd.date_range("2020", periods=5)[::-1],
    pd.period_range("2020", periods=5, freq="M"),
    pd.MultiIndex.from_arrays([list("bbaac"), [1, 2, 1, 2, 1]], names=["site", "depth"]),
]
EVERY_AXIS = pytest.mark.parametrize("axis", AXES, ids=lambda axis: str(axis[0]))


def fit(kind, X, **settings):
    return kind(**{"tol": 0, "max_iter": 8, "random_state": 0} | settings).fit(X)


@EVERY_KIND
def test_a_data_array_is_aligned_by_coordinates_and_dims(kind):
    model, plain = fit(kind, CUBE), fit(kind, CUBE.values)
    assert_same_model(model, plain)
    assert model.mode_names_ == CUBE.dims
    assert model.top_labels("day") == CUBE.day.values[plain.top_labels(0)].tolist()
    frames = model.to_frames()
    assert frames["to"] is frames[2]
    assert_index_equal(frames["to"].index, CUBE.indexes["to"])
    cell = {"day": ["e"], "from": [20], "to": [50]}
    assert model.predict_entries(cell) == plain.predict_entries([[1], [2], [3]])

    moved = CUBE.isel({"to": SHUFFLED, "from": SHUFFLED[::-1]}).transpose("to", "day", "from")
    model.set_output(transform="pandas")
    for X in (moved, list(moved.transpose("day", ...))):
        assert model.score(X) == pytest.approx(plain.score(CUBE.values))
        for loadings in (model.transform(X), model.transform(Shard(X)).data):
            assert_allclose(loadings, plain.transform(CUBE.values), atol=1e-6)
            assert_index_equal(loadings.index, CUBE.indexes["day"])


@EVERY_KIND
def test_a_warm_start_follows_coordinates_and_dims(kind):
    moved = CUBE.isel({"day": [5, *SHUFFLED], "from": SHUFFLED, "to": SHUFFLED})
    same, other = (
        fit(kind, CUBE).set_params(warm_start=True, max_iter=1).fit(X)
        for X in (CUBE, moved.transpose("to", "day", "from"))
    )
    assert other.relative_error_ == pytest.approx(same.relative_error_)
    if kind is not TuckerDecomposition:
        assert factor_match_score(same, other) == pytest.approx(1)


@pytest.mark.parametrize("kind", KINDS[:3])
def test_unseen_labels_are_counted_and_absent_ones_are_missing(kind):
    model, gappy = fit(kind, CUBE), CUBE.where(CUBE.to < 40).values
    X = CUBE.assign_coords(to=[30, 10, 20, 7, 8])
    with pytest.warns(UserWarning, match="2 labels") as caught:
        assert_allclose(model.transform(X), model.transform(gappy))
    assert len(caught) == 1
    with pytest.warns(UserWarning, match="2 labels"):
        score = model.score(X)
    assert score == pytest.approx(model.score(gappy) * np.nansum(gappy**2) / np.sum(X.values**2))


@EVERY_AXIS
@pytest.mark.parametrize("kind", [CPDecomposition, TuckerDecomposition, DEDICOM])
def test_a_tables_axes(kind, axis):
    table = pd.DataFrame(CUBE.values[0], axis, axis)
    model = pickle.loads(pickle.dumps(fit(kind, table)))
    with warnings.catch_warnings(action="error"):
        assert_allclose(model.transform(table.iloc[:, SHUFFLED]), model.transform(table))
    for mode, frame in model.to_frames().items():
        assert frame.index.equals(axis)
        assert frame.index.nlevels == 1 or frame.index.names == axis.names
        assert model.top_labels(mode, 1) == [[label] for label in frame.abs().idxmax()]


def test_a_default_numbering_gives_way_to_positions():
    rows = CUBE.values[0]
    labelled = pd.DataFrame(rows, columns=range(1, 6))
    model = fit(CPDecomposition, labelled)
    assert_allclose(model.transform(pd.DataFrame(rows)), model.transform(rows))
    model = fit(CPDecomposition, pd.DataFrame(rows, columns=SHUFFLED))
    in_order = pd.DataFrame(rows[:, np.argsort(SHUFFLED)])
    assert_allclose(model.transform(in_order), model.transform(rows))


def test_polars_columns_and_a_transposed_pivot_table():
    table = CUBE[0].to_pandas().rename(columns=str)
    model = fit(CPDecomposition, table).set_output(transform="pandas")
    reversed_columns = pl.DataFrame({name: table[name].to_numpy() for name in table.columns[::-1]})
    assert_allclose(model.transform(reversed_columns), model.transform(table))
    pd.testing.assert_frame_equal(model.transform(table.T), model.transform(table))


@EVERY_AXIS
@pytest.mark.parametrize("kind", [PARAFAC2, CPDecomposition])
def test_a_list_of_tables_is_aligned(kind, axis):
    tables = [pd.DataFrame(rows, columns=axis) for rows in CUBE.values]
    mixed = [tables[0], *(table.iloc[:, SHUFFLED] for table in tables[1:])]
    model = fit(kind, mixed)
    assert_same_model(model, fit(kind, CUBE.values))
    assert model.to_frames()[2].index.equals(axis)
    assert_allclose(model.transform(mixed[1:]), model.transform(CUBE.values[1:]))
    gappy = CUBE.values.copy()
    gappy[5, :, 1] = np.nan
    assert_same_model(fit(kind, [*tables[:5], tables[5].drop(columns=axis[1])]), fit(kind, gappy))


def test_folded_columns_keep_their_cells():
    table = pd.DataFrame(CUBE.values.reshape(6, 25), columns=range(100, 125))
    same, other = (
        fit(CPDecomposition, table, sample_shape=(5, 5)).set_params(warm_start=True).fit(X)
        for X in (table, table.iloc[:, ::-1])
    )
    assert_same_model(other, same)
    assert_allclose(same.transform(table.iloc[:, ::-1]), same.transform(table))


@EVERY_KIND
def test_a_sparse_tensors_samples_index_the_output(kind):
    X = to_sparse(CUBE.values, labels=[CUBE.day, None, None], mode_names=CUBE.dims)
    model = fit(kind, X).set_output(transform="pandas")
    for loadings in (model.fit_transform(X), model.fit_transform(Shard(X)).data):
        assert_index_equal(loadings.index, CUBE.indexes["day"])


@pytest.mark.parametrize("kind", [CPDecomposition, TuckerDecomposition, DEDICOM])
def test_loadings_are_read_by_their_column_names(kind):
    model = fit(kind, CUBE).set_output(transform="pandas")
    loadings = model.transform(CUBE)
    assert_allclose(
        model.inverse_transform(loadings.iloc[:, ::-1]), model.inverse_transform(loadings.values)
    )


def test_labelled_factors_and_metrics():
    model = fit(CPDecomposition, CUBE)
    frames = [frame.sort_index() for frame in model.to_frames().values()]
    assert_same_model(
        fit(CPDecomposition, CUBE, init=frames), fit(CPDecomposition, CUBE, init=model.factors_)
    )
    assert factor_match_score(model, (model.weights_, frames)) == pytest.approx(1)
    moved = CUBE.sortby(["day", "to"]).transpose("to", "from", "day")
    assert core_consistency(model, moved) == pytest.approx(core_consistency(model, CUBE.values))
    a, b = (fit(CPDecomposition, X, max_iter=200) for X in (CUBE, moved))
    assert factor_match_score(a, b) > 0.999
    with pytest.raises(ValueError, match="other samples"):
        core_consistency(model, CUBE.assign_coords(day=list("uvwxyz")))


@pytest.mark.parametrize("kind", KINDS[:3])
@pytest.mark.parametrize("X", [CUBE, to_sparse(CUBE.values, mode_names=CUBE.dims)], ids=type)
def test_mode_names_in_the_rank_search(kind, X):
    named, numbered = (
        select_n_components(kind(nonnegative=[m], tol=0, max_iter=3, random_state=0), X, [1, 2])
        for m in ("to", 2)
    )
    assert_array_equal(list(named.table.values()), list(numbered.table.values()))
    assert named.best_estimator.mode_names_ == CUBE.dims


def test_labels_that_cannot_be_paired_are_refused():
    model = fit(CPDecomposition, CUBE)
    with pytest.raises(ValueError, match="repeats a label"):
        model.transform(CUBE.isel(to=[0, 0, 1, 2, 3]))
    with pytest.raises(ValueError, match="missing label"):
        model.fit(CUBE.assign_coords(to=[1, 2, 3, 4, np.nan]))
    with pytest.raises(ValueError, match="another order"):
        model.fit(CUBE, pd.Series(range(6), list("abcdef")))


def test_labelled_shards():
    output = launch("mpiexec", 3, "-m", "tests.decomposition.labels_on_every_rank")
    assert output.count("passed on rank") == 3
