"""The ``.tns`` text format: one nonzero a line, its indices and then its value."""

import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, islice
from os import PathLike
from pathlib import Path
from typing import IO, Any

import numpy as np

from .._files import UnreadableError, reading, replacing
from ._convert import as_sparse_tensor
from ._sparse_tensor import SparseTensor

_SHAPE_COMMENT = re.compile(r"# sklearn_decentral shape:((?: \d+)+)\s*")
_DECLARED_BASES = {"indices-start-at-zero": 0, "indices-start-at-one": 1}
_LARGEST_INDEX = 2**53 - 1  # The table is read as float64, which is exact up to here.
_LINES_PER_WRITE = 1 << 16
_SUFFIXES = (".gz",)

Lines = Iterator[tuple[int, str]]


@dataclass
class _Header:
    n_lines: int = 0
    shape: tuple[int, ...] | None = None
    nnz: int | None = None
    index_base: int | None = None


def read_tns(path: str | PathLike[str], index_base: int | None = None) -> SparseTensor:
    """Read a sparse tensor as FROSTT, SPLATT, GenTen, pyttb or :func:`write_tns` writes it.

    Parameters
    ----------
    path : str or path
        A UTF-8 text file, gzipped if its name ends in ``.gz``. ``#`` starts a comment.
    index_base : {0, 1}, default=None
        Where indices start. By default at 1, unless the file holds a 0 or declares its base.

    Returns
    -------
    SparseTensor
        Of the shape that the file declares, or else the smallest that holds its indices.
    """
    if index_base not in (None, 0, 1):
        raise ValueError(f"index_base must be 0, 1 or None, got {index_base!r}.")
    try:
        return _read(Path(path), index_base)
    except UnreadableError:
        raise
    except ValueError as error:
        raise ValueError(f"Cannot read {path}: {error}") from error


def write_tns(path: str | PathLike[str], X: Any) -> None:
    """Write a sparse tensor in FROSTT's format, with indices that count from 1.

    Values are written exactly and the shape is kept in a comment. The format has no labels.

    Parameters
    ----------
    path : str or path
        Gzipped if its name ends in ``.gz``.
    X : SparseTensor, SciPy sparse array, pydata ``sparse.COO`` or pyttb ``sptensor``
    """
    tensor = as_sparse_tensor(X)
    if tensor is None:
        raise TypeError(f"X must be a sparse tensor, got {type(X).__name__}. See SparseTensor.")
    if not np.isfinite(tensor.values).all():
        raise ValueError("X holds NaN or infinity, which could not be read back. Remove them.")
    if tensor.nnz and tensor.coords.max() >= _LARGEST_INDEX:
        raise ValueError("X holds an index of 2**53 or more, which could not be read back.")
    line = "%d " * tensor.ndim + "%r\n"
    with replacing(Path(path), _SUFFIXES) as file:
        file.write(f"# sklearn_decentral shape: {' '.join(map(str, tensor.shape))}\n".encode())
        for start in range(0, tensor.nnz, _LINES_PER_WRITE):
            part = slice(start, start + _LINES_PER_WRITE)
            columns = [*(tensor.coords[:, part] + 1).tolist(), tensor.values[part].tolist()]
            file.write("".join([line % entry for entry in zip(*columns, strict=True)]).encode())


def _read(path: Path, index_base: int | None) -> SparseTensor:
    with reading(path, _SUFFIXES) as file:
        header = _read_header(file)
    table = _read_table(path, header)
    indices, values = table[:, :-1], table[:, -1]
    if index_base is None:
        index_base = header.index_base
    if index_base is None:
        index_base = 0 if (indices == 0).any() else 1

    def refuse(bad_rows: np.ndarray, problem: str) -> None:
        if bad_rows.any():
            with reading(path, _SUFFIXES) as file:
                entries = _content(enumerate(file, 1), after=header.n_lines)
                number, text = next(islice(entries, np.argwhere(bad_rows)[0, 0], None))
            raise ValueError(f"line {number} ({text[:80]!r}) {problem}.")

    refuse(~np.isfinite(values), "has a value that is NaN or infinite")
    refuse(indices != np.floor(indices), "has an index that is not a whole number")
    refuse(indices < index_base, f"has an index below {index_base}, where indices start")
    refuse(indices > _LARGEST_INDEX, "has an index of 2**53 or more; number the indices afresh")
    coords = np.ascontiguousarray(indices.T, np.int64)
    coords -= index_base
    if header.shape is not None:
        outside = np.array(header.shape, float) <= coords.T
        refuse(outside, f"has an index outside the declared shape {header.shape}")
    return SparseTensor(coords, values, header.shape)


def _content(lines: Lines, after: int = 0) -> Lines:
    """Leave out comments and blank lines."""
    for number, line in lines:
        if number > after and (text := line.partition("#")[0].strip()):
            yield number, text


def _read_header(file: IO[str]) -> _Header:
    first_line = file.readline()
    if ours := _SHAPE_COMMENT.fullmatch(first_line):
        return _Header(shape=tuple(map(int, ours[1].split())), index_base=1)
    lines = _content(enumerate(chain([first_line], file), 1))
    keyword, *options = next(lines, (0, "empty"))[1].split()
    if keyword in ("tensor", "ktensor", "matrix"):
        raise ValueError(f"it holds a {keyword}, not a sparse tensor.")
    if keyword != "sptensor":
        return _Header()

    def integers(meaning: str, count: int) -> tuple[int, list[int]]:
        number, text = next(lines, (0, ""))
        if len(text.split()) != count or not all(map(str.isdecimal, text.split())):
            found = f"line {number} is {text[:80]!r}" if number else "the file ends"
            raise ValueError(f"the sptensor header needs {meaning}, but {found}.")
        return number, [int(field) for field in text.split()]

    _, (order,) = integers("the number of modes", 1)
    _, shape = integers(f"the lengths of {order} modes", order)
    n_lines, (nnz,) = integers("the number of nonzeros", 1)
    return _Header(n_lines, tuple(shape), nnz, _DECLARED_BASES.get(" ".join(options)))


def _read_table(path: Path, header: _Header) -> np.ndarray:
    with reading(path, _SUFFIXES) as file, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "loadtxt: input contained no data")
        try:
            table = np.loadtxt(file, skiprows=header.n_lines, ndmin=2)
        except ValueError:
            _explain_bad_line(path, header)
            raise
    if header.nnz not in (None, len(table)):
        raise ValueError(f"the header declares {header.nnz} nonzeros, but {len(table)} follow.")
    if len(table) == 0:
        if header.shape is None:
            raise ValueError("it holds no nonzeros and declares no shape.")
        return np.empty((0, len(header.shape) + 1))
    order = table.shape[1] - 1
    if order < 2:
        raise ValueError(f"a line needs 2 or more indices and a value, got {order + 1} columns.")
    if header.shape is not None and order != len(header.shape):
        raise ValueError(f"it declares {len(header.shape)} modes, but lines have {order} indices.")
    return table


def _explain_bad_line(path: Path, header: _Header) -> None:
    """Name the line that NumPy refused; its own message counts only the lines that hold data."""
    width = None
    with reading(path, _SUFFIXES) as file:
        for number, text in _content(enumerate(file, 1), after=header.n_lines):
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
