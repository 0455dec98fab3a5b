"""The ranks of one fit, and how an error on one of them reaches the others."""

import builtins
import json
import multiprocessing
import multiprocessing.dummy
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NoReturn, Self

import numpy as np

from .._checks import check_real
from ..backends import Backend, BackendError, SerialBackend, detect_launch


class Team:
    """The processes that fit one model. With a single process, nothing is sent."""

    def __init__(self, backend: Backend | None = None) -> None:
        self.backend = SerialBackend() if backend is None else backend
        self.rank, self.size = self.backend.rank, self.backend.size
        self._raised_by_all: BaseException | None = None

    @classmethod
    @contextmanager
    def assemble(cls, backend: Backend) -> Iterator[Self]:
        """Hold the backend for one fit."""
        check_real("timeout", backend.timeout, positive=True)
        if not isinstance(backend, SerialBackend) and _in_pool() and detect_launch().may_have_peers:
            raise BackendError(
                "A distributed fit cannot start inside a joblib worker: the ranks' workers would "
                "not find each other. Use n_jobs=1 in the search, or backend='serial'."
            )
        team = cls(backend)
        with backend.reserved():
            try:
                yield team
            except BaseException as error:
                in_step = team.size == 1 or error is team._raised_by_all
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
        """Return every rank's message, sent as JSON."""
        if self.size == 1:
            return [message]
        encoded = np.frombuffer(json.dumps(message).encode(), np.uint8)
        return [json.loads(part.tobytes()) for part in self.backend.allgather(encoded)]

    def follow_first(self, number: float) -> float:
        """Return rank 0's number, so that unlike CPUs cannot round to different decisions."""
        return float(self.sum(np.array([number if self.rank == 0 else 0], float))[0])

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
    def together(self) -> Iterator[None]:
        """Run code that sends no message. If it raises on one rank, it raises on all."""
        try:
            yield
        except Exception as error:
            if self.any(True):
                self.share(_describe(error))
            self.refuse(error)
        if self.any(False):
            reports = self.share(None)
            rank = next(rank for rank, report in enumerate(reports) if report)
            self.refuse(_rebuild(rank, *reports[rank]))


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
