"""How the processes of a search with ``n_jobs`` find their script's cluster."""

import sys
import threading
from typing import Any

_cluster: dict[str, Any] = {}


def bequest() -> Any:
    """Return the cluster's address and security settings, if a pool is pickling a task just now.

    Any other pickle, such as a saved model, must hold neither.
    """
    if threading.current_thread().name != "QueueFeederThread" or "distributed" not in sys.modules:
        return None
    try:
        client = sys.modules["distributed"].get_client()
    except ValueError:
        return None
    return _Bequest(client.scheduler.address, client.security)


class _Bequest:
    def __init__(self, *settings: Any) -> None:
        self._settings = settings

    def __reduce__(self) -> tuple[Any, ...]:
        return _inherit, self._settings


def _inherit(address: str, security: Any) -> None:
    if _cluster.get("address") != address:
        if old := _cluster.pop("client", None):
            old.close()
        _cluster.update(address=address, security=security)


def inherited_client() -> Any:
    """Connect to that cluster, once. Return None if there is none."""
    if _cluster and "client" not in _cluster:
        from distributed import Client

        _cluster["client"] = Client(**_cluster, set_as_default=False)
    return _cluster.get("client")
