"""What decides how a process rounds. Two that agree in it get the same bits from the same sums."""

import platform
from functools import cache
from typing import Any

import numba
import numpy as np
import scipy
from threadpoolctl import threadpool_info

from ._simd import CPU_FEATURES


@cache
def describe_rounding() -> list[Any] | None:
    """List the CPU and the libraries; or return None for a BLAS whose results vary by address."""
    blas = [library for library in threadpool_info() if library["user_api"] == "blas"]
    if {library["internal_api"] for library in blas} != {"openblas"}:
        return None
    kernels = sorted({f"{library['version']} {library['architecture']}" for library in blas})
    versions = np.__version__, scipy.__version__, numba.__version__, platform.libc_ver()
    return [CPU_FEATURES, np.show_config("dicts")["SIMD Extensions"], kernels, versions]
