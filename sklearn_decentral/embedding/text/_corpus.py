"""A corpus that was read once: its word counts in memory, its tokens in a temporary file."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from itertools import compress, count, islice, repeat
from tempfile import SpooledTemporaryFile
from typing import Any, Self

import numpy as np

from ...compute._memory import check_memory
from ...distributed import Communicator
from ._tokenize import END, Tokens, split_phrase

_BLOCK = 1 << 20  # Tokens that are read back at a time.
_DROPPED = END - 1
_BYTES_A_WORD, _BYTES_A_LETTER = 300, 6  # With the copies that counting and sharing make.


class Corpus:
    """Pairs can be counted only when the vocabulary is known, and a generator runs only once."""

    def __init__(self) -> None:
        self._file = SpooledTemporaryFile(4 * _BLOCK)  # noqa: SIM115
        self._ids: dict[str, int] = defaultdict(count().__next__)
        self._counts = np.zeros(0, np.int64)
        self._digest = hashlib.sha256()
        self._n_letters = 0  # In distinct words.

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def extend(self, stretches: Iterable[Tokens]) -> None:
        """Add tokens."""
        for words, ids in stretches:
            n_known = len(self._ids)
            known_as = np.fromiter(map(self._ids.__getitem__, words), np.int32, len(words))
            self._n_letters += sum(map(len, compress(words, (known_as >= n_known).tolist())))
            check_memory(
                _BYTES_A_WORD * len(self._ids) + _BYTES_A_LETTER * self._n_letters,
                f"The text's first {len(self._ids):,} distinct words",
                "Use less text, or a tokenizer that leaves rare words out.",
            )
            if len(self._counts) < len(self._ids):
                self._counts = np.pad(self._counts, (0, len(self._ids)))
            self._counts[known_as] += np.bincount(ids - END, minlength=len(words) + 1)[1:]
            tokens = np.append(known_as, np.int32(END)).take(ids).tobytes()
            self._digest.update(tokens)
            self._file.write(tokens)

    def contents(self) -> tuple[str, str]:
        """Return what tells this corpus from another."""
        return self._digest.hexdigest(), ascii(list(self._ids))

    def count_words(self, holders: Communicator) -> Counter[str]:
        """Return how often each word occurs in the holders' corpora together."""
        first, *others = holders.share(dict(zip(self._ids, self._counts.tolist(), strict=False)))
        total = Counter(first)
        for counts in others:
            total.update(counts)
        return total

    def read_back(self) -> tuple[list[str], Iterator[np.ndarray]]:
        """Return the distinct words, and blocks of tokens as places among them."""
        self._file.seek(0)
        blocks = iter(lambda: self._file.read(4 * _BLOCK), b"")
        return list(self._ids), (np.frombuffer(block, np.int32) for block in blocks)

    def replay(self, vocabulary: dict[str, int]) -> Iterator[np.ndarray]:
        """Yield blocks of tokens as rows of the vocabulary, without the unknown words."""
        words, blocks = self.read_back()
        return map(translator(words, vocabulary), blocks)


def translator(
    words: list[str],
    vocabulary: dict[str, int],
    splits_phrases: bool = False,
    others: dict[str, int] | None = None,
) -> Callable[[np.ndarray], np.ndarray]:
    """Return a function from places in ``words`` to rows, which keeps END and drops unknown words.

    With ``splits_phrases``, an unknown run of ideographs counts as its parts, if all are known.
    Failing that, an unknown word may have a row in ``others``.
    """
    rows = np.array([*map(vocabulary.get, words, repeat(_DROPPED)), END], np.int32)
    unknown = np.flatnonzero(rows == _DROPPED).tolist()
    if others:
        rows[unknown] = [others.get(words[i], _DROPPED) for i in unknown]
    parts: dict[int, Any] = {
        i: list(map(vocabulary.get, split_phrase(words[i])))
        for i in unknown
        if splits_phrases and not words[i].isascii()
    }
    if parts := {i: found for i, found in parts.items() if found and None not in found}:
        rows = np.pad(
            rows[:, None], [(0, 0), (0, max(map(len, parts.values())))], constant_values=_DROPPED
        )
        for i, found in parts.items():
            rows[i, : len(found)] = found

    def translate(ids: np.ndarray) -> np.ndarray:
        tokens = rows.take(ids, axis=0)
        return tokens[tokens != _DROPPED]

    return translate


def choose_vocabulary(
    counts: Counter[str], min_count: int, most: int | None, known: Collection[str] = ()
) -> dict[str, int]:
    """Number the words from the most frequent, and equally frequent ones alphabetically.

    Each ``known`` word holds one of the ``most`` places, whether or not it is chosen.
    """
    words = sorted(word for word, n in counts.items() if n >= min_count)
    if not words:
        raise ValueError(
            f"The vocabulary is empty: of {len(counts)} distinct words, none occurs "
            f"min_count={min_count} times. Lower min_count or give more text."
        )
    words.sort(key=counts.__getitem__, reverse=True)
    if most is not None:
        newcomers = set(islice((word for word in words if word not in known), most - len(known)))
        words = [word for word in words if word in known or word in newcomers]
        if not words:
            raise ValueError(
                f"The last fit's words fill max_vocabulary={most}, and none of them occurs "
                f"min_count={min_count} times in this text. Raise max_vocabulary."
            )
    return dict(zip(words, count()))
