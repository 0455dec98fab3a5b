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

import joblib
import scipy.linalg  # noqa: F401  # Loads SciPy's BLAS before the libraries are listed.
from threadpoolctl import LibController, ThreadpoolController

from ._cgroups import count_shared_cores

_OPERATIONS_A_THREAD = 1_000_000
_MOST_THREADS = 1024  # The pool starts a thread only when none is idle.


class _ProcessState:
    """What a forked child must not inherit: threads, and locks that they may hold."""

    def __init__(self) -> None:
        self.pool = ThreadPoolExecutor(
            _MOST_THREADS, "sklearn-decentral", lambda: _limit_blas(per_thread=True)
        )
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
    usable, shared = _count_cores(int(time.monotonic()))
    return max(1, min(usable, shared // ranks_on_host, *limits))


@lru_cache(1)
def _count_cores(second: int) -> tuple[int, int]:
    """Ask once a second, since reading a container's limits takes longer than a small call."""
    return joblib.cpu_count(), count_shared_cores()


def run_each[Task, Result](
    function: Callable[[Task], Result], tasks: Sequence[Task]
) -> list[Result]:
    """Run every task at once, the first on the calling thread."""
    if len(tasks) == 1:
        return [function(tasks[0])]
    others = [_state.pool.submit(function, task) for task in tasks[1:]]
    return [*map(function, tasks[:1]), *(future.result() for future in others)]


def run_all[Task, Result](
    function: Callable[[Task], Result], tasks: Sequence[Task], n_threads: int
) -> list[Result]:
    """Run any number of tasks on at most ``n_threads``, each taking the next when it is free."""
    results: dict[int, Result] = {}
    waiting = deque(enumerate(tasks))  # Unlike an iterator, it is safe without the GIL.

    def work(_: int) -> None:
        try:
            while True:
                try:
                    number, task = waiting.popleft()
                except IndexError:
                    return
                results[number] = function(task)
        finally:
            waiting.clear()  # After an error or Ctrl-C, the other threads start nothing new.

    run_each(work, range(min(n_threads, len(tasks))))
    return [results[number] for number in range(len(tasks))]


def split_evenly(length: int, n_parts: int) -> list[slice]:
    """Cut ``range(length)`` into consecutive parts whose lengths differ by at most one."""
    if n_parts == 1:
        return [slice(0, length)]
    return [slice(*ends) for ends in pairwise(length * k // n_parts for k in range(n_parts + 1))]


def worthwhile_threads(n_operations: int, n_threads: int) -> int:
    """Use a thread only for work that outlasts waking it."""
    return max(1, min(n_threads, n_operations // _OPERATIONS_A_THREAD))


def run_on_rows[Result](
    function: Callable[[slice], Result], n_rows: int, n_operations: int, n_threads: int
) -> list[Result]:
    """Cut rows into as many parts as are worth a thread, and run them at once."""
    if n_threads == 1 or n_operations < 2 * _OPERATIONS_A_THREAD:
        return [function(slice(0, n_rows))]
    return run_each(function, split_evenly(n_rows, worthwhile_threads(n_operations, n_threads)))


@cache
def _blas_controller() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


def _has_limit_per_thread(blas: LibController) -> bool:
    on_openmp = blas.internal_api == "openblas" and blas.threading_layer == "openmp"
    return on_openmp or blas.internal_api == "mkl"


def _set_blas_threads(numbers: list[tuple[LibController, int]]) -> None:
    """Setting a limit makes a thread OpenBLAS's owner, and threadpoolctl then ignores all others.

    Leaving a ``limit`` block, even one over no library, gives the ownership up, unless the caller
    is inside a block of its own.
    """
    if numbers:
        with _blas_controller().select(user_api=[]).limit():
            for blas, n_threads in numbers:
                blas.set_num_threads(n_threads)


def _limit_blas(*, per_thread: bool) -> list[tuple[LibController, int]]:
    """Set this thread's limits, or the process's, to 1. Return what to put back."""
    before = [
        (blas, n_threads)
        for blas in _blas_controller().lib_controllers
        if _has_limit_per_thread(blas) == per_thread and (n_threads := blas.num_threads) != 1
    ]
    _set_blas_threads([(blas, 1) for blas, _ in before])
    return before


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    """Keep BLAS's threads from competing with ours.

    The last of several concurrent fits lifts a limit that is global to the process.
    """
    state = _state
    with state.lock:
        if state.blas_users == 0:
            state.blas_threads = _limit_blas(per_thread=False)
        own_threads = _limit_blas(per_thread=True)
        state.blas_users += 1
    try:
        yield
    finally:
        with state.lock:
            state.blas_users -= 1
            _set_blas_threads(own_threads + ([] if state.blas_users else state.blas_threads))
