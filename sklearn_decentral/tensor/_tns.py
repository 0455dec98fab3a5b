"""The ``.tns`` text format: one nonzero a line, its indices and then its value."""

import os
import re
from collections.abc import Generator, Iterator
from contextlib import closing
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..compute._memory import TooLargeError, check_projected_memory
from ..utils._checks import check_flag
from ..utils._files import UnreadableError, reading, replacing
from ._convert import as_sparse_tensor
from ._sparse_tensor import SparseTensor
from ._tns_header import SHAPE_COMMENT, Header, Lines, content, read_header

_LARGEST_INDEX = 2**53 - 1  # The table is read as float64, which is exact up to here.
_BLOCK = 1 << 17  # Characters that are parsed at a time.
_LINES_PER_WRITE = 1 << 16
_SUFFIXES = (".gz",)
_COPIES = 4  # Of the nonzeros, while they are joined and sorted.
_INDICES_AND_A_BLANK = re.compile(r"\d+(\.0|)([ \t])(?:\d+\1\2)+")


class _Block(NamedTuple):
    """Consecutive lines, the number of the first, and the share of the file read with them."""

    start: int
    lines: list[str]
    share: float


def read_tns(path: str | os.PathLike[str], index_base: int | None = None) -> SparseTensor:
    """Read a sparse tensor as FROSTT, SPLATT, ParTI, MLIR, GenTen, pyttb or ``write_tns`` has it.

    Parameters
    ----------
    path : str or path
        A UTF-8 text file, gzipped if its name ends in ``.gz``. ``#`` or ``//`` starts a comment.
    index_base : {0, 1}, default=None
        Where indices start. By default at 1, unless the file holds a 0, declares its base or
        was written by GenTen.

    Returns
    -------
    SparseTensor
        Of the shape that the file declares, or else the smallest that holds its indices.
    """
    if index_base not in (None, 0, 1):
        raise ValueError(f"index_base must be 0, 1 or None, got {index_base!r}.")
    try:
        return _read(Path(path), None if index_base is None else int(index_base))
    except (UnreadableError, TooLargeError):
        raise
    except ValueError as error:
        raise ValueError(f"Cannot read {path}: {error}") from error


def write_tns(path: str | os.PathLike[str], X: Any, *, header: bool = False) -> None:
    """Write a sparse tensor in FROSTT's format, with exact values and indices that count from 1.

    If the indices do not reach the shape, a last line puts ``-0.0`` in the last cell. That gives
    any program the shape, and :func:`read_tns` does not store it. The format has no labels.

    Parameters
    ----------
    path : str or path
        Gzipped if its name ends in ``.gz``.
    X : SparseTensor, SciPy sparse array, pydata ``sparse.COO`` or pyttb ``sptensor``
    header : bool, default=False
        Declare the shape and the base in a ``sptensor`` header, which pyttb needs, GenTen takes
        and SPLATT does not.
    """
    check_flag("header", header)
    tensor = as_sparse_tensor(X)
    if tensor is None:
        raise TypeError(f"X must be a sparse tensor, got {type(X).__name__}. See SparseTensor.")
    if not np.isfinite(tensor.values).all():
        raise ValueError("X holds NaN or infinity, which could not be read back. Remove them.")
    reach = tuple(int(indices.max(initial=-1)) + 1 for indices in tensor.coords)
    if max(reach) > _LARGEST_INDEX:
        raise ValueError("X holds an index of 2**53 or more, which could not be read back.")
    line, shape = "%d " * tensor.ndim + "%r\n", " ".join(map(str, tensor.shape))
    before = after = ""
    if header:
        before = f"sptensor indices-start-at-one\n{tensor.ndim}\n{shape}\n{tensor.nnz}\n"
    elif not all(0 < length <= _LARGEST_INDEX for length in tensor.shape):  # No last cell to name.
        before = f"{SHAPE_COMMENT} {shape}\n"
    elif reach != tensor.shape:
        after = f"{shape} -0.0\n"
    with replacing(Path(path), _SUFFIXES) as file:
        file.write(before.encode())
        for start in range(0, tensor.nnz, _LINES_PER_WRITE):
            part = slice(start, start + _LINES_PER_WRITE)
            values = tensor.values[part] + 0.0  # A stored zero loses its sign, and so stays stored.
            columns = [*(tensor.coords[:, part] + 1).tolist(), values.tolist()]
            file.write("".join([line % entry for entry in zip(*columns, strict=True)]).encode())
        file.write(after.encode())


def _read(path: Path, index_base: int | None) -> SparseTensor:
    with closing(_read_lines(path)) as lines:
        header = read_header(lines)
    coords, values = _read_entries(path, header)
    lowest, highest = coords.min(initial=1), coords.max(axis=1, initial=0).tolist()
    if index_base is None:
        index_base = header.index_base
    if index_base is None:
        index_base = _find_base(header, lowest, highest) if len(values) else 1

    def refuse(bad: np.ndarray, problem: str) -> None:
        with closing(_read_lines(path, after=header.n_lines)) as lines:
            _refuse(lines, bad.any(axis=0), problem)

    if lowest < index_base:
        refuse(coords < index_base, f"has an index below {index_base}, where indices start")
    coords -= index_base
    shape, reach = header.shape, tuple(index + 1 - index_base for index in highest)
    if shape is None:
        if values[-1] == 0 and np.signbit(values[-1]) and tuple(coords[:, -1] + 1) == reach:
            coords, values = coords[:, :-1], values[:-1]
        return SparseTensor(coords, values, reach)
    if any(needed > length for needed, length in zip(reach, shape, strict=True)):
        outside = coords >= np.array(shape, float)[:, None]
        refuse(outside, f"has an index outside the declared shape {shape}")
    return SparseTensor(coords, values, shape)


