import numpy as np
import pytest

from sklearn_decentral import DPSGDClassifier, DPSGDRegressor

from ..objectives import awkward_classes, awkward_values, gap


@pytest.mark.parametrize(
    "settings",
    [
        {"compression": "float16"},
        {"compression": "int8", "topology": "exponential"},
        {"compression": "top-k"},
        {"compression": "top-k", "topology": "one-peer-exponential"},
        {"compression": "int8", "algorithm": "gradient-tracking"},
        {"compression": "float16", "algorithm": "allreduce"},
        {"compression": "int8", "algorithm": "parameter-server"},
    ],
    ids=str,
)
@pytest.mark.parametrize(
    ("kind", "problem"), [(DPSGDClassifier, awkward_classes), (DPSGDRegressor, awkward_values)]
)
def test_compressed_fits_reach_the_optimum_on_unscaled_features(kind, problem, settings):
    X, y = problem(1000)
    assert gap(kind(random_state=0, **settings).fit(X, y), X, y) < 0.01


def test_top_k_does_not_slow_partial_fit():
    X, y = awkward_values(1000)
    models = [DPSGDRegressor(compression=c, random_state=0) for c in (None, "top-k")]
    for model in models:
        for rows in np.arange(1000).reshape(10, -1):
            model.partial_fit(X[rows], y[rows])
    assert models[1].score(X, y) > models[0].score(X, y) - 0.02


@pytest.mark.parametrize(
    "settings",
    [
        {"compression": "int4"},
        {"compression": 0},
        {"compression": True},
        {"compression": "top-k", "algorithm": "allreduce"},
    ],
)
def test_bad_compression(settings):
    with pytest.raises(ValueError, match="compression"):
        DPSGDClassifier(**settings).fit(np.eye(2), [0, 1])
