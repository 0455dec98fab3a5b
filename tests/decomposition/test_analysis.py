"""Residuals, shares, labelled output and recommendations, for every model against its own cells."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from sklearn.base import clone

import sklearn_decentral as sd
from sklearn_decentral.constraints import Simplex
from sklearn_decentral.metrics import leverage, residuals

from ..tensors import all_entries, hide, planted_nonnegative, to_sparse
from .new_model import MultiplicativeCP

X = np.random.default_rng(0).poisson(planted_nonnegative((9, 7, 7), 2)[0] + 0.3).astype(float)
LABELS = {"user": list("abcdefghi"), "item": list("tuvwxyz"), "tag": list("tuvwxyz")}
LABELLED = to_sparse(X, labels=list(LABELS.values()), mode_names=list(LABELS))
MODELS = {
    "cp": sd.CPDecomposition(),
    "poisson": sd.CPDecomposition(loss="poisson"),
    "huber": sd.CPDecomposition(loss="huber"),
    "mixture": sd.CPDecomposition(constraints={0: Simplex(1)}),
    "tucker": sd.TuckerDecomposition((2, 3, 2)),
    "whole": sd.TuckerDecomposition((None, 3, 2)),
    "parafac2": sd.PARAFAC2(),
    "dedicom": sd.DEDICOM(),
    "blocks": sd.BlockTermDecomposition([(1, 2, 2)]),
    "paratuck2": sd.PARATUCK2((2, 1)),
    "new": MultiplicativeCP(),
}
every_model = pytest.mark.parametrize("name", MODELS)
built_in = pytest.mark.parametrize("name", list(MODELS)[:-1])


@cache
def fitted(name):
    return clone(MODELS[name]).set_params(tol=0, max_iter=25, random_state=0).fit(LABELLED)


def slab_sums(model, data, cells, mode):
    terms = model.loss_.deviance(data, cells) if hasattr(model, "loss_") else (data - cells) ** 2
    return np.nansum(terms, axis=tuple(m for m in range(3) if m != mode))


@every_model
@pytest.mark.parametrize("mode", range(3))
def test_residuals_of_the_fitted_tensor(name, mode):
    model = fitted(name)
    expected = slab_sums(model, X, all_entries(model, X.shape), mode)
    for given in (LABELLED, xr.DataArray(X, LABELS).transpose("tag", "user", "item")):
        found = residuals(model, given, list(LABELS)[mode])
        np.testing.assert_allclose(found, expected, rtol=1e-6)
        assert (found.index.name, list(found.index)) == list(LABELS.items())[mode]


@built_in
@pytest.mark.parametrize("form", ["dense", "sparse", "gaps"])
def test_residuals_of_new_samples(name, form):
    model, new = fitted(name), hide(X[::-1], 0.2) if form == "gaps" else X[::-1].copy()
    given = to_sparse(new) if form == "sparse" else new
    if name == "parafac2":
        cells = np.array(model.reconstruct(given))
    else:
        cells = model.inverse_transform(model.transform(given))
    for mode in (0, 2):
        np.testing.assert_allclose(
            residuals(model, given, mode), slab_sums(model, new, cells, mode), rtol=1e-4
        )


@built_in
def test_leverage_shares_and_the_dataset(name):
    model = fitted(name)
    frame, dataset = model.to_frames()["tag"], model.to_xarray()
    np.testing.assert_allclose(
        leverage(model, "tag"), np.diag(frame @ np.linalg.pinv(frame)), atol=1e-9
    )
    assert model.component_shares().sum() == pytest.approx(1)
    np.testing.assert_array_equal(dataset.tag_loadings.sel(tag=frame.index), frame)
    assert dataset.relative_error == model.relative_error_
    assert not np.shares_memory(dataset.tag_loadings.values, model.factors_[2])


@pytest.mark.parametrize(
    ("name", "parts"),
    [
        ("cp", ["weight", "user_loadings", "item_loadings", "tag_loadings"]),
        ("tucker", ["core", "user_loadings", "item_loadings", "tag_loadings"]),
        ("whole", ["core", "item_loadings", "tag_loadings"]),
        ("parafac2", ["weight", "user_loadings", "profiles", "tag_loadings"]),
    ],
)
def test_the_dataset_is_the_whole_model(name, parts):
    dataset = fitted(name).to_xarray()
    components = [dim for dim in dataset.dims if dim.endswith("component")]
    cells = xr.dot(*(dataset[part] for part in parts), dim=components).transpose(*LABELS)
    np.testing.assert_allclose(cells, all_entries(fitted(name), X.shape), atol=1e-9)


def test_a_share_is_the_inner_product_with_the_model():
    model = fitted("cp")
    parts = np.einsum("r,ir,jr,kr->rijk", model.weights_, *model.factors_)
    expected = np.sum(parts * parts.sum(axis=0), axis=(1, 2, 3)) / np.sum(parts.sum(axis=0) ** 2)
    np.testing.assert_allclose(model.component_shares(), expected)


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_each_slices_profiles_are_in_the_frames(library):
    slices = pd.Series({name: X[k, : 3 + k] for k, name in enumerate("pqr")})
    model = sd.PARAFAC2(tol=0, max_iter=3, random_state=0).fit(slices)
    frame = model.to_frames(library)[1]
    own = frame.loc["q"] if library == "pandas" else frame.filter(slice="q")[:, 2:]
    np.testing.assert_allclose(own, model.projections_[1] @ model.factors_[1])
    assert len(frame) == 12
    assert model.to_xarray().profiles.isnull().sum() == 3 * 2


@every_model
@pytest.mark.parametrize("mode", [0, 2])
def test_recommendations_are_the_best_cells_not_seen(name, mode):
    model, other = fitted(name), list(LABELS)[2 - mode]
    given = {other: LABELS[other][::-1], "item": "v"}
    found = model.recommend(LABELLED, given, n=2)
    scores = np.where(X == 0, all_entries(model, X.shape), -np.inf)[:, 2]
    rows = (scores if mode else scores.T)[::-1]
    expected = np.sort(rows)[:, ::-1][:, :2]
    np.testing.assert_allclose(found["score"], expected[expected > -np.inf], atol=1e-9)
    assert list(found) == [*LABELS, "score"]
    np.testing.assert_allclose(model.predict_entries(found), found["score"])


def test_newcomers_are_folded_in_beside_known_users():
    generator = np.random.default_rng(0)
    tastes = generator.normal(size=(200, 2)) @ generator.normal(size=(2, 60)) + generator.normal(
        size=60
    )
    users, films = np.nonzero(generator.random(tastes.shape) < 0.3)
    stars = tastes[users, films] + generator.normal(0, 0.3, len(users))
    table = pd.DataFrame({"user": [f"u{n}" for n in users], "film": films, "stars": stars})

    def tensor(rows):
        return sd.SparseTensor.from_dataframe(rows, ["user", "film"], "stars")

    model = sd.CPDecomposition(4, unlisted="missing", random_state=0).fit(tensor(table[users > 0]))
    found = model.recommend(tensor(table[users < 2]), n=5)
    for user in (0, 1):
        own = found[found["user"] == f"u{user}"]
        assert len(own) == 5
        assert not set(own["film"]) & set(films[users == user])
        np.testing.assert_allclose(own["score"], tastes[user, own["film"]], atol=0.6)
    np.testing.assert_allclose(model.predict_entries(own), own["score"])
    popular = model.recommend(None, {"user": "a stranger"}, n=3, library="polars")
    assert popular["film"].to_list() == np.argsort(-model.biases_[1])[:3].tolist()
    assert len(model.recommend(None, n=100)) == 199 * 60
    assert residuals(model, tensor(table[users < 2])).max() < 0.2 * 30


def test_bad_questions_are_named():
    model = fitted("cp")
    with pytest.raises(ValueError, match=r"lacks \[1, 2\]"):
        model.recommend(LABELLED)
    with pytest.raises(ValueError, match="fit has not seen"):
        model.recommend(LABELLED, {"user": "nobody", "item": "t"})
    with pytest.raises(TypeError, match="Shard"):
        residuals(model, sd.Shard(X))


def test_only_rows_that_a_slice_has_are_recommended():
    model = sd.PARAFAC2(tol=0, max_iter=3, random_state=0).fit([X[0, :3], X[1]])
    assert sorted(model.recommend(None, {0: 0, 2: 1})[1]) == [0, 1, 2]
