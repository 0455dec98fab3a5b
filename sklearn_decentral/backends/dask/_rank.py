"""What runs on a worker: a rank's task, its transport, and the mailboxes of the open jobs."""

import asyncio
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import wait
from contextlib import closing, suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import starmap
from queue import Empty, SimpleQueue
from typing import Any

import numpy as np
from distributed import get_worker, secede
from distributed.protocol import to_serialize

from .._connection import BackendError, Connection
from .._transport import Transport
from ._backend import this_rank

_HANDLER = "sklearn_decentral_post"
_SMALL_SUM = 1 << 16  # Bytes. Up to here one hop is quicker than less traffic.
_CALLER, _PARTITIONS = -1, -2  # Sources of messages, beside the ranks.
_GLANCE = 0.1  # Seconds between looks at whether the job has been closed.


class PeerLostError(BackendError):
    """A rank's job has ended under it, through no fault of its own."""


class Mailboxes:
    """One job's on one worker. Several of its ranks may share a worker."""

    def __init__(self) -> None:
        self.is_open = True
        self.tasks: list[Any] = []  # The worker's records of the ranks' tasks.
        self.to_caller: asyncio.Queue[Any] = asyncio.Queue()
        self._queues: dict[Any, SimpleQueue[Any]] = {}

    def queue(self, source: int, target: int) -> SimpleQueue[Any]:
        return self._queues.setdefault((source, target), SimpleQueue())

    def take(self, source: int, target: int) -> Any:
        """Wait for the next message."""
        while True:
            self.check()
            with suppress(Empty):
                return self.queue(source, target).get(timeout=_GLANCE)

    def check(self) -> None:
        if not self.is_open or self.is_orphaned:
            raise PeerLostError("The job was closed.")

    @property
    def is_orphaned(self) -> bool:
        """A caller that dies closes nothing, but the scheduler cancels its tasks."""
        return any(task.state == "cancelled" for task in self.tasks)


# The caller runs the next four on the workers' event loops.


def open_job(job: str, dask_worker: Any) -> None:
    jobs = dask_worker.extensions.setdefault(_HANDLER, {})

    def post(job: str, source: int, target: int, data: np.ndarray) -> None:
        if job in jobs:
            jobs[job].queue(source, target).put(data)

    jobs[job], dask_worker.handlers[_HANDLER] = Mailboxes(), post


def close_job(job: str, dask_worker: Any) -> None:
    if mailboxes := dask_worker.extensions.get(_HANDLER, {}).pop(job, None):
        mailboxes.is_open = False


async def next_question(job: str, dask_worker: Any) -> Any:
    """Return what rank 0 asks the caller, or None if it asks nothing for a moment."""
    with suppress(TimeoutError):
        return await asyncio.wait_for(_find(job, dask_worker).to_caller.get(), _GLANCE)
    return None


def answer(job: str, reply: Any, dask_worker: Any) -> None:
    _find(job, dask_worker).queue(_CALLER, 0).put(reply)


def _find(job: str, worker: Any) -> Mailboxes:
    if job not in worker.extensions.get(_HANDLER, {}):
        raise PeerLostError(f"The worker at {worker.address} has restarted, or the job was closed.")
    return worker.extensions[_HANDLER][job]


