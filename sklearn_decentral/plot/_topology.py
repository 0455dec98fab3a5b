"""The graph of who gossips with whom."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from ..topology import Topology, make_topology
from ._common import as_text, fitted_attribute, get_axes

_MOST_LABELS = 25
_MOST_LINKS = 100_000


class TopologyDisplay:
    """Nodes on a circle, clockwise from the top, and the links between them.

    An arrow points from sender to receiver; a plain line carries both ways. A graph that varies
    with time has a colour for each round. Of more than 100,000 links, a sample is drawn.

    Parameters
    ----------
    topology : Topology
    labels : sequence, default=None
        A name for each node. By default the nodes' numbers, thinned out in a large graph.

    Attributes
    ----------
    positions_ : ndarray of shape (n_nodes, 2)
    links_ : list of ndarray of shape (n_links, 2)
        For each round, the senders and receivers.
    ax_ : matplotlib Axes
    figure_ : matplotlib Figure
    """

    def __init__(self, topology: Topology, *, labels: Sequence[Any] | None = None) -> None:
        self.topology = topology
        self.labels = labels

    @classmethod
    def from_estimator(
        cls, estimator: Any, *, labels: Sequence[Any] | None = None, ax: Any = None
    ) -> Self:
        """Draw the graph of a fitted estimator, which may be inside a pipeline or a search."""
        return cls(fitted_attribute(estimator, "topology_"), labels=labels).plot(ax)

    @classmethod
    def from_topology(
        cls,
        topology: Any,
        n_nodes: int | None = None,
        *,
        labels: Sequence[Any] | None = None,
        ax: Any = None,
    ) -> Self:
        """Draw a name (with ``n_nodes``), a mixing matrix, a networkx graph or a Topology."""
        return cls(make_topology(topology, n_nodes), labels=labels).plot(ax)

    def plot(self, ax: Any = None) -> Self:
        """Draw on ``ax``, or on a new figure."""
        topology, n = self.topology, self.topology.n_nodes
        if self.labels is not None and len(self.labels) != n:
            raise ValueError(f"labels must name all {n} nodes, got {len(self.labels)} labels.")
        ax = get_axes(ax)
        angles = 2 * np.pi * np.arange(n) / n
        self.positions_ = np.column_stack([np.sin(angles), np.cos(angles)]) * (n > 1)
        pairs = [
            np.column_stack(matrix.T.tocsr().nonzero()).astype(int) for matrix in topology.matrices
        ]
        self.links_ = [pair[pair[:, 0] != pair[:, 1]] for pair in pairs]

        varies = len(self.links_) > 1
        for number, links in enumerate(self.links_):
            colour = f"C{number}" if varies else "C0"
            self._draw_links(ax, links, colour)
            if varies:
                ax.plot([], [], color=colour, label=f"Round {number}")
        if varies:
            ax.legend(loc="center left", bbox_to_anchor=(1, 0.5), fontsize="small", frameon=False)
        ax.scatter(*self.positions_.T, s=min(90, 700 / n), color="0.15", zorder=3)
        margin = self._draw_labels(ax)
        nodes = "1 node" if n == 1 else f"{n} nodes"
        title = f"{as_text(topology.name)}, {nodes}\nspectral gap {topology.spectral_gap:.2g}"
        reach = min(1.2 + margin, 2.5)
        ax.set(title=title, xlim=(-reach, reach), ylim=(-reach, reach), aspect="equal")
        ax.set_axis_off()
        self.ax_, self.figure_ = ax, ax.figure
        return self

    def _draw_links(self, ax: Any, links: np.ndarray, colour: str) -> None:
        from matplotlib.collections import LineCollection

        n, n_links = self.topology.n_nodes, max(sum(map(len, self.links_)), 1)
        one_way = ~np.isin(links @ [1, n], links @ [n, 1])
        shown = np.random.default_rng(0).random(len(links)) < _MOST_LINKS / n_links
        links, one_way = links[shown], one_way[shown]
        lines = self.positions_[links[one_way | (links[:, 0] < links[:, 1])]]
        # Many links are drawn faintly, or a dense graph would be a solid disc.
        ink = min(1, 8 / np.sqrt(n_links))
        ax.add_collection(LineCollection(lines, linewidth=0.3 + 1.2 * ink, color=colour, alpha=ink))
        if one_way.any():
            senders, receivers = self.positions_[links[one_way].T]
            along = receivers - senders
            heads = along / np.linalg.norm(along, axis=1, keepdims=True) * min(0.1, 0.04 + 0.6 / n)
            ax.quiver(
                *(senders + 0.65 * along).T,
                *heads.T,
                pivot="middle",
                angles="xy",
                units="xy",
                scale_units="xy",
                scale=1,
                width=0.02,
                color=colour,
                alpha=np.sqrt(ink),
            )

    def _draw_labels(self, ax: Any) -> float:
        """Return about how far the longest label sticks out, in radii."""
        n = self.topology.n_nodes
        names = range(n) if self.labels is None else list(self.labels)
        stride = -(-n // _MOST_LABELS) if self.labels is None else 1
        size = min(9, 550 * stride / n)
        radial = self.labels is not None and n > 12  # Level names would run into each other.
        for node in range(0, n, stride):
            angle = 2 * np.pi * node / n
            x, y = np.round([np.sin(angle), np.cos(angle)], 6)
            if radial:
                turn = (90 if x >= 0 else 270) - np.degrees(angle)
                place = {"ha": "left" if x >= 0 else "right", "va": "center", "rotation": turn}
            else:
                place = {
                    "ha": ("right", "center", "left")[1 + int(x > 0.3) - int(x < -0.3)],
                    "va": ("top", "center", "bottom")[1 + int(y > 0.3) - int(y < -0.3)],
                }
            ax.annotate(
                as_text(names[node]),
                self.positions_[node],
                (7 * x, 7 * y),
                textcoords="offset points",
                rotation_mode="anchor",
                fontsize=size,
                **place,
            )
        return 0.007 * size * max(len(str(name)) for name in names)
