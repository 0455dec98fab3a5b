"""What all estimators share when they run on several processes."""

from ._agreement import agree_on_data, agree_on_parameters, fingerprint
from ._nodes import Nodes
from ._partition import Partition
from ._shard import Shard, is_empty_shard, keeps_shards, unwrap
from ._team import Team
from ._unite import stack_labels, unite_labels

__all__ = [
    "Nodes",
    "Partition",
    "Shard",
    "Team",
    "agree_on_data",
    "agree_on_parameters",
    "fingerprint",
    "is_empty_shard",
    "keeps_shards",
    "stack_labels",
    "unite_labels",
    "unwrap",
]
