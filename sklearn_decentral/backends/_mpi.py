"""MPI, through mpi4py."""

import math
import os
import time
import zlib
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ._connection import BackendError
from ._exit import exiting_after
from ._launcher import Launch, record_counts
from ._library import LibraryBackend
from ._transport import LoneTransport, Transport

_DATA, _FAILURE, _GOODBYE, _MAIL = range(4)  # Message tags.
_EAGER_SECONDS, _NAP_SECONDS = 0.02, 2e-4
_SECONDS_TO_REPORT = 1.5
# A probe that finds nothing takes one packet off the wire, which only the next probe sees. It may
# be one of MPI's own, so it takes several misses in a row to show that no mail is waiting.
_MISSES_OF_AN_EMPTY_BOX = 8
_yield_core = getattr(os, "sched_yield", partial(time.sleep, 0))  # Windows has only the second.


class MPIBackend(LibraryBackend):
    """MPI, for jobs started with ``mpiexec`` or ``srun``.

    Parameters
    ----------
    timeout : float, default=1800
        Seconds to wait in one call. After a timeout every later call fails at once.
    """

    extra = "mpi"
    modules = ("mpi4py",)
    launchers = ("mpiexec", "srun")
    launch_line = "`mpiexec -n N python script.py`"

    def _create_transport(self, launch: Launch) -> Transport:
        try:
            with exiting_after(self.timeout):  # The import waits for all ranks.
                from mpi4py import MPI
        except RuntimeError as error:
            raise ImportError(f"mpi4py found no MPI library, such as mpich: {error}") from error
        if not MPI.Is_initialized() or MPI.Is_finalized():
            raise BackendError("MPI is not running. Fit between MPI.Init() and MPI.Finalize().")
        size = MPI.COMM_WORLD.size
        # A library that does not understand the launcher starts alone, with no application number.
        unlaunched = size == 1 and MPI.COMM_WORLD.Get_attr(MPI.APPNUM) is None
        if unlaunched or size < launch.size or (size > launch.size and launch.size_is_known):
            started = launch.size if launch.size_is_known else f"{launch.size} or more"
            raise BackendError(
                f"{launch.launcher} started {started} processes, but MPI sees {size}"
                f"{' and no launcher' * unlaunched}. Use the mpiexec of the MPI library that "
                "mpi4py loads, or the `srun --mpi=` that it supports."
            )
        if size == 1:
            record_counts(launch, 1, 1)
            return LoneTransport()
        if MPI.Query_thread() < MPI.THREAD_SERIALIZED:
            raise BackendError("MPIBackend needs threads. Leave mpi4py.rc.thread_level as it is.")
        return _MPITransport(MPI, launch)


