"""Default fits recover weak and collinear components, and none that cancel."""

import numpy as np
import pytest
import scipy.sparse
import tensorly
from numpy.testing import assert_allclose

from sklearn_decentral import DEDICOM, PARAFAC2, CPDecomposition, SparseTensor, TuckerDecomposition
from sklearn_decentral.decomposition.parafac2._polar import solve_polar
from sklearn_decentral.decomposition.tucker import _hooi
from sklearn_decentral.metrics import factor_match_score

from ..tensors import hide, planted, random_dense, to_sparse
from .hard_problems import alike, degenerate, hard_counts, hard_cp, hard_slices, signed_slices


def count_recovered(kind, problem, seeds, change=lambda X: X, **settings):
    """Count the fits that match the planted factors, or explain the data as well as those can."""
    n_recovered = 0
    for seed in seeds:
        X, factors = problem(seed)
        X, rank = change(X), factors[0].shape[1]
        model = kind(rank, n_threads=1, random_state=seed, **settings).fit(X)
        best = kind(rank, init=factors, tol=0, max_iter=100, **settings).fit(X)
        score = factor_match_score(model.factors_[::2], factors[::2], use_weights=False)
        errors = [fit.history_["objective"][-1] for fit in (model, best)]
        n_recovered += score > 0.95 or errors[0] < 1.001 * errors[1]
    return n_recovered


@pytest.mark.parametrize(
    ("kind", "problem", "settings"),
    [
        (CPDecomposition, hard_cp, {}),
        (CPDecomposition, hard_counts, {"loss": "poisson"}),
        (PARAFAC2, hard_slices, {}),
    ],
)
def test_forty_planted_models(kind, problem, settings):
    assert count_recovered(kind, problem, range(1000, 1040), **settings) >= 38


@pytest.mark.parametrize("change", [to_sparse, lambda X: hide(X, 0.3), lambda X: X * 1e-150])
def test_other_forms_of_the_tensor(change):
    assert count_recovered(CPDecomposition, hard_cp, range(1000, 1010), change) >= 9


@pytest.mark.parametrize("seed", range(5))
def test_slices_whose_weights_have_both_signs(seed):
    assert PARAFAC2(3, random_state=seed).fit(signed_slices(seed)).relative_error_ < 1e-5


@pytest.mark.parametrize("seed", range(3))
def test_weights_keep_one_sign_where_others_would_explain_only_noise(seed):
    slices = signed_slices(seed, low=0.3, congruence=0, noise=0.1)
    weights = PARAFAC2(3, random_state=0).fit(slices).factors_[0]
    assert np.all(weights * weights[0] > 0)


def lowest_congruence(model):
    return np.prod([f.T @ f for f in model.factors_], axis=0).min()


@pytest.mark.parametrize("scale", [1, 1e150, 1e-150])
@pytest.mark.parametrize("noise", [0, 0.002, 0.02])
def test_a_ridge_ends_degeneracy(noise, scale):
    X = degenerate(noise) * scale
    model = CPDecomposition(random_state=0).fit(X)
    assert -0.85 < lowest_congruence(model) < -0.4
    assert_allclose(model.transform(X), model.factors_[0] * model.weights_, atol=0.03 * scale)
    less = CPDecomposition(alpha=model.alpha_ / 10, tol=1e-7, max_iter=5000, random_state=0)
    assert lowest_congruence(less.fit(X)) < -0.85


def test_an_explicit_alpha_is_obeyed():
    X = tensorly.datasets.load_IL2data().tensor
    plain, default = (
        CPDecomposition(3, alpha=alpha, random_state=0).fit(X) for alpha in (0, "auto")
    )
    assert plain.alpha_ == 0 < default.alpha_
    assert lowest_congruence(plain) < -0.9 < -0.85 < lowest_congruence(default)
    assert 1 - default.relative_error_**2 > 0.9437


@pytest.mark.parametrize("congruence", [0, 0.8, -0.96])
@pytest.mark.parametrize("noise", [0, 1e-3])
def test_data_that_needs_no_ridge_gets_none(congruence, noise):
    generator = np.random.default_rng(0)
    factors = [alike(generator, n, 2, congruence) for n in (12, 11, 10)]
    X = tensorly.cp_to_tensor((None, factors))
    model = CPDecomposition(random_state=0).fit(X + noise * X.std() * random_dense(X.shape))
    assert model.alpha_ == 0
    assert factor_match_score(model.factors_, factors, use_weights=False) > 0.999


