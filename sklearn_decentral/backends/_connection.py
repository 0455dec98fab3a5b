"""The watchdog: runs a transport's calls on a thread that the caller can give up on."""

import atexit
import os
import signal
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from queue import Empty
from typing import Any, Generic, NamedTuple, TypeVar

from ._transport import LoneTransport, Transport
from ._worker import Mailbox, Worker, deliver

Result = TypeVar("Result")

_SECONDS_TO_EXIT = 5


class BackendError(RuntimeError):
    """The processes cannot reach each other, or have fallen out of step."""


class BackendTimeoutError(BackendError, TimeoutError):
    """Another rank did not answer in time."""


class Traffic(NamedTuple):
    """The payload that one process has handed to its communication library and got back."""

    bytes_sent: int = 0
    bytes_received: int = 0
    messages_sent: int = 0


class Pending(Generic[Result]):
    """A call that goes on in the background."""

    def __init__(self, connection: "Connection", timeout: float) -> None:
        self._connection = connection
        self._timeout = timeout
        self._outcome: tuple[Any, Exception | None] | None = None
        self.mailbox = Mailbox()

    def result(self) -> Result:
        """Wait for the call to end, for the backend's ``timeout`` at most."""
        if self._outcome is None:
            self._connection.check()
            self._outcome = self._wait()
        value, error = self._outcome
        if error is not None:
            reason = str(error)
            if not isinstance(error, BackendError):
                reason = f"Communication failed; another rank has probably died. Cause: {reason}"
            self._connection.fail(reason)
            raise BackendError(reason) from error
        return value

    def _wait(self) -> tuple[Any, Exception | None]:
        try:
            return self.mailbox.get(timeout=min(self._timeout, threading.TIMEOUT_MAX))
        except Empty:
            reason = (
                f"Timed out: no answer from another rank within timeout={self._timeout:g} s. It is "
                "stuck or gone, or runs other code; if it is only slow, raise the timeout."
            )
            self._connection.fail(reason)
            raise BackendTimeoutError(reason) from None
        except BaseException as interrupt:
            self._connection.fail(f"A wait was interrupted by {interrupt!r}.")
            raise


class Connection:
    """A transport, with its thread, its traffic and the memory of its first failure."""

    def __init__(self, transport: Transport) -> None:
        self.transport = transport
        self.traffic = Traffic()
        self.in_use = threading.Lock()
        self._failure: str | None = None
        self._process = os.getpid()
        self._alone = isinstance(transport, LoneTransport)
        self._run = deliver if self._alone else Worker().submit
        if not self._alone:
            atexit.register(self._leave)

    def submit(self, call: Callable[[], Result], timeout: float) -> Pending[Result]:
        """Start a call. Calls run in the order of their submission."""
        self.check()
        pending: Pending[Result] = Pending(self, timeout)
        self._run(call, pending.mailbox)
        return pending

    def count(self, bytes_sent: int, bytes_received: int, messages_sent: int) -> None:
        if self.transport.size > 1:
            self.traffic = Traffic(
                self.traffic.bytes_sent + bytes_sent,
                self.traffic.bytes_received + bytes_received,
                self.traffic.messages_sent + messages_sent,
            )

    def fail(self, reason: str) -> None:
        """Refuse all later calls: they would be paired with the wrong ones on other ranks."""
        if not self._alone:
            self._failure = self._failure or reason

    def check(self) -> None:
        if self._failure is not None:
            raise BackendError(f"The backend failed earlier; restart the job. {self._failure}")
        if not self._alone and os.getpid() != self._process:
            raise BackendError("A forked child cannot use its parent's backend. Fit in the parent.")

    def _leave(self) -> None:
        if os.getpid() != self._process:
            return
        crashed = hasattr(sys, "last_value")  # Python sets it for an uncaught exception.
        if self._failure is None and not crashed:
            with suppress(BackendError):
                self.submit(self.transport.close, self.transport.goodbye_seconds).result()
            return
        sys.stdout.flush()
        sys.stderr.flush()
        # A library's own shutdown may wait for the lost rank. The alarm ends the process anyway.
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(_SECONDS_TO_EXIT)
        self.transport.abort()
