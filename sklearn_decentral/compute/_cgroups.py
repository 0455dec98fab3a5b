"""The limits that Linux's control groups, v1 or v2, put on this process and its neighbours."""

import math
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from itertools import product
from pathlib import Path

_SELF = Path("/proc/self")


def group_folders(controller: str, process: Path = _SELF) -> Iterator[Path]:
    """Yield the folders of a process's groups and of all above them, whose limits also apply."""
    try:
        groups = os.fsdecode((process / "cgroup").read_bytes())
        mounts = os.fsdecode((process / "mountinfo").read_bytes())
    except OSError:
        return
    named = rf"\b{controller}\b"
    for controllers, kind in (f"[^:]*{named}[^:]*", f"cgroup .*{named}"), ("", "cgroup2 "):
        for group, (root, mount) in product(
            map(Path, re.findall(rf"(?m)^\d+:{controllers}:(.*)", groups)),
            re.findall(rf"(?m)^\S+ \S+ \S+ (\S+) (\S+) .* - {kind}", mounts),
        ):
            inner = group.relative_to(root) if group.is_relative_to(root) else Path()
            yield from (Path(mount, folder) for folder in (inner, *inner.parents))


def memory_limits(process: Path = _SELF) -> Iterator[int]:
    """Yield the bytes that each of a process's groups may use."""
    names = "memory.max", "memory.limit_in_bytes"
    for folder, name in product(group_folders("memory", process), names):
        with suppress(OSError, ValueError):  # It reads "max" if there is no limit.
            yield int((folder / name).read_text())


def count_shared_cores(process: Path = _SELF) -> int:
    """Count the cores that a host's ranks have between them, under any quota and CPU set."""
    limits = [os.cpu_count() or 1]
    for folder in _folders_once("cpu", process):
        for names in ["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]:
            with suppress(OSError, ValueError):  # No limit reads "max" in v2, and -1 in v1.
                quota, period = map(int, " ".join((folder / n).read_text() for n in names).split())
                limits += [math.ceil(quota / period)] if quota > 0 else []
    for folder in _folders_once("cpuset", process):
        with suppress(OSError):
            spans = re.findall(r"(\d+)(?:-(\d+))?", (folder / "cpuset.cpus").read_text())
            limits += [sum(int(b or a) - int(a) + 1 for a, b in spans)] if spans else []
    return min(limits)


@cache
def _folders_once(controller: str, process: Path) -> list[Path]:
    return list(group_folders(controller, process))
