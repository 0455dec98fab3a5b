"""Ring allreduce and neighbour exchange on TensorFlow's collective operations."""

from collections import defaultdict
from contextlib import nullcontext
from functools import partial
from typing import Any

import numpy as np

from .._connection import BackendError
from .._exit import exiting_after
from .._launcher import Launch
from .._library import LibraryBackend
from .._tf_config import Cluster, read_tf_config
from .._transport import Transport
from .._worker import Mailbox, Worker
from ._confinement import confined
from ._rendezvous import meet_under_horovodrun

# A group is all ranks with one dtype, or one directed edge. The keys lie far above those that
# TensorFlow's strategies hand out. Within a group, an instance key may be reused but only for one
# shape, so an array's length is its key.
_SUM_GROUPS = {"float32": 2**24, "float64": 2**24 + 1, "int64": 2**24 + 2}
_FIRST_EDGE_GROUP = 2**24 + 3


class RingGossipBackend(LibraryBackend):
    """TensorFlow's collectives, for jobs started with ``horovodrun`` or described by ``TF_CONFIG``.

    An exchange involves only the neighbours, and a sum passes round the ring. Use this backend
    before anything else runs a TensorFlow operation. It opens a port without authentication: on
    loopback if all ranks share a host, and else on the interface of this rank's address.

    Parameters
    ----------
    timeout : float, default=1800
        Seconds to wait in one call. After a timeout every later call fails at once.
    """

    extra = "tensorflow"
    modules = ("tensorflow", "psutil")
    launchers = ("horovodrun", "TF_CONFIG")
    launch_line = "`horovodrun -np N python script.py`, or each with its own TF_CONFIG"

    def _accepts(self, launch: Launch) -> bool:
        if super()._accepts(launch):
            return True
        cluster = read_tf_config()  # Any launcher may start processes whose script then sets it.
        size = len(cluster.addresses) if cluster else 0
        return size == launch.size if launch.size_is_known else size >= launch.size

    def _create_transport(self, launch: Launch) -> Transport:
        import tensorflow

        cluster = None if launch.launcher == "horovodrun" else read_tf_config()
        return _RingTransport(tensorflow, cluster, self.timeout)


class _RingTransport(Transport):
    """No call passes ``timeout_seconds``: TensorFlow would hold a thread for all of that time."""

    def __init__(self, tensorflow: Any, cluster: Cluster | None, timeout: float) -> None:
        self._tf = tensorflow
        self._cluster, self._timeout = cluster, timeout
        self._workers: dict[int, Worker] = defaultdict(Worker)

    def join(self) -> None:
        tf = self._tf
        meeting = nullcontext(self._cluster) if self._cluster else meet_under_horovodrun()
        with meeting as cluster, confined(cluster) as addresses:
            self.rank, self.size = cluster.rank, len(addresses)
            resolver = tf.distribute.cluster_resolver.SimpleClusterResolver(
                tf.train.ClusterSpec({"worker": addresses}),
                task_type="worker",
                task_id=self.rank,
                rpc_layer="grpc",
            )
            try:
                with exiting_after(self._timeout):  # It waits for all ranks.
                    self._strategy = tf.distribute.MultiWorkerMirroredStrategy(resolver)
            except RuntimeError as error:
                if "program startup" not in str(error):
                    raise
                raise BackendError(
                    "TensorFlow was used before the ring backend could start. Call "
                    "RingGossipBackend().barrier() at the top of the script, before any "
                    "TensorFlow, Keras or Horovod operation."
                ) from error
        self._device = f"/job:worker/replica:0/task:{self.rank}/device:CPU:0"

    def allreduce(self, array: np.ndarray) -> np.ndarray:
        return self._run(
            self._tf.raw_ops.CollectiveReduceV2,
            input=array,
            group_size=self.size,
            group_key=_SUM_GROUPS[array.dtype.name],
            instance_key=len(array),
            ordering_token=[],
            merge_op="Add",
            final_op="Id",
        )

    def exchange(
        self, outgoing: dict[int, np.ndarray], incoming: dict[int, int]
    ) -> dict[int, np.ndarray]:
        received: dict[int, np.ndarray] = {}
        calls = [partial(self._send, peer, data) for peer, data in outgoing.items()]
        calls += [partial(self._receive, peer, n, received) for peer, n in incoming.items()]
        # Each call blocks until its peer makes the matching one, so each gets a thread.
        mailbox = Mailbox()
        for number, call in enumerate(calls):
            self._workers[number].submit(call, mailbox)
        for _ in calls:
            if error := mailbox.get()[1]:
                raise error
        return received

    def close(self) -> None:
        # Peers fetch data from this rank's server, which must outlive their last call.
        self.allreduce(np.zeros(1, np.float32))

    def _send(self, peer: int, data: np.ndarray) -> None:
        if len(data) % 4:  # Collectives carry no bytes, only words.
            data = np.pad(data, (0, -len(data) % 4))
        words = data.view(np.int32)
        edge = self._edge(self.rank, peer, len(words))
        self._run(self._tf.raw_ops.CollectiveBcastSendV2, input=words, **edge)

    def _receive(self, peer: int, n_bytes: int, received: dict[int, np.ndarray]) -> None:
        n_words = -(-n_bytes // 4)
        edge = self._edge(peer, self.rank, n_words)
        operation = self._tf.raw_ops.CollectiveBcastRecvV2
        words = self._run(operation, shape=[n_words], T=self._tf.int32, **edge)
        received[peer] = words.view(np.uint8)[:n_bytes]

    def _edge(self, source: int, target: int, n_words: int) -> dict[str, int]:
        group = _FIRST_EDGE_GROUP + source * self.size + target
        return {"group_size": 2, "group_key": group, "instance_key": n_words}

    def _run(self, operation: Any, **arguments: Any) -> Any:
        with self._tf.device(self._device):
            result = operation(**arguments)
        # A send returns its input, which nobody needs a copy of.
        return None if operation is self._tf.raw_ops.CollectiveBcastSendV2 else result.numpy()
