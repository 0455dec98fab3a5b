"""What a fit records, and when it ends."""

import numpy as np
import pytest
from sklearn.datasets import load_digits
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

from sklearn_decentral import DPSGDClassifier, DPSGDRegressor
from sklearn_decentral.metrics import time_to_loss_scorer

from ...callbacks import AtSweep
from ..objectives import awkward_classes, gap, objective, with_extremes

X, y = load_digits(return_X_y=True)


@pytest.mark.parametrize("precondition", [True, False])
@pytest.mark.parametrize("loss", ["log_loss", "hinge"])
def test_the_history_holds_the_objective_of_the_average(loss, precondition):
    model = DPSGDClassifier(loss, precondition=precondition, max_iter=3, tol=None).fit(X / 16, y)
    assert model.history_["loss"][-1] == pytest.approx(objective(model, X / 16, y), rel=1e-9)


@pytest.mark.parametrize("tol", [1e-2, 1e-4, 1e-6])
def test_tol_bounds_the_gap(tol):
    rows, classes = awkward_classes()
    assert gap(DPSGDClassifier(tol=tol, random_state=0).fit(rows, classes), rows, classes) < tol


@pytest.mark.parametrize("precondition", [True, False])
def test_a_fit_that_is_cut_short_warns(precondition):
    with pytest.warns(ConvergenceWarning):
        DPSGDClassifier(max_iter=2, precondition=precondition).fit(X, y)


def test_a_callbacks_stop_is_obeyed_with_outliers_too():
    rows, values = with_extremes("rows", 1e6)
    stopped = DPSGDClassifier(random_state=0).set_callbacks(AtSweep(2, lambda: True))
    short = DPSGDClassifier(random_state=0, max_iter=2, tol=None).fit(rows, values > 0)
    np.testing.assert_array_equal(stopped.fit(rows, values > 0).coef_, short.coef_)


def test_early_stopping_returns_the_best_model_on_the_validation_rows():
    model = DPSGDClassifier(alpha=1e-7, early_stopping=True, n_iter_no_change=3, random_state=0)
    model.fit(X[:600], y[:600], X_val=X[600:], y_val=y[600:])
    losses = model.history_["validation_loss"]
    assert losses.argmin() < model.n_iter_ - 1 <= losses.argmin() + 3
    assert losses.min() == pytest.approx(log_loss(y[600:], model.predict_proba(X[600:])), rel=1e-6)


def test_early_stopping_holds_rows_out():
    noise = np.random.default_rng(0).normal(size=(100, 91))
    model = DPSGDRegressor(early_stopping=True, validation_fraction=0.3, random_state=0)
    errors = np.abs(model.fit(noise[:, 1:], noise[:, 0]).predict(noise[:, 1:]) - noise[:, 0])
    assert np.sum(errors > 0.02) in range(27, 31)


def test_validation_data_is_checked():
    with pytest.raises(ValueError, match="go together"):
        DPSGDClassifier().fit(X, y, X_val=X)
    with pytest.raises(ValueError, match="63 features"):
        DPSGDClassifier().fit(X, y, X_val=X[:, 1:], y_val=y)
    with pytest.raises(ValueError, match="not among the classes"):
        DPSGDClassifier().fit(X, y, X_val=X, y_val=y + 1)


def test_time_to_a_loss():
    model = DPSGDClassifier(n_nodes=4, random_state=0).fit(X, y)
    losses, size = model.history_["loss"], 8 * 650 * 8
    # An epoch has 4 rounds with 2 neighbours, and an allreduce of 6 hops.
    an_epoch = (4 + 6) * 0.01 + (4 * 2 + 6 / 4) * size / 1e6
    scorer = time_to_loss_scorer(losses[2], latency=0.01, bandwidth=1e6)
    assert scorer(make_pipeline(model), X, y) == pytest.approx(-3 * an_epoch)
    assert time_to_loss_scorer(0, latency=0, bandwidth=1)(model, X, y) == -np.inf


def test_a_search_prefers_few_links_on_a_slow_network():
    scorer = time_to_loss_scorer(0.2, latency=1e-3, bandwidth=1e6)
    model = DPSGDClassifier(n_nodes=16, max_iter=6, tol=None, random_state=0)
    search = GridSearchCV(model, {"topology": ["complete", "ring"]}, scoring=scorer, cv=2)
    assert search.fit(X, y).best_params_ == {"topology": "ring"}
