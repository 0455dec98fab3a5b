"""What the caller does: place the ranks and their data, watch over them, and clear them away."""

import math
import time
import uuid
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from distributed import Client, Future, get_client, rejoin, secede, wait

from ...utils._checks import check_integer, check_real
from .._connection import BackendError, BackendTimeoutError
from . import _rank
from ._homes import find_homes
from ._inheritance import inherited_client
from ._rank import Outcome, Plan

_GLANCE, _ROLL_CALL = 0.1, 0.5  # Seconds between looks at the tasks, and at the workers.
_WAIT_FOR_WORKERS, _WAIT_FOR_CAUSE, _WAIT_TO_CLOSE = 30, 2, 2  # Seconds.
_MOST_RESTARTS = 3

Partitions = list[list[Any]]  # For each partition, its delayed pieces, such as of X and y.


class WorkerLostError(BackendError):
    """A worker has left the cluster in the middle of a job."""


@dataclass
class _Parcel:
    """Dask would scatter a list or a dict piece by piece."""

    value: Any


class Job:
    """One function, run as ranks on the workers."""

    def __init__(self, backend: Any) -> None:
        check_real("timeout", backend.timeout, positive=True)
        if backend.n_workers is not None:
            check_integer("n_workers", backend.n_workers)
        self._backend, self.client = backend, _find_client()

    def run(
        self,
        function: Callable[[Any, Any], Any],
        shared: Any,
        partitions: Partitions | None = None,
        *,
        keeps_order: bool = True,
        restarts: bool = False,
        returns_all: bool = True,
        listener: Callable[[Any], Any] | None = None,
    ) -> list[Any]:
        """Return each rank's ``function(shared, its partitions)``.

        With ``keeps_order`` a rank has consecutive partitions, even if some must move for that.
        With ``restarts`` the same ranks start again when a worker is lost. ``listener`` answers
        what rank 0 asks.
        """
        with self.client.as_current(), _outside_the_pool():
            workers, groups = self._place(partitions, keeps_order=keeps_order or restarts)
            for attempts_left in reversed(range(1 + _MOST_RESTARTS * restarts)):
                plan = Plan(
                    uuid.uuid4().hex,
                    workers,
                    function,
                    self._backend.timeout,
                    bool(listener),
                    returns_all,
                    partitions is not None,
                    restarts,
                )
                try:
                    outcomes = self._attempt(plan, shared, groups, listener)
                    break
                except WorkerLostError:
                    if not attempts_left:
                        raise
                    workers = self._replace_lost(workers)
        for warning in outcomes[0].warnings:
            warnings.warn(warning, stacklevel=5)
        return [outcome.result for outcome in outcomes]

    def _workers(self) -> list[str]:
        """List them, and wait a while if a cluster that is starting has none yet."""
        deadline = time.monotonic() + min(self._backend.timeout, _WAIT_FOR_WORKERS)
        while not (workers := sorted(self.client.nthreads())):
            if time.monotonic() > deadline:
                raise BackendError("The Dask cluster has no workers. Start some, or wait for them.")
            time.sleep(_GLANCE)
        return workers

    def _place(
        self, partitions: Partitions | None, *, keeps_order: bool
    ) -> tuple[list[str], list[Any]]:
        """Return each rank's worker and partitions."""
        workers = self._workers()
        if partitions is None:
            workers = workers[: self._backend.n_workers]
            return workers, [None] * len(workers)
        homes = find_homes([pieces[0] for pieces in partitions], self.client)
        workers.sort(key=Counter(homes).__getitem__, reverse=True)
        workers = workers[: min(self._backend.n_workers or len(workers), len(partitions))]
        if not keeps_order and set(homes) <= set(workers):
            workers = list(dict.fromkeys(homes))
            return workers, [
                [p for p, home in zip(partitions, homes, strict=True) if home == w] for w in workers
            ]
        chosen: list[str] = []
        runs = np.array_split(np.arange(len(partitions)), len(workers))
        for run in runs:
            held = Counter(homes[index] for index in run)
            chosen.append(max((w for w in workers if w not in chosen), key=held.__getitem__))
        return chosen, [[partitions[index] for index in run] for run in runs]

    def _replace_lost(self, workers: list[str]) -> list[str]:
        """Give a lost worker's rank to the one that has the fewest."""
        alive = self._workers()
        kept = [worker for worker in workers if worker in alive]
        placed = []
        for worker in workers:
            if worker not in alive:
                kept.append(worker := min(alive, key=kept.count))
            placed.append(worker)
        return placed

    def _attempt(self, plan: Plan, shared: Any, groups: list[Any], listener: Any) -> list[Outcome]:
        workers, parcel = sorted(set(plan.addresses)), None
        tasks: list[Future] = []  # The ranks, and then the deliveries of their partitions.
        try:
            self._tell(workers, _rank.open_job, plan.job)
            parcel = self.client.scatter(_Parcel(shared), workers, broadcast=True, hash=False)
            for number in range(len(groups)):
                tasks.append(self._submit(plan, number, _rank.run_rank, plan, number, parcel))
            for number, group in enumerate(groups if plan.has_partitions else []):
                tasks.append(self._deliver(plan, number, group))
            return self._watch(plan, tasks, listener)[: len(groups)]
        except Exception as error:
            if not isinstance(error, WorkerLostError) and _may_follow_a_loss(error):
                self._call_the_roll(plan, min(_WAIT_FOR_CAUSE, plan.timeout))
            raise
        finally:  # On Ctrl-C too. The ranks end at their next step or message.
            with suppress(Exception):
                self._close(plan, tasks)
            for future in filter(None, [parcel, *tasks]):  # A traceback would keep their data.
                future.release()

    def _close(self, plan: Plan, tasks: list[Future]) -> None:
        if alive := set(plan.addresses) & set(self.client.nthreads()):
            self._tell(sorted(alive), _rank.close_job, plan.job, within=_WAIT_TO_CLOSE)
        if plan.restarts and alive != set(plan.addresses) and plan.addresses[0] in alive:
            wait(tasks[:1], plan.timeout)  # Rank 0 holds the checkpoint that the next try needs.

    def _tell(
        self,
        workers: list[str],
        function: Callable[..., Any],
        *arguments: Any,
        within: float = math.inf,
    ) -> dict[str, Any]:
        """Run a function on workers' event loops. A frozen worker would never answer."""
        timeout = min(within, self._backend.timeout)
        try:
            return self.client.run(function, *arguments, workers=workers, callback_timeout=timeout)
        except TimeoutError:
            raise BackendTimeoutError(
                f"Timed out: no answer from the Dask workers within timeout={timeout:g} s. One of "
                f"{workers} is stuck; if it is only busy, raise the timeout."
            ) from None

    def _deliver(self, plan: Plan, number: int, group: Partitions) -> Future:
        """No future of a partition is kept, so Dask lets go of it once the rank has it."""
        flat, worker = [piece for pieces in group for piece in pieces], plan.addresses[number]
        futures = iter(
            self.client.compute(
                flat, workers=[worker], allow_other_workers=True, optimize_graph=False
            )
        )
        parts = [[next(futures) for _ in pieces] for pieces in group]
        return self._submit(plan, number, _rank.deliver, plan.job, number, parts)

    def _submit(
        self, plan: Plan, number: int, function: Callable[..., Outcome], *arguments: Any
    ) -> Future:
        key = f"sklearn-decentral-{function.__name__}-{number}-{plan.job}"
        return self.client.submit(function, *arguments, key=key, workers=[plan.addresses[number]])

    def _watch(self, plan: Plan, tasks: list[Future], listener: Any) -> list[Outcome]:
        outcomes: dict[Future, Outcome] = {}
        last_roll_call = time.monotonic()
        while len(outcomes) < len(tasks):
            waiting = [task for task in tasks if task not in outcomes]
            if listener and tasks[0] in waiting:
                self._listen(plan, listener)
            else:
                with suppress(TimeoutError):
                    wait(waiting, _GLANCE, return_when="FIRST_COMPLETED")
            outcomes |= {task: task.result(plan.timeout) for task in waiting if task.done()}
            if any(outcome.error for outcome in outcomes.values()):
                raise _first_cause(tasks)
            if time.monotonic() - last_roll_call > _ROLL_CALL:
                self._call_the_roll(plan)
                last_roll_call = time.monotonic()
        return [outcomes[task] for task in tasks]

    def _listen(self, plan: Plan, listener: Callable[[Any], Any]) -> None:
        first = plan.addresses[:1]
        for question in self._tell(first, _rank.next_question, plan.job).values():
            if question is not None:
                self._tell(first, _rank.answer, plan.job, listener(question))

    def _call_the_roll(self, plan: Plan, patience: float = 0) -> None:
        """Raise if a worker has gone. The scheduler may learn of it a moment after its peers."""
        deadline = time.monotonic() + patience
        while not (lost := set(plan.addresses) - set(self.client.nthreads())):
            if time.monotonic() >= deadline:
                return
            time.sleep(_GLANCE)
        raise WorkerLostError(
            f"The Dask worker at {min(lost)} was lost in the middle of the job. With checkpoint=, "
            "a fit goes on without it. If it ran out of memory, add workers."
        )


def _may_follow_a_loss(error: Exception) -> bool:
    return isinstance(error, BackendError | OSError) or type(error).__module__.startswith(
        ("distributed", "concurrent", "asyncio")
    )


def _first_cause(tasks: Sequence[Future]) -> Exception:
    """Prefer a rank's own error to those that it caused on the others."""
    with suppress(TimeoutError):
        wait(tasks, _GLANCE * 3)
    errors = [task.result().error for task in tasks if task.status == "finished"]
    return min(
        (error for error in errors if error),
        key=lambda error: (isinstance(error, BackendError), str(error).startswith("Rank ")),
    )


def _find_client() -> Client:
    with suppress(ValueError):
        return get_client()
    if client := inherited_client():
        return client
    raise BackendError("backend='dask' needs a cluster. Create a distributed.Client first.")


@contextmanager
def _outside_the_pool() -> Iterator[None]:
    """A task that starts a job gives up its slot, which the job's own tasks may need."""
    with ExitStack() as stack:
        with suppress(ValueError, KeyError, AttributeError):  # This is no task.
            secede()
            stack.callback(rejoin)
        yield
