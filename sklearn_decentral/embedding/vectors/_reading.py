"""Reading the files of word2vec and GloVe, as text or binary.

In a binary file of word2vec, each word with its vector counts as a line.
"""

import codecs
import re
import warnings
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain, islice
from os import PathLike
from pathlib import Path
from typing import IO, NoReturn

import numpy as np
from numpy import ndarray

from ...compute._memory import check_memory
from ...utils._checks import check_flag, check_integer
from ...utils._files import UnreadableError, reading

Entries = Iterator[tuple[bytes, ndarray]]

_HEADER = re.compile(rb"\s*(\d{1,18})\s+(\d{1,18})\s*")
_CONTROL = re.compile(rb"[\0-\x08\x0e-\x19]")
_OLD_LINE_END = re.compile(rb"\s[-.\d]+ ?\r\S")
_LONGEST_LINE = 1 << 24
_LONGEST_WORD = 1 << 16
_WORDS_AT_ONCE = 4096
_LINES_TO_COMPARE = 16
_BYTES_A_WORD = 200  # Beside its vector.
_COPIES = 3  # Of the vectors, in a model.


class _Lines:
    """A file that knows which line is being read, to name it in an error."""

    def __init__(self, path: Path) -> None:
        self.path, self.number = path, 1

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        try:
            with reading(self.path) as text:
                yield text.buffer  # type: ignore[attr-defined]
        except UnreadableError as error:
            self.refuse(f"cannot be read: {str(error).rstrip('.')}")

    def filled(self, file: IO[bytes]) -> Iterator[bytes]:
        """Yield the lines that are not blank."""
        while line := file.readline(_LONGEST_LINE):
            if self.number == 1 and _OLD_LINE_END.search(line):
                self.refuse("ends in a lone carriage return. End lines with LF or CRLF")
            if len(line) == _LONGEST_LINE:
                self.refuse("has no end")
            if (line := line.removeprefix(codecs.BOM_UTF8) if self.number == 1 else line).strip():
                yield line
            self.number += 1

    def decode(self, word: bytes, errors: str) -> str:
        try:
            return word.decode(errors=errors)
        except UnicodeError:
            self.refuse("has a word that is not UTF-8. Convert it, or pass errors='replace'", word)

    def refuse(self, problem: str, text: bytes = b"") -> NoReturn:
        start = f" It starts with {text.strip()[:60].decode(errors='replace')!r}." if text else ""
        raise ValueError(f"Line {self.number} of {self.path} {problem}.{start}") from None


def read_vectors(
    path: str | PathLike[str],
    vocabulary: str | PathLike[str] | None,
    binary: bool | None,
    limit: int | None,
    errors: str,
) -> tuple[list[str], ndarray]:
    """Return the first words and their vectors. Text may lack the header, as GloVe's does."""
    if binary is not None:
        check_flag("binary", binary)
    if limit is not None:
        check_integer("limit", limit)
    lines = _Lines(Path(vocabulary or path))
    with np.errstate(all="ignore"):
        sums = None if vocabulary is None else _read_glove_binary(Path(path), lines.path, limit)
        with lines.open() as file:
            if sums is None:
                entries = _entries(lines, file, binary)
            else:
                entries = zip((line.split()[0] for line in lines.filled(file)), sums, strict=False)
            return _collect(lines, islice(entries, limit), errors)


def _read_glove_binary(path: Path, vocabulary: Path, limit: int | None) -> ndarray:
    """Return the sums of word and context vectors, which is what GloVe writes as text.

    The file has only doubles: each word's vector and bias, then each context's.
    """
    lines, raw = _Lines(vocabulary), bytearray()
    with lines.open() as file:
        n_words = sum(1 for _ in lines.filled(file))
    with reading(path) as text:
        while piece := text.buffer.read(_LONGEST_LINE):  # type: ignore[attr-defined]
            raw += piece
            check_memory(2 * len(raw), f"The vectors in {path}", "Use a smaller file.")
    width, rest = divmod(len(raw), 16 * max(n_words, 1))
    if rest or width < 2 or not n_words:
        raise ValueError(
            f"{path} has {len(raw):,} bytes, which are not two vectors of doubles for each of "
            f"the {n_words:,} lines of {vocabulary}. One is cut off, or they are not a pair."
        )
    rows = np.frombuffer(raw, "<f8").reshape(2, n_words, width)
    return rows[:, :limit, :-1].sum(axis=0).astype(np.float32)


def _collect(lines: _Lines, entries: Entries, errors: str) -> tuple[list[str], ndarray]:
    words: dict[str, None] = {}
    numbers, repeats = bytearray(), []
    for spelling, vector in entries:
        if not np.isfinite(vector).all():
            lines.refuse("has a number that is not finite in float32", spelling)
        if (word := lines.decode(spelling, errors)) in words:
            repeats.append(f"{word!r} in line {lines.number}")
            continue
        words[word] = None
        numbers += vector.data
        if len(words) % _WORDS_AT_ONCE == 0:
            needed = _COPIES * len(numbers) + _BYTES_A_WORD * len(words)
            what = f"The first {len(words):,} words of {lines.path}"
            check_memory(needed, what, "Pass a lower limit.")
    if not words:
        lines.refuse("is missing: the file has no vectors")
    if repeats:
        message = f"{lines.path} repeats {len(repeats)} words, first {repeats[0]}."
        warnings.warn(f"{message} Each keeps its first vector.", stacklevel=4)
    return list(words), np.frombuffer(numbers, np.float32).reshape(len(words), -1)