def _find_base(header: Header, lowest: int, highest: list[int]) -> int:
    if lowest <= 0:
        return 0
    if any(index >= length for index, length in zip(highest, header.shape or (), strict=False)):
        return 1
    if header.usual_base is None:
        raise ValueError(
            "its indices could count from 0, as GenTen reads a bare sptensor header, or from 1, "
            "as pyttb does. Pass index_base=0 or index_base=1."
        )
    return header.usual_base


def _read_blocks(path: Path, after: int = 0) -> Iterator[_Block]:
    start, size = 1, path.stat().st_size
    with reading(path, _SUFFIXES) as file:
        while text := file.read(_BLOCK):
            text += (end := file.readline(_BLOCK))
            lines = (text.replace("//", "#") if "/" in text else text).split("\n")
            if len(end) == _BLOCK:
                number = start + len(lines) - 1 - end.endswith("\n")
                raise ValueError(f"line {number} has more than {_BLOCK:,} characters.")
            if not text.isspace():
                skipped = max(0, after + 1 - start)
                share = os.lseek(file.fileno(), 0, os.SEEK_CUR) / max(size, 1)
                yield _Block(start + skipped, lines[skipped:], share)
            start += len(lines) - 1


def _read_lines(path: Path, after: int = 0) -> Generator[tuple[int, str]]:
    for block in _read_blocks(path, after):
        yield from enumerate(block.lines, block.start)


def _read_entries(path: Path, header: Header) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices as the file has them, with a row for each mode, and the values."""
    coords: list[np.ndarray] = []
    values, n_bytes = [], 0
    for block in _read_blocks(path, after=header.n_lines):
        if any(_content(block)):
            table = _parse(block, len(coords[0]) + 1 if coords else None)
            if not coords:
                _check_order(block, table.shape[1] - 1, header)
            coords.append(_check_entries(block, table))
            values.append(table[:, -1].copy())
            n_bytes += _COPIES * (coords[-1].nbytes + values[-1].nbytes)
            what = f"By a low estimate, reading {path}"  # Buffers read ahead of the share.
            check_projected_memory(n_bytes, block.share, what, "Split it into shards.")
    if header.nnz not in (None, nnz := sum(map(len, values))):
        raise ValueError(f"the header declares {header.nnz} nonzeros, but {nnz} follow.")
    if values:
        return np.concatenate(coords, axis=1), np.concatenate(values)
    if header.shape is None:
        raise ValueError("it holds no nonzeros and declares no shape.")
    return np.empty((len(header.shape), 0), int), np.empty(0)


def _parse(block: _Block, width: int | None) -> np.ndarray:
    try:
        table = np.loadtxt(block.lines, ndmin=2)
    except ValueError:
        _explain_bad_line(block, width)
        raise
    if width not in (None, table.shape[1]):
        _explain_bad_line(block, width)
    return table


def _check_order(block: _Block, order: int, header: Header) -> None:
    if header.shape is None:
        number, text = next(_content(block))
        ended = content(enumerate(block.lines[:-1]))  # An editor may have trimmed the last line.
        rows = chain([number - block.start], (row for row, _ in ended))
        if all(_INDICES_AND_A_BLANK.fullmatch(block.lines[row]) for row in rows):
            raise ValueError(
                f"line {number} ({text[:80]!r}) and those after it seem to have a blank value "
                "column. Fill it in; or, if the last number is the value, remove the space or tab "
                "after it."
            )
    elif order != len(header.shape):
        raise ValueError(
            f"it declares {len(header.shape)} modes, so a line needs as many indices and a value, "
            f"but line {next(_content(block))[0]} has {order + 1} columns."
        )
    if order < 2:
        raise ValueError(f"a line needs 2 or more indices and a value, got {order + 1} columns.")


def _check_entries(block: _Block, table: np.ndarray) -> np.ndarray:
    """Return the indices as integers."""
    indices = np.ascontiguousarray(table[:, :-1].T)
    for bad, problem in [
        (~np.isfinite(table[:, -1:].T), "has a value that is NaN or infinite"),
        (indices != np.floor(indices), "has an index that is not a whole number"),
        (indices < 0, "has an index below 0"),
        (indices > _LARGEST_INDEX, "has an index of 2**53 or more; number the indices afresh"),
    ]:
        if bad.any():
            _refuse(enumerate(block.lines, block.start), bad.any(axis=0), problem)
    return indices.astype(np.int32 if indices.max() < 2**31 - 1 else np.int64)


def _content(block: _Block) -> Lines:
    return content(enumerate(block.lines, block.start))


def _refuse(lines: Lines, bad_entries: np.ndarray, problem: str) -> None:
    number, text = next(islice(content(lines), int(bad_entries.argmax()), None))
    raise ValueError(f"line {number} ({text[:80]!r}) {problem}.")


def _explain_bad_line(block: _Block, width: int | None) -> None:
    """Name the line that NumPy refused; its own message counts only the lines that hold data."""
    for number, text in _content(block):
        where, fields = f"line {number} ({text[:80]!r})", text.split()
        for field in fields:
            try:
                float(field)
            except ValueError:
                raise ValueError(
                    f"{where} holds {field[:40]!r}, which is not a number. Separate columns "
                    "with spaces or tabs, use a decimal point, and start comments with #."
                ) from None
        width = width or len(fields)
        if len(fields) != width:
            raise ValueError(f"{where} has {len(fields)} columns; those before have {width}.")
