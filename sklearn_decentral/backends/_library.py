"""What the backends that wrap an optional library have in common."""

from abc import abstractmethod
from importlib.util import find_spec
from typing import ClassVar

from ._base import Backend
from ._connection import BackendError
from ._launcher import Launch, detect_launch
from ._tf_config import read_tf_config
from ._transport import LoneTransport, Transport

_ALTERNATIVES = {
    "horovodrun": ", or pass backend='horovod' or 'ring'",
    "mpiexec": ", or pass backend='mpi'",
    "srun": ", or pass backend='mpi'",
    "TF_CONFIG": ", or pass backend='ring'",
}


class LibraryBackend(Backend):
    """Runs as one rank unless a launcher announces several, and refuses the wrong launcher."""

    extra: ClassVar[str]
    modules: ClassVar[tuple[str, ...]]
    launchers: ClassVar[tuple[str, ...]]
    launch_line: ClassVar[str]

    @abstractmethod
    def _create_transport(self, launch: Launch) -> Transport:
        """Import the library and wrap it."""

    def connect(self) -> Transport:
        launch = detect_launch()
        if not launch.may_have_peers:
            read_tf_config()  # A malformed one may be meant to describe several ranks.
        elif not self._accepts(launch):
            raise self._wrong_launcher(launch)
        try:
            for module in self.modules:
                if find_spec(module) is None:
                    raise ImportError(f"No module named {module!r}")
            return self._create_transport(launch) if launch.may_have_peers else LoneTransport()
        except ImportError as error:
            raise ImportError(
                f"{type(self).__name__} needs the {self.extra} extra ({error}). Install "
                f"sklearn-decentral[{self.extra}]: in a clone, run `uv sync --extra {self.extra}`; "
                "docs/install.md has the steps for pip."
            ) from error

    def _accepts(self, launch: Launch) -> bool:
        return launch.launcher in self.launchers

    def _wrong_launcher(self, launch: Launch) -> BackendError:
        processes = f"{launch.size} processes" if launch.size_is_known else "processes"
        return BackendError(
            f"These {processes} were started by {launch.launcher}, which "
            f"{type(self).__name__} cannot use. Start them with {self.launch_line}"
            f"{_ALTERNATIVES.get(str(launch.launcher), '')}."
        )
