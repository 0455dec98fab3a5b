"""Who gossips with whom, and with which weights.

In a round of gossip, node ``i`` replaces its model by ``sum(W[i, j] * model[j])``. The mixing
matrix ``W`` is doubly stochastic, so the nodes' average stays the same while they draw together.

>>> topology = ring(8)
>>> topology.degree, round(topology.rho, 3)
(2, 0.648)
"""

import math
from collections.abc import Callable, Sequence
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from scipy.sparse import csr_array, diags_array, issparse
from scipy.sparse.csgraph import connected_components

from ._checks import check_integer, check_option

__all__ = [
    "Topology",
    "complete",
    "exponential",
    "from_graph",
    "from_matrix",
    "make_topology",
    "one_peer_exponential",
    "ring",
    "star",
    "torus",
]

_SUM_TOLERANCE = 1e-6  # Admits float32 weights.


class Topology:
    """Mixing matrices that are used in turn. Build one with the functions of this module.

    Attributes
    ----------
    name : str
    matrices : tuple of csr_array
        One matrix, unless the graph varies with time.
    n_nodes : int
    """

    def __init__(self, name: str, matrices: Sequence[csr_array]) -> None:
        self.name = name
        self.matrices = tuple(matrices)
        self.n_nodes: int = matrices[0].shape[0]

    def mixing_matrix(self, round: int = 0) -> np.ndarray:
        """Return the dense matrix of a round."""
        return self.matrices[round % len(self.matrices)].toarray()

    @cached_property
    def n_links(self) -> np.ndarray:
        """By round, how many others each node sends to (first row) and hears from (second)."""
        links = [_without_diagonal(matrix) != 0 for matrix in self.matrices]
        return np.array([[link.sum(axis) for axis in (0, 1)] for link in links])

    @property
    def degree(self) -> int:
        """The most other nodes that one node hears from, or sends to, in a round."""
        return int(self.n_links.max())

    @cached_property
    def rho(self) -> float:
        """The squared second-largest modulus of an eigenvalue.

        In the long run a round shrinks the nodes' squared distance from their average by this
        factor. If the graph varies, it is the geometric mean over the rounds of one period.
        """
        period = np.eye(self.n_nodes)
        for matrix in self.matrices:
            period = matrix @ period
        eigenvalues = np.linalg.eigvalsh if np.array_equal(period, period.T) else np.linalg.eigvals
        modulus = float(np.abs(eigenvalues(period - 1 / self.n_nodes)).max())
        # A high root would blow rounding up into a visible number.
        return modulus ** (2 / len(self.matrices)) if modulus > 1e-12 else 0.0

    @cached_property
    def _lowest_eigenvalue(self) -> float:
        return float(min(np.linalg.eigvalsh((W + W.T).toarray() / 2)[0] for W in self.matrices))

    @property
    def spectral_gap(self) -> float:
        """``1 - sqrt(rho)``: 1 if gossip averages exactly, and near 0 if it is slow."""
        return 1 - math.sqrt(self.rho)

    def __repr__(self) -> str:
        return f"Topology({self.name!r}, n_nodes={self.n_nodes})"


def ring(n_nodes: int) -> Topology:
    """Each node averages itself and its two neighbours."""
    nodes = _nodes(n_nodes)
    return _metropolis("ring", n_nodes, nodes, np.roll(nodes, 1))


def torus(n_nodes: int) -> Topology:
    """The squarest grid that wraps around. For a prime number of nodes it is a ring."""
    nodes = _nodes(n_nodes)
    grid = nodes.reshape(max(h for h in range(1, math.isqrt(n_nodes) + 1) if n_nodes % h == 0), -1)
    neighbours = np.concatenate([np.roll(grid, 1, axis).ravel() for axis in (0, 1)])
    return _metropolis("torus", n_nodes, np.tile(nodes, 2), neighbours)


def complete(n_nodes: int) -> Topology:
    """Every node averages all nodes."""
    return Topology("complete", [_circulant(n_nodes, _nodes(n_nodes))])


def star(n_nodes: int) -> Topology:
    """Node 0 is linked to every other."""
    nodes = _nodes(n_nodes)
    return _metropolis("star", n_nodes, nodes, np.zeros_like(nodes))


def exponential(n_nodes: int) -> Topology:
    """Each node averages itself and the nodes 1, 2, 4, ... places before it."""
    return Topology("exponential", [_circulant(n_nodes, [0, *_hops(n_nodes)])])


def one_peer_exponential(n_nodes: int) -> Topology:
    """The exponential graph, one hop a round. For a power of two, one period averages exactly."""
    offsets = [[0, hop] for hop in _hops(n_nodes)] or [[0]]
    return Topology("one-peer-exponential", [_circulant(n_nodes, pair) for pair in offsets])


