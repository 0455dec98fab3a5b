"""The one thread pool that all kernels run on.

Numba's own ``parallel=True`` either kills forked children or aborts under concurrent fits,
depending on its threading layer, so kernels release the GIL and are called from here.
"""

import os
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache, lru_cache
from itertools import pairwise
from typing import TypeVar

import joblib
import scipy.linalg  # noqa: F401  # Loads SciPy's BLAS before the libraries are listed.
from threadpoolctl import LibController, ThreadpoolController

Task = TypeVar("Task")
Result = TypeVar("Result")

_OPERATIONS_A_THREAD = 1_000_000
_MOST_THREADS = 1024  # The pool starts a thread only when none is idle.


class _ProcessState:
    """What a forked child must not inherit: threads, and locks that they may hold."""

    def __init__(self) -> None:
        self.pool = ThreadPoolExecutor(_MOST_THREADS, "sklearn-decentral")
        self.lock = threading.Lock()
        self.blas_users = 0
        self.blas_threads: list[tuple[LibController, int]] = []  # What to put back.


_state = _ProcessState()


def _reset_after_fork() -> None:
    global _state
    _state = _ProcessState()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_after_fork)


def count_threads(requested: int | None, ranks_on_host: int = 1) -> int:
    """Resolve ``n_threads``. joblib tells its workers their share through OMP_NUM_THREADS."""
    if requested is not None:
        return requested
    limit = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0]
    limits = [int(limit)] if limit.isdigit() and int(limit) else []
    usable, on_host = _count_cores(int(time.monotonic()))
    return max(1, min(usable, on_host // ranks_on_host, *limits))


@lru_cache(1)
def _count_cores(second: int) -> tuple[int, int]:
    """Ask once a second, since reading a container's limits takes longer than a small call."""
    return joblib.cpu_count(), os.cpu_count() or 1


def run_each(function: Callable[[Task], Result], tasks: Sequence[Task]) -> list[Result]:
    """Run every task at once, the first on the calling thread."""
    if len(tasks) == 1:
        return [function(tasks[0])]
    others = [_state.pool.submit(function, task) for task in tasks[1:]]
    return [*map(function, tasks[:1]), *(future.result() for future in others)]


def run_all(
    function: Callable[[Task], Result], tasks: Sequence[Task], n_threads: int
) -> list[Result]:
    """Run any number of tasks on at most ``n_threads``, each taking the next when it is free."""
    results: dict[int, Result] = {}
    waiting = iter(list(enumerate(tasks)))

    def work(_: int) -> None:
        for number, task in waiting:
            results[number] = function(task)

    try:
        run_each(work, range(min(n_threads, len(tasks))))
    finally:
        deque(waiting, 0)  # After an error or Ctrl-C, the other threads start nothing new.
    return [results[number] for number in range(len(tasks))]


def split_evenly(length: int, n_parts: int) -> list[slice]:
    """Cut ``range(length)`` into consecutive parts whose lengths differ by at most one."""
    if n_parts == 1:
        return [slice(0, length)]
    return [slice(*ends) for ends in pairwise(length * k // n_parts for k in range(n_parts + 1))]


def worthwhile_threads(n_operations: int, n_threads: int) -> int:
    """Use a thread only for work that outlasts waking it."""
    return max(1, min(n_threads, n_operations // _OPERATIONS_A_THREAD))


def run_on_rows(
    function: Callable[[slice], Result], n_rows: int, n_operations: int, n_threads: int
) -> list[Result]:
    """Cut rows into as many parts as are worth a thread, and run them at once."""
    if n_threads == 1 or n_operations < 2 * _OPERATIONS_A_THREAD:
        return [function(slice(0, n_rows))]
    return run_each(function, split_evenly(n_rows, worthwhile_threads(n_operations, n_threads)))


@cache
def _blas_libraries() -> list[LibController]:
    return ThreadpoolController().select(user_api="blas").lib_controllers


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    """Keep BLAS's threads from competing with ours.

    The limit is global to the process, so the last of several concurrent fits lifts it.
    """
    state = _state
    with state.lock:
        if state.blas_users == 0:
            state.blas_threads = [
                (blas, n) for blas in _blas_libraries() if (n := blas.num_threads) != 1
            ]
            for blas, _ in state.blas_threads:
                blas.set_num_threads(1)
        state.blas_users += 1
    try:
        yield
    finally:
        with state.lock:
            state.blas_users -= 1
            if state.blas_users == 0:
                for blas, n_threads in state.blas_threads:
                    blas.set_num_threads(n_threads)
