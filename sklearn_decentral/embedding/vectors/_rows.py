"""The rows of a small table of words, whichever mark parts its columns."""

import csv
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

from ...utils._files import read_whole
from ..text._tokenize import normalize

N_SAMPLED = 60  # Rows that show a file's layout.

_SEPARATORS = "\t;,| "
_BYTES_A_CHARACTER = 100  # Once a short line is a row of strings.


class Row(NamedTuple):
    """A line, with its fields in lower case and without stray spaces."""

    number: int
    line: str
    fields: list[str]

    def refuse(self, path: Path, problem: str) -> NoReturn:
        raise ValueError(f"Line {self.number} of {path} {problem}: {self.line.strip()[:80]!r}.")


def read_rows(path: Path, fits: Callable[[list[str]], bool]) -> list[Row]:
    """Split all lines but comments and blank ones, by the mark that ``fits`` most of them."""
    lines = [
        (number, line)
        for number, line in enumerate(read_whole(path, _BYTES_A_CHARACTER).split("\n"), 1)
        if line.strip().strip(f'{_SEPARATORS}"') and not line.lstrip().startswith(("#", '"# '))
    ]
    sample = later_half([line for _, line in lines[:N_SAMPLED]])
    try:
        mark = max(_SEPARATORS, key=lambda mark: sum(fits(_split(line, mark)) for line in sample))
        return [Row(number, line, _split(line, mark)) for number, line in lines]
    except csv.Error as error:
        raise ValueError(f"{path} is not a table of words: {error}.") from error


def later_half(rows: list[Any]) -> list[Any]:
    """Leave out the rows among which titles and a header would be."""
    return rows[len(rows) // 2 :]


def _split(line: str, mark: str) -> list[str]:
    line = line.replace("\0", " ")  # Fixed-width exports pad with NUL.
    line = " ".join(line.split()) if mark == " " else line
    (fields,) = csv.reader([normalize(line)], delimiter=mark, skipinitialspace=True)
    return [" ".join(field.split()) for field in fields]
