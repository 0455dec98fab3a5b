"""What every rank of an MPI job checks about the PyTorch estimators."""

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from torch.utils.data import Subset

from sklearn_decentral import Shard
from sklearn_decentral.backends import get_backend

from .frameworks import Torch, X, y

if __name__ == "__main__":
    ranks = get_backend("mpi")
    for settings in [
        {},
        {"algorithm": "allreduce"},
        {"algorithm": "parameter-server", "compression": "int8"},
        {"algorithm": "dpsgd-delayed", "local_steps": 2, "compression": "top-k"},
        {"shuffle": False, "compression": "float16", "early_stopping": True},
        {"n_nodes": 2},
    ]:
        serial = Torch.Classifier(lambda: Torch.stateful().double(), n_nodes=4, random_state=0)
        serial.set_params(max_iter=2, optimizer="sgd", **settings)
        whole = clone(serial).set_params(backend="mpi").fit(X, y)
        assert_allclose(
            Torch.weights(whole.model_), Torch.weights(serial.fit(X, y).model_), atol=1e-8
        )

    mine = np.minimum(y, 1) == ranks.rank  # The third rank has no rows.
    for algorithm in "auto", "asynchronous":
        model = Torch.Regressor(backend="mpi", algorithm=algorithm, max_iter=40, random_state=0)
        model.set_params(early_stopping=True).fit(Shard(X[mine]), X[mine, 0] * 100)
        assert model.score(X, X[:, 0] * 100) > 0.9, model.score(X, X[:, 0] * 100)
        assert_array_equal(ranks.broadcast(weights := Torch.weights(model.model_)), weights)

    # Neither an empty data set nor an empty list tells the shape of a row.
    rows = Subset(X, np.flatnonzero(mine))
    model = Torch.Regressor(backend="mpi", max_iter=10, random_state=0)
    assert model.fit(Shard(rows), X[mine].tolist()).score(X, X) > 0.9
