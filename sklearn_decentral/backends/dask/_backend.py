"""The Dask backend, as the caller sees it and as a rank does."""

from collections.abc import Callable
from contextvars import ContextVar
from functools import partial
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from .._base import Backend
from .._connection import Connection
from .._transport import LoneTransport, Transport

if TYPE_CHECKING:
    from ._rank import Rank

this_rank: ContextVar["Rank | None"] = ContextVar("this_rank", default=None)


class DaskBackend(Backend):
    """Fits on the workers of the current ``distributed.Client``, from one script or notebook.

    Each worker runs one rank, as a task. Their messages travel on the workers' own connections,
    with the cluster's security settings. In the caller, ``rank`` is 0 and ``size`` is 1.

    Parameters
    ----------
    timeout : float, default=1800
        Seconds that a rank waits for another in one call.
    n_workers : int, default=None
        The most workers to use. By default all that the cluster has when a fit starts.
    """

    def __init__(self, timeout: float = 1800.0, n_workers: int | None = None) -> None:
        super().__init__(timeout)
        self.n_workers = n_workers

    @property
    def starts_ranks(self) -> bool:
        return this_rank.get() is None

    def connect(self) -> Transport:
        return LoneTransport()

    def run[Result](self, function: Callable[..., Result], *arguments: Any) -> list[Result]:
        """Call a function on every rank, where this backend reaches the others; list results."""
        return self.job().run(partial(_without_parts, function), arguments)

    def job(self) -> Any:
        """Find the cluster and its workers."""
        if find_spec("distributed") is None:
            raise ImportError(
                "DaskBackend needs the dask extra. Install sklearn-decentral[dask]: in a clone, "
                "run `uv sync --extra dask`."
            )
        from ._job import Job

        return Job(self)

    def _connection(self, *, check: bool = True) -> Connection:
        if (rank := this_rank.get()) is None:
            return super()._connection(check=check)
        if check:
            rank.connection.check()
        return rank.connection


def _without_parts(function: Callable[..., Any], arguments: Any, parts: Any) -> Any:
    return function(*arguments)
