"""The backend of a single process."""

from ._base import Backend
from ._transport import LoneTransport, Transport


class SerialBackend(Backend):
    """One process, which opens no socket. Under a launcher, each rank fits by itself."""

    def connect(self) -> Transport:
        return LoneTransport()
