"""Who gossips with whom, and with which weights.

In a round of gossip, node ``i`` replaces its model by ``sum(W[i, j] * model[j])``. The mixing
matrix ``W`` is doubly stochastic, so the nodes' average stays the same while they draw together.
On a directed graph only the columns of ``W`` may sum to 1, which ``algorithm="push-sum"`` repairs.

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
from scipy.sparse.csgraph import connected_components, shortest_path

from .compute._memory import check_memory
from .compute._spectrum import MOST_DENSE_NODES, lowest_eigenvalue, second_modulus
from .utils._checks import check_integer, check_option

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
_BYTES_A_LINK = 64  # While a matrix is built.


class Topology:
    """Mixing matrices that are used in turn. Build one with the functions of this module.

    Attributes
    ----------
    name : str
    matrices : tuple of csr_array
        One matrix, unless the graph varies with time.
    n_nodes : int
    needs_push_sum : bool
        Whether only the matrices' columns sum to 1, and not their rows.
    """

    needs_push_sum = False
    _grid: tuple[int, ...] | None = None  # Of the nodes, if shifts along it leave the graph as is.

    def __init__(self, name: str, matrices: Sequence[csr_array]) -> None:
        self.name = name
        self.matrices = tuple(matrices)
        self.n_nodes: int = matrices[0].shape[0]

    def mixing_matrix(self, round: int = 0) -> np.ndarray:
        """Return the dense matrix of a round."""
        what = f"A dense matrix of {self.n_nodes:,} nodes"
        check_memory(8 * self.n_nodes**2, what, "Use the sparse ones in the attribute matrices.")
        return self.matrices[int(round) % len(self.matrices)].toarray()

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
        factor. If the graph varies, it is the geometric mean over the rounds of one period. For
        a graph or matrix of your own with over 2,000 nodes it is an estimate.
        """
        if spectra := self._spectra():
            modulus = float(np.abs(math.prod(spectra))[1:].max())
        elif self.needs_push_sum:  # Its transpose keeps a constant, and has the same eigenvalues.
            modulus = second_modulus([csr_array(W.T) for W in self.matrices])
        else:
            modulus = second_modulus(self.matrices)
        # A high root would blow rounding up into a visible number.
        return modulus ** (2 / len(self.matrices)) if modulus > 1e-12 else 0.0

    @cached_property
    def _lowest_eigenvalue(self) -> float:
        if spectra := self._spectra():
            return float(min(spectrum.real.min() for spectrum in spectra))
        return min(map(lowest_eigenvalue, self.matrices))

    def _spectra(self) -> list[np.ndarray]:
        """Return each round's eigenvalues, with 1 first, if a large graph's symmetry gives them."""
        if self._grid is None or self.n_nodes <= MOST_DENSE_NODES:
            return []
        return [np.fft.fftn(W[[0]].toarray().reshape(self._grid)).ravel() for W in self.matrices]

    @property
    def spectral_gap(self) -> float:
        """``1 - sqrt(rho)``: 1 if gossip averages exactly, and near 0 if it is slow."""
        return 1 - math.sqrt(self.rho)

    def __repr__(self) -> str:
        return f"Topology({self.name!r}, n_nodes={self.n_nodes})"


class _Complete(Topology):
    """Its n² links are listed on demand. The centralized algorithms never ask."""

    def __init__(self, n_nodes: int) -> None:
        self.name, self.n_nodes = "complete", n_nodes
        self.rho = 0.0

    def __reduce__(self) -> tuple[Any, ...]:
        return complete, (self.n_nodes,)

    @cached_property
    def matrices(self) -> tuple[csr_array, ...]:  # type: ignore[override]
        return (_circulant(self.n_nodes, range(_count(self.n_nodes, self.n_nodes))),)

    def _spectra(self) -> list[np.ndarray]:
        return [np.array([1.0, 0.0])] if self.n_nodes > MOST_DENSE_NODES else []


