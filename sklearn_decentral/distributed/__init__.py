"""What all estimators share when they run on several processes."""

from ._agreement import agree_on_data, agree_on_parameters
from ._partition import Partition
from ._team import Team

__all__ = ["Partition", "Team", "agree_on_data", "agree_on_parameters"]
