"""A thread for calls that may never return."""

import threading
from collections.abc import Callable
from queue import SimpleQueue
from typing import Any

Mailbox = SimpleQueue[tuple[Any, Exception | None]]


class Worker:
    """Runs calls in order. Unlike an executor's thread, it never keeps the process alive."""

    def __init__(self) -> None:
        self._calls: SimpleQueue[tuple[Callable[[], Any], Mailbox] | None] = SimpleQueue()
        threading.Thread(target=self._serve, name="sklearn-decentral-backend", daemon=True).start()

    def submit(self, call: Callable[[], Any], mailbox: Mailbox) -> None:
        """Have the call's outcome put into the mailbox."""
        self._calls.put((call, mailbox))

    def stop(self) -> None:
        """End after the calls that have been submitted."""
        self._calls.put(None)

    def _serve(self) -> None:
        while call := self._calls.get():
            deliver(*call)


def deliver(call: Callable[[], Any], mailbox: Mailbox) -> None:
    """Make a call, and put (result, None) or (None, error) into the mailbox."""
    try:
        mailbox.put((call(), None))
    except Exception as error:
        mailbox.put((None, error))
