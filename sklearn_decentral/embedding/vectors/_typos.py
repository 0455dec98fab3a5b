"""The known word that an unseen one is a slip of.

One wrong letter in the middle of a word spoils most of its n-grams. But the two spellings are
equal once each has lost at most one letter, whether it was dropped, added, changed or swapped.
"""

from collections.abc import Sequence
from zlib import crc32

import numpy as np
from numpy import ndarray

_SHORTEST_KEY = 4  # Shorter words differ in a letter without being related.
_LONGEST_WORD = 40


def index_spellings(words: Sequence[str]) -> tuple[ndarray, ndarray]:
    """Return the words' keys in order, and the first word that has each."""
    keys, rows = _keys(words)
    keys, first = np.unique(keys, return_index=True)
    return keys, rows[first]


def find_meant(words: Sequence[str], known_keys: ndarray, known_rows: ndarray) -> ndarray:
    """Return for each word the first known one that shares a key with it, or -1."""
    keys, rows = _keys(words)
    places = np.searchsorted(known_keys, keys)
    is_known = places < np.searchsorted(known_keys, keys, "right")
    meant = np.full(len(words), none := np.iinfo(int).max)
    np.minimum.at(meant, rows[is_known], known_rows[places[is_known]])
    return np.where(meant == none, -1, meant)


def _keys(words: Sequence[str]) -> tuple[ndarray, ndarray]:
    """Hash each word whole and without each of its letters. Return the hashes, and their words."""
    pairs = (
        (crc32(key.encode(errors="surrogatepass")), row)
        for row, word in enumerate(words)
        if len(word) <= _LONGEST_WORD and word.isalpha()
        for i in range(len(word) + 1)
        if len(key := word[:i] + word[i + 1 :]) >= _SHORTEST_KEY
    )
    table: ndarray = np.fromiter(pairs, np.dtype((np.uint32, 2)))
    return table[:, 0], table[:, 1].astype(int)
