"""How ranks under horovodrun learn each other's addresses, through the launcher's HTTP store."""

import os
import socket
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from http import HTTPStatus
from http.client import HTTPConnection

from .._tf_config import Cluster

_POLL_SECONDS = 0.05


@contextmanager
def meet_under_horovodrun() -> Iterator[Cluster]:
    """Yield every rank's ``host:port`` and this rank's number. Start the server in the block."""
    store = (
        os.environ["HOROVOD_GLOO_RENDEZVOUS_ADDR"],
        int(os.environ["HOROVOD_GLOO_RENDEZVOUS_PORT"]),
    )
    rank, size = int(os.environ["HOROVOD_RANK"]), int(os.environ["HOROVOD_SIZE"])
    with socket.create_connection(store) as route:
        host = route.getsockname()[0]  # The interface that reaches the launcher.
    with socket.socket() as placeholder:
        # Bound but not listening, it keeps the port from all but a server that asks for it.
        placeholder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        placeholder.bind(("", 0))
        _request(store, "PUT", rank, f"{host}:{placeholder.getsockname()[1]}")
        yield Cluster([_request(store, "GET", peer) for peer in range(size)], rank)


def _request(store: tuple[str, int], method: str, rank: int, body: str | None = None) -> str:
    """Ask until the store has the answer. Horovod's own client would unpickle it."""
    while True:
        with closing(HTTPConnection(*store)) as connection:
            connection.request(method, f"/sklearn_decentral/{rank}", body)
            response = connection.getresponse()
            if response.status == HTTPStatus.OK:
                return response.read().decode()
        time.sleep(_POLL_SECONDS)
