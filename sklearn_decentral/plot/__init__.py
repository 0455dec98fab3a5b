"""Pictures of components, ranks, topologies and training. Drawing needs the ``plot`` extra."""

from ..utils._public import publish
from ._components import ComponentsDisplay
from ._convergence import ConvergenceDisplay
from ._outliers import OutlierDisplay
from ._rank import RankDisplay
from ._topology import TopologyDisplay

__all__ = [
    "ComponentsDisplay",
    "ConvergenceDisplay",
    "OutlierDisplay",
    "RankDisplay",
    "TopologyDisplay",
]
publish(globals())
