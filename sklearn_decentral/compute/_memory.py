"""The memory guard: refusing a job before the system kills the process for it."""

import math
import os
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path

from ._cgroups import memory_limits


class TooLargeError(MemoryError, ValueError):
    """The input asks for more memory than the process can have."""


@cache
def _machine_limit() -> float:
    limits = [math.inf]
    with suppress(AttributeError, ValueError):
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    return min([*limits, *memory_limits()])


def _memory_limit() -> float:
    """Return the machine's limit, or what ``ulimit`` leaves, which can change at any time."""
    limits = [_machine_limit()]
    if sys.platform == "linux":  # Others do not enforce these.
        import resource

        for kind, column in (resource.RLIMIT_AS, 0), (resource.RLIMIT_DATA, 5):
            if (allowed := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
                n_pages = 0
                with suppress(OSError):
                    n_pages = int(Path("/proc/self/statm").read_text().split()[column])
                limits.append(max(0, allowed - n_pages * resource.getpagesize()))
    return min(limits)


def check_memory(n_bytes: int, what: str, cure: str) -> None:
    """Refuse an allocation that cannot succeed, before the system kills the process for it."""
    if n_bytes > (limit := _memory_limit()):
        raise TooLargeError(
            f"{what} would need {n_bytes / 2**30:,.1f} GiB of memory, and this process can have "
            f"{limit / 2**30:,.1f} GiB. {cure}"
        )


def check_projected_memory(n_bytes: int, share: float, what: str, cure: str) -> None:
    """Refuse a job from the ``n_bytes`` that its first ``share`` needs.

    A beginning may be untypical, so the narrower the excess, the more of the job must be seen.
    """
    total = int(n_bytes / share)
    if 4 * math.sqrt(n_bytes * total) > _memory_limit():
        check_memory(total, what, cure)
