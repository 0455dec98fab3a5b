"""What the environment says about the program that started this process."""

import json
import os
from dataclasses import dataclass


@dataclass(frozen=True)
class Launch:
    """A job's launcher, and the numbers of processes that it announces."""

    launcher: str | None = None
    size: int = 1
    ranks_on_host: int = 1


def detect_launch() -> Launch:
    """Find the innermost launcher: horovodrun and mpiexec are often started inside Slurm."""
    for launcher, size, ranks_on_host in (
        ("horovodrun", "HOROVOD_SIZE", "HOROVOD_LOCAL_SIZE"),
        ("mpiexec", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE"),
        ("mpiexec", "PMI_SIZE", "MPI_LOCALNRANKS"),
    ):
        if size in os.environ:
            return Launch(launcher, int(os.environ[size]), int(os.environ.get(ranks_on_host, 1)))
    if cluster := read_tf_config():
        addresses, rank = cluster
        hosts = [address.rpartition(":")[0] for address in addresses]
        return Launch("TF_CONFIG", len(hosts), hosts.count(hosts[rank]))
    if size_of_step := int(os.environ.get("SLURM_STEP_NUM_TASKS", 0)):
        n_hosts = int(os.environ.get("SLURM_STEP_NUM_NODES", 1))
        return Launch("srun", size_of_step, -(-size_of_step // n_hosts))
    return Launch()


def read_tf_config() -> tuple[list[str], int] | None:
    """Return the addresses of TF_CONFIG's chief and workers, and this process's place there."""
    try:
        config = json.loads(os.environ.get("TF_CONFIG") or "{}")
        cluster = config.get("cluster", {})
        chiefs, workers = cluster.get("chief", []), cluster.get("worker", [])
        if not chiefs + workers or config["task"]["type"] not in ("chief", "worker"):
            return None
        own_address = cluster[config["task"]["type"]][int(config["task"]["index"])]
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise ValueError(
            f"TF_CONFIG is malformed ({error!r}). It must look like "
            '{"cluster": {"worker": ["host:port", ...]}, "task": {"type": "worker", "index": 0}}.'
        ) from error
    return chiefs + workers, (chiefs + workers).index(own_address)
