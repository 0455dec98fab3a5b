"""Default fits end within 1% of the optimal objective."""

import warnings
from itertools import product

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn import datasets
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import ElasticNet, LassoLars, LogisticRegression, Ridge, SGDClassifier
from sklearn.utils.class_weight import compute_sample_weight

from sklearn_decentral import DPSGDClassifier, DPSGDRegressor

from ..objectives import awkward_classes, awkward_values, gap, objective, with_extremes

forms = pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array], ids=["dense", "csr"])


@forms
@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize("loss", ["log_loss", "hinge", "squared_hinge"])
def test_classifier(form, loss, n_classes):
    X, y = awkward_classes(n_classes=n_classes)
    assert gap(DPSGDClassifier(loss, random_state=0).fit(form(X), y), X, y) < 0.01


@forms
@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("loss", ["squared_error", "huber"])
def test_regressor(form, loss, fit_intercept):
    X, y = awkward_values()
    model = DPSGDRegressor(loss, fit_intercept=fit_intercept, random_state=0).fit(form(X), y)
    assert gap(model, X, y) < 0.01
    assert model.intercept_.any() == fit_intercept


@pytest.mark.parametrize("name", ["iris", "wine", "breast_cancer", "digits"])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_unscaled_real_data(name, dtype):
    X, y = getattr(datasets, f"load_{name}")(return_X_y=True)
    model = DPSGDClassifier(random_state=0).fit(X.astype(dtype, order="C"), y)
    assert model.coef_.dtype == dtype
    assert_near_logistic_regression(model, X, y, "newton-cholesky")


def assert_near_logistic_regression(model, X, y, solver):
    best = LogisticRegression(C=1 / (model.alpha * len(y)), solver=solver, tol=1e-7).fit(X, y)
    assert_near(model, best, X, y)


def test_adult(data_folder):
    table = pd.read_csv(data_folder / "classification" / "adult_train.csv.gz", header=None)
    X, y = pd.get_dummies(table.iloc[:, :-1]).to_numpy(float), table.iloc[:, -1].to_numpy(str)
    assert_near_logistic_regression(
        DPSGDClassifier(random_state=0).fit(X, y), X, y, "newton-cholesky"
    )


def test_banking77(data_folder):
    table = pd.read_csv(data_folder / "classification" / "banking77_train.csv.gz")
    X, y = TfidfVectorizer().fit_transform(table.iloc[:, 0]), table.iloc[:, 1].to_numpy(str)
    assert_near_logistic_regression(DPSGDClassifier(random_state=0).fit(X, y), X, y, "newton-cg")


@pytest.mark.parametrize(
    "topology", ["torus", "complete", "star", "exponential", "one-peer-exponential"]
)
def test_every_topology(topology):
    X, y = awkward_classes()
    assert (
        gap(DPSGDClassifier(topology=topology, n_nodes=16, random_state=0).fit(X, y), X, y) < 0.01
    )


@pytest.mark.parametrize("algorithm", ["gradient-tracking", "dpsgd"])
def test_one_class_a_node(algorithm):
    X, y = datasets.load_digits(return_X_y=True)
    rows = np.concatenate([np.flatnonzero(y == digit)[:170] for digit in range(10)])
    model = DPSGDClassifier(algorithm=algorithm, n_nodes=10, shuffle=False, random_state=0)
    assert gap(model.fit(X[rows] / 16, y[rows]), X[rows] / 16, y[rows]) < 0.02


@forms
@pytest.mark.parametrize(("penalty", "l1_ratio"), [("l1", 1), ("elasticnet", 0.5)])
def test_sparse_penalties(form, penalty, l1_ratio):
    X, y = datasets.make_regression(600, 30, n_informative=5, noise=20, random_state=0)
    X = (X + 0.5 * X[:, :1] + 3) * np.logspace(-1, 1, 30)
    model = DPSGDRegressor(penalty=penalty, l1_ratio=l1_ratio, alpha=3, random_state=0).fit(
        form(X), y
    )
    best = ElasticNet(3, l1_ratio=l1_ratio, tol=1e-10).fit(X, y)
    assert np.count_nonzero((model.coef_ == 0) != (best.coef_ == 0)) <= 2 < np.sum(best.coef_ == 0)
    assert_near(model, best, X, y)


