import numpy as np
import pytest
import tensorly
import tlviz
from tensorly.metrics import congruence_coefficient

from sklearn_decentral import CPDecomposition, SparseTensor
from sklearn_decentral.metrics import core_consistency, factor_match_score, leverage, residuals

from .tensors import hide, planted, random_factors, to_sparse

X = planted((8, 7, 6), 2, noise=0.3)


@pytest.mark.parametrize("given", [X, to_sparse(X), hide(X, 0.3)])
@pytest.mark.parametrize("rank", [1, 2, 3])
def test_core_consistency_follows_its_definition(given, rank):
    model = CPDecomposition(rank, tol=0, max_iter=20, random_state=0).fit(given)
    first, *others = model.factors_
    basis = tensorly.tenalg.kronecker([first * model.weights_, *others])
    cells = (given.toarray() if isinstance(given, SparseTensor) else given).ravel()
    core = np.linalg.lstsq(basis[~np.isnan(cells)], cells[~np.isnan(cells)])[0]
    ideal = np.einsum("ij,jk->ijk", *[np.eye(rank)] * 2).ravel()
    expected = 100 * (1 - np.sum((core - ideal) ** 2) / rank)
    assert core_consistency(model, given) == pytest.approx(expected, rel=1e-6)
    with pytest.raises(ValueError, match="other samples"):
        core_consistency(model, given[1:])


def test_an_exact_fit_with_a_short_mode_is_consistent():
    short = planted((2, 10, 10), 3)
    assert core_consistency(CPDecomposition(3, random_state=0).fit(short), short) > 99


def test_nothing_is_densified():
    huge = SparseTensor(np.tile([5, 99_999], (4, 1)), [2, 3])
    model = CPDecomposition(2, random_state=0).fit(huge)
    assert core_consistency(model, huge) == pytest.approx(100)
    assert residuals(model, huge, 2).max() < 1e-9
    assert factor_match_score(model, model) == pytest.approx(1)


def test_factor_match_score():
    ours, theirs = (random_factors((5, 6, 7), 3, seed) for seed in (1, 2))
    expected = congruence_coefficient(ours, theirs)[0]
    assert factor_match_score(ours, theirs, use_weights=False) == pytest.approx(expected)
    moved = [ours[0][:, ::-1] * -4, ours[1][:, ::-1] / 2, ours[2][:, ::-1]]
    assert factor_match_score(ours, moved) == pytest.approx(0.5)
    assert factor_match_score((np.full(3, 2), ours), moved) == pytest.approx(1)
    with pytest.raises(ValueError, match="length"):
        factor_match_score(ours, ours[::-1])


def test_models_are_matched_by_label():
    a, b = (
        CPDecomposition(2, tol=1e-12, random_state=0).fit(
            to_sparse(X[:, ::step], labels=[None, list("abcdefg")[::step], None])
        )
        for step in (1, -1)
    )
    assert factor_match_score(a, b) > 0.9999


def test_match_scores_are_tlvizs():
    a, b = ((np.arange(1.0, 4), random_factors((5, 6, 7), 3, seed)) for seed in (1, 2))
    assert factor_match_score(a, b) == pytest.approx(tlviz.factor_tools.factor_match_score(a, b))
    theirs = tlviz.factor_tools.factor_match_score(a, b, consider_weights=False, skip_mode=0)
    assert factor_match_score(a, b, skip_mode=0) == pytest.approx(theirs)


@pytest.mark.parametrize("rows", [slice(8, 16), slice(4, 12), slice(8, 20)])
def test_models_of_other_samples_are_compared_in_the_other_modes(rows):
    exact = to_sparse(planted((20, 7, 6), 2))
    a, b = (CPDecomposition(2, random_state=0).fit(half) for half in (exact[:8], exact[rows]))
    assert factor_match_score(a, b) == pytest.approx(1)


def test_core_consistency_is_nan_where_it_means_nothing():
    assert np.isnan(core_consistency(CPDecomposition(random_state=0).fit(X[0]), X[0]))
    assert np.isnan(core_consistency(CPDecomposition(loss="huber", random_state=0).fit(X), X))


@pytest.mark.parametrize("mode", range(3))
def test_residuals_and_leverage_are_tlvizs(mode):
    model = CPDecomposition(2, tol=0, max_iter=2, init="random", random_state=0).fit(X)
    theirs = tlviz.outliers.compute_outlier_info((model.weights_, model.factors_), X, mode=mode)
    np.testing.assert_allclose(leverage(model, mode), theirs["Leverage score"])
    for given in (X, to_sparse(X)):
        np.testing.assert_allclose(
            residuals(model, given, mode, normalize=True), theirs["Slabwise SSE"]
        )
