"""What every rank of a job checks about asynchronous gossip."""

import sys
import time

import numpy as np
import pytest
from numpy.testing import assert_allclose

from sklearn_decentral import DPSGDClassifier
from sklearn_decentral.backends import get_backend
from sklearn_decentral.distributed import Communicator, Nodes
from sklearn_decentral.sgd.algorithms._asynchronous import AsynchronousGossip
from sklearn_decentral.sgd.algorithms._device import HOST
from sklearn_decentral.topology import ring

from ..objectives import awkward_classes, gap

if __name__ == "__main__":
    backend, (X, y) = get_backend(sys.argv[1]), awkward_classes(1000)
    model = DPSGDClassifier(algorithm="asynchronous", backend=backend, random_state=0)
    if sys.argv[1] != "mpi":
        with pytest.raises(ValueError, match="backend='mpi'"):
            model.fit(X, y)
        sys.exit()
    assert gap(model.fit(X, y), X, y) < 0.01

    nodes, values = (
        Nodes.evenly(Communicator(backend), 7),
        np.random.default_rng(0).normal(size=(7, 5)),
    )
    gossip, rows = AsynchronousGossip(ring(7), nodes, 1, HOST), values[nodes.own]
    gossip.begin()
    # Each turn of the slow rank must bring a trade, though the others write to it far more often.
    while gossip.mean_steps < 300 or gossip.fair_share * gossip.n_steps_ever < 60:
        time.sleep(0.02 if backend.rank == 1 else 0.001)
        rows = gossip.after_step(rows, ends_round=True)
    rows = nodes.gather(gossip.end(rows))
    assert_allclose(rows.sum(axis=0), values.sum(axis=0), atol=1e-12)
    assert rows.std(axis=0).max() < 1e-3 * values.std(axis=0).max()
    steps = backend.allgather(np.array([gossip.n_steps_ever]))
    assert steps[1] < steps[0]