def test_weights():
    X, y = awkward_classes()
    X, y = X[:1100], y[:1100]
    weights = np.random.default_rng(0).exponential(100, len(y)) * (np.arange(len(y)) % 3 > 0)
    model = DPSGDClassifier(class_weight={0: 5}, random_state=0).fit(X, y, weights)
    assert gap(model, X, y, weights * np.where(y == 0, 5, 1)) < 0.01
    model.set_params(class_weight="balanced").fit(X, y)
    assert gap(model, X, y, compute_sample_weight("balanced", y)) < 0.01


@pytest.mark.parametrize(("n_batches", "limit"), [(10, 0.01), (300, 0.05)])
def test_partial_fit_approaches_the_optimum(n_batches, limit):
    X, y = awkward_classes(6000)
    model = DPSGDClassifier(random_state=0)
    for rows in np.array_split(np.random.default_rng(0).permutation(len(y)), n_batches) * 2:
        model.partial_fit(X[rows], y[rows], classes=[0, 1, 2])
    assert gap(model, X, y) < limit


@pytest.mark.parametrize("estimator", [DPSGDClassifier, DPSGDRegressor])
@pytest.mark.parametrize("flaw", ["scaled row", "code for missing", "heavy tails"])
def test_outliers_in_the_features(estimator, flaw):
    generator = np.random.default_rng(0)
    X = (generator.standard_cauchy if flaw == "heavy tails" else generator.standard_normal)(
        (4000, 10)
    )
    y = X @ generator.normal(size=10) + generator.logistic(size=len(X))
    y = y > 0 if estimator is DPSGDClassifier else y
    if flaw == "scaled row":
        X[0] *= 1e4
    if flaw == "code for missing":
        X[0, 6] = 9999
    assert gap(estimator(random_state=0).fit(X, y), X, y) < 0.01


extremes = pytest.mark.parametrize(
    ("flaw", "size"), [("rows", 1e3), ("rows", 1e6), ("cells", 1e3), ("cells", 1e6), ("code", 1e5)]
)
layouts = pytest.mark.parametrize(
    ("form", "n_features"), [(scipy.sparse.csr_array, 20), (np.asarray, 20), (np.asarray, 260)]
)


def fit_quietly(model, X, y):
    with warnings.catch_warnings(action="error"):
        return model.set_params(random_state=0, n_threads=1).fit(X, y)


def assert_near(model, best, X, y):
    ours = objective(model, X, y)
    model.coef_, model.intercept_ = best.coef_, best.intercept_
    assert ours < 1.01 * objective(model, X, y)


@extremes
@layouts
def test_extreme_outliers_against_ridge(form, n_features, flaw, size):
    X, y = with_extremes(flaw, size, n_features)
    model = fit_quietly(DPSGDRegressor(), form(X), y)
    assert_near(model, Ridge(model.alpha * len(y), solver="svd").fit(X, y), X, y)


@pytest.mark.filterwarnings("ignore::scipy.linalg.LinAlgWarning", "ignore:Line search of Newton")
@extremes
@pytest.mark.parametrize(
    ("form", "n_features", "cuts"),
    [(scipy.sparse.csr_array, 20, [0]), (np.asarray, 20, [-1, 1]), (np.asarray, 260, [0])],
)
def test_extreme_outliers_against_logistic_regression(form, n_features, cuts, flaw, size):
    X, y = with_extremes(flaw, size, n_features)
    y = np.digitize(y, cuts)
    model = fit_quietly(DPSGDClassifier(alpha=1e-3), form(X), y)
    best = LogisticRegression(C=1e3 / len(y), solver="newton-cholesky", tol=1e-10)
    assert_near(model, best.fit(X, y), X, y)


@extremes
@pytest.mark.parametrize("l1_ratio", [1, 0.5])
def test_extreme_outliers_against_lasso(l1_ratio, flaw, size):
    X, y = with_extremes(flaw, size)
    model = DPSGDRegressor(penalty="elasticnet", l1_ratio=l1_ratio, alpha=0.05, fit_intercept=False)
    fit_quietly(model, X, y)
    # Coordinate descent stalls here too. LARS is exact, and takes the L2 part as extra rows.
    rows = np.vstack([X, np.sqrt(0.05 * (1 - l1_ratio) * len(y)) * np.eye(20)])
    best = LassoLars(0.05 * l1_ratio * len(y) / len(rows), fit_intercept=False, eps=1e-20)
    best.fit(rows, np.append(y, np.zeros(20)))
    assert np.sum(model.coef_ == 0) >= np.sum(best.coef_ == 0) - 2
    assert_near(model, best, X, y)


