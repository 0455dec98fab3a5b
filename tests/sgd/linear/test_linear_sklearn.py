"""scikit-learn's contract, and awkward or bad input."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.estimator_checks import parametrize_with_checks

from sklearn_decentral import DPSGDClassifier, DPSGDRegressor

from ...callbacks import AtSweep, monitor_scores
from ...tensors import random_dense
from ..objectives import awkward_classes, awkward_values, objective

X, Y = awkward_classes(400)
REASON = "A repeated row and a weighted one lead SGD along different paths, as in SGDClassifier."
EXCEPTED = {
    f"check_sample_weight_equivalence_on_{form}_data": REASON for form in ("dense", "sparse")
}


def short(**settings):
    return DPSGDClassifier(**{"max_iter": 5, "tol": None, "random_state": 0} | settings)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@parametrize_with_checks(
    [DPSGDClassifier(max_iter=50), DPSGDRegressor(max_iter=50)],
    expected_failed_checks=lambda _: EXCEPTED,
)
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("n_classes", [2, 4])
def test_threads_change_no_bit_and_the_layout_only_rounding(n_classes):
    rows = np.round(random_dense((9000, 200)) * 20)
    y = (rows[:, : n_classes - 1] > 0).sum(axis=1)
    expected = short(max_iter=1, n_threads=1).fit(rows, y).coef_
    for same in (rows, rows.astype(int)):
        np.testing.assert_array_equal(short(max_iter=1, n_threads=3).fit(same, y).coef_, expected)
    for same in (np.asfortranarray(rows), np.repeat(rows, 2, axis=1)[:, ::2]):
        np.testing.assert_allclose(short(max_iter=1).fit(same, y).coef_, expected, atol=1e-14)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("form", [np.asarray, np.asfortranarray, scipy.sparse.csr_array])
def test_valid_input_is_not_copied(form, dtype):
    rows = np.random.default_rng(0).random((100_000, 100), dtype)
    data, y = form(rows), rows[:, 0] > 0.5
    short(max_iter=1).fit(form(rows[:99]), y[:99])  # Compiles.
    tracemalloc.start()
    short(max_iter=1).fit(data, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < rows.nbytes / 2


def test_string_labels_and_probabilities():
    names = np.array(["é", "b", "a"])[Y]
    model = short().fit(pd.DataFrame(X).add_prefix("x"), pd.Series(names, dtype="category"))
    frame = pd.DataFrame(X, columns=model.feature_names_in_)
    assert model.classes_.tolist() == ["a", "b", "é"]
    odds = np.exp(model.decision_function(frame))
    np.testing.assert_allclose(model.predict_proba(frame), odds / odds.sum(axis=1, keepdims=True))
    assert model.score(frame, names) > 0.7
    assert not hasattr(DPSGDClassifier("hinge"), "predict_proba")


@pytest.mark.parametrize("scale", [1e-140, 1e140])
def test_extreme_scales(scale):
    expected = short(penalty=None).fit(X, Y).predict_proba(X)
    np.testing.assert_allclose(
        short(penalty=None).fit(X * scale, Y).predict_proba(X * scale), expected, atol=1e-6
    )


def test_the_automatic_step_is_in_the_units_of_step_size():
    automatic = short(max_iter=100).fit(X, Y)
    given = short(max_iter=100, step_size=automatic.step_size_).fit(X, Y)
    np.testing.assert_array_equal(given.coef_, automatic.coef_)


@pytest.mark.parametrize("step_size", [30, 1e9, 1e300])
def test_divergence_names_step_size_and_keeps_the_old_model(step_size):
    for model, data in ((short(), (X, Y)), (DPSGDRegressor(random_state=0), awkward_values(400))):
        before = model.fit(*data).coef_
        with pytest.raises(ValueError, match="step_size"):
            model.set_params(step_size=step_size).fit(*data)
        assert model.coef_ is before


def test_stopping():
    with pytest.warns(ConvergenceWarning, match="max_iter=2"):
        short(max_iter=2, tol=1e-3).fit(X, Y)
    assert DPSGDClassifier(schedule="constant", random_state=0).fit(X, Y).n_iter_ < 1000
    assert short(max_iter=333, tol=0).fit(X, Y).n_iter_ == 333
    assert DPSGDClassifier().set_callbacks(AtSweep(3, lambda: True)).fit(X, Y).n_iter_ == 3


def test_warm_start_and_score_monitor():
    monitor, logged = monitor_scores("accuracy")
    model = short(max_iter=1, warm_start=True).set_callbacks(monitor).fit(X, Y)
    assert logged()[-1]["accuracy"] == model.score(X, Y)
    assert objective(model, X, Y) > objective(model.fit(X, Y), X, Y)
    with pytest.raises(ValueError, match="classes_"):
        model.fit(X, Y + 1)


def test_few_rows_get_few_nodes():
    assert short().fit(X, Y).n_nodes_ == 8
    assert short().fit(X[::100], Y[::100]).n_nodes_ == 1
    assert np.isfinite(short(n_nodes=16).fit(X[::100], Y[::100]).coef_).all()


def test_constant_data():
    for rows in (np.zeros((50, 3)), np.ones((50, 3)), scipy.sparse.csr_array((50, 3))):
        np.testing.assert_allclose(DPSGDRegressor().fit(rows, np.full(50, 7)).predict(rows), 7)
        model = DPSGDClassifier(random_state=0).fit(rows, np.arange(50) < 10)
        np.testing.assert_allclose(model.predict_proba(rows)[:, 1], 0.2, atol=0.01)


def test_bad_data():
    broken = scipy.sparse.csr_array(X)
    broken.indices[5] = 10**6
    with pytest.raises(ValueError, match="out of range"):
        short().fit(broken, Y)
    with pytest.raises(MemoryError, match="GiB"):
        short().fit(scipy.sparse.csr_array(([1.0], ([0], [10**12])), (2, 10**12 + 1)), [0, 1])
    with pytest.raises(ValueError, match="not among the classes"):
        short().partial_fit(X, Y, classes=[0, 1])
    with pytest.raises(ValueError, match="masked"):
        short().fit(np.ma.masked_equal(X, 0), Y)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("loss", "huber"),
        ("penalty", "l3"),
        ("alpha", -1),
        ("l1_ratio", 2),
        ("step_size", 0),
        ("step_size", "best"),
        ("schedule", "cosine"),
        ("momentum", 1),
        ("batch_size", 0),
        ("local_steps", 1.5),
        ("n_nodes", 0),
        ("topology", "mesh"),
        ("algorithm", "adam"),
        ("class_weight", {"x": 2}),
        ("class_weight", {0: -1}),
    ],
)
def test_bad_parameters_are_named(name, value):
    with pytest.raises((ValueError, TypeError), match=name):
        short(**{name: value}).fit(X, Y)
