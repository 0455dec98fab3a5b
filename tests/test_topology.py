import networkx as nx
import numpy as np
import pytest
import scipy.sparse

from sklearn_decentral import topology as topologies
from sklearn_decentral.topology import make_topology

NAMES = ["ring", "torus", "complete", "star", "exponential", "one-peer-exponential"]


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("n_nodes", [1, 2, 3, 4, 6, 7, 8, 12, 33])
def test_gossip_keeps_the_average_and_contracts_at_rho(name, n_nodes):
    topology = make_topology(name, n_nodes)
    period = np.eye(n_nodes)
    for round in range(len(topology.matrices)):
        matrix = topology.mixing_matrix(round)
        assert (matrix >= 0).all()
        np.testing.assert_allclose([matrix.sum(0), matrix.sum(1)], 1)
        period = matrix @ period
    assert 0 <= topology.rho < 1
    contraction = np.linalg.norm(period - 1 / n_nodes, 2) ** 2
    assert contraction == pytest.approx(topology.rho ** len(topology.matrices), abs=1e-12)


def test_known_values():
    ring = topologies.ring(8)
    np.testing.assert_allclose(ring.mixing_matrix()[0], np.array([1, 1, 0, 0, 0, 0, 0, 1]) / 3)
    assert ring.spectral_gap == pytest.approx(1 - (1 + 2**0.5) / 3)
    np.testing.assert_allclose(topologies.ring(2).mixing_matrix(), 0.5)
    assert [make_topology(name, 16).degree for name in NAMES] == [2, 4, 15, 15, 4, 1]
    assert [make_topology(name, 1).degree for name in NAMES] == [0] * 6
    assert topologies.one_peer_exponential(16).rho == topologies.complete(5).rho == 0


@pytest.mark.parametrize(
    ("name", "graph"),
    [
        ("ring", nx.cycle_graph(12)),
        ("star", nx.star_graph(11)),
        ("complete", nx.complete_graph(12)),
        ("torus", nx.grid_2d_graph(3, 4, periodic=True)),
    ],
)
def test_named_topologies_are_networkx_graphs(name, graph):
    np.testing.assert_allclose(
        make_topology(graph).mixing_matrix(), make_topology(name, 12).mixing_matrix()
    )


def test_metropolis_weights_ignore_loops_and_parallel_edges():
    graph = nx.MultiGraph([(2, 1), (1, 0), (1, 0), (0, 0)])
    expected = np.array([[2, 1, 0], [1, 1, 1], [0, 1, 2]]) / 3
    for given in (graph, expected, expected.tolist(), scipy.sparse.csr_array(expected)):
        np.testing.assert_allclose(make_topology(given, 3).mixing_matrix(), expected)


@pytest.mark.parametrize(
    ("given", "n_nodes", "reason"),
    [
        ([[1, 0], [1, 0]], None, "not doubly stochastic: column 0 sums to 2"),
        ([[0.5, 0.4], [0.5, 0.6]], None, "row . sums to"),
        ([[1.5, -0.5], [-0.5, 1.5]], None, "nonnegative"),
        ([[np.nan]], None, "nan"),
        (np.ones((2, 3)), None, "square"),
        (np.eye(3), None, "disconnected"),
        (nx.to_numpy_array(nx.cycle_graph(4)) / 2, None, "periodic"),
        (nx.Graph([(0, 1), (2, 3)]), None, "node 0 cannot reach node 2"),
        (nx.DiGraph([(0, 1)]), None, "disconnected"),
        (nx.path_graph(3), 4, "3 nodes"),
        ("ring", 0, "n_nodes"),
        ("mesh", 4, "torus"),
    ],
)
def test_refusals_give_the_reason(given, n_nodes, reason):
    with pytest.raises(ValueError, match=reason):
        make_topology(given, n_nodes)


@pytest.mark.parametrize("name", NAMES)
def test_numpy_integers_do_not_overflow(name):
    expected = make_topology(name, 127)
    build = getattr(topologies, name.replace("-", "_"))
    for topology in build(np.int8(127)), make_topology(name, np.uint8(127)):
        assert type(topology.n_nodes) is int
        np.testing.assert_equal(topology.mixing_matrix(np.int8(127)), expected.mixing_matrix(127))


@pytest.mark.parametrize("name", NAMES)
def test_a_large_graphs_shortcut_gives_the_dense_eigenvalues(name, monkeypatch):
    build = getattr(topologies, name.replace("-", "_"))
    expected = build(60).rho, build(60)._lowest_eigenvalue
    monkeypatch.setattr(topologies, "MOST_DENSE_NODES", 10)
    assert (build(60).rho, build(60)._lowest_eigenvalue) == pytest.approx(expected, abs=1e-12)


@pytest.mark.parametrize("name", ["ring", "torus", "star", "exponential"])
def test_a_large_matrix_has_about_the_gap_of_its_name(name):
    named = make_topology(name, 10_000)
    gap = make_topology(named.matrices[0]).spectral_gap
    assert gap == pytest.approx(named.spectral_gap, rel=0.02)


def test_what_needs_all_pairs_of_a_million_nodes_is_refused():
    for call in topologies.ring(10**6).mixing_matrix, lambda: topologies.complete(10**6).matrices:
        with pytest.raises(ValueError, match=r"1,000,000 nodes.*GiB"):
            call()
    with pytest.raises(ValueError, match="Lower n_nodes"):
        topologies.ring(10**13)
    with pytest.raises(ValueError, match="periodic"):
        make_topology(nx.to_scipy_sparse_array(nx.cycle_graph(10_000)) / 2)
