"""Missing cells, ratings, and the model's values at given cells."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import tensorly
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

from sklearn_decentral import DEDICOM, PARAFAC2, CPDecomposition, SparseTensor, TuckerDecomposition

from ..tensors import (
    all_entries,
    assert_same_model,
    distance,
    hide,
    planted,
    random_dense,
    random_factors,
    rebuild,
    to_sparse,
)

# PARAFAC2 finds slices' weights of one sign most surely.
FIRST, *OTHERS = random_factors((14, 12, 16), 2)
TRUTH = tensorly.cp_to_tensor((None, [np.abs(FIRST) + 0.3, *OTHERS]))
GAPPY = hide(TRUTH, 0.3)
MODELS = pytest.mark.parametrize("kind", [CPDecomposition, TuckerDecomposition, PARAFAC2])


def listed(gappy, **keywords):
    coords = np.nonzero(~np.isnan(gappy))
    return SparseTensor(coords, gappy[coords], gappy.shape, **keywords)


@MODELS
def test_hidden_cells_are_rebuilt(kind):
    model = kind(2, random_state=0).fit(GAPPY)
    assert distance(all_entries(model, TRUTH.shape), TRUTH) < 1e-3
    assert distance(model.transform(hide(TRUTH, 0.2, seed=5)), model.transform(TRUTH)) < 1e-3
    assert model.score(GAPPY) == pytest.approx(1, abs=1e-6)


@pytest.mark.parametrize(
    ("kind", "shape", "rank", "share", "seed"),
    [(TuckerDecomposition, (14, 12, 10), 2, 0.3, 1), (CPDecomposition, (30, 20, 20), 4, 0.7, 2)],
)
def test_a_start_that_runs_wild_at_missing_cells_is_replaced(kind, shape, rank, share, seed):
    truth = planted(shape, rank, seed=seed)
    model = kind(rank, random_state=0).fit(hide(truth, share))
    assert distance(all_entries(model, shape), truth) < 1e-4


@MODELS
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_the_error_is_over_observed_cells_and_a_mask_is_like_nan(kind, dtype):
    X = hide(planted((9, 8, 7), 3, noise=0.5), 0.4).astype(dtype)
    X[2], X[:, :, 3] = np.nan, np.nan
    seen, before = ~np.isnan(X), X.copy()
    model = kind(2, tol=0, max_iter=6, random_state=0).fit(X)
    entries = all_entries(model, X.shape)
    assert entries.dtype == dtype
    assert np.isnan(entries[2]).all()
    assert np.isnan(entries[:, :, 3]).all()
    has_cells = seen.any(axis=(1, 2))
    known = seen.any(axis=2) if kind is PARAFAC2 else has_cells
    assert np.isfinite(np.delete(entries, 3, axis=2)[known]).all()
    assert_array_equal(np.isfinite(model.transform(X)).T, [has_cells] * 2)
    assert model.relative_error_ == pytest.approx(distance(entries[seen], X[seen]), rel=1e-5)
    assert_same_model(clone(model).fit(np.ma.array(np.where(seen, X, np.inf), mask=~seen)), model)
    assert_array_equal(X, before)
    with pytest.raises(ValueError, match="Every cell"):
        model.fit(X * np.nan)


@pytest.mark.parametrize("alpha", [0, 0.7])
def test_a_fit_is_a_stationary_point_of_its_objective(alpha):
    X = hide(planted((9, 8, 7), 2, noise=0.3), 0.5)
    model = CPDecomposition(2, alpha=alpha, tol=0, max_iter=150, random_state=0).fit(X)
    factors = [factor * model.weights_ ** (1 / 3) for factor in model.factors_]
    residual = np.nan_to_num(X - rebuild(model))
    for mode, factor in enumerate(factors):
        others = tensorly.tenalg.khatri_rao(factors, skip_matrix=mode)
        assert_allclose(tensorly.unfold(residual, mode) @ others, alpha * factor, atol=1e-5)
    assert_allclose(model.transform(X), model.factors_[0] * model.weights_, atol=1e-5)


def test_unlisted_cells_are_like_nan_and_a_listed_zero_counts():
    X = np.where(np.abs(GAPPY) < 0.1, 0, GAPPY)
    settings = {"alpha": 0.1, "tol": 0, "max_iter": 5, "init": random_factors(X.shape, 2)}
    sparse = CPDecomposition(unlisted="missing", **settings).fit(listed(X))
    dense = CPDecomposition(**settings).fit(X)
    assert_same_model(sparse, dense)
    assert_allclose(sparse.transform(listed(X)), dense.transform(X), atol=1e-8)
    with pytest.raises(ValueError, match="unlisted='missing'"):
        dense.fit(to_sparse(X))


def test_few_ratings_of_a_tensor_too_large_to_densify():
    generator = np.random.default_rng(0)
    factors = [generator.random((300, 2)) + 0.1 for _ in range(4)]
    coords = np.array(np.unravel_index(generator.choice(300**4, 40_000, False), [300] * 4))
    values = np.prod([f[i] for f, i in zip(factors, coords, strict=True)], axis=0).sum(axis=1)
    X = SparseTensor(coords[:, 500:], values[500:], [300] * 4)
    model = CPDecomposition(2, unlisted="missing", tol=1e-5, random_state=0).fit(X)
    assert distance(model.predict_entries(coords[:, :500]), values[:500]) < 0.01


def test_summed_ratings_are_refused():
    ratings = pd.DataFrame({"user": list("aabb"), "film": list("xxxy"), "stars": [4, 5, 1, 2]})
    model = CPDecomposition(1, unlisted="missing", alpha=0)
    arguments = (ratings, ["user", "film"], "stars")
    with pytest.raises(ValueError, match="aggregate='mean'"):
        model.fit(SparseTensor.from_dataframe(*arguments)[:])
    model.fit(SparseTensor.from_dataframe(*arguments, aggregate="mean"))
    assert_allclose(model.predict_entries({"user": ["a"], "film": ["y"]}), 9, rtol=1e-3)


@pytest.mark.parametrize("kind", [CPDecomposition, TuckerDecomposition, PARAFAC2, DEDICOM])
def test_cells_by_position_and_by_label(kind):
    labels, names = [[30, 10, 20], list("abcd"), list("abcd")], ["year", "from", "to"]
    X = to_sparse(random_dense((3, 4, 4)), labels=labels, mode_names=names)
    model = kind(tol=0, max_iter=5, random_state=0).fit(X)
    entries = all_entries(model, X.shape)
    assert distance(entries, X.toarray()) == pytest.approx(model.relative_error_)
    assert_allclose(model.predict_entries(X[::-1]), entries[::-1][tuple(X[::-1].coords)])
    table = {"to": ["a", "d"], "year": [10, 30], "from": ["c", "b"]}
    for cells in (table, pd.DataFrame(table), pl.DataFrame(table), [table[n] for n in names]):
        assert_allclose(model.predict_entries(cells), entries[[1, 0], [2, 1], [0, 3]])
    for cells, message in [
        (table | {"to": ["a", "z"]}, "'z'"),
        ([[0], [0], [4]], "0 to 3"),
        ([[0, 0, 0]], "transpose"),
        ({"year": [10]}, "from"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.predict_entries(cells)
    for library in ("pandas", "polars"):
        frame = model.to_frames(library)["to"]
        assert list(frame.index if library == "pandas" else frame["label"]) == labels[2]
        assert_array_equal(frame["component 1"], model.factors_[2][:, 1])


def test_a_tables_index_names_its_cells():
    table = pd.DataFrame(np.outer([1.0, 2, 3], [1, 10]), index=[2, 1, 0], columns=[1, 0])
    model = CPDecomposition(1).fit(table)
    assert_allclose(model.predict_entries({0: [0], 1: [0]}), table.loc[0, 0])
    assert model.to_frames()[0].index.equals(table.index)


def test_a_warm_path_of_ridges_regains_components():
    X, model = planted((20, 20, 20), 3), CPDecomposition(3, warm_start=True, random_state=0)
    assert [model.set_params(alpha=a).fit(X).relative_error_ for a in (1000, 100, 10, 1)][-1] < 0.01


@pytest.mark.parametrize(("name", "rank", "share"), [("kinetic", 4, 99.9), ("IL2data", 3, 94.405)])
def test_real_tensors_with_missing_cells(name, rank, share):
    data = getattr(tensorly.datasets, f"load_{name}")()
    X = np.ma.array(data.tensor, mask=data.get("missing_values_position", False))
    model = CPDecomposition(rank, alpha=0, random_state=0)  # As the references have no ridge.
    assert 100 * (1 - model.fit(X).relative_error_ ** 2) >= share


def test_amino_acids_with_most_cells_hidden(data_folder):
    (truth, *_) = np.load(data_folder / "tensors" / "amino_acids.npz").values()
    hidden = np.isnan(X := hide(truth, 0.7))
    model = CPDecomposition(3, random_state=0).fit(X)
    assert distance(model.predict_entries(np.nonzero(hidden)), truth[hidden]) < 0.03


def test_tucker_finds_weak_components_beside_gaps():
    generator = np.random.default_rng(2)
    factors = [generator.normal(size=(n, 5)) for n in (20, 25, 15)]
    X = np.einsum("r,ir,jr,kr->ijk", np.geomspace(1, 0.01, 5), *factors)
    model = TuckerDecomposition(5, random_state=0).fit(hide(X, 0.1))
    assert distance(all_entries(model, X.shape), X) < 1e-3