class _Star(Topology):
    def __reduce__(self) -> tuple[Any, ...]:
        return star, (self.n_nodes,)

    def _spectra(self) -> list[np.ndarray]:
        return [np.array([1, 1 - 1 / self.n_nodes, 0])] if self.n_nodes > MOST_DENSE_NODES else []


def ring(n_nodes: int) -> Topology:
    """Each node averages itself and its two neighbours."""
    nodes = np.arange(_count(n_nodes, 3))
    return _on_grid("ring", [_metropolis(len(nodes), nodes, np.roll(nodes, 1))])


def torus(n_nodes: int) -> Topology:
    """The squarest grid that wraps around. For a prime number of nodes it is a ring."""
    nodes = np.arange(n_nodes := _count(n_nodes, 5))
    grid = nodes.reshape(max(h for h in range(1, math.isqrt(n_nodes) + 1) if n_nodes % h == 0), -1)
    neighbours = np.concatenate([np.roll(grid, 1, axis).ravel() for axis in (0, 1)])
    return _on_grid("torus", [_metropolis(n_nodes, np.tile(nodes, 2), neighbours)], len(grid))


def complete(n_nodes: int) -> Topology:
    """Every node averages all nodes."""
    return _Complete(_count(n_nodes))


def star(n_nodes: int) -> Topology:
    """Node 0 is linked to every other."""
    nodes = np.arange(_count(n_nodes, 3))
    return _Star("star", [_metropolis(len(nodes), nodes, np.zeros_like(nodes))])


def exponential(n_nodes: int) -> Topology:
    """Each node averages itself and the nodes 1, 2, 4, ... places before it."""
    offsets = [0, *_hops(n_nodes)]
    return _on_grid("exponential", [_circulant(_count(n_nodes, len(offsets)), offsets)])


def one_peer_exponential(n_nodes: int) -> Topology:
    """The exponential graph, one hop a round. For a power of two, one period averages exactly."""
    offsets = [[0, hop] for hop in _hops(n_nodes)] or [[0]]
    n_nodes = _count(n_nodes, 2 * len(offsets))
    return _on_grid("one-peer-exponential", [_circulant(n_nodes, pair) for pair in offsets])


def from_matrix(matrix: Any) -> Topology:
    """Use a doubly stochastic matrix, dense or sparse. It need not be symmetric."""
    matrix = matrix if issparse(matrix) else np.asarray(matrix, np.float64)
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1] or matrix.shape[0] == 0:
        raise ValueError(f"A mixing matrix must be square, got shape {matrix.shape}.")
    weights = csr_array(matrix, dtype=np.float64, copy=True)
    weights.sum_duplicates()
    weights.eliminate_zeros()
    if len(bad := weights.data[~(weights.data >= 0)]):
        raise ValueError(f"A mixing matrix's weights must be nonnegative numbers, got {bad[0]}.")
    for axis, line in ((1, "row"), (0, "column")):
        sums = weights.sum(axis)
        worst = np.abs(sums - 1).argmax()
        if abs(sums[worst] - 1) > _SUM_TOLERANCE:
            raise ValueError(
                f"The mixing matrix is not doubly stochastic: {line} {worst} sums to "
                f"{sums[worst]:.9g}, not 1. Pass a networkx graph to have weights chosen."
            )
    topology = _check_connected(Topology("custom", [weights]))
    if not weights.diagonal().any() and _is_periodic(weights):
        raise ValueError(
            "The mixing matrix is periodic (rho = 1), so the nodes would never agree. "
            "Give each node some weight for itself."
        )
    return topology


