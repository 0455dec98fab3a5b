import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.preprocessing import StandardScaler

from sklearn_decentral import CPDecomposition, Shard

from ..tensors import assert_same_model, random_dense

X = random_dense((9, 5))
SEARCH = GridSearchCV(CPDecomposition(), {"n_components": [1]})


@pytest.mark.parametrize(
    "use", [np.asarray, list, len, StandardScaler().fit, SEARCH.fit, train_test_split]
)
def test_a_shard_refuses_local_fitting(use):
    with pytest.raises(TypeError, match="silently wrong"):
        use(Shard(X))


def test_a_lone_process_holds_the_whole():
    model = CPDecomposition(random_state=0)
    assert_same_model(model.fit(Shard(X)), CPDecomposition(random_state=0).fit(X))
    np.testing.assert_array_equal(model.transform(Shard(X)).data, model.transform(X))
    assert model.score(Shard(X)) == model.score(X)
    assert model.transform(Shard([])).data.shape == (0, 2)
    assert np.isnan(model.score(Shard(X[:0])))


def test_a_frames_index_is_kept():
    frame = pd.DataFrame(X, index=range(100, 109))
    loadings = CPDecomposition().set_output(transform="pandas").fit_transform(Shard(frame))
    assert loadings.data.index.equals(frame.index)
