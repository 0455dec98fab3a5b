"""A corpus that was read once: its word counts in memory, its tokens in a temporary file."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from itertools import count, repeat
from tempfile import SpooledTemporaryFile
from typing import Self

import numpy as np

from ..distributed import Team
from ._tokenize import END, Tokens

_BLOCK = 1 << 20  # Tokens that are read back at a time.
_DROPPED = END - 1


class Corpus:
    """Pairs can be counted only when the vocabulary is known, and a generator runs only once."""

    def __init__(self) -> None:
        self._file = SpooledTemporaryFile(4 * _BLOCK)  # noqa: SIM115
        self._ids: dict[str, int] = defaultdict(count().__next__)
        self._counts = np.zeros(0, np.int64)
        self._digest = hashlib.sha256()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def extend(self, stretches: Iterable[Tokens]) -> None:
        """Add tokens."""
        for words, ids in stretches:
            known_as = np.fromiter(map(self._ids.__getitem__, words), np.int32, len(words))
            if len(self._counts) < len(self._ids):
                self._counts = np.pad(self._counts, (0, len(self._ids)))
            self._counts[known_as] += np.bincount(ids - END, minlength=len(words) + 1)[1:]
            tokens = np.append(known_as, np.int32(END)).take(ids).tobytes()
            self._digest.update(tokens)
            self._file.write(tokens)

    def contents(self) -> tuple[str, str]:
        """Return what tells this corpus from another."""
        return self._digest.hexdigest(), ascii(list(self._ids))

    def count_words(self, holders: Team) -> Counter[str]:
        """Return how often each word occurs in the holders' corpora together."""
        first, *others = holders.share(dict(zip(self._ids, self._counts.tolist(), strict=False)))
        total = Counter(first)
        for counts in others:
            total.update(counts)
        return total

    def replay(self, vocabulary: dict[str, int]) -> Iterator[np.ndarray]:
        """Yield blocks of the words' rows and END, without the words that have no row."""
        rows = _look_up(self._ids, vocabulary)
        self._file.seek(0)
        while block := self._file.read(4 * _BLOCK):
            yield _known(rows.take(np.frombuffer(block, np.int32)))


def to_rows(words: list[str], ids: np.ndarray, vocabulary: dict[str, int]) -> np.ndarray:
    """Return a stretch's tokens as rows and END, without the words that have no row."""
    return _known(_look_up(words, vocabulary).take(ids))


def _look_up(words: Iterable[str], vocabulary: dict[str, int]) -> np.ndarray:
    return np.array([*map(vocabulary.get, words, repeat(_DROPPED)), END], np.int32)


def _known(tokens: np.ndarray) -> np.ndarray:
    return tokens[tokens != _DROPPED]


def choose_vocabulary(counts: Counter[str], min_count: int, most: int | None) -> dict[str, int]:
    """Number the words from the most frequent, and equally frequent ones alphabetically."""
    words = sorted(word for word, n in counts.items() if n >= min_count)
    if not words:
        raise ValueError(
            f"The vocabulary is empty: of {len(counts)} distinct words, none occurs "
            f"min_count={min_count} times. Lower min_count or give more text."
        )
    words.sort(key=counts.__getitem__, reverse=True)
    return dict(zip(words[:most], count()))