def _entries(lines: _Lines, file: IO[bytes], binary: bool | None) -> Entries:
    """Find out the format, and hold the file to what its header says."""
    rest = lines.filled(file)
    if (first := next(rest, None)) is None:
        return
    if not (header := _HEADER.fullmatch(first)):
        if binary or _CONTROL.search(first):
            lines.refuse(
                "is neither UTF-8 text nor a header with the numbers of words and dimensions. "
                "For GloVe's binary file, pass its vocabulary; for fastText, its .vec file"
            )
        yield from _text_entries(lines, chain([first], rest), _count_numbers(lines, first))
        return
    n_words, width = map(int, header.groups())
    if not 0 < 4 * width < _LONGEST_LINE:
        lines.refuse(f"gives {width} dimensions")
    lines.number += 1
    if _is_binary(file, width) if binary is None else binary:
        entries = _binary_entries(lines, file, width)
    else:
        entries = _text_entries(lines, lines.filled(file), width)
    n_read = 0
    for n_read, entry in enumerate(entries, 1):
        if n_read > n_words:
            lines.refuse(f"is beyond the {n_words:,} words that the header gives", entry[0])
        yield entry
    if n_read < n_words:
        lines.refuse(f"is missing: the file is cut off after {n_read:,} of {n_words:,} words")


def _is_binary(file: IO[bytes], width: int) -> bool:
    """Tell the bytes of floats from text, without moving on in the file."""
    sample = file.peek(_LONGEST_WORD)[:_LONGEST_WORD]  # type: ignore[attr-defined]
    fields = sample.lstrip().partition(b"\n")[0].split()
    if len(fields) > width and all(map(_is_number, fields[-width:])):
        return False
    return bool(_CONTROL.search(sample)) or not b"".join(fields[1:]).isascii()


def _binary_entries(lines: _Lines, file: IO[bytes], width: int) -> Entries:
    """Yield what ends in a space, and the floats after it. Some writers add a line end."""
    held, start, size = b"", 0, 4 * width
    while True:
        space = held.find(b" ", start, start + _LONGEST_WORD)
        if 0 <= space < len(held) - size:
            word = held[start:space].removeprefix(b"\n")
            if not word or b"\n" in word:
                lines.refuse(f"has no word before its {width} numbers")
            yield word, np.frombuffer(held, "<f4", width, space + 1)
            start, lines.number = space + 1 + size, lines.number + 1
        elif space < 0 and len(held) - start >= _LONGEST_WORD:
            lines.refuse("has no space after its word")
        elif piece := file.read1(1 << 20):  # type: ignore[attr-defined]
            held, start = held[start:] + piece, 0
        elif held[start:].strip():
            lines.refuse(f"is cut off before the end of its {width} numbers")
        else:
            return


def _count_numbers(lines: _Lines, line: bytes) -> int:
    """Find the width of text without a header. Before a tab, a word may be a phrase."""
    fields, (head, tab, tail) = line.split(), line.strip().partition(b"\t")
    if len(fields) == 1:
        lines.refuse("is not a word and its numbers, with spaces between", line)
    if _is_fraction(fields[0]):
        lines.refuse("has no word before its numbers. If the first is one, add a header", line)
    is_phrase = tab and not _is_fraction(head.split()[-1])
    return len(tail.split()) if is_phrase else len(fields) - 1


def _text_entries(lines: _Lines, filled: Iterator[bytes], width: int) -> Entries:
    """Yield each line's entry. Without a line end, only its digits tell if the last is whole."""
    recent: deque[bytes] = deque(maxlen=_LINES_TO_COMPARE)
    for line in filled:
        entry = _parse(lines, line, width)
        recent.append(line)
        if not line[-1:].isspace():
            *others, last = (_decimals(n) for own in recent for n in own.split()[-width:])
            if last < min(others, default=0):
                lines.refuse("seems cut off in its last number. If it is whole, end the line", line)
        yield entry


def _parse(lines: _Lines, line: bytes, width: int) -> tuple[bytes, ndarray]:
    """Take the numbers from the right, since some of GloVe's words have spaces in them."""
    word, *fields = line.strip().rsplit(None, width)
    if len(fields) < width:
        lines.refuse(f"has {len(fields)} numbers after its word, not {width}", line)
    if any(map(_is_number, word.split()[1:])) and word != line.partition(b"\t")[0]:
        lines.refuse(f"has more than {width} numbers after its word", line)
    try:
        return word, np.array(fields, np.float32)
    except ValueError:
        wrong = next(field for field in fields if not _is_number(field))
        lines.refuse(f"has {wrong[:30].decode(errors='replace')!r} in place of a number", line)


def _decimals(number: bytes) -> int:
    return len(number.partition(b".")[2])


def _is_fraction(field: bytes) -> bool:
    return b"." in field and _is_number(field)


def _is_number(field: bytes) -> bool:
    try:
        float(field)
    except ValueError:
        return False
    return True
