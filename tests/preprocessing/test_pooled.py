import pytest
from sklearn.decomposition import PCA
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from sklearn_decentral import Shard
from sklearn_decentral.backends import SerialBackend
from sklearn_decentral.preprocessing import Pooled

from .on_every_rank import CHECKS, NUMBERS


@pytest.mark.parametrize("check", CHECKS)
def test_on_one_shard(check):
    check(SerialBackend())


@pytest.mark.parametrize(
    "transformer",
    [
        PCA(),
        make_pipeline(StandardScaler(), PCA()),
        type("Subclass", (StandardScaler,), {})(),
        SimpleImputer(strategy="most_frequent"),
        OneHotEncoder(min_frequency=2),
    ],
)
def test_what_cannot_be_pooled_is_refused(transformer):
    with pytest.raises((TypeError, ValueError), match="Pooled"):
        Pooled(transformer).fit(Shard(NUMBERS))
