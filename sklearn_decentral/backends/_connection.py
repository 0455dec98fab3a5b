"""The watchdog: runs a transport's calls on a thread that the caller can give up on."""

import atexit
import os
import threading
from collections.abc import Callable
from queue import Empty
from typing import Any, NamedTuple

from ._exit import set_exit_deadline, watch_for_crash
from ._transport import LoneTransport, Transport
from ._worker import Mailbox, Worker, deliver


class BackendError(RuntimeError):
    """The processes cannot reach each other, or have fallen out of step."""


class BackendTimeoutError(BackendError, TimeoutError):
    """Another rank did not answer in time."""


class Traffic(NamedTuple):
    """The payload that one process has handed to its communication library and got back."""

    bytes_sent: int = 0
    bytes_received: int = 0
    messages_sent: int = 0


class Pending[Result]:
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
        self._worker = None if self._alone else Worker()
        self._run = self._worker.submit if self._worker else deliver
        self._has_left = not transport.outlives_the_job  # Then it has no business at the exit.
        self._crashes = [] if self._alone or self._has_left else watch_for_crash()

    def close(self) -> None:
        """End the thread of a connection that served one job."""
        if self._worker:
            self._worker.stop()

    def join(self, timeout: float) -> None:
        """Meet the other ranks."""
        self.submit(self.transport.join, timeout).result()
        if not self._alone:
            # The last handler runs first, so this precedes the one that the library has just added.
            atexit.register(self._leave)
            self.transport.before_shutdown(self._leave_early)

    def submit[Result](self, call: Callable[[], Result], timeout: float) -> Pending[Result]:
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
        if not self._alone and self._failure is None:
            self._failure = reason
            if not self._has_left:
                atexit.register(self._leave)  # Again, ahead of any that were added since.

    def check(self) -> None:
        if self._failure is not None:
            raise BackendError(f"The backend failed earlier; restart the job. {self._failure}")
        if not self._alone and os.getpid() != self._process:
            raise BackendError("A forked child cannot use its parent's backend. Fit in the parent.")

    def _leave_early(self) -> None:
        self._run = deliver  # In its shutdown, a library may serve only the calling thread.
        self._leave()
        self.fail("The script has shut the communication library down.")

    def _leave(self) -> None:
        if self._has_left or os.getpid() != self._process:
            return
        self._has_left = True
        if self._failure is not None or self._crashes:
            set_exit_deadline()
            self.transport.abort()
            return
        try:
            self.submit(self.transport.close, self.transport.goodbye_seconds).result()
        except BackendTimeoutError:
            if self.transport.goodbye_is_prompt:
                set_exit_deadline()
        except BackendError:
            pass  # Another rank has failed, and reports that itself.
        except KeyboardInterrupt:
            set_exit_deadline()
            self.transport.abort()
