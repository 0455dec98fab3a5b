import numpy as np
import pytest

from sklearn_decentral import DEDICOM, PARAFAC2, CPDecomposition, SparseTensor, TuckerDecomposition
from sklearn_decentral.decomposition.data import _hold_out
from sklearn_decentral.losses import SquaredError
from sklearn_decentral.model_selection import select_n_components, split_half

from .decomposition.dedicom import test_dedicom
from .tensors import all_entries, hide, planted, planted_nonnegative, random_dense, to_sparse

NOISY = planted((20, 15, 12), 3, noise=0.3)
PARTS = planted_nonnegative((30, 25, 20), 3)[0]
COUNTS = to_sparse(np.random.default_rng(0).poisson(PARTS / 2))
MAIL = test_dedicom.planted(1, True)[0]
RARE_COUNTS = COUNTS.coords, COUNTS.values, (300, 250, 200)


@pytest.mark.parametrize(
    ("estimator", "X"),
    [
        (CPDecomposition(), NOISY),
        (CPDecomposition(), planted((20, 15, 12), 3)),
        (CPDecomposition(), hide(NOISY, 0.4)),
        (CPDecomposition(), COUNTS),
        (CPDecomposition(), SparseTensor(*RARE_COUNTS)),
        (CPDecomposition(nonnegative=True), PARTS + 0.3 * random_dense(PARTS.shape)),
        (CPDecomposition(loss="poisson"), COUNTS),
        (CPDecomposition(unlisted="missing"), to_sparse(np.nan_to_num(hide(NOISY, 0.6)))),
        (TuckerDecomposition(), NOISY),
        (PARAFAC2(), planted_nonnegative((10, 15, 30), 3)[0] + 0.1 * random_dense((10, 15, 30))),
        (DEDICOM(), MAIL[0]),
        (DEDICOM(), MAIL + 0.1 * random_dense(MAIL.shape)),
    ],
)
def test_planted_ranks_are_found(estimator, X):
    estimator.set_params(tol=1e-5, max_iter=150, random_state=0)
    result = select_n_components(estimator, X, [4, 2, 3, 5], n_starts=2)
    assert result.best_n_components == result.best_estimator.n_components == 3
    assert result.table["n_components"].tolist() == [2, 3, 4, 5]
    assert result.table["held_out_error"][1] < result.table["held_out_error"][0]
    assert "<- best" in repr(result).splitlines()[2]
    if isinstance(estimator, CPDecomposition):
        consistency = result.table["core_consistency"][1]
        assert np.isnan(consistency) if estimator.loss == "poisson" else consistency > 90
        assert result.table["agreement"][1] > 0.99


@pytest.mark.parametrize("kind", [CPDecomposition, TuckerDecomposition, PARAFAC2, DEDICOM])
def test_the_error_on_hidden_zeros_needs_no_list_of_them(kind, monkeypatch):
    monkeypatch.setattr(_hold_out, "_is_compact", lambda X: False)
    X = random_dense((6, 9, 9), density=0.3)
    split = kind().hold_out(to_sparse(X), 0.25, np.random.default_rng(0))
    model = kind(tol=0, max_iter=3, random_state=0).fit(split.training)
    residual = all_entries(model, X.shape) / (1 - split.share) - X
    expected = np.sum(residual[*split.coords] ** 2) + split.share * np.sum(residual[X == 0] ** 2)
    errors = split.deviances(model._as_model(), {}, SquaredError())
    assert errors.sum() * np.sum(split.values**2) == pytest.approx(expected)


@pytest.mark.parametrize(
    "settings", [{"candidates": []}, {"candidates": [0]}, {"held_out": 1}, {"n_starts": 0}]
)
def test_bad_settings(settings):
    with pytest.raises(ValueError, match=next(iter(settings))[:8]):
        select_n_components(CPDecomposition(), NOISY, **{"candidates": [1]} | settings)


def test_weak_poisson_components_are_found_by_their_deviance():
    generator = np.random.default_rng(1)
    shapes = [generator.dirichlet(np.full(n, a), 4).T for n, a in ((30, 1), (100, 0.1), (100, 0.1))]
    counts = generator.poisson(np.einsum("r,ir,jr,kr->ijk", [20000.0, 4000, 1000, 400], *shapes))
    result = select_n_components(
        CPDecomposition(loss="poisson"), to_sparse(counts), range(2, 6), random_state=0
    )
    assert result.best_n_components == 4
    assert "consistency" not in repr(result)
    np.testing.assert_allclose(
        result.best_estimator.component_shares(), np.array([200, 40, 10, 4]) / 254, atol=0.01
    )


@pytest.mark.parametrize("kind", [CPDecomposition, TuckerDecomposition])
def test_components_a_hundred_times_weaker_are_found(kind):
    generator = np.random.default_rng(0)
    factors = [generator.normal(size=(n, 5)) for n in (20, 25, 15)]
    X = np.einsum("r,ir,jr,kr->ijk", np.geomspace(1, 0.01, 5), *factors)
    X += generator.normal(0, 0.005 * X.std(), X.shape)
    assert select_n_components(kind(random_state=0), X, range(1, 9)).best_n_components == 5


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    ("kind", "X"),
    [
        (CPDecomposition, NOISY),
        (CPDecomposition, COUNTS),
        (TuckerDecomposition, NOISY),
        (
            PARAFAC2,
            list(planted_nonnegative((20, 15, 30), 3)[0] + 0.05 * random_dense((20, 15, 30))),
        ),
    ],
)
def test_halves_agree_at_the_planted_rank_and_not_at_twice_it(kind, X):
    right, twice = (
        split_half(kind(n, max_iter=100), X, n_splits=3, random_state=0) for n in (3, 6)
    )
    assert right.shape == (3,)
    assert np.median(right) > 0.9
    assert twice.max() < 0.8


def test_a_matrix_is_judged_by_its_spans():
    matrix = planted((100, 40), 3, noise=0.05)
    result = select_n_components(CPDecomposition(random_state=0), matrix, range(1, 7))
    assert result.best_n_components == 3
    assert result.table["agreement"][2] > 0.99
    assert result.best_estimator.component_shares().min() > 0
    assert np.sum(result.best_estimator.weights_**2) == pytest.approx(np.sum(matrix**2), rel=0.2)
    assert split_half(result.best_estimator, matrix).min() > 0.99
