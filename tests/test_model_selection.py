import numpy as np
import pytest

from sklearn_decentral import DEDICOM, PARAFAC2, CPDecomposition, SparseTensor, TuckerDecomposition
from sklearn_decentral.decomposition.data import _hold_out
from sklearn_decentral.losses import SquaredError
from sklearn_decentral.model_selection import select_n_components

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
