"""Unobserved indices, masks, other samples in the call, and small integers."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

from sklearn_decentral import DEDICOM, PARAFAC2, CPDecomposition, SparseTensor, TuckerDecomposition
from sklearn_decentral.metrics import factor_match_score
from sklearn_decentral.model_selection import select_n_components

from ..tensors import all_entries, assert_same_model, hide, planted, random_factors, to_sparse
from .test_missing import listed

X = planted((7, 6, 6), 2, noise=0.1) ** 2
MODELS = pytest.mark.parametrize(
    "template",
    [
        CPDecomposition(),
        CPDecomposition(nonnegative=True, alpha=0.1),
        CPDecomposition(loss="poisson"),
        TuckerDecomposition(),
        TuckerDecomposition((None, 2, 2), nonnegative=True),
        PARAFAC2(),
        DEDICOM(),
    ],
    ids=repr,
)


def fit(template, X, **settings):
    return clone(template).set_params(tol=0, max_iter=10, random_state=0, **settings).fit(X)


@MODELS
def test_an_index_with_no_observed_cell_is_nan(template):
    gappy = X.copy()
    gappy[2], gappy[:, 4], gappy[:, :, 4] = np.nan, np.nan, np.nan
    model = fit(template, gappy)
    loadings = model.transform(gappy)
    rebuilt = (
        model.reconstruct(gappy)
        if isinstance(model, PARAFAC2)
        else model.inverse_transform(loadings)
    )
    for cells in (all_entries(model, X.shape), rebuilt):
        assert_array_equal(np.isnan(cells), np.isnan(gappy))
    assert_array_equal(np.isnan(loadings).T, [np.arange(7) == 2] * loadings.shape[1])
    assert model.to_frames()[2].isna().any(axis=1).tolist() == [n == 4 for n in range(6)]
    assert sorted(model.top_labels(2, 6)[0]) == [0, 1, 2, 3, 5]

    # The model knows nothing about these cells, so they are unexplained and move no loading.
    filled = gappy.copy()
    filled[:, :, 4] = 3
    assert_allclose(model.transform(filled), loadings)
    share = np.nansum(gappy**2) / np.nansum(filled**2)
    if getattr(model, "loss", None) == "poisson":
        nulls = [np.nansum(model.loss_.deviance(x, np.nanmean(x))) for x in (gappy, filled)]
        share = nulls[0] / nulls[1]
    assert model.score(filled) == pytest.approx(model.score(gappy) * share)


def test_an_index_that_is_never_listed_is_nan():
    gappy = X.copy()
    gappy[2], gappy[:, 4] = np.nan, np.nan
    model = fit(CPDecomposition(unlisted="missing", alpha=0.1), listed(gappy))
    for cells in (
        all_entries(model, X.shape),
        model.inverse_transform(model.transform(listed(gappy))),
    ):
        assert_array_equal(np.isnan(cells), np.isnan(gappy))
    assert_array_equal(np.isnan(model.components_[0]), np.isnan(gappy[0]).ravel())
    assert np.isfinite(all_entries(fit(CPDecomposition(), listed(gappy)), X.shape)).all()


@pytest.mark.parametrize("template", [TuckerDecomposition((None, None, 2)), PARAFAC2()])
def test_a_row_with_parameters_of_its_own_is_nan(template):
    gappy = X.copy()
    gappy[1, 3] = np.nan
    model = fit(template, gappy)
    assert_array_equal(np.isnan(all_entries(model, X.shape)), np.isnan(gappy))
    rebuild = getattr(model, "reconstruct", lambda X: model.inverse_transform(model.transform(X)))
    assert_array_equal(np.isnan(rebuild(gappy)), np.isnan(gappy))


def test_the_rank_search_skips_cells_that_no_fit_can_predict():
    gappy = np.pad(planted((12, 10, 10), 2), [(0, 60), (0, 0), (0, 0)], constant_values=np.nan)
    gappy[12:, 0, 0] = 1
    result = select_n_components(CPDecomposition(random_state=0), gappy, [1, 2], n_starts=1)
    assert result.best_n_components == 2
    assert result.table["held_out_error"][1] < 0.01


@MODELS
@pytest.mark.parametrize("form", [np.asarray, to_sparse, lambda X: hide(X, 0.2)])
def test_a_samples_result_does_not_depend_on_the_others(template, form):
    model = fit(template, X)
    mixed = form(X * np.array([1e200, 1, 1e-200, 1e50, 1, 1e-50, 1])[:, None, None])
    for k, together in enumerate(model.transform(mixed)):
        alone = model.transform(mixed[k : k + 1])[0]
        assert np.abs(alone).max() > 0
        assert_allclose(together, alone, rtol=0, atol=1e-7 * np.abs(alone).max())


@MODELS
def test_masks_in_lists_are_like_nan(template):
    gappy = hide(X, 0.2)
    masked = np.ma.array(np.nan_to_num(gappy, nan=999), mask=np.isnan(gappy))
    for given in (list(masked), [list(sample) for sample in masked]):
        assert_same_model(fit(template, given), fit(template, gappy))


def test_masks_are_refused_where_nothing_can_be_missing():
    factors = [np.ma.masked_less(factor, 0) for factor in random_factors(X.shape, 2)]
    square = [factors[0], np.eye(2), factors[2]]
    for template, init in [
        (CPDecomposition(), factors),
        (TuckerDecomposition(), factors),
        (PARAFAC2(), square),
        (DEDICOM(), factors[1]),
    ]:
        with pytest.raises(ValueError, match="init"):
            fit(template, X, init=init)
    with pytest.raises(ValueError, match="finite"):
        factor_match_score(factors, factors)
    indices = np.ma.masked_equal([0, 1], 1)
    for use in (
        lambda: SparseTensor([indices, indices], [1, 2]),
        lambda: SparseTensor(np.eye(2, dtype=int), list(indices)),
        lambda: SparseTensor(np.eye(2, dtype=int), [1, 2], labels=[indices, None]),
        lambda: fit(CPDecomposition(), X).predict_entries(np.ma.stack([indices] * 3)),
    ):
        with pytest.raises(ValueError, match="masked"):
            use()


@pytest.mark.parametrize("small", [np.int8, np.uint8, np.uint64])
def test_numpy_integers_of_any_width(small):
    dense = planted((127, 16, 16), 2)
    coords = np.array(np.nonzero(dense))
    sparse = SparseTensor(coords.astype(small), dense[*coords], small(dense.shape))
    assert_array_equal(sparse[small([126, 0])].toarray(), dense[[126, 0]])
    model = fit(CPDecomposition(), dense.reshape(127, -1), sample_shape=small([16, 16]))
    assert_same_model(model, fit(CPDecomposition(), sparse), 1e-7)
    assert model.top_labels(small(0), small(127)) == model.top_labels(0, 127)
    assert_array_equal(model.predict_entries(coords.astype(small)), model.predict_entries(coords))
    tucker, ranks = TuckerDecomposition(tol=0, max_iter=1, random_state=0), [(8, 8, 8), (1, 1, 1)]
    table = select_n_components(tucker, dense[:9], small(ranks), n_starts=small(1)).table
    assert table["n_components"].tolist() == ranks[::-1]
