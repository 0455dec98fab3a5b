"""What a decomposition gets by following "Adding a model" in the map of the code."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone

from sklearn_decentral import Shard, SparseTensor
from sklearn_decentral.backends import get_backend
from sklearn_decentral.metrics import factor_match_score
from sklearn_decentral.model_selection import select_n_components
from sklearn_decentral.plot import ComponentsDisplay, ConvergenceDisplay, RankDisplay

from ..distributed.checkpoints import assert_same_fit, interrupt, resume
from ..launch import launch, require
from ..tensors import to_sparse, uneven_part
from .new_model import MultiplicativeCP

BLOCKS = [np.kron(np.eye(2), np.linspace(1, 2, n)[:, None]) for n in (9, 12, 7)]
X = np.einsum("ir,jr,kr->ijk", *BLOCKS)
SHORT = MultiplicativeCP(tol=0, max_iter=8, random_state=0)


def test_it_fits_and_answers():
    model = MultiplicativeCP(random_state=0).fit(X)
    assert factor_match_score(model, BLOCKS) > 0.99
    assert_allclose(model.inverse_transform(model.transform(X)), X, atol=1e-2)
    assert model.score(to_sparse(X)) == pytest.approx(1, abs=1e-5)
    assert model.predict_entries([[0], [0], [0]]) == pytest.approx(1, abs=1e-2)
    assert model.to_frames()[1].shape == (24, 2)


def test_callbacks_stop_it_and_checkpoints_resume_it(tmp_path):
    interrupt(SHORT, (X,), 3, checkpoint=tmp_path)
    model, n_left = resume(SHORT, (X,), checkpoint=tmp_path)
    assert n_left == 6
    assert_same_fit(model, clone(SHORT).fit(X))


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_rank_search_and_plots():
    require("matplotlib")
    listed = SparseTensor(np.nonzero(X), X[X > 0], (180, 240, 140))  # Too large to list its zeros.
    search = select_n_components(MultiplicativeCP(max_iter=50, random_state=0), listed, [1, 2])
    assert search.best_n_components == 2
    assert len(RankDisplay.from_selection(search).axes_) == 2
    assert ComponentsDisplay.from_estimator(search.best_estimator).axes_.shape == (2, 3)
    assert len(ConvergenceDisplay.from_estimator(search.best_estimator).line_.get_xdata()) > 1


def test_backends_and_shards():
    assert launch("mpiexec", 3, "-m", __name__).count("passed") == 3


if __name__ == "__main__":
    mpi = get_backend("mpi")
    for data in (X, to_sparse(X), Shard(X[uneven_part(len(X), mpi)])):
        assert_same_fit(clone(SHORT).set_params(backend=mpi).fit(data), clone(SHORT).fit(X))
    print("passed")
