import numpy as np
import pytest

from sklearn_decentral import DPSGDClassifier, DPSGDRegressor

from .objectives import awkward_classes, awkward_values, gap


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
