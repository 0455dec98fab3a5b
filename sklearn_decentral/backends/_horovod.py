"""Horovod's collectives."""

import os

import numpy as np

from ._connection import BackendError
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
        return _HorovodTransport(launch)


class _HorovodTransport(Transport):
    """Operations run on the CPU, where the arrays are. With a GPU, TensorFlow would choose that."""

    goodbye_is_prompt = True  # Horovod's own thread answers for a busy rank.

    def __init__(self, launch: Launch) -> None:
        import horovod.tensorflow as hvd
        import tensorflow as tf

        self._hvd, self._tf, self._launch = hvd, tf, launch

    def join(self) -> None:
        self._hvd.init()
        self.rank, self.size = self._hvd.rank(), self._hvd.size()
        if self.size < self._launch.size:
            raise BackendError(
                f"{self._launch.launcher} started {self._launch.size} processes, but Horovod sees "
                f"{self.size}. Start them with {HorovodBackend.launch_line}."
            )
        self.part_bytes //= self.size  # An exchange puts all of its messages into one array.

    def allreduce(self, array: np.ndarray) -> np.ndarray:
        with self._tf.device("CPU:0"):
            return self._hvd.allreduce(array, op=self._hvd.Sum).numpy()

    def exchange(
        self, outgoing: dict[int, np.ndarray], incoming: dict[int, int]
    ) -> dict[int, np.ndarray]:
        return self.exchange_round(outgoing, incoming, False)[0]

    def exchange_round(
        self, outgoing: dict[int, np.ndarray], incoming: dict[int, int], has_more: bool
    ) -> tuple[dict[int, np.ndarray], bool]:
        # Horovod has no point-to-point call, but its all-to-all skips empty parts. A rank asks
        # for another round by sending everyone a byte too many.
        nothing, request = np.empty(0, np.uint8), np.zeros(int(has_more), np.uint8)
        parts = [outgoing.get(peer, nothing) for peer in range(self.size)]
        lengths = np.array([len(part) + len(request) for part in parts], np.int32)
        sent = np.concatenate([piece for part in parts for piece in (part, request)])
        with self._tf.device("CPU:0"):
            data, received = (result.numpy() for result in self._hvd.alltoall(sent, splits=lengths))
        parts = np.split(data, received.cumsum()[:-1])
        arrived = {peer: parts[peer][:n_bytes] for peer, n_bytes in incoming.items()}
        return arrived, len(data) > sum(incoming.values())

    def close(self) -> None:
        self._hvd.shutdown()
