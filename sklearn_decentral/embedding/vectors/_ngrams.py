"""Words as runs of 3 to 6 characters, hashed as fastText does, so that gensim can look them up."""

from collections.abc import Sequence

import numpy as np
from numpy import ndarray, uint32
from scipy.sparse import csr_array

from ...compute._simd import inlined, kernel

SHORTEST, LONGEST = 3, 6
_FNV_START, _FNV_PRIME = 2166136261, 16777619


def count_ngrams(words: Sequence[str], n_buckets: int) -> csr_array:
    """Return a row for each word, with an entry of 1 for each n-gram of ``<word>``."""
    spellings = [f"<{word}>".encode(errors="surrogatepass") for word in words]
    ends = np.cumsum([0, *map(len, spellings)])
    bounds, buckets = _hash(np.frombuffer(b"".join(spellings), np.int8), ends, n_buckets)
    return csr_array((np.ones(len(buckets), np.float32), buckets, bounds), (len(words), n_buckets))


@kernel
def _hash(text: ndarray, ends: ndarray, n_buckets: int) -> tuple[ndarray, ndarray]:
    """Take FNV-1a of UTF-8, with fastText's quirk that bytes have a sign."""
    bounds = np.zeros(len(ends), np.int64)
    buckets, n = np.empty((LONGEST - SHORTEST + 1) * len(text), np.int64), 0
    for word in range(len(ends) - 1):
        end = ends[word + 1]
        for first in range(ends[word], end):
            if _continues(text[first]):
                continue
            digest, length = uint32(_FNV_START), 0
            for at in range(first, end):
                digest = uint32((digest ^ uint32(text[at])) * uint32(_FNV_PRIME))
                if at + 1 < end and _continues(text[at + 1]):
                    continue
                length += 1
                if length >= SHORTEST:
                    buckets[n] = np.int64(digest) % n_buckets
                    n += 1
                if length == LONGEST:
                    break
        bounds[word + 1] = n
    return bounds, buckets[:n]


@inlined
def _continues(byte: int) -> bool:
    """Tell whether a byte of UTF-8 is not the first of its character."""
    return byte & 0xC0 == 0x80
