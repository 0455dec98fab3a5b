"""What all estimators share when they run on several processes."""

from ._agreement import compare_data, describe_settings, fingerprint, model_parameters
from ._checkpoint import Checkpoint, Rows, Saved, SavedArray, Snapshot
from ._communicator import Communicator
from ._nodes import Nodes, mean_in_order
from ._partition import Partition
from ._shard import Shard, is_empty_shard, keeps_shards, unwrap
from ._unite import unite_labels

__all__ = [
    "Checkpoint",
    "Communicator",
    "Nodes",
    "Partition",
    "Rows",
    "Saved",
    "SavedArray",
    "Shard",
    "Snapshot",
    "compare_data",
    "describe_settings",
    "fingerprint",
    "is_empty_shard",
    "keeps_shards",
    "mean_in_order",
    "model_parameters",
    "unite_labels",
    "unwrap",
]
