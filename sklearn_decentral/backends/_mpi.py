"""MPI, through mpi4py."""

import faulthandler
import math
import os
import time
from typing import Any

import numpy as np

from ._connection import BackendError
from ._launcher import Launch
from ._library import LibraryBackend
from ._transport import Transport

_DATA, _FAILURE, _GOODBYE = range(3)  # Message tags.
_EAGER_SECONDS, _NAP_SECONDS = 0.02, 2e-4
_SECONDS_TO_REPORT = 1.5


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
        # The import waits for all ranks while it holds the GIL, so only this watchdog can end it.
        faulthandler.dump_traceback_later(min(self.timeout, 1e9), exit=True, file=2)
        try:
            from mpi4py import MPI
        except RuntimeError as error:
            raise ImportError(f"mpi4py found no MPI library, such as mpich: {error}") from error
        finally:
            faulthandler.cancel_dump_traceback_later()
        if MPI.COMM_WORLD.size != launch.size:
            raise BackendError(
                f"{launch.launcher} started {launch.size} processes, but MPI sees "
                f"{MPI.COMM_WORLD.size}. Use the mpiexec of the MPI library that mpi4py loads."
            )
        if MPI.Query_thread() < MPI.THREAD_SERIALIZED:
            raise BackendError("MPIBackend needs threads. Leave mpi4py.rc.thread_level as it is.")
        return _MPITransport(MPI)


class _MPITransport(Transport):
    goodbye_seconds = math.inf  # MPI's own shutdown waits for all ranks anyway.

    def __init__(self, mpi: Any) -> None:
        self._mpi = mpi
        self._world: Any = None
        self._n_calls = 0
        self._n_calls_of_departed: dict[int, int] = {}
        self.rank, self.size = mpi.COMM_WORLD.rank, mpi.COMM_WORLD.size

    def join(self) -> None:
        world, request = self._mpi.COMM_WORLD.Idup()  # Keeps our messages apart from the user's.
        self._wait([request])
        self._world = world

    def allreduce(self, array: np.ndarray) -> np.ndarray:
        total = np.empty_like(array)
        self._wait([self._world.Iallreduce(array, total)])
        return total

    def exchange(
        self, outgoing: dict[int, np.ndarray], incoming: dict[int, int]
    ) -> dict[int, np.ndarray]:
        received = {peer: np.empty(n_bytes, np.uint8) for peer, n_bytes in incoming.items()}
        receives = [self._world.Irecv(data, peer, _DATA) for peer, data in received.items()]
        sends = [self._world.Isend(data, peer, _DATA) for peer, data in outgoing.items()]
        self._wait(receives + sends)
        return received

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
        self._n_calls += 1
        eager_until = time.monotonic() + _EAGER_SECONDS
        test_all = self._mpi.Request.Testall
        while not test_all(requests):
            if time.monotonic() < eager_until:
                os.sched_yield()
                continue
            if self._world is not None:
                self._read_notices()
            for peer, n_calls in self._n_calls_of_departed.items():
                if n_calls < self._n_calls:
                    raise BackendError(f"Rank {peer} has left the job; its output may say why.")
            time.sleep(_NAP_SECONDS)

    def _read_notices(self) -> None:
        notice, count = self._mpi.Status(), np.empty(1, int)
        if self._world.Iprobe(tag=_FAILURE, status=notice):
            raise BackendError(f"Rank {notice.source} has failed; its output has the cause.")
        if self._world.Iprobe(tag=_GOODBYE, status=notice):
            self._world.Recv(count, notice.source, _GOODBYE)
            self._n_calls_of_departed[notice.source] = int(count[0])

    def _peers(self) -> set[int]:
        return set(range(self.size)) - {self.rank}
