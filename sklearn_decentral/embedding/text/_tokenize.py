"""The default tokenizer: lower-cased runs of letters, marks and digits, in any script."""

import re
import sys
import unicodedata
from functools import cache
from typing import NamedTuple

import numpy as np

from ...compute._simd import kernel

END = -1  # Follows the last token of a document.

_BREAK, _MARK, _LETTER, _IDEOGRAPH = range(4)  # A mark cannot begin a word.
_IDEOGRAPHS = (0x3400, 0x4DC0), (0x4E00, 0xA000), (0xF900, 0xFB00), (0x20000, 0x40000)
_JOINERS = "\u200c\u200d"  # Persian and Indic words have them inside.
_MOST_IDEOGRAPHS = 4  # In a word. A run with more is a phrase, written without spaces.
_RANGES = "".join(f"{chr(start)}-{chr(stop - 1)}" for start, stop in _IDEOGRAPHS)
_PHRASE_PARTS = re.compile(f"[{_RANGES}]|[^{_RANGES}]+")
_NEWLINE, _SPACE = b"\n "


class Tokens(NamedTuple):
    """A stretch of the corpus: its distinct words, and for each token a word's index or END."""

    words: list[str]
    ids: np.ndarray


def normalize(text: str) -> str:
    """Give one spelling to text that differs in case or in how its accents are encoded."""
    return unicodedata.normalize("NFC", text.replace("\xad", "").replace("İ", "i").lower())


def is_in_word(character: str) -> bool:
    """Tell whether a character can be part of a word."""
    return _kind(character) != _BREAK


def split_phrase(word: str) -> list[str]:
    """Split a short run with ideographs as a long one would be."""
    return _PHRASE_PARTS.findall(word)


def _kind(character: str) -> int:
    category = unicodedata.category(character)[0]
    if category in "LN" or character == "_":
        return _LETTER
    return _MARK if category == "M" or character in _JOINERS else _BREAK


def tokenize(text: str) -> Tokens:
    """Split text in which a line is a document."""
    codes = np.frombuffer(f"{normalize(text)} ".encode("utf-32-le", "surrogatepass"), "<u4")
    ids, spelled = _scan(codes, _kinds(int(codes.max()).bit_length()))
    return Tokens(spelled.tobytes().decode("utf-32-le").split(), ids)


@cache
def _kinds(n_bits: int) -> np.ndarray:
    """Classify the code points that have this many bits; all of them take a while."""
    characters = map(chr, range(min(1 << n_bits, sys.maxunicode + 1)))
    kinds = np.fromiter(map(_kind, characters), np.uint8)
    kinds[0xFE00:0xFE10] = _BREAK  # Marks that only choose an emoji's look.
    for start, stop in _IDEOGRAPHS:
        kinds[start:stop] = _IDEOGRAPH
    return kinds


@kernel
def _scan(codes: np.ndarray, kinds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the tokens' ids, and the distinct words with a space after each."""
    ids, spelled = np.empty(len(codes), np.int32), np.empty(2 * len(codes), np.uint32)
    starts = np.empty(len(codes) + 1, np.int32)
    table = np.full(len(codes) + 1, END, np.int32)  # A hash table of ids.
    n_tokens = n_words = start = phrase_end = starts[0] = 0
    while start < len(codes):
        if kinds[codes[start]] <= _MARK:
            ids[n_tokens] = END
            n_tokens += codes[start] == _NEWLINE
            start += 1
            continue
        stop, n_ideographs, digest = start, 0, np.uint32(0)
        while kinds[codes[stop]] != _BREAK:
            kind = kinds[codes[stop]]
            has_ideograph = n_ideographs > 0 or kind == _IDEOGRAPH
            if start < phrase_end and stop > start and has_ideograph:
                break
            n_ideographs += kind == _IDEOGRAPH
            digest = np.uint32((digest + codes[stop]) * np.uint32(0x9E3779B1))
            stop += 1
        if n_ideographs > _MOST_IDEOGRAPHS:
            phrase_end = stop
            continue
        slot, length = np.int64(digest) * len(table) >> 32, stop - start
        while table[slot] != END:
            word = table[slot]
            same = starts[word + 1] - starts[word] == length + 1
            for i in range(length if same else 0):
                same &= spelled[starts[word] + i] == codes[start + i]
            if same:
                break
            slot = (slot + 1) % len(table)
        word = table[slot]
        if word == END:
            table[slot] = word = n_words
            n_words += 1
            for i in range(length):
                spelled[starts[word] + i] = codes[start + i]
            spelled[starts[word] + length] = _SPACE
            starts[n_words] = starts[word] + length + 1
        ids[n_tokens] = word
        n_tokens, start = n_tokens + 1, stop
    return ids[:n_tokens], spelled[: starts[n_words]]