class _DaskTransport(Transport):
    part_bytes = 1 << 28
    outlives_the_job = False

    def __init__(self, job: str, rank: int, addresses: list[str]) -> None:
        self._job, self._addresses, self.worker = job, addresses, get_worker()
        self._loop = self.worker.loop.asyncio_loop  # type: ignore[attr-defined]
        self.rank, self.size, self.mailboxes = rank, len(addresses), _find(job, self.worker)
        self.mailboxes.tasks.append(self.worker.state.tasks[self.worker.get_current_task()])

    def join(self) -> None:
        pass

    def allreduce(self, array: np.ndarray) -> np.ndarray:
        """Each sum is taken in the order of the ranks, so all get the same bits."""
        if self.size <= 2 or array.nbytes <= _SMALL_SUM:
            return _add(self._swap([array] * self.size))
        return np.concatenate(
            self._swap([_add(self._swap(np.array_split(array, self.size)))] * self.size)
        )

    def exchange(
        self, outgoing: dict[int, np.ndarray], incoming: dict[int, int]
    ) -> dict[int, np.ndarray]:
        if outgoing:
            sending = asyncio.run_coroutine_threadsafe(self._post(outgoing), self._loop)
            while not wait([sending], _GLANCE).done:
                self.mailboxes.check()
            sending.result()
        return {peer: self.mailboxes.take(peer, self.rank) for peer in incoming}

    def _swap(self, arrays: list[np.ndarray]) -> list[np.ndarray]:
        others = {peer: array for peer, array in enumerate(arrays) if peer != self.rank}
        arrived = self.exchange(others, dict.fromkeys(others, 0))
        return [arrived.get(peer, arrays[peer]) for peer in range(self.size)]

    async def _post(self, outgoing: dict[int, np.ndarray]) -> None:
        async def post(target: int, data: np.ndarray) -> None:
            # Within one process nothing is serialized, and the receiver needs an array of its own.
            is_near = not self._addresses[target].startswith(("tcp", "tls", "ws", "ucx"))
            send = getattr(self.worker.rpc(self._addresses[target]), _HANDLER)
            await send(
                job=self._job,
                source=self.rank,
                target=target,
                data=to_serialize(data.copy() if is_near else data),
            )

        await asyncio.gather(*starmap(post, outgoing.items()))


def _add(arrays: list[np.ndarray]) -> np.ndarray:
    return sum(arrays[1:], arrays[0]) if len(arrays) > 1 else arrays[0].copy()


@dataclass
class Rank:
    """What code that runs as a rank can ask of its job."""

    transport: _DaskTransport
    connection: Connection
    n_threads: int
    timeout: float
    is_watched: bool  # Whether the caller wants to hear of a fit's steps.
    warnings: list[Warning] = field(default_factory=list)  # For the caller to raise.

    def check(self) -> None:
        """Raise if the caller has given up."""
        self.transport.mailboxes.check()

    def ask_caller(self, question: Any) -> Any:
        """Only rank 0 may."""
        mailboxes, loop = self.transport.mailboxes, self.transport.worker.loop
        loop.add_callback(mailboxes.to_caller.put_nowait, question)
        return self.connection.submit(partial(mailboxes.take, _CALLER, 0), self.timeout).result()


@dataclass
class Outcome:
    result: Any = None
    error: Exception | None = None
    warnings: list[Warning] = field(default_factory=list)


@dataclass
class Plan:
    """What all ranks of a job are told. Dask does not look inside, as it would in a tuple."""

    job: str
    addresses: list[str]  # Of each rank's worker.
    function: Callable[[Any, Any], Any]
    timeout: float
    is_watched: bool
    returns_all: bool
    has_partitions: bool
    restarts: bool


def deliver(job: str, number: int, parts: list[list[Any]]) -> Outcome:
    """Hand a rank its partitions. As arguments of its own task, Dask would keep them alive."""
    # A bag's partition may be an iterator.
    parts = [[list(own) if isinstance(own, Iterator) else own for own in part] for part in parts]
    with suppress(PeerLostError):  # The rank reports that.
        _find(job, get_worker()).queue(_PARTITIONS, number).put(parts)
    return Outcome()


def run_rank(plan: Plan, number: int, shared: Any) -> Outcome:
    """An error is returned, so that Dask neither logs it nor tries again."""
    try:
        transport = _DaskTransport(plan.job, number, plan.addresses)
    except PeerLostError as error:
        return Outcome(error=error)
    secede()  # Holding a slot, it could wait for a rank that waits for a slot behind another job's.
    n_threads = max(
        1, transport.worker.state.nthreads // plan.addresses.count(plan.addresses[number])
    )
    with closing(Connection(transport)) as connection:
        token = this_rank.set(
            rank := Rank(transport, connection, n_threads, plan.timeout, plan.is_watched)
        )
        try:
            parts = transport.mailboxes.take(_PARTITIONS, number) if plan.has_partitions else None
            result = plan.function(shared.value, parts)
            return Outcome(result if plan.returns_all or not number else None, None, rank.warnings)
        except Exception as error:
            error.add_note(
                f"On rank {number}:\n{''.join(traceback.format_tb(error.__traceback__))}"
            )
            return Outcome(error=error.with_traceback(None))
        finally:
            this_rank.reset(token)
            if transport.mailboxes.is_orphaned:
                close_job(plan.job, transport.worker)
