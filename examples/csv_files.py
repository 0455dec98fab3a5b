"""How the examples read a CSV file. Keep it beside them."""

import csv
import gzip
import unicodedata
from collections import Counter
from itertools import chain, islice

from sklearn_decentral import SparseTensor

LONGEST_LINE = 1 << 20
INVISIBLE = str.maketrans("", "", "\0\xad\u200b\ufeff")


def clean(cell):
    """Give one spelling to labels that look the same, whatever spaces they were typed with."""
    return " ".join(unicodedata.normalize("NFC", cell).translate(INVISIBLE).split())


def read_lines(path):
    opener = gzip.open if str(path).lower().endswith(".gz") else open
    with opener(path, "rt", encoding="utf-8-sig", newline="") as file:
        while line := file.readline(LONGEST_LINE):
            if len(line) == LONGEST_LINE:
                raise ValueError(f"a line has {LONGEST_LINE:,} characters or more")
            yield line


def split(lines, separator):
    """Yield the number and the cells of each line that has some."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    try:
        for row in reader:
            if any(cells := list(map(clean, row))):
                yield reader.line_num, cells
    except csv.Error as error:
        raise ValueError(f"line {reader.line_num}: {error}") from error


def usual_width(lines, separator):
    """Return how many rows share a number of cells above 1, and that number."""
    widths = Counter(len(cells) for _, cells in split(lines, separator) if len(cells) > 1)
    return max(((n_rows, width) for width, n_rows in widths.items()), default=(0, 0))


def find_header(rows, columns, width):
    """Go past any titles, and return the header and the places of the columns in it."""
    for _, header in islice(rows, 100):
        names = [name.lower() for name in header]
        if columns is None:
            places = [place for place, name in enumerate(names) if name][:2]
            if len(places) == 2 and len(header) == width:
                return header, sorted(places, key=lambda place: names[place] != "text")
        elif all(clean(column).lower() in names for column in columns):
            return header, [find_column(header, clean(column)) for column in columns]
    raise ValueError(f"no header names {' and '.join(columns or ['two columns'])}")


def find_column(header, column):
    places = [place for place, name in enumerate(header) if name == column]
    places = places or [i for i, name in enumerate(header) if name.lower() == column.lower()]
    if len(places) > 1:
        raise ValueError(f"several columns are named {column!r}")
    return places[0]


def read_rows(path, columns=None, separator=None):
    """Yield each row's labels in these columns; by default, a text and its class."""
    lines = read_lines(path)
    first_lines = list(islice(lines, 100))
    separator = separator or max(",;\t|", key=lambda mark: usual_width(first_lines, mark)[0])
    rows = split(chain(first_lines, lines), separator)
    header, places = find_header(rows, columns, usual_width(first_lines, separator)[1])
    labelled = places if columns else places[1:]
    for number, cells in rows:
        if any(cells[len(header) :]):
            raise ValueError(f"line {number} has more cells than the header; quote {separator!r}")
        cells += [""] * (len(header) - len(cells))
        if missing := [header[place] for place in labelled if not cells[place]]:
            raise ValueError(f"line {number} is missing its {missing[0]!r}")
        if cells != header:  # Files that were joined repeat it.
            yield tuple(cells[place] for place in places)


def count_events(path, modes, separator=None):
    """Count the rows with each combination of labels, which stay text, as "007" and "NA" must."""
    import pandas as pd

    counts = Counter(read_rows(path, modes, separator))
    if not counts:
        raise ValueError("it holds no events")
    events = pd.DataFrame(list(counts), columns=modes).assign(**{"": list(counts.values())})
    return SparseTensor.from_dataframe(events, modes, values="")
