import networkx as nx
import numpy as np
import pytest
from numpy.testing import assert_allclose

from sklearn_decentral import DPSGDClassifier, DPSGDRegressor
from sklearn_decentral.distributed import Communicator, Nodes
from sklearn_decentral.sgd.algorithms._device import HOST
from sklearn_decentral.sgd.algorithms._gossip import Gossip
from sklearn_decentral.sgd.algorithms._mixing import Masses, PlainGossip
from sklearn_decentral.topology import make_topology

from ...launch import launch
from ..objectives import awkward_classes, awkward_values, gap

UNEVEN_RING = nx.DiGraph([*((i, (i + 1) % 7) for i in range(7)), (0, 2), (0, 4), (5, 2)])


def test_push_sum_reaches_the_true_average():
    (W,), nodes = make_topology(UNEVEN_RING).matrices, Nodes(Communicator(), [7])
    rows = values = np.random.default_rng(0).normal(size=(7, 3))
    masses, mixer = Masses(nodes, 1.0, rows.dtype, HOST), PlainGossip(Gossip(W, nodes, 1))
    for _ in range(300):
        rows = masses.mix(mixer, W, rows, np.empty_like(rows))
    assert_allclose(rows, np.tile(values.mean(axis=0), (7, 1)), atol=1e-12)
    assert np.ptp(masses.own) > 0.5  # Plain gossip would be that far off.


@pytest.mark.parametrize(
    "settings",
    [
        {"algorithm": "push-sum", "topology": UNEVEN_RING},
        {"algorithm": "push-sum", "topology": UNEVEN_RING, "compression": "top-k"},
        {"algorithm": "dpsgd-delayed", "local_steps": 2},
        {"algorithm": "asynchronous"},
    ],
)
@pytest.mark.parametrize(
    ("kind", "problem"), [(DPSGDClassifier, awkward_classes), (DPSGDRegressor, awkward_values)]
)
def test_linear_models_reach_the_optimum(kind, problem, settings):
    X, y = problem(1000)
    assert gap(kind(random_state=0, **settings).fit(X, y), X, y) < 0.01


def test_plain_gossip_refuses_an_uneven_directed_graph():
    with pytest.raises(ValueError, match="push-sum"):
        DPSGDClassifier(topology=UNEVEN_RING).fit(np.eye(2), [0, 1])


def test_a_slow_rank_takes_fewer_steps_and_the_sum_is_kept():
    launch("mpiexec", 3, "-m", "tests.sgd.algorithms.asynchronous_on_every_rank", "mpi")


def test_a_backend_without_mail_says_so():
    launch("TF_CONFIG", 2, "-m", "tests.sgd.algorithms.asynchronous_on_every_rank", "ring")