@pytest.mark.parametrize("loss", ["hinge", "squared_hinge", "huber"])
def test_extreme_outliers_with_other_losses_and_weights(loss):
    X, y = with_extremes("cells", 1e3)
    model, y = (DPSGDRegressor(loss), y) if loss == "huber" else (DPSGDClassifier(loss), y > 0)
    weights = np.random.default_rng(0).exponential(size=len(y))
    model.set_params(random_state=0).fit(scipy.sparse.csr_array(X, dtype=np.float32), y, weights)
    assert model.coef_.dtype == np.float32
    assert gap(model, X, y, weights) < 0.01


@forms
def test_a_feature_that_only_extreme_outliers_have(form):
    X, y = with_extremes("rows", 1e5)
    X = np.column_stack([X, np.arange(len(X)) == 0])
    model = fit_quietly(DPSGDRegressor(penalty=None, fit_intercept=False), form(X), y)
    assert np.sum((model.predict(X) - y) ** 2) < 1.01 * np.linalg.lstsq(X, y, rcond=None)[1]


def test_extreme_outliers_warn_until_they_are_fitted():
    X, y = with_extremes("rows", 1e6)
    with pytest.warns(ConvergenceWarning):
        DPSGDClassifier(max_iter=3, random_state=0).fit(X, y > 0)


def test_partial_fit_learns_from_single_rows():
    X, y = datasets.make_regression(500, 10, noise=10, random_state=0)
    model = DPSGDRegressor(random_state=0)
    for row in range(len(y)):
        model.partial_fit(X[row : row + 1], y[row : row + 1])
    assert model.score(X, y) > 0.95


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_constant_target_converges(dtype):
    X = awkward_classes()[0].astype(dtype)
    np.testing.assert_allclose(
        DPSGDRegressor().fit(X, np.full(len(X), 0.1)).predict(X), 0.1, rtol=1e-4
    )


def test_hundreds_of_rare_classes():
    generator = np.random.default_rng(0)
    X = generator.normal(size=(1200, 6))
    y = (X @ generator.normal(size=(6, 300)) + generator.gumbel(size=(1200, 300))).argmax(axis=1)
    model = DPSGDClassifier(alpha=1e-3, max_iter=200, random_state=0).fit(X, y)
    assert gap(model, X, y) < 0.01


def test_features_that_never_occur_change_nothing():
    X, y = awkward_classes(300)
    places = np.arange(X.shape[1]) * 1000
    wide = scipy.sparse.csr_array(X) @ scipy.sparse.eye_array(20_000, format="csr")[places]
    model, expected = (
        DPSGDClassifier(random_state=0).fit(rows, y) for rows in (wide, scipy.sparse.csr_array(X))
    )
    np.testing.assert_allclose(model.coef_[:, places], expected.coef_, rtol=1e-6)
    assert np.count_nonzero(model.coef_) == np.count_nonzero(expected.coef_)
    assert model.set_params(warm_start=True).fit(wide, y).coef_.shape == (3, 20_000)


@pytest.mark.parametrize("n_classes", [2, 5])
def test_l1_on_wide_sparse_data(n_classes):
    generator = np.random.default_rng(0)
    X = scipy.sparse.random_array((1500, 3000), density=0.01, format="csr", rng=generator)
    scores = X @ generator.normal(0, 3, (3000, n_classes))
    y = (scores + generator.gumbel(size=scores.shape)).argmax(axis=1)
    model = fit_quietly(DPSGDClassifier(penalty="l1", alpha=4e-4, max_iter=150), X, y)
    best = LogisticRegression(C=1 / (4e-4 * len(y)), l1_ratio=1, solver="saga", max_iter=999).fit(
        X, y
    )
    assert np.count_nonzero(model.coef_) < 1.2 * np.count_nonzero(best.coef_)
    assert_near(model, best, X, y)


@forms
@pytest.mark.parametrize(("x_scale", "y_scale"), [(1e150, 1), (1e-150, 1), (1, 1e150), (1, 1e-150)])
@pytest.mark.parametrize("loss", ["squared_error", "huber"])
def test_data_near_the_limits_of_floats(form, loss, x_scale, y_scale):
    X, y = datasets.make_regression(400, 6, noise=30, random_state=0)
    model = DPSGDRegressor(loss, penalty=None)
    expected = fit_quietly(model, form(X), y / 100).predict(X)
    found = fit_quietly(model, form(X * x_scale), y / 100 * y_scale).predict(X * x_scale)
    np.testing.assert_allclose(found / y_scale, expected, atol=0.05)