class _MPITransport(Transport):
    goodbye_seconds = math.inf  # MPI's own shutdown waits for all ranks anyway.

    def __init__(self, mpi: Any, launch: Launch) -> None:
        self._mpi, self._launch = mpi, launch
        self._world: Any = None
        self._requests: list[Any] = []
        self._posted: list[Any] = []  # Requests, which keep their buffers alive.
        self._arriving: list[tuple[Any, int, np.ndarray]] = []
        self._n_calls = 0  # That have ended.
        self._n_calls_of_departed: dict[int, int] = {}
        self.rank, self.size = mpi.COMM_WORLD.rank, mpi.COMM_WORLD.size

    def join(self) -> None:
        world, request = self._mpi.COMM_WORLD.Idup()  # Keeps our messages apart from the user's.
        self._wait([request])
        self._world = world
        hosts = np.zeros(self.size, np.int64)  # Not every launcher says how many share a host.
        hosts[self.rank] = zlib.crc32(self._mpi.Get_processor_name().encode())
        hosts = self.allreduce(hosts)
        record_counts(self._launch, self.size, int(np.sum(hosts == hosts[self.rank])))

    def before_shutdown(self, leave: Callable[[], None]) -> None:
        # The first thing that MPI.Finalize() does is to delete these attributes.
        key = self._mpi.Comm.Create_keyval(delete_fn=lambda *_: leave())
        self._mpi.COMM_SELF.Set_attr(key, None)

    def allreduce(self, array: np.ndarray) -> np.ndarray:
        total = np.empty_like(array)
        self._wait([self._world.Iallreduce(array, total)])
        self._n_calls += 1
        return total

    def exchange(
        self, outgoing: dict[int, np.ndarray], incoming: dict[int, int]
    ) -> dict[int, np.ndarray]:
        received = {peer: np.empty(n_bytes, np.uint8) for peer, n_bytes in incoming.items()}
        receives = [self._world.Irecv(data, peer, _DATA) for peer, data in received.items()]
        sends = [self._world.Isend(data, peer, _DATA) for peer, data in outgoing.items()]
        self._wait(receives + sends)
        return received

    def exchange_round(
        self, outgoing: dict[int, np.ndarray], incoming: dict[int, int], has_more: bool
    ) -> tuple[dict[int, np.ndarray], bool]:
        received = self.exchange(outgoing, incoming)
        self._n_calls += not has_more  # Ranks differ in their numbers of rounds.
        return received, has_more

    def mail(self, outgoing: list[tuple[int, np.ndarray]]) -> list[tuple[int, np.ndarray]]:
        self._posted += [self._world.Isend(data, peer, _MAIL) for peer, data in outgoing]
        self._receive_waiting_mail()
        self._posted = [request for request in self._posted if not request.Test()]
        arrived, waiting, held_up = [], self._arriving, set()
        self._arriving = []
        for request, peer, data in waiting:
            if peer not in held_up and request.Test():
                arrived.append((peer, data))
            else:
                held_up.add(peer)  # Its later messages must not overtake this one.
                self._arriving.append((request, peer, data))
        self._read_notices()
        return arrived

    def close(self) -> None:
        count = np.array([self._n_calls])
        sends = [self._world.Isend(count, peer, _GOODBYE) for peer in self._peers()]
        while len(self._n_calls_of_departed) < self.size - 1:
            self._read_notices()
            time.sleep(10 * _NAP_SECONDS)
        self._mpi.Request.Waitall(sends)

    def abort(self) -> None:
        from mpi4py.run import set_abort_status

        set_abort_status(1)  # A normal exit would wait for the other ranks.
        if self._world is not None:
            for peer in self._peers():
                self._world.Isend(b"", peer, _FAILURE)
        time.sleep(_SECONDS_TO_REPORT)  # The abort kills them, so let them say why first.

    def _wait(self, requests: list[Any]) -> None:
        """Poll politely: MPI's own wait spins, on a core that a computation or a rank needs."""
        self._requests = requests  # If the wait fails, MPI still uses their buffers.
        eager_until = time.monotonic() + _EAGER_SECONDS
        test_all = self._mpi.Request.Testall
        while not test_all(requests):
            if time.monotonic() < eager_until:
                _yield_core()
                continue
            if self._world is not None:
                self._read_notices()
            for peer, n_calls in self._n_calls_of_departed.items():
                if n_calls <= self._n_calls:
                    raise BackendError(f"Rank {peer} has left the job; its output may say why.")
            time.sleep(_NAP_SECONDS)
        self._requests = []

    def _receive_waiting_mail(self) -> None:
        notice, n_misses = self._mpi.Status(), 0
        while n_misses < _MISSES_OF_AN_EMPTY_BOX:
            n_misses += 1
            if self._world.Iprobe(tag=_MAIL, status=notice):
                data, n_misses = np.empty(notice.Get_count(), np.uint8), 0
                request = self._world.Irecv(data, notice.source, _MAIL)
                self._arriving.append((request, notice.source, data))

    def _read_notices(self) -> None:
        notice, count = self._mpi.Status(), np.empty(1, int)
        if self._world.Iprobe(tag=_FAILURE, status=notice):
            raise BackendError(f"Rank {notice.source} has failed; its output has the cause.")
        if self._world.Iprobe(tag=_GOODBYE, status=notice):
            self._world.Recv(count, notice.source, _GOODBYE)
            self._n_calls_of_departed[notice.source] = int(count[0])

    def _peers(self) -> set[int]:
        return set(range(self.size)) - {self.rank}
