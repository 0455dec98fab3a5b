"""The lines before a ``.tns`` file's nonzeros, as each program writes them."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain

SHAPE_COMMENT = "# sklearn_decentral shape:"
_DECLARED_BASES = {"indices-start-at-zero": 0, "indices-start-at-one": 1}

# Under the same bare header, GenTen counts from 0 and writes 15 decimals; pyttb and the Tensor
# Toolbox count from 1 and write 16.
_WRITERS_VALUES = [re.compile(rf"\.\d{{{n}}}e[+-][1-9]?\d\d$") for n in (15, 16)]

Lines = Iterator[tuple[int, str]]


@dataclass
class Header:
    """What a file declares. ``usual_base`` holds where neither it nor the indices tell the base."""

    n_lines: int = 0
    shape: tuple[int, ...] | None = None
    nnz: int | None = None
    index_base: int | None = None
    usual_base: int | None = 1


def content(lines: Iterable[tuple[int, str]]) -> Lines:
    """Leave out comments and blank lines."""
    for number, line in lines:
        if text := line.partition("#")[0].strip():
            yield number, text


def read_header(lines: Lines) -> Header:
    """Read as many numbered lines as it takes to know where the nonzeros start."""
    number, line = 0, ""
    for number, line in lines:
        text = " ".join(line.split())
        if text.startswith(SHAPE_COMMENT) and (shape := _integers(text[len(SHAPE_COMMENT) :])):
            return Header(number, shape, index_base=1)
        if text and not text.startswith(("#", ";")):  # MLIR has used both marks.
            break
    else:
        return Header(number)
    rest = content(chain([(number, line)], lines))
    _, first = next(rest)
    keyword, *options = first.split()
    if keyword in ("tensor", "ktensor", "matrix"):
        raise ValueError(f"it holds a {keyword}, not a sparse tensor.")
    if keyword == "sptensor":
        return _read_sptensor(rest, _DECLARED_BASES.get(" ".join(options)))
    sizes = _integers(first)
    if len(sizes) not in (1, 2) or sizes[0] < 2:  # A nonzero has more fields.
        return Header(number - 1)
    order, *nnz = sizes  # Extended FROSTT gives both, and ParTI the order alone.
    n_lines, shape = _expect(rest, f"the lengths of {order} modes", order)
    number, text = next(rest, (0, ""))
    if not nnz and text.isdecimal():
        return Header(number, shape, int(text))
    return Header(n_lines, shape, *nnz[:1])


def _read_sptensor(lines: Lines, index_base: int | None) -> Header:
    _, (order,) = _expect(lines, "the number of modes", 1)
    _, shape = _expect(lines, f"the lengths of {order} modes", order)
    n_lines, (nnz,) = _expect(lines, "the number of nonzeros", 1)
    _, entry = next(lines, (0, ""))
    bases = (base for base, value in enumerate(_WRITERS_VALUES) if value.search(entry))
    return Header(n_lines, shape, nnz, index_base, next(bases, None))


def _integers(text: str) -> tuple[int, ...]:
    return tuple(map(int, text.split())) if all(map(str.isdecimal, text.split())) else ()


def _expect(lines: Lines, meaning: str, count: int) -> tuple[int, tuple[int, ...]]:
    number, text = next(lines, (0, ""))
    if not (integers := _integers(text)) or len(integers) != count:
        found = f"line {number} is {text[:80]!r}" if number else "the file ends"
        raise ValueError(f"the header needs {meaning}, but {found}.")
    return number, integers
