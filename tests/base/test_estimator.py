"""What all estimators get from their base: NumPy scalars as parameters, and callbacks' metadata."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context
from sklearn.base import clone
from sklearn.callback import ScoringMonitor
from sklearn.pipeline import make_pipeline

import sklearn_decentral as sd

from ..callbacks import AtSweep, monitor_scores
from ..distributed.checkpoints import CLASSES, DENSE, VALUES, arrays_of, resume
from ..embedding.corpora import topical
from ..launch import require

SEEDED = {"max_iter": 127, "random_state": 127, "n_threads": 127, "verbose": 0}
DESCENT = SEEDED | {"batch_size": 127, "n_nodes": 3, "local_steps": 127, "momentum": 0.75}
LINEAR = DESCENT | {"alpha": 2**-14, "tol": 0.0, "l1_ratio": 0.25, "penalty": "elasticnet"}
FITS = {
    "cp": (sd.CPDecomposition(3, n_init=2, alpha=0.125, tol=0.0, **SEEDED), (DENSE,)),
    "tucker": (sd.TuckerDecomposition((7, 8, 9), tol=0.0, **SEEDED), (DENSE,)),
    "parafac2": (sd.PARAFAC2(2, n_init=2, tol=0.0, **SEEDED), (DENSE,)),
    "dedicom": (sd.DEDICOM(2, tol=0.0, **SEEDED), (DENSE,)),
    "wordrank": (sd.WordRankEmbedding(127, window=127, n_nodes=2, **SEEDED), (topical(20)[0],)),
    "classifier": (sd.DPSGDClassifier(**LINEAR), CLASSES),
    "regressor": (sd.DPSGDRegressor(compression=0.5, **LINEAR), VALUES),
    "keras": (sd.DPSGDKerasClassifier(step_size=2**-14, **DESCENT), (DENSE, np.arange(9) % 3)),
}


@pytest.fixture(params=FITS)
def case(request):
    if request.param == "keras":
        require("tensorflow")
    template, data = FITS[request.param]
    return clone(template), data


def narrow(value, integer, real):
    if isinstance(value, tuple):
        return tuple(map(integer, value))
    kind = {bool: np.bool_, int: integer, float: real, str: np.str_}.get(type(value))
    return kind(value) if kind and kind(value).item() == value else value


@pytest.mark.parametrize("kinds", [(np.int8, np.float16), (np.uint8, np.float32)])
def test_numpy_scalars_give_the_same_model_and_checkpoint(case, kinds, tmp_path):
    template, data = case
    given = {name: narrow(value, *kinds) for name, value in template.get_params().items()}
    model = clone(clone(template).set_params(**given)).set_params(**given)
    model.fit(*data).fit(*data)  # np.False_ is no warm start.
    assert all(model.get_params()[name] is value for name, value in given.items())
    assert type(pickle.loads(pickle.dumps(model)).get_params()["max_iter"]) is kinds[0]

    expected = template.set_params(checkpoint=tmp_path).fit(*data)
    assert_allclose(arrays_of(model), arrays_of(expected), rtol=1e-9)
    apply = "transform" if hasattr(model, "transform") else "predict"
    assert_allclose(getattr(model, apply)(data[0]), getattr(expected, apply)(data[0]), rtol=1e-9)
    assert resume(model, data, checkpoint=tmp_path)[1] == 0


class Listener(AtSweep):
    def __init__(self):
        self.heard = []

    def on_fit_task_begin(self, estimator, context, *, first=None):
        self.heard.append(first)

    def on_fit_task_end(self, estimator, context, *, last=None):
        self.heard.append(last)


def test_each_hook_gets_the_metadata_it_requests(case):
    model, data = case
    model.set_params(max_iter=2)
    with pytest.raises(ValueError, match="enable_metadata_routing"):
        model.fit(*data, first="in")
    with config_context(enable_metadata_routing=True):
        listener = Listener().set_on_fit_task_begin_request(first=True)
        model.set_callbacks(listener.set_on_fit_task_end_request(last="alias"))
        calls = [model.fit, make_pipeline(model, "passthrough").fit, make_pipeline(model).fit]
        if not hasattr(model, "transform"):
            calls[1] = getattr(model, "partial_fit", model.fit)
        for call in calls:
            listener.heard.clear()
            call(*data, first="in", alias="out")
            assert listener.heard.count("in") == listener.heard.count("out") > 1
            assert None not in listener.heard
        with pytest.raises(TypeError, match="unasked"):
            model.fit(*data, unasked=1)


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_a_monitor_scores_with_the_weights_and_on_validation_data(method):
    (X, y), weights = VALUES, np.linspace(0, 1, 600) ** 8
    model = sd.DPSGDRegressor(max_iter=2, tol=None, random_state=0)
    monitor, scores = monitor_scores("r2")
    getattr(model.set_callbacks(monitor), method)(X, y, weights)
    assert model.score(X, y, weights) in [entry["r2"] for entry in scores()]
    assert model.score(X, y) != model.score(X, y, weights)

    with config_context(enable_metadata_routing=True):
        monitor = ScoringMonitor(scoring_val="r2")
        monitor.set_on_fit_task_end_request(X_val=True, y_val=True)
        getattr(model.set_callbacks(monitor), method)(X, y, weights, X_val=X[:50], y_val=y[:50])
    assert model.score(X[:50], y[:50]) in [entry["r2"] for entry in monitor.get_logs().val_scores]


def test_a_subclass_keeps_its_own_keywords():
    class Scaled(sd.DPSGDRegressor):
        def fit(self, X, y, **options):
            return super().fit(X, options.pop("scale") * y, **options)

    (X, y), settings = VALUES, {"max_iter": np.int8(127), "tol": None, "random_state": 0}
    expected = sd.DPSGDRegressor(**settings).fit(X, 2 * y)
    assert_array_equal(Scaled(**settings).fit(X, y, scale=2).coef_, expected.coef_)
