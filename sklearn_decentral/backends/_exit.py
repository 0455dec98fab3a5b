"""How a process ends: whether its script crashed, and a deadline for the libraries' shutdown."""

import faulthandler
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

_SECONDS_TO_EXIT = 5


@cache
def watch_for_crash() -> list[type[BaseException]]:
    """Return a list that gets the type of an exception that ends the script.

    ``sys.last_value`` would not do: prompts, debuggers and test runners set it and go on.
    """
    crashes: list[type[BaseException]] = []

    def notice(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "sys.excepthook" and not (hasattr(sys, "ps1") or sys.flags.inspect):
            crashes.append(arguments[1])

    sys.addaudithook(notice)
    return crashes


def set_exit_deadline() -> None:
    """End the process in a few seconds, even if a library's shutdown waits for a lost rank."""
    for stream in (sys.stdout, sys.stderr):
        with suppress(AttributeError, OSError, ValueError):  # It is absent, broken or closed.
            stream.flush()
    if hasattr(signal, "SIGALRM"):  # Unlike a thread, it outlasts the interpreter.
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(_SECONDS_TO_EXIT)
    else:
        faulthandler.dump_traceback_later(_SECONDS_TO_EXIT, exit=True, file=2)


@contextmanager
def exiting_after(seconds: float) -> Iterator[None]:
    """End the process if the block takes longer. Only this bounds a wait that holds the GIL."""
    faulthandler.dump_traceback_later(min(seconds, 1e9), exit=True, file=2)
    try:
        yield
    finally:
        faulthandler.cancel_dump_traceback_later()
