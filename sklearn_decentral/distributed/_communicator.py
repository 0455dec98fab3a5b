"""The ranks of one fit, and how an error on one of them reaches the others."""

import builtins
import json
import multiprocessing
import multiprocessing.dummy
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NoReturn, Self

import numpy as np

from ..backends import Backend, BackendError, DaskBackend, SerialBackend, detect_launch
from ..utils._checks import check_real

_FIRST_BYTES = 504  # Of a message. They travel with its length, and most messages end within them.


@dataclass
class Messages:
    """What this rank tells the others after a ``together`` block, and what all ranks told."""

    own: Any = None
    all: list[Any] = field(default_factory=list)


class Communicator:
    """The processes that fit one model. With a single process, nothing is sent.

    Attributes
    ----------
    rounds_alike : bool
        Whether all ranks are known to get the same bits from the same computation.
    """

    def __init__(self, backend: Backend | None = None) -> None:
        self.backend = SerialBackend() if backend is None else backend
        self.rank, self.size = self.backend.rank, self.backend.size
        self.rounds_alike = self.size == 1
        self._raised_by_all: BaseException | None = None

    @classmethod
    @contextmanager
    def assemble(cls, backend: Backend) -> Iterator[Self]:
        """Hold the backend for one fit."""
        check_real("timeout", backend.timeout, positive=True)
        if (
            not isinstance(backend, SerialBackend | DaskBackend)
            and _in_pool()
            and detect_launch().may_have_peers
        ):
            raise BackendError(
                "A distributed fit cannot start inside a joblib worker: the ranks' workers would "
                "not find each other. Use n_jobs=1 in the search, or backend='serial'."
            )
        comm = cls(backend)
        with backend.reserved():
            try:
                yield comm
            except BaseException as error:
                in_step = comm.size == 1 or error is comm._raised_by_all
                if not in_step and not isinstance(error, BackendError):
                    backend.abandon(f"This rank left a fit with {error!r}.")
                raise

    def sum(self, array: np.ndarray) -> np.ndarray:
        """Sum an array over the ranks."""
        return array if self.size == 1 else self.backend.allreduce(array)

    def concatenate(self, array: np.ndarray) -> np.ndarray:
        """Stack the ranks' arrays along their first axis."""
        return array if self.size == 1 else np.concatenate(self.backend.allgather(array))

    def collect(self, array: np.ndarray) -> np.ndarray:
        """Stack the ranks' arrays on rank 0 alone. The others get no rows."""
        if self.size == 1:
            return array
        return np.concatenate(self.backend.alltoall([array] + [array[:0]] * (self.size - 1)))

    def deal(self, array: np.ndarray, n_rows: int) -> np.ndarray:
        """Undo ``collect``: take the next ``n_rows`` of rank 0's array."""
        if self.size == 1:
            return array
        return self.backend.alltoall(np.split(array, np.cumsum(self.share(n_rows))[:-1]))[0]

    def share(self, message: Any) -> list[Any]:
        """Return every rank's message, sent as JSON. Long ones take a second exchange."""
        if self.size == 1:
            return [message]
        text = json.dumps(message).encode()
        head = len(text).to_bytes(8) + text[:_FIRST_BYTES].ljust(_FIRST_BYTES)
        heads = self._send_to_all(head, [len(head)] * self.size)
        left = [max(int.from_bytes(head[:8]) - _FIRST_BYTES, 0) for head in heads]
        tails = self._send_to_all(text[_FIRST_BYTES:], left) if any(left) else [b""] * self.size
        return [json.loads(head[8:] + tail) for head, tail in zip(heads, tails, strict=True)]

    def follow_first(self, value: Any) -> Any:
        """Return rank 0's copy of a number or array that every rank has computed for itself.

        Unlike CPUs could round to different decisions. Between like ones, nothing is sent.
        """
        if self.rounds_alike:
            return value
        first = self.backend.broadcast(np.asarray(value))
        return first if isinstance(value, np.ndarray) else first.item()

    def any(self, condition: bool) -> bool:
        """Tell whether a condition holds on some rank."""
        return bool(self.sum(np.array([condition], np.int64))[0])

    def refuse(self, error: Exception) -> NoReturn:
        """Raise an error that every rank raises here, which leaves the backend usable."""
        self._raised_by_all = error
        raise error

    def require_same(self, what: str, properties: Mapping[int, Mapping[str, Any]]) -> None:
        """Refuse, on every rank, if the shared ``properties`` of some ranks differ."""
        (first_rank, first), *others = properties.items()
        for rank, theirs in others:
            for name in first:
                if first[name] != theirs.get(name):
                    self.refuse(
                        ValueError(
                            f"The ranks have different {what}: {name} is {first[name]} on rank "
                            f"{first_rank} and {theirs.get(name)} on rank {rank}. Make them agree."
                        )
                    )

    @contextmanager
    def together(self) -> Iterator[Messages]:
        """Run local code, and then exchange once. If it raises on one rank, it raises on all."""
        messages = Messages()
        try:
            yield messages
        except Exception as error:
            self.share([_describe(error), None])
            self.refuse(error)
        for rank, (failure, message) in enumerate(self.share([None, messages.own])):
            if failure:
                self.refuse(_rebuild(rank, *failure))
            messages.all.append(message)

    def _send_to_all(self, data: bytes, lengths: list[int]) -> list[bytes]:
        """An exchange takes one hop, where a sum round a ring takes two for each rank."""
        send = dict.fromkeys(range(self.size), np.frombuffer(data, np.uint8))
        expected = {rank: np.empty(length, np.uint8) for rank, length in enumerate(lengths)}
        return [part.tobytes() for part in self.backend.exchange(send, expected).result().values()]


def _in_pool() -> bool:
    """Tell whether this is a worker thread or process of one of joblib's pools."""
    name = multiprocessing.current_process().name
    in_thread = isinstance(threading.current_thread(), multiprocessing.dummy.DummyProcess)
    return in_thread or "LokyProcess" in name or "PoolWorker" in name


def _describe(error: Exception) -> tuple[list[str], str]:
    return [kind.__name__ for kind in type(error).__mro__], str(error)


def _rebuild(rank: int, lineage: list[str], message: str) -> Exception:
    """Recreate another rank's error as a built-in type, so that all take the same ``except``."""
    plain = ("ValueError", "TypeError", "MemoryError", "OSError", "ImportError", "LookupError")
    kind = next((getattr(builtins, name) for name in plain if name in lineage), RuntimeError)
    return kind(f"Rank {rank} failed with {lineage[0]}: {message}")
