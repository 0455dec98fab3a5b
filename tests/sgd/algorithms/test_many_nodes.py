"""So many nodes that a dense matrix of their pairs would take 19 GiB."""

import tracemalloc

import numpy as np
import pytest
from matplotlib.figure import Figure

from sklearn_decentral import DPSGDClassifier
from sklearn_decentral.plot import TopologyDisplay
from sklearn_decentral.topology import ring

N = 50_000
X = np.random.default_rng(0).normal(size=(600, 3))


@pytest.mark.parametrize(
    ("algorithm", "topology"),
    [
        ("dpsgd", "ring"),
        ("dpsgd", "star"),
        ("dpsgd", "exponential"),
        ("dpsgd", "own matrix"),
        ("dpsgd-step-first", "torus"),
        ("gradient-tracking", "one-peer-exponential"),
        ("allreduce", "complete"),
        ("parameter-server", "complete"),
    ],
)
def test_they_train_in_little_memory(algorithm, topology):
    topology = ring(N).matrices[0] if topology == "own matrix" else topology
    model = DPSGDClassifier(algorithm=algorithm, max_iter=1, tol=None, random_state=0)
    model.fit(X, X[:, 0] > 0)  # Compiles.
    tracemalloc.start()
    try:
        model.set_params(n_nodes=N, topology=topology).fit(X, X[:, 0] > 0)
        assert tracemalloc.get_traced_memory()[1] < 2**28
    finally:
        tracemalloc.stop()
    assert 0 < model.spectral_gap_ <= 1
    assert model.score(X, X[:, 0] > 0) > 0.9


def test_gossip_among_all_pairs_is_refused():
    with pytest.raises(ValueError, match=r"1,000,000 nodes.*GiB.*Lower n_nodes"):
        DPSGDClassifier(n_nodes=20 * N, topology="complete").fit(X, X[:, 0] > 0)


def test_they_are_drawn():
    display = TopologyDisplay.from_topology("ring", N, ax=Figure().subplots())
    assert display.links_[0].shape == (2 * N, 2)
    assert f"gap {(2 - 2 * np.cos(2 * np.pi / N)) / 3:.2g}" in display.ax_.get_title()
