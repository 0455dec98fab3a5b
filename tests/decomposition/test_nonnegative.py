"""Nonnegative factors, and counts."""

import numpy as np
import pytest
import pyttb
import tensorly
from numpy.testing import assert_allclose
from scipy.optimize import nnls
from scipy.special import xlogy
from sklearn.base import clone

from sklearn_decentral import PARAFAC2, CPDecomposition, TuckerDecomposition
from sklearn_decentral.decomposition._least_squares import pack, solve_rows
from sklearn_decentral.metrics import factor_match_score

from ..tensors import (
    all_entries,
    assert_same_model,
    distance,
    hide,
    planted_nonnegative,
    random_dense,
    rebuild,
    to_sparse,
)

TRUTH, FACTORS = planted_nonnegative((15, 12, 10), 3)
NOISY = TRUTH + 0.5 * random_dense(TRUTH.shape)
COUNTS = np.random.default_rng(0).poisson(2 * TRUTH)


@pytest.mark.parametrize("seed", range(6))
def test_rows_are_solved_as_scipy_solves_them(seed):
    basis, samples = random_dense((20, 2 + 2 * seed), seed=seed), random_dense((30, 20), seed=9)
    rows, _ = solve_rows(pack(basis.T @ basis), samples @ basis, True, 1)
    assert_allclose(rows, [nnls(basis, sample)[0] for sample in samples], atol=1e-9)


@pytest.mark.parametrize("X", [TRUTH, to_sparse(TRUTH), hide(TRUTH, 0.5)])
def test_planted_parts_are_recovered(X):
    model = CPDecomposition(3, nonnegative=True, random_state=0).fit(X)
    assert factor_match_score(model, FACTORS) > 0.999


def test_as_low_as_tensorly_and_transform_is_nnls():
    model = CPDecomposition(3, nonnegative=True, random_state=0).fit(NOISY)
    theirs = tensorly.decomposition.non_negative_parafac_hals(NOISY, 3, 30)
    assert model.relative_error_ <= distance(tensorly.cp_to_tensor(theirs), NOISY) + 1e-6
    new = random_dense((6, 12, 10))
    expected = [nnls(model.components_.T, sample.ravel())[0] for sample in new]
    assert_allclose(model.transform(new), expected, atol=1e-9)


@pytest.mark.parametrize("kind", [CPDecomposition, TuckerDecomposition, PARAFAC2])
@pytest.mark.parametrize("modes", [True, [0], ["last"], [0, 2]])
def test_the_named_modes_are_nonnegative(kind, modes):
    X = to_sparse(NOISY - 0.5, mode_names=["first", "middle", "last"])
    model = kind(3, nonnegative=modes, tol=0, max_iter=15, random_state=0).fit(X)
    named = {"last": 2}
    positions = [named.get(m, m) for m in ([0, 1, 2] if modes is True else modes)]
    assert all(model.factors_[m].min() >= 0 for m in positions if (kind, m) != (PARAFAC2, 1))
    assert 0 not in positions or model.transform(-X.toarray()).min() >= 0
    assert model.relative_error_ == pytest.approx(
        distance(all_entries(model, X.shape), NOISY - 0.5)
    )
    assert (np.diff(model.history_["objective"]) < 1e-9).all()
    with pytest.raises(ValueError, match="nonnegative"):
        kind(nonnegative=[3]).fit(X)


@pytest.mark.parametrize("ranks", [3, (None, 3, 3)])
def test_a_nonnegative_tucker_model_is_found(ranks):
    model = TuckerDecomposition(ranks, nonnegative=True, tol=1e-6, random_state=0).fit(TRUTH)
    assert model.core_.min() >= 0
    assert distance(model.inverse_transform(model.transform(TRUTH)), TRUTH) < 0.01


@pytest.mark.parametrize(
    "model",
    [
        CPDecomposition(5, nonnegative=True),
        CPDecomposition(5, loss="poisson"),
        CPDecomposition(5, alpha=1.0),
        TuckerDecomposition(nonnegative=True),
        PARAFAC2(5, nonnegative=True),
    ],
    ids=repr,
)
@pytest.mark.parametrize("scale", [0, 1e-150, 1, 1e150])
def test_degenerate_tensors_give_a_true_error(model, scale):
    X = np.ones((4, 3, 2)) * np.arange(4)[:, None, None]
    model = clone(model).set_params(tol=0, max_iter=8, random_state=0).fit(X * scale)
    expected = distance(all_entries(model, X.shape) / scale, X) if scale else 0
    assert model.relative_error_ == pytest.approx(expected, abs=1e-6)
    assert np.isfinite(model.transform(X * scale)).all()


def poisson_loss(rates, counts):
    return np.nansum(rates - xlogy(counts, rates))


def test_poisson_is_as_likely_as_pyttbs():
    model = CPDecomposition(3, loss="poisson", random_state=0).fit(to_sparse(COUNTS))
    start = pyttb.ktensor([factor + 0.1 for factor in FACTORS])
    theirs = pyttb.cp_apr(pyttb.tensor(1.0 * COUNTS), 3, init=start, maxiters=60, printitn=0)[0]
    assert poisson_loss(rebuild(model), COUNTS) < poisson_loss(theirs.double(), COUNTS) + 0.05
    assert_same_model(clone(model).fit(COUNTS), model)
    assert factor_match_score(model, FACTORS, use_weights=False) > 0.97


@pytest.mark.parametrize("share", [0, 0.4])
def test_poisson_loadings_have_the_greatest_likelihood(share):
    X = hide(COUNTS, share)
    model = CPDecomposition(3, loss="poisson", random_state=0).fit(X)
    loadings, rows = model.transform(X), X.reshape(len(X), -1)
    ratios = rows / np.maximum(loadings @ model.components_, 1e-300)
    gradient = np.nan_to_num(1 - ratios) @ model.components_.T
    assert loadings.min() >= 0
    assert gradient.min() > -1e-5
    assert_allclose(gradient * loadings, 0, atol=1e-4)
    with pytest.raises(ValueError, match="counts"):
        model.fit(-COUNTS)
