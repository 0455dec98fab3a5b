import numpy as np
import pytest
import scipy.sparse
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MaxAbsScaler, OneHotEncoder, StandardScaler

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


@pytest.mark.parametrize("density", [0.05, 0.9])
@pytest.mark.parametrize("picked", [[1, 2, 3], slice(1, 4), np.arange(6) > 2, []])
def test_sparse_columns_that_pass_through_decide_the_form_as_in_scikit_learn(picked, density):
    X = scipy.sparse.random_array((30, 6), density=density, format="csr", rng=0)
    columns = make_column_transformer(
        (MaxAbsScaler(), [0]), ("passthrough", picked), remainder="passthrough"
    )
    found = Pooled(columns).fit(Shard(X)).transformer_
    assert found.sparse_output_ == columns.fit(X).sparse_output_ == (density < 0.3)