def from_graph(graph: Any) -> Topology:
    """Give a networkx graph weights. Its own are ignored.

    An undirected graph gets Metropolis weights. In a directed one, each node shares its model
    equally among itself and its successors, which in general needs ``algorithm="push-sum"``.
    Nodes named 0 to n - 1 keep their numbers; others are numbered in the graph's order.
    """
    if len(graph) == 0:
        raise ValueError("The graph has no nodes.")
    names = range(len(graph)) if set(graph) == set(range(len(graph))) else graph
    number = {name: position for position, name in enumerate(names)}
    edges = np.array([(number[a], number[b]) for a, b in graph.edges()], int).reshape(-1, 2)
    weigh = _equal_shares if graph.is_directed() else _metropolis
    topology = _check_connected(Topology("custom", [weigh(len(graph), *edges.T)]))
    topology.needs_push_sum = bool(np.abs(topology.matrices[0].sum(1) - 1).max() > 1e-12)
    return topology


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
        return _named(topology, _count(n_nodes))
    if not isinstance(topology, Topology):
        topology = from_graph(topology) if hasattr(topology, "edges") else from_matrix(topology)
    if n_nodes not in (None, topology.n_nodes):
        raise ValueError(f"The topology has {topology.n_nodes} nodes, but n_nodes={n_nodes}.")
    return topology


@lru_cache(32)  # Building one takes longer than a small fit.
def _named(name: str, n_nodes: int) -> Topology:
    return _BY_NAME[name](n_nodes)


def _count(n_nodes: Any, links_a_node: int = 1) -> int:
    """Check the number of nodes, and return it as an integer that cannot overflow."""
    check_integer("n_nodes", n_nodes)
    check_memory(
        _BYTES_A_LINK * int(n_nodes) * links_a_node,
        f"A topology of {n_nodes:,} nodes with {links_a_node:,} links each",
        "Lower n_nodes, or choose a topology with fewer links.",
    )
    return int(n_nodes)


def _hops(n_nodes: int) -> list[int]:
    return [2**power for power in range((_count(n_nodes) - 1).bit_length())]


def _on_grid(name: str, matrices: list[csr_array], height: int = 1) -> Topology:
    topology = Topology(name, matrices)
    topology._grid = height, topology.n_nodes // height
    return topology


def _circulant(n_nodes: int, offsets: Any) -> csr_array:
    rows = np.repeat(np.arange(n_nodes), len(offsets))
    columns = (rows - np.tile(offsets, n_nodes)) % n_nodes
    return csr_array((np.full(len(rows), 1 / len(offsets)), (rows, columns)), (n_nodes, n_nodes))


def _metropolis(n_nodes: int, starts: np.ndarray, ends: np.ndarray) -> csr_array:
    """Weigh each edge by 1 / (1 + its ends' larger degree). A node keeps the rest for itself."""
    shape = (n_nodes, n_nodes)
    links = csr_array((np.ones(len(starts)), (starts, ends)), shape)
    rows, columns = _without_diagonal(links + links.T).nonzero()
    degrees = np.bincount(rows, minlength=n_nodes)
    shared = csr_array(
        (1 / (1 + np.maximum(degrees[rows], degrees[columns])), (rows, columns)), shape
    )
    return csr_array(shared + diags_array(1 - shared.sum(axis=1)))


def _equal_shares(n_nodes: int, starts: np.ndarray, ends: np.ndarray) -> csr_array:
    shape = (n_nodes, n_nodes)
    links = csr_array((np.ones(len(starts)), (ends, starts)), shape) + diags_array(np.ones(n_nodes))
    rows, columns = links.nonzero()
    return csr_array((1 / np.bincount(columns)[columns], (rows, columns)), shape)


def _without_diagonal(matrix: csr_array) -> csr_array:
    return matrix - diags_array(matrix.diagonal())


def _is_periodic(matrix: csr_array) -> bool:
    """Tell whether the lengths of all cycles of a connected graph have a common divisor."""
    hops = shortest_path(matrix, "D", unweighted=True, indices=0).astype(int)
    rows, columns = matrix.nonzero()
    return bool(np.gcd.reduce(hops[rows] + 1 - hops[columns]) > 1)


def _check_connected(topology: Topology) -> Topology:
    n_parts, part = connected_components(topology.matrices[0], connection="strong")
    if n_parts > 1:
        raise ValueError(
            f"The graph is disconnected: it falls into {n_parts} parts, and node 0 cannot reach "
            f"node {np.argmax(part != part[0])}. Add edges between the parts."
        )
    return topology
