"""The backend interface: every collective, built on a transport's two operations."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial

import numpy as np
from sklearn.base import BaseEstimator

from ..utils._checks import check_real
from ._connection import BackendError, Connection, Pending, Traffic
from ._transport import Transport, allreduce_in_parts, exchange_in_parts

_connections: dict[Hashable, Connection] = {}
_connecting = threading.RLock()


class Backend(BaseEstimator, ABC):
    """Moves arrays between the processes of a job.

    A backend object holds only parameters. The connection is opened on first use, and all equal
    backends in a process share it. Every rank must make the same calls in the same order.

    Parameters
    ----------
    timeout : float, default=1800
        Seconds to wait in one call. After a timeout every later call fails at once.
    """

    def __init__(self, timeout: float = 1800.0) -> None:
        self.timeout = timeout

    @abstractmethod
    def connect(self) -> Transport:
        """Create this process's transport, without waiting for other ranks. Called once."""

    @property
    def starts_ranks(self) -> bool:
        """Whether this process is no rank, but has to start them elsewhere."""
        return False

    @property
    def rank(self) -> int:
        """This process's number, from 0."""
        return self._connection().transport.rank

    @property
    def size(self) -> int:
        """The number of processes."""
        return self._connection().transport.size

    @property
    def traffic(self) -> Traffic:
        """What this process has sent and received so far. A sum counts as one message each way."""
        return self._connection().traffic

    def allreduce(self, array: np.ndarray) -> np.ndarray:
        """Return the sum of a float32, float64 or int64 array over all ranks."""
        array = np.asarray(array)
        if array.dtype not in (np.float32, np.float64, np.int64):
            raise TypeError(f"allreduce sums float32, float64 or int64, got {array.dtype}.")
        if array.size == 0:
            return array.copy()
        connection, flat = self._connection(), array.ravel()
        call = partial(allreduce_in_parts, connection.transport, flat)
        pending = connection.submit(call, self.timeout)
        connection.count(flat.nbytes, flat.nbytes, 1)
        return pending.result().reshape(array.shape)

    def allgather(self, array: np.ndarray) -> list[np.ndarray]:
        """Return every rank's array. Their first dimensions may differ."""
        lengths = np.zeros(self.size, np.int64)
        lengths[self.rank] = len(array)
        ends = self.allreduce(lengths).cumsum()
        whole = np.zeros((ends[-1], *array.shape[1:]), array.dtype)
        whole[ends[self.rank] - len(array) : ends[self.rank]] = array
        return np.split(self._merge(whole), ends[:-1])

    def broadcast(self, array: np.ndarray, root: int = 0) -> np.ndarray:
        """Return the root's array. Other ranks pass one of the same shape and dtype."""
        if not 0 <= root < self.size:
            raise ValueError(f"root must be a rank from 0 to {self.size - 1}, got {root}.")
        return self._merge(array if self.rank == root else np.zeros_like(array))

    def alltoall(self, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Send ``arrays[r]`` to rank ``r``, and return what each rank sent to this one.

        The first dimensions may differ.
        """
        if len(arrays) != self.size:
            raise ValueError(f"alltoall needs {self.size} arrays, one a rank, got {len(arrays)}.")
        lengths = np.zeros((self.size, self.size), np.int64)
        lengths[self.rank] = [len(array) for array in arrays]
        arriving = self.allreduce(lengths)[:, self.rank]
        like = arrays[self.rank]
        templates = [np.empty((length, *like.shape[1:]), like.dtype) for length in arriving]
        received = self.exchange(dict(enumerate(arrays)), dict(enumerate(templates))).result()
        return [received[rank] for rank in range(self.size)]

    def exchange(
        self, send: Mapping[int, np.ndarray], receive: Mapping[int, np.ndarray] | None = None
    ) -> Pending[dict[int, np.ndarray]]:
        """Start an exchange with some neighbours, and return at once.

        Parameters
        ----------
        send : dict of rank to array
            Leave these arrays unchanged until the exchange has ended.
        receive : dict of rank to array, default=None
            Arrays with the shape and dtype of what each rank will send; their contents are not
            used. By default the same as ``send``.

        Returns
        -------
        pending
            Its ``result()`` waits, and returns a dict of rank to the array received.
        """
        connection = self._connection()
        rank, size = connection.transport.rank, connection.transport.size
        expected = dict(send if receive is None else receive)
        for peer in (*send, *expected):
            if not 0 <= peer < size:
                raise ValueError(f"There is no rank {peer} among {size} processes.")
        messages = {peer: _as_bytes(array) for peer, array in send.items()}
        outgoing = {peer: data for peer, data in messages.items() if peer != rank and len(data)}
        incoming = {peer: a.nbytes for peer, a in expected.items() if peer != rank and a.size}

        def call() -> dict[int, np.ndarray]:
            arrived = exchange_in_parts(connection.transport, outgoing, incoming)
            if rank in messages:
                arrived[rank] = messages[rank].copy()
            return {
                peer: arrived[peer].view(like.dtype).reshape(like.shape) if like.size else like
                for peer, like in expected.items()
            }

        connection.count(sum(map(len, outgoing.values())), sum(incoming.values()), len(outgoing))
        return connection.submit(call, self.timeout)

    def mail(self, send: Sequence[tuple[int, np.ndarray]] = ()) -> list[tuple[int, np.ndarray]]:
        """Post arrays to other ranks, and return the bytes that have come, with their senders.

        Unlike the other calls it waits for nobody, and need not be matched. Leave the arrays
        unchanged afterwards, and collect all mail before the job ends.
        """
        self.require_mail("Backend.mail")
        connection = self._connection()
        outgoing = [(peer, _as_bytes(array)) for peer, array in send]
        for peer, data in outgoing:
            if not 0 <= peer < self.size:
                raise ValueError(f"There is no rank {peer} among {self.size} processes.")
            if len(data) > (most := connection.transport.part_bytes):
                raise ValueError(f"Mail holds at most {most:,} bytes, got {len(data):,}.")
        call = partial(connection.transport.mail, outgoing)
        arrived = connection.submit(call, self.timeout).result()
        n_sent, n_received = (sum(len(data) for _, data in some) for some in (outgoing, arrived))
        connection.count(n_sent, n_received, len(outgoing))
        return arrived

    def require_mail(self, purpose: str) -> None:
        """Refuse, if every message of this backend needs its receiver to wait for it."""
        if type(self._connection().transport).mail is Transport.mail:
            raise ValueError(
                f"{purpose} needs messages that wait for nobody, which {type(self).__name__} "
                "cannot send in this job. Use backend='mpi', with several ranks."
            )

    def barrier(self) -> None:
        """Wait until every rank is here."""
        self.allreduce(np.zeros(1, np.int64))

    def abandon(self, reason: str) -> None:
        """Record that this rank has fallen out of step, so that later calls fail at once."""
        self._connection(check=False).fail(reason)

    @contextmanager
    def reserved(self) -> Iterator[None]:
        """Keep other threads' fits off the connection, where their messages would be mixed up."""
        connection = self._connection()
        if connection.transport.size == 1:
            yield
            return
        if not connection.in_use.acquire(blocking=False):
            raise BackendError("Another fit is using this backend. Run distributed fits in turn.")
        try:
            yield
        finally:
            connection.in_use.release()

    def _merge(self, array: np.ndarray) -> np.ndarray:
        """Combine arrays whose nonzero bytes do not overlap: an integer sum keeps every bit."""
        words = np.zeros(-(-array.nbytes // 8), np.int64)
        words.view(np.uint8)[: array.nbytes] = _as_bytes(array)
        merged = self.allreduce(words).view(np.uint8)[: array.nbytes]
        return merged.view(array.dtype).reshape(array.shape)

    def _connection(self, *, check: bool = True) -> Connection:
        settings = {name: value for name, value in vars(self).items() if name != "timeout"}
        key = type(self).connect, repr(settings)
        if key not in _connections:
            with _connecting:
                if key not in _connections:
                    self._open(key)
        connection = _connections[key]
        if check:
            connection.check()
        return connection

    def _open(self, key: Hashable) -> None:
        check_real("timeout", self.timeout, positive=True)
        connection = Connection(self.connect())
        try:
            connection.join(self.timeout)
        finally:
            _connections[key] = connection  # A failed one too: no library can start twice.


def _as_bytes(array: np.ndarray) -> np.ndarray:
    if array.dtype.hasobject:
        raise TypeError("Only arrays of plain data can be sent, not of Python objects.")
    return array.ravel().view(np.uint8)