def from_matrix(matrix: Any) -> Topology:
    """Use a doubly stochastic matrix, dense or sparse. It need not be symmetric."""
    weights = np.array(matrix.toarray() if issparse(matrix) else matrix, np.float64)
    if weights.ndim != 2 or weights.shape[0] != weights.shape[1] or weights.size == 0:
        raise ValueError(f"A mixing matrix must be square, got shape {weights.shape}.")
    if len(bad := weights[~(weights >= 0)]):
        raise ValueError(f"A mixing matrix's weights must be nonnegative numbers, got {bad[0]}.")
    for axis, line in ((1, "row"), (0, "column")):
        sums = weights.sum(axis)
        worst = np.abs(sums - 1).argmax()
        if abs(sums[worst] - 1) > _SUM_TOLERANCE:
            raise ValueError(
                f"The mixing matrix is not doubly stochastic: {line} {worst} sums to "
                f"{sums[worst]:.9g}, not 1. Pass a networkx graph to have weights chosen."
            )
    topology = _check_connected(Topology("custom", [csr_array(weights)]))
    if not weights.diagonal().any() and topology.rho > 1 - 4 * _SUM_TOLERANCE:
        raise ValueError(
            "The mixing matrix is periodic (rho = 1), so the nodes would never agree. "
            "Give each node some weight for itself."
        )
    return topology


def from_graph(graph: Any) -> Topology:
    """Give an undirected networkx graph Metropolis weights. Its own weights are ignored.

    Nodes named 0 to n - 1 keep their numbers; others are numbered in the graph's order.
    """
    if graph.is_directed():
        raise ValueError("The graph is directed. Pass graph.to_undirected(), or a mixing matrix.")
    if len(graph) == 0:
        raise ValueError("The graph has no nodes.")
    names = range(len(graph)) if set(graph) == set(range(len(graph))) else graph
    number = {name: position for position, name in enumerate(names)}
    edges = np.array([(number[a], number[b]) for a, b in graph.edges()], int).reshape(-1, 2)
    return _check_connected(_metropolis("custom", len(graph), *edges.T))


_BY_NAME: dict[str, Callable[[int], Topology]] = {
    "ring": ring,
    "torus": torus,
    "complete": complete,
    "star": star,
    "exponential": exponential,
    "one-peer-exponential": one_peer_exponential,
}


def make_topology(topology: Any, n_nodes: int | None = None) -> Topology:
    """Resolve a name, a matrix, a networkx graph or a Topology. Only a name needs ``n_nodes``."""
    if isinstance(topology, str):
        check_option("topology", topology, _BY_NAME)
        check_integer("n_nodes", n_nodes)
        return _named(topology, n_nodes)
    if not isinstance(topology, Topology):
        topology = from_graph(topology) if hasattr(topology, "edges") else from_matrix(topology)
    if n_nodes not in (None, topology.n_nodes):
        raise ValueError(f"The topology has {topology.n_nodes} nodes, but n_nodes={n_nodes}.")
    return topology


@lru_cache(32)  # Building one takes longer than a small fit.
def _named(name: str, n_nodes: int) -> Topology:
    return _BY_NAME[name](n_nodes)


def _nodes(n_nodes: int) -> np.ndarray:
    check_integer("n_nodes", n_nodes)
    return np.arange(n_nodes)


def _hops(n_nodes: int) -> list[int]:
    return [2**power for power in range(int(_nodes(n_nodes)[-1]).bit_length())]


def _circulant(n_nodes: int, offsets: Any) -> csr_array:
    rows = np.repeat(np.arange(n_nodes), len(offsets))
    columns = (rows - np.tile(offsets, n_nodes)) % n_nodes
    return csr_array((np.full(len(rows), 1 / len(offsets)), (rows, columns)), (n_nodes, n_nodes))


def _metropolis(name: str, n_nodes: int, starts: np.ndarray, ends: np.ndarray) -> Topology:
    """Weigh each edge by 1 / (1 + its ends' larger degree). A node keeps the rest for itself."""
    shape = (n_nodes, n_nodes)
    links = csr_array((np.ones(len(starts)), (starts, ends)), shape)
    rows, columns = _without_diagonal(links + links.T).nonzero()
    degrees = np.bincount(rows, minlength=n_nodes)
    shared = csr_array(
        (1 / (1 + np.maximum(degrees[rows], degrees[columns])), (rows, columns)), shape
    )
    return Topology(name, [csr_array(shared + diags_array(1 - shared.sum(axis=1)))])


def _without_diagonal(matrix: csr_array) -> csr_array:
    return matrix - diags_array(matrix.diagonal())


def _check_connected(topology: Topology) -> Topology:
    n_parts, part = connected_components(topology.matrices[0], connection="strong")
    if n_parts > 1:
        raise ValueError(
            f"The graph is disconnected: it falls into {n_parts} parts, and node 0 cannot reach "
            f"node {np.argmax(part != part[0])}. Add edges between the parts."
        )
    return topology
