"""What all estimators share when they run on several processes."""

from ._agreement import agree_on_data, agree_on_parameters, fingerprint, model_parameters
from ._checkpoint import Checkpoint, Rows
from ._nodes import Nodes, mean_in_order
from ._partition import Partition
from ._shard import Shard, is_empty_shard, keeps_shards, unwrap
from ._team import Team
from ._unite import unite_labels

__all__ = [
    "Checkpoint",
    "Nodes",
    "Partition",
    "Rows",
    "Shard",
    "Team",
    "agree_on_data",
    "agree_on_parameters",
    "fingerprint",
    "is_empty_shard",
    "keeps_shards",
    "mean_in_order",
    "model_parameters",
    "unite_labels",
    "unwrap",
]
