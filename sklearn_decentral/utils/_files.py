"""Opening users' text files, and replacing a file in one step."""

import bz2
import errno
import glob
import gzip
import lzma
import os
import secrets
import zlib
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any

from ..compute._memory import check_memory

_OPENERS: dict[str, Callable[..., IO[Any]]] = {
    ".gz": partial(gzip.open, compresslevel=6),  # type: ignore[dict-item]
    ".bz2": bz2.open,
    ".xz": lzma.open,
}


class UnreadableError(ValueError):
    """A file's bytes are not text."""


def _open(path: Path, mode: str, suffixes: Collection[str], **options: Any) -> IO[Any]:
    suffix = path.suffix.lower()
    opener: Any = _OPENERS[suffix] if suffix in suffixes else open
    return opener(path, mode, **options)


@contextmanager
def reading(path: Path, suffixes: Collection[str] = tuple(_OPENERS)) -> Iterator[IO[str]]:
    """Open UTF-8 text, which is compressed if its name ends in one of the ``suffixes``."""
    with _open(path, "rt", suffixes, encoding="utf-8-sig") as file:
        try:
            yield file
        except UnicodeError as error:
            cure = f"Save it as UTF-8; a compressed file's name must end in {' or '.join(suffixes)}"
            raise UnreadableError(f"{path} is not UTF-8 text. {cure}.") from error
        except (EOFError, OSError, zlib.error, lzma.LZMAError) as error:
            if getattr(error, "errno", None):  # The system's errors speak for themselves.
                raise
            raise UnreadableError(f"{path} is not a whole {path.suffix} file: {error}") from error


def read_whole(path: Path, bytes_a_character: int) -> str:
    """Return a file's text, unless it unpacks to more than there is memory to parse."""
    pieces, length = [], 0
    with reading(path) as file:
        while piece := file.read(1 << 20):
            pieces.append(piece)
            length += len(piece)
            what = f"The first {length:,} characters of {path}"
            check_memory(bytes_a_character * length, what, "Use a smaller file.")
    return "".join(pieces)


@contextmanager
def replacing(path: Path, suffixes: Collection[str] = tuple(_OPENERS)) -> Iterator[IO[bytes]]:
    """Write a file that takes the place of ``path`` only once it is whole and on the disk."""
    if path.exists() and not path.is_file():  # Such as a pipe.
        with _open(path, "wb", suffixes) as file:
            yield file
        return
    target = path.resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(errno.ENOENT, "No such directory", str(path.parent))
    draft = target.with_name(f".{target.stem[:60]}.{secrets.token_hex(8)}.draft{path.suffix}")
    try:
        with _open(draft, "xb", suffixes) as file:
            if target.exists():
                draft.chmod(target.stat().st_mode)
            yield file
        with draft.open("r+b") as file:
            os.fsync(file)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def remove_drafts(path: Path) -> None:
    """Remove what processes left behind that were killed while ``replacing`` this file."""
    for draft in path.parent.glob(f".{glob.escape(path.stem[:60])}.*.draft{path.suffix}"):
        draft.unlink(missing_ok=True)
