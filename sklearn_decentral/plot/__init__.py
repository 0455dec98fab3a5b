"""Pictures of topologies and of training. Drawing needs the ``plot`` extra."""

from ._convergence import ConvergenceDisplay
from ._topology import TopologyDisplay

__all__ = ["ConvergenceDisplay", "TopologyDisplay"]
