"""Backends move arrays between processes. They know no model."""

from ..utils._public import publish
from ._base import Backend
from ._connection import BackendError, Traffic
from ._horovod import HorovodBackend
from ._launcher import detect_launch
from ._mpi import MPIBackend
from ._serial import SerialBackend
from ._transport import Transport
from .dask._backend import DaskBackend
from .ring._backend import RingGossipBackend

_BY_NAME: dict[str, type[Backend]] = {
    "serial": SerialBackend,
    "horovod": HorovodBackend,
    "ring": RingGossipBackend,
    "mpi": MPIBackend,
    "dask": DaskBackend,
}


def get_backend(backend: str | Backend) -> Backend:
    """Resolve an estimator's ``backend`` parameter."""
    if isinstance(backend, Backend):
        return backend
    if isinstance(backend, str) and backend in _BY_NAME:
        return _BY_NAME[backend]()
    names = ", ".join(map(repr, _BY_NAME))
    raise ValueError(f"backend must be one of {names} or a Backend instance, got {backend!r}.")


__all__ = [
    "Backend",
    "BackendError",
    "DaskBackend",
    "HorovodBackend",
    "MPIBackend",
    "RingGossipBackend",
    "SerialBackend",
    "Traffic",
    "Transport",
    "detect_launch",
    "get_backend",
]
publish(globals())