@pytest.mark.parametrize("rank", [5, 12, 30])
def test_spare_components_in_float32(rank):
    for X in (np.arange(6000).reshape(20, 30, 10), planted((20, 30, 10), 3) + 5):
        for seed in range(3):
            model = CPDecomposition(rank, random_state=seed).fit(X.astype(np.float32))
            assert model.relative_error_ < 2e-3


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
def test_slices_shorter_than_the_rank(form):
    generator = np.random.default_rng(1)
    H, V = alike(generator, 4, 4, 0.3), generator.normal(size=(12, 4))
    heights = [*[9] * 10, 3, 2, 1, 0, 3]
    weights = generator.uniform(0.5, 1.5, (len(heights), 4))
    slices = [
        alike(generator, max(n, 4), 4, 0)[:n] @ (H * c) @ V.T
        for n, c in zip(heights, weights, strict=True)
    ]
    given = list(map(form, slices))
    model = PARAFAC2(4, random_state=0).fit(given)
    assert model.relative_error_ < 1e-4
    assert_allclose(np.vstack(model.reconstruct(given)), np.vstack(slices), atol=2e-3)
    for P, c, X in zip(model.projections_, model.factors_[0], slices, strict=True):
        assert_allclose(P.T @ P, np.eye(4), atol=1e-9)
        rows = P[: len(X)] @ (model.factors_[1] * c * model.weights_)
        assert_allclose(rows @ model.factors_[2].T, X, atol=2e-3)


@pytest.mark.parametrize("seed", range(3))
def test_short_slices_with_noise(seed):
    slices, factors = hard_slices(seed)
    model = PARAFAC2(len(factors[1]), random_state=0)
    usual = model.fit(slices).relative_error_
    model.fit([*slices[:-2], slices[-2][:1], slices[-1][:2]])
    assert model.relative_error_ == pytest.approx(model.history_["objective"][-1], rel=1e-3)
    assert model.relative_error_ < 1.1 * usual


def test_a_short_slice_of_zeros_has_no_weight():
    slices, factors = hard_slices(0)
    model = PARAFAC2(len(factors[1]), random_state=0).fit([*slices, 0 * slices[0][:1]])
    assert_allclose(model.factors_[0][-1], 0, atol=1e-12)
    assert_allclose(model.transform([0 * slices[0][:1]]), 0, atol=1e-12)


@pytest.mark.parametrize("rank", [1, 3, 11])
def test_polar_factors_against_the_svd(rank):
    Z, H = random_dense((19, rank + 2, rank)), random_dense((rank, rank))
    C, E = np.abs(Z[:, 0]) * np.geomspace(1, 1e-5, rank), np.empty((19, rank, rank))
    solve_polar(Z.mT @ Z, C, H, 1e-22, E)
    left, _, right = np.linalg.svd(Z * C[:, None] @ H.T, full_matrices=False)
    assert_allclose(Z @ E, left @ right, atol=1e-6)


def test_tucker_beside_a_long_whole_mode_needs_only_its_core():
    generator, shape = np.random.default_rng(0), (60_000, 50_000, 40_000)
    X = SparseTensor([generator.integers(n, size=9000) for n in shape], np.ones(9000), shape)
    assert TuckerDecomposition((3, None, 3), max_iter=2, tol=0).fit(X).core_.shape == (3, 50_000, 3)


@pytest.mark.parametrize("nonnegative", [False, True])
@pytest.mark.parametrize("ranks", [(3, None, 3), (None, 3, 3)])
def test_tuckers_power_steps_reach_the_same_error(ranks, nonnegative, monkeypatch):
    X = to_sparse(np.round(planted((14, 12, 10), 3, noise=0.2)) ** 2)
    model = TuckerDecomposition(
        ranks, nonnegative=nonnegative, tol=1e-7, max_iter=3000, random_state=0
    )
    expected = model.fit(X).relative_error_
    monkeypatch.setattr(_hooi, "_LARGE", 0)
    assert model.fit(X).relative_error_ == pytest.approx(expected, rel=1e-3)
    assert model.set_params(warm_start=True).fit(X).relative_error_ < 1.001 * expected


def test_dedicom_of_many_slices():
    generator = np.random.default_rng(0)
    A, D, R = (generator.random(shape) for shape in [(12, 3), (400, 3), (3, 3)])
    X = np.einsum("ir,kr,rs,ks,js->kij", A, D, R, D, A)
    model = DEDICOM(3, random_state=0).fit(X)
    assert model.relative_error_ < 1e-3
    assert factor_match_score([model.loadings_] * 2, [A] * 2, use_weights=False) > 0.99


@pytest.mark.filterwarnings("error")
def test_an_exact_fit_gets_no_ridge():
    model = CPDecomposition(5, random_state=0).fit(np.random.default_rng(7).random((3, 3, 3)))
    assert model.alpha_ == 0
    assert model.relative_error_ < 1e-5


@pytest.mark.parametrize("seed", range(8))
def test_degeneracy_in_float32(seed):
    model = CPDecomposition(random_state=seed).fit(degenerate(5e-4).astype(np.float32))
    assert lowest_congruence(model) > -0.85
