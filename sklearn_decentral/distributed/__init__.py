"""What all estimators share when they run on several processes."""

from ._agreement import compare_data, describe_settings, fingerprint, model_parameters
from ._checkpoint import Checkpoint, Rows, Saved, SavedArray, Snapshot
from ._cluster import on_cluster, on_dask, warn_caller
from ._collections import Events, is_collection, lazy_on_collections, map_partitions
from ._communicator import Communicator
from ._nodes import Nodes, mean_in_order
from ._partition import Partition
from ._pooling import gather, pooled_score, pooling
from ._shard import OwnSamples, Shard, is_empty_shard, keeps_shards, unwrap
from ._unite import decode_labels, encode_labels, unite_labels

__all__ = [
    "Checkpoint",
    "Communicator",
    "Events",
    "Nodes",
    "OwnSamples",
    "Partition",
    "Rows",
    "Saved",
    "SavedArray",
    "Shard",
    "Snapshot",
    "compare_data",
    "decode_labels",
    "describe_settings",
    "encode_labels",
    "fingerprint",
    "gather",
    "is_collection",
    "is_empty_shard",
    "keeps_shards",
    "lazy_on_collections",
    "map_partitions",
    "mean_in_order",
    "model_parameters",
    "on_cluster",
    "on_dask",
    "pooled_score",
    "pooling",
    "unite_labels",
    "unwrap",
    "warn_caller",
]