@forms
@pytest.mark.parametrize(
    "estimator", [DPSGDClassifier(), DPSGDRegressor(), DPSGDRegressor("huber")]
)
def test_rows_of_weight_0_may_hold_anything(form, estimator):
    X, y = awkward_classes(600)
    weights, spoilt = np.arange(len(y)) % 3 > 0, X.copy()
    spoilt[~weights] = 1e200
    model = clone(estimator).set_params(random_state=0).fit(form(spoilt), y, weights)
    assert gap(model, X, y, weights) < 0.01


@forms
def test_timestamps(form):
    X, y = awkward_classes(600, 2)
    X[:, 0] = 1.7e9 + 100 * X[:, 0]
    assert gap(fit_quietly(DPSGDClassifier(), form(X), y), X, y) < 0.01


@pytest.mark.parametrize("size", [1e-3, 1, 1e5])
def test_hubers_epsilon_follows_the_residuals(size):
    X, y = datasets.make_regression(3000, 5, noise=1, random_state=0)
    spoilt = np.where(np.arange(len(y)) < 30, 1e9, y * size)
    model = fit_quietly(DPSGDRegressor("huber", alpha=0), X, spoilt)
    assert model.epsilon_ == pytest.approx(1.345 * size, rel=0.3)
    assert model.score(X, y * size) > 0.999


@pytest.mark.parametrize("flaw", ["rows", "cells", "code"])
def test_a_stream_with_outliers(flaw):
    X, y = with_extremes(flaw, 1e5)
    model = DPSGDClassifier(random_state=0)
    for rows in np.array_split(np.arange(len(y)), 10) * 3:
        model.partial_fit(X[rows], y[rows] > 0, classes=[False, True])
    assert model.score(X, y > 0) > fit_quietly(DPSGDClassifier(), X, y > 0).score(X, y > 0) - 0.02


def test_nodes_whose_data_differ_take_no_longer():
    X, y = awkward_classes(4000, 8)
    mixed, apart = (fit_quietly(DPSGDClassifier(shuffle=flag), X, y) for flag in (True, False))
    assert apart.n_iter_ <= mixed.n_iter_ + 3


@pytest.mark.parametrize("shape", [(100, 150), (50, 200), (100, 300), (150, 1500)])
@pytest.mark.parametrize("penalty", ["l2", "l1"])
def test_more_features_than_rows(shape, penalty):
    X, y = datasets.make_regression(*shape, noise=1, random_state=0)
    model = fit_quietly(
        DPSGDRegressor(penalty=penalty, alpha=0.1 if penalty == "l1" else 1e-4), X, y
    )
    best = LassoLars(0.1) if penalty == "l1" else Ridge(1e-4 * len(y))
    assert_near(model, best.fit(X, y), X, y)


def test_separable_classes_without_a_penalty():
    X, y = datasets.load_digits(return_X_y=True)
    assert (
        fit_quietly(DPSGDClassifier(penalty=None, max_iter=200), X[:600], y[:600]).score(
            X[:600], y[:600]
        )
        == 1
    )


@pytest.mark.parametrize("size", [1, 10, 100])
@pytest.mark.parametrize("settings", [{}, {"loss": "hinge"}, {"penalty": "l1", "alpha": 1e-3}])
def test_a_stream_of_many_classes_beats_sgd(settings, size):
    X, y = datasets.load_digits(return_X_y=True)
    settings = {"loss": "log_loss", "random_state": 0} | settings
    models = DPSGDClassifier(**settings), SGDClassifier(**settings)
    for rows, model in product(np.arange(500).reshape(-1, size), models):
        model.partial_fit(X[rows], y[rows], classes=range(10))
    ours, theirs = (model.score(X[:500], y[:500]) for model in models)
    assert ours > max(theirs, 0.9)


@pytest.mark.parametrize("n_features", [300, 600])
def test_a_stream_of_many_features(n_features):
    X, y = datasets.make_regression(2000, n_features, noise=1, random_state=0)
    model = DPSGDRegressor(random_state=0)
    for rows in np.arange(2000).reshape(-1, 20):
        model.partial_fit(X[rows], y[rows])
    assert model.score(X, y) > 0.8
