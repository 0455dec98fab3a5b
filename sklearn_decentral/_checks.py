"""Checks of parameters and of the memory that a job would need."""

import math
import os
import sys
from collections.abc import Collection
from contextlib import suppress
from functools import cache
from numbers import Integral, Real
from pathlib import Path

import numpy as np

from ._cgroups import memory_limits


def is_auto(value: object) -> bool:
    """Tell "auto" from a value of any type."""
    return isinstance(value, str) and value == "auto"


def check_integer(name: str, value: object, minimum: int = 1) -> None:
    """Refuse anything but a whole number of at least ``minimum``."""
    if type(value) is int and value >= minimum:
        return
    message = f"{name} must be an integer of at least {minimum}, got {value!r}."
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise TypeError(message)
    if value < minimum:
        raise ValueError(message)


def check_real(name: str, value: object, *, positive: bool = False) -> None:
    """Refuse anything but a finite number that is nonnegative, or positive."""
    bound = "above" if positive else "of at least"
    message = f"{name} must be a finite number {bound} 0, got {value!r}."
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(message)
    if not math.isfinite(value) or value < 0 or (positive and value == 0):
        raise ValueError(message)


def check_flag(name: str, value: object) -> None:
    """Refuse anything but True or False."""
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be True or False, got {value!r}.")


def check_option(name: str, value: object, options: Collection[str | None]) -> None:
    """Refuse anything but one of the named options."""
    if not isinstance(value, str | None) or value not in options:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, options))}, got {value!r}.")


def check_unmasked(X: object) -> None:
    """Refuse masked cells, whose mask scikit-learn's validation would silently drop."""
    if np.ma.is_masked(X):
        raise ValueError("X has masked cells, and missing cells are not supported. Fill them in.")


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
