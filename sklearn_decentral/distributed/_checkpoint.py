"""Saving a fit's state at intervals. Only rank 0 touches the disk."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from .._files import remove_drafts
from ._archive import read_archive, write_archive
from ._claim import Claim
from ._team import Team

State = dict[str, Any]  # JSON, with arrays and Rows among its leaves.

_WORK_A_SAVE = 30  # Times as long as the last save took.
_SHARE_AT_RISK, _LONGEST_WAIT = 0.02, 600  # Of the time so far; seconds.


@dataclass(frozen=True)
class Rows:
    """This rank's consecutive rows of an array that the ranks split."""

    own: np.ndarray


class Checkpoint:
    """Without a directory it does nothing. All ranks call its methods together.

    Attributes
    ----------
    saved : dict or None
        The state to resume from. Pass what stands in an array's place to ``fetch``.
    seed : int
        The saved fit's, if there is one.
    was_stopped : bool
        Whether a callback stopped the saved fit. It should be asked again before the fit goes on.
    """

    def __init__(self, team: Team, seed: int) -> None:
        self._team, self.seed = team, seed
        self.saved: State | None = None
        self.was_stopped = False
        self._path: Path | None = None
        self._claim: Claim | None = None
        self._arrays: list[np.ndarray] = []

    def open(self, directory: Path, name: str, is_seeded: bool) -> None:
        """Start saving under this name, and read what an earlier run saved."""
        self._path = path = directory / f"{name}.npz"
        contents = None
        with self._team.together():
            if self._team.rank == 0:
                _make_directory(directory)
                if not is_seeded:
                    self._claim = Claim(directory, name)
                    self._path = path = directory / f"{self._claim.name}.npz"
                if path.exists():
                    contents, self._arrays = read_archive(path)
                    if contents.get("name") != path.stem:
                        raise ValueError(f"The checkpoint {path} is another fit's. Move it away.")
                remove_drafts(path)
        if contents := self._team.share(contents)[0]:
            self.saved, self.seed = contents["state"], contents["seed"]
            self.was_stopped = contents["stopped"]
        self._opened = self._due = time.monotonic()
        self._is_behind = False

    def fetch(self, entry: dict[str, Any], n_own_rows: int | None = None) -> np.ndarray:
        """Return a saved array, or this rank's rows of it. Each can be fetched once."""
        team, array = self._team, np.empty((0, *entry["shape"][1:]), entry["dtype"])
        if team.rank == 0:
            array, self._arrays[entry["array"]] = self._arrays[entry["array"]], array
        if n_own_rows is None:
            return team.concatenate(array)
        return team.deal(array, n_own_rows)

    def save_if_due(self, describe: Callable[[], State]) -> None:
        """Save after the first iteration, and then as often as costs little."""
        if self._path is not None:
            self._is_behind = True
            if self._team.follow_first(time.monotonic() >= self._due):
                self._save(self._path, describe)

    def save_last(self, describe: Callable[[], State], *, finished: bool) -> None:
        """Save what a fit ends with, so that running it again costs next to nothing."""
        if self._path is not None:
            if self._is_behind or not finished:
                self._save(self._path, describe, stopped=not finished)
            if finished and self._claim:
                self._claim.keep()

    def close(self) -> None:
        """Let another fit take over the file, unless this one has finished."""
        if self._claim:
            self._claim.release()

    def _save(self, path: Path, describe: Callable[[], State], stopped: bool = False) -> None:
        start, arrays = time.monotonic(), []

        def encode(value: Any) -> Any:
            if isinstance(value, dict):
                return {key: encode(item) for key, item in value.items()}
            if isinstance(value, list):
                return [encode(item) for item in value]
            if not isinstance(value, np.ndarray | Rows):
                return value.item() if isinstance(value, np.generic) else value
            arrays.append(
                array := self._team.collect(value.own) if isinstance(value, Rows) else value
            )
            return {"array": len(arrays) - 1, "shape": array.shape, "dtype": array.dtype.name}

        contents = {
            "name": path.stem,
            "seed": self.seed,
            "stopped": stopped,
            "state": encode(describe()),
        }
        with self._team.together():
            if self._team.rank == 0:
                _write(path, contents, arrays)
        now = time.monotonic()
        at_risk = min(_SHARE_AT_RISK * (now - self._opened), _LONGEST_WAIT)
        self._due, self._is_behind = now + max(_WORK_A_SAVE * (now - start), at_risk), False


def _make_directory(directory: Path) -> None:
    try:
        directory.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        cure = "checkpoint must name a directory that can be written to"
        raise type(error)(error.errno, f"{error.strerror}; {cure}", str(directory)) from None


def _write(path: Path, contents: State, arrays: list[np.ndarray]) -> None:
    for attempts_left in reversed(range(20)):
        _make_directory(path.parent)
        try:
            return write_archive(path, contents, arrays)
        except FileNotFoundError:  # The same fit, starting elsewhere, has cleared our draft away.
            if not attempts_left:
                raise
