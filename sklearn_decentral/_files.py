"""Opening users' text files, and replacing a file in one step."""

import bz2
import glob
import gzip
import lzma
import os
import secrets
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any

_OPENERS: dict[str, Callable[..., IO[Any]]] = {
    ".gz": partial(gzip.open, compresslevel=6),  # type: ignore[dict-item]
    ".bz2": bz2.open,
    ".xz": lzma.open,
}


def _open(path: Path, mode: str, **options: Any) -> IO[Any]:
    return _OPENERS.get(path.suffix.lower(), open)(path, mode, **options)


@contextmanager
def reading(path: Path) -> Iterator[IO[str]]:
    """Open UTF-8 text, which is compressed if its name says so."""
    with _open(path, "rt", encoding="utf-8-sig") as file:
        try:
            yield file
        except UnicodeError as error:
            cure = "Save it as UTF-8; a compressed file's name must end in .gz, .bz2 or .xz"
            raise ValueError(f"{path} is not UTF-8 text. {cure}.") from error
        except (EOFError, OSError, zlib.error, lzma.LZMAError) as error:
            if getattr(error, "errno", None):  # The system's errors speak for themselves.
                raise
            raise ValueError(f"{path} is not a whole {path.suffix} file: {error}") from error


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """Write a file that takes the place of ``path`` only once it is whole and on the disk."""
    if path.exists() and not path.is_file():  # Such as a pipe.
        with _open(path, "wb") as file:
            yield file
        return
    target = path.resolve()
    draft = target.with_name(f".{target.stem[:60]}.{secrets.token_hex(8)}.draft{path.suffix}")
    try:
        with _open(draft, "xb") as file:
            if target.exists():
                draft.chmod(target.stat().st_mode)
            yield file
        with draft.open("ab") as file:
            os.fsync(file)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def remove_drafts(path: Path) -> None:
    """Remove what processes left behind that were killed while ``replacing`` this file."""
    for draft in path.parent.glob(f".{glob.escape(path.stem[:60])}.*.draft{path.suffix}"):
        draft.unlink(missing_ok=True)
