"""Saving a fit's state at intervals. Only rank 0 touches the disk."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..utils._files import remove_drafts
from ._archive import read_archive, write_archive
from ._claim import Claim
from ._communicator import Communicator

Snapshot = dict[str, Any]  # JSON, with arrays and Rows among its leaves.

_WORK_A_SAVE = 30  # Times as long as the last save took.
_SHARE_AT_RISK, _LONGEST_WAIT = 0.02, 600  # Of the time so far; seconds.


@dataclass(frozen=True)
class Rows:
    """This rank's consecutive rows of an array that the ranks split."""

    own: np.ndarray


@dataclass(frozen=True)
class SavedArray:
    """An array that rank 0 has read. All ranks fetch it together."""

    comm: Communicator
    held: np.ndarray  # Without rows, on the other ranks.

    def fetch(self, n_own_rows: int | None = None) -> np.ndarray:
        """Return the array, or this rank's rows of it."""
        if n_own_rows is None:
            return self.comm.concatenate(self.held)
        return self.comm.deal(self.held, n_own_rows)


class Saved(NamedTuple):
    """What an earlier run left. A callback that stopped it should be asked again."""

    which: int  # Of the names that the fit may have.
    state: Snapshot  # With a SavedArray for each array.
    seed: int
    was_stopped: bool


class Checkpoint:
    """Until it is opened it does nothing. All ranks call its methods together."""

    def __init__(self, comm: Communicator, seed: int) -> None:
        self._comm, self._seed = comm, seed
        self._path: Path | None = None
        self._claim: Claim | None = None

    def open(
        self, directory: Path, names: Callable[[], list[str]], is_seeded: bool
    ) -> Saved | None:
        """Go on with the first of the ``names`` that has a file, or else start under the first."""
        arrays: list[np.ndarray] = []
        self._path = directory
        with self._comm.together() as messages:
            if self._comm.rank == 0:
                which, path = self._find(directory, names(), is_seeded)
                self._path = path
                if path.exists():
                    contents, arrays = read_archive(path)
                    if contents.get("name") != path.stem:
                        raise ValueError(f"The checkpoint {path} is another fit's. Move it away.")
                    messages.own = contents | {"which": which}
                remove_drafts(path)
        self._opened = self._last_saved = time.monotonic()
        self._n_unsaved, self._n_between_saves = 0, 1
        if not (contents := messages.all[0]):
            return None
        self._seed, state = contents["seed"], self._decode(contents["state"], arrays)
        return Saved(contents["which"], state, self._seed, contents["stopped"])

    def save_if_due(self, describe: Callable[[], Snapshot]) -> None:
        """Save after the first iteration, and then as often as costs little."""
        if self._path is not None:
            self._n_unsaved += 1
            if self._n_unsaved >= self._n_between_saves:
                self._save(self._path, describe)

    def save_last(self, describe: Callable[[], Snapshot], *, finished: bool) -> None:
        """Save what a fit ends with, so that running it again costs next to nothing."""
        if self._path is not None:
            if self._n_unsaved or not finished:
                self._save(self._path, describe, stopped=not finished)
            if finished and self._claim:
                self._claim.keep()

    def close(self) -> None:
        """Let another fit take over the file, unless this one has finished."""
        if self._claim:
            self._claim.release()

    def _find(self, directory: Path, names: list[str], is_seeded: bool) -> tuple[int, Path]:
        _make_directory(directory)
        self._claim = None if is_seeded else Claim(directory, names[0])
        number = self._claim.name.removeprefix(names[0]) if self._claim else ""
        paths = [directory / f"{name}{number}.npz" for name in names]
        return next((pair for pair in enumerate(paths) if pair[1].exists()), (0, paths[0]))

    def _decode(self, value: Any, arrays: list[np.ndarray]) -> Any:
        if isinstance(value, list):
            return [self._decode(item, arrays) for item in value]
        if not isinstance(value, dict):
            return value
        if "array" not in value:
            return {key: self._decode(item, arrays) for key, item in value.items()}
        no_rows = np.empty((0, *value["shape"][1:]), value["dtype"])
        return SavedArray(self._comm, arrays[value["array"]] if arrays else no_rows)

    def _save(self, path: Path, describe: Callable[[], Snapshot], stopped: bool = False) -> None:
        start, arrays = time.monotonic(), []

        def encode(value: Any) -> Any:
            if isinstance(value, dict):
                return {key: encode(item) for key, item in value.items()}
            if isinstance(value, list):
                return [encode(item) for item in value]
            if not isinstance(value, np.ndarray | Rows):
                return value.item() if isinstance(value, np.generic) else value
            arrays.append(
                array := self._comm.collect(value.own) if isinstance(value, Rows) else value
            )
            return {"array": len(arrays) - 1, "shape": array.shape, "dtype": array.dtype.name}

        contents = {"name": path.stem, "seed": self._seed, "stopped": stopped}
        contents["state"] = encode(describe())
        with self._comm.together() as messages:
            if self._comm.rank == 0:
                _write(path, contents, arrays)
                messages.own = self._count_until_next_save(start)
        self._n_unsaved, self._n_between_saves = 0, messages.all[0]
        self._last_saved = time.monotonic()

    def _count_until_next_save(self, start: float) -> int:
        """Plan in iterations, since watching a clock would take an exchange after each."""
        now, pace = time.monotonic(), (start - self._last_saved) / max(self._n_unsaved, 1)
        at_risk = min(_SHARE_AT_RISK * (now - self._opened), _LONGEST_WAIT)
        return math.ceil(max(_WORK_A_SAVE * (now - start), at_risk) / max(pace, 1e-6))


def _make_directory(directory: Path) -> None:
    try:
        directory.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        cure = "checkpoint must name a directory that can be written to"
        raise type(error)(error.errno, f"{error.strerror}; {cure}", str(directory)) from None


def _write(path: Path, contents: Snapshot, arrays: list[np.ndarray]) -> None:
    for attempts_left in reversed(range(20)):
        _make_directory(path.parent)
        try:
            return write_archive(path, contents, arrays)
        except FileNotFoundError:  # The same fit, starting elsewhere, has cleared our draft away.
            if not attempts_left:
                raise
