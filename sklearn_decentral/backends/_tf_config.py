"""The ranks that the variable TF_CONFIG describes."""

import json
import os
from typing import Any, NamedTuple

_TRAINING_JOBS = ("chief", "master", "worker")
_SIDE_JOBS = ("evaluator", "ps")


class Cluster(NamedTuple):
    """Every rank's ``host:port``, and this process's place among them."""

    addresses: list[str]
    rank: int


def split_address(address: str) -> tuple[str, int]:
    """Return the host, without the brackets of an IPv6 address, and the port."""
    host, _, port = address.rpartition(":")
    return host.strip("[]") or "localhost", int(port)


def read_tf_config() -> Cluster | None:
    """Return this process's cluster, or None if it has no peers."""
    try:
        return _find_cluster(json.loads(os.environ.get("TF_CONFIG", "").strip() or "{}"))
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise ValueError(
            f"TF_CONFIG is malformed ({error!r}). It must look like "
            '{"cluster": {"worker": ["host:port", ...]}, "task": {"type": "worker", "index": 0}}.'
        ) from error


def _find_cluster(config: dict[str, Any]) -> Cluster | None:
    jobs, task = config.get("cluster") or {}, config.get("task") or {}
    own_job = task.get("type", "worker")
    if own_job in _SIDE_JOBS:
        return None
    peers = [own_job] if own_job in jobs and own_job not in _TRAINING_JOBS else _TRAINING_JOBS
    addresses = {(job, index): at for job in peers for index, at in _number(jobs.get(job, []))}
    if len(addresses) < 2:
        return None
    for address in addresses.values():
        split_address(address)
    own = task["type"], int(task["index"])
    if own not in addresses:
        raise LookupError(f"the cluster has no {own[0]} {own[1]}")
    return Cluster(list(addresses.values()), list(addresses).index(own))


def _number(tasks: list[str] | dict[str, str]) -> list[tuple[int, str]]:
    """A job is a list of addresses, or a mapping from task numbers, in any order."""
    if isinstance(tasks, list):
        return list(enumerate(tasks))
    return sorted((int(index), address) for index, address in tasks.items())
