"""What the environment says about the program that started this process."""

import os
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from ._tf_config import read_tf_config, split_address

# MPICH's -pmi-port, plain PMI, PMIx, and Cray's PALS and ALPS give a process its rank but no size.
_MPI_RANKS = ("PMI_ID", "PMI_RANK", "PMIX_RANK", "PALS_RANKID", "ALPS_APP_PE")
_MPI_SIZES = ("OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "MV2_COMM_WORLD_SIZE")
_MPI_LOCAL_SIZES = (
    "OMPI_COMM_WORLD_LOCAL_SIZE",
    "MPI_LOCALNRANKS",
    "MV2_COMM_WORLD_LOCAL_SIZE",
    "PALS_LOCAL_SIZE",
    "PMI_LOCAL_SIZE",
)
_LOOPBACK = re.compile(r"localhost|127\..*|::1")


@dataclass(frozen=True)
class Launch:
    """A job's launcher, and its numbers of processes: lower bounds, unless ``size_is_known``."""

    launcher: str | None = None
    size: int = 1
    ranks_on_host: int = 1
    size_is_known: bool = True

    @property
    def may_have_peers(self) -> bool:
        return self.size > 1 or not self.size_is_known


_counted: dict[Launch, Launch] = {}


def detect_launch() -> Launch:
    """Find the innermost launcher that has started several processes. Never raises."""
    launch = next((launch for launch in _launches() if launch.may_have_peers), Launch())
    return _counted.get(launch, launch)


def record_counts(launch: Launch, size: int, ranks_on_host: int) -> None:
    """Complete what a launcher announced with what the library has counted."""
    _counted[launch] = Launch(launch.launcher, size, ranks_on_host)


def _launches() -> Iterator[Launch]:
    """Launchers nest, and a process inherits the variables of all. Start with the inner ones."""
    horovod = _announced("horovodrun", "HOROVOD_SIZE", "HOROVOD_LOCAL_SIZE")
    torch = _announced("torchrun", "WORLD_SIZE", "LOCAL_WORLD_SIZE")
    slurm = _slurm_step()
    mpi = _mpi_launch(slurm)
    yield from horovod
    if "TORCHELASTIC_RUN_ID" in os.environ:
        yield from torch
    yield from mpi
    with suppress(ValueError):  # For a distributed backend to report.
        if cluster := read_tf_config():
            hosts = [split_address(address)[0] for address in cluster.addresses]
            hosts = ["localhost" if _LOOPBACK.fullmatch(host) else host for host in hosts]
            yield Launch("TF_CONFIG", len(hosts), hosts.count(hosts[cluster.rank]))
    if not horovod and not mpi:  # `mpiexec -n 1` in a step of Slurm's asks for one process.
        yield from slurm
    if "RANK" in os.environ:  # Last, since scripts under other launchers set these for PyTorch.
        yield from torch
    library = sys.modules.get("mpi4py.MPI")
    with suppress(AttributeError):  # It is not imported, or another thread is importing it.
        if library and library.Is_initialized() and not library.Is_finalized():
            yield Launch("mpiexec", library.COMM_WORLD.size)


def _read_number(*names: str) -> int | None:
    values = (os.environ.get(name, "").strip() for name in names)
    return next((int(value) for value in values if value.isdecimal()), None)


def _announced(launcher: str, size_name: str, local_size_name: str) -> list[Launch]:
    size = _read_number(size_name)
    return [Launch(launcher, size, _read_number(local_size_name) or 1)] if size else []


def _mpi_launch(slurm: list[Launch]) -> list[Launch]:
    size = max(_read_number(name) or 0 for name in _MPI_SIZES)
    rank, on_host = _read_number(*_MPI_RANKS), _read_number(*_MPI_LOCAL_SIZES)
    if slurm and on_host is None:  # srun's own pmi2 and pmix.
        from_srun = os.environ.get("PMIX_NAMESPACE", "slurm").startswith("slurm")
        if size == slurm[0].size or (not size and rank is not None and from_srun):
            return []
    if size:
        return [Launch("mpiexec", size, on_host or 1)]
    if rank is None and not {"PMI_PORT", "PMI_FD"} & os.environ.keys():
        return []
    return [Launch("mpiexec", max((rank or 0) + 1, on_host or 1), on_host or 1, False)]


def _slurm_step() -> list[Launch]:
    """A batch script is one process, whatever it has allocated. Only a step has several."""
    if not (size := _read_number("SLURM_STEP_NUM_TASKS")):
        return []
    layout = os.environ.get("SLURM_STEP_TASKS_PER_NODE", "")  # "4(x2),1" is 4, 4 and 1.
    runs = re.findall(r"(\d+)(?:\(x(\d+)\))?", layout)
    counts = [int(count) for count, n_hosts in runs for _ in range(int(n_hosts or 1))]
    host, n_hosts = _read_number("SLURM_NODEID") or 0, _read_number("SLURM_STEP_NUM_NODES") or 1
    return [Launch("srun", size, counts[host] if host < len(counts) else -(-size // n_hosts))]
