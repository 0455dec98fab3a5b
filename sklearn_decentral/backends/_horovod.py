"""Horovod's collectives."""

import os

import numpy as np

from ._launcher import Launch
from ._library import LibraryBackend
from ._transport import Transport


class HorovodBackend(LibraryBackend):
    """Ring allreduce by Horovod, for jobs started with ``horovodrun``.

    Parameters
    ----------
    timeout : float, default=1800
        Seconds to wait in one call. After a timeout every later call fails at once.
    """

    extra = "horovod"
    modules = ("horovod", "tensorflow")
    launchers = ("horovodrun", "mpiexec", "srun")
    launch_line = "`horovodrun -np N python script.py`"

    def _create_transport(self, launch: Launch) -> Transport:
        import horovod.tensorflow as hvd

        if launch.launcher != "horovodrun" and not hvd.mpi_built():
            raise self._wrong_launcher(launch)
        # Gloo's own limit of 30 s would turn away a rank that is still reading its data.
        os.environ.setdefault("HOROVOD_GLOO_TIMEOUT_SECONDS", str(int(max(self.timeout, 1800))))
        return _HorovodTransport()


class _HorovodTransport(Transport):
    def __init__(self) -> None:
        import horovod.tensorflow as hvd

        self._hvd = hvd

    def join(self) -> None:
        self._hvd.init()
        self.rank, self.size = self._hvd.rank(), self._hvd.size()

    def allreduce(self, array: np.ndarray) -> np.ndarray:
        return self._hvd.allreduce(array, op=self._hvd.Sum).numpy()

    def exchange(
        self, outgoing: dict[int, np.ndarray], incoming: dict[int, int]
    ) -> dict[int, np.ndarray]:
        # Horovod has no point-to-point call, but its all-to-all skips empty parts.
        nothing = np.empty(0, np.uint8)
        parts = [outgoing.get(peer, nothing) for peer in range(self.size)]
        lengths = np.array([len(part) for part in parts], np.int32)
        data, received = self._hvd.alltoall(np.concatenate(parts), splits=lengths)
        parts = np.split(data.numpy(), received.numpy().cumsum()[:-1])
        return {peer: parts[peer] for peer in incoming}
