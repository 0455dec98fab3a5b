"""From whatever holds a user's documents to a stream of tokens, a bounded stretch at a time."""

import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import count, groupby, islice
from os import PathLike
from pathlib import Path
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from .._files import reading
from .._threads import run_each
from ._tokenize import END, Tokens, is_in_word, tokenize

Tokenizer = Callable[[str], Iterable[str]]

_STRETCH = 1 << 21  # Characters.
_STRETCH_OF_TOKENS = 1 << 18
_PAUSES = " \t\n\u3002\uff0c"  # With the Chinese full stop and comma.
_END_OF_LIST = object()


def read_tokens(X: Any, tokenizer: Tokenizer | None, n_threads: int) -> Iterator[Tokens]:
    """Go once through the documents. A long one continues from one stretch into the next."""
    if isinstance(X, PathLike):
        pieces = _read_file(Path(X))
        if tokenizer is None:
            yield from _tokenize_text(pieces, n_threads)
        else:
            yield from _number(_tokenize_lines(pieces, tokenizer))
        return
    _check_documents(X)
    for are_strings, documents in groupby(X, lambda document: isinstance(document, str)):
        if are_strings and tokenizer is None:
            yield from _tokenize_text(_as_lines(documents), n_threads)
        else:
            split: Any = tokenizer if are_strings else lambda tokens: tokens
            yield from _number((tokens, True) for tokens in map(split, documents))


def _check_documents(X: Any) -> None:
    if isinstance(X, str | bytes):
        raise ValueError(
            "Iterable over raw text documents expected, string object received. Pass [text] for "
            "one document, or pathlib.Path(name) for a file."
        )
    is_column = isinstance(X, np.ndarray) and X.shape[1:] == (1,)
    if is_column or nw.dependencies.is_into_dataframe(X) or isinstance(X, Mapping):
        raise ValueError(
            f"X must hold one document an item, got a {type(X).__name__}. Pass its column of texts."
        )
    if not isinstance(X, Iterable):
        raise TypeError(f"X must be an iterable of documents or a pathlib.Path, got {X!r}.")


def _read_file(path: Path) -> Iterator[str]:
    """Yield pieces of text, in which every line ends."""
    last = "\n"
    with reading(path) as file:
        while piece := file.read(_STRETCH):
            if "\0" in piece:
                raise UnicodeError("It has zero bytes, as UTF-16 and binary files do.")
            yield (last := piece)
    if not last.endswith("\n"):
        yield "\n"


def _as_lines(documents: Iterable[str]) -> Iterator[str]:
    for document in documents:
        for start in range(0, len(document), _STRETCH):
            yield document[start : start + _STRETCH].replace("\n", " ")
        yield "\n"


def _stretches(pieces: Iterable[str], joins: Callable[[str], bool]) -> Iterator[str]:
    """Regroup text so that no stretch ends in a character that ``joins`` the next."""
    held, length = [], 0
    for piece in pieces:
        held.append(piece)
        length += len(piece)
        if length >= _STRETCH:
            cut = next((i for i in range(len(piece), 0, -1) if not joins(piece[i - 1])), 0)
            if cut:
                yield "".join([*held[:-1], piece[:cut]])
                held, length = [piece[cut:]], len(piece) - cut
    yield "".join(held)


def _tokenize_text(pieces: Iterable[str], n_threads: int) -> Iterator[Tokens]:
    stretches = _stretches(pieces, lambda character: is_in_word(character) or character == "\xad")
    while batch := list(islice(stretches, n_threads)):
        yield from run_each(tokenize, batch)


def _tokenize_lines(pieces: Iterable[str], tokenizer: Tokenizer) -> Iterator[tuple[Any, bool]]:
    """Give the tokenizer whole lines; only an enormous one comes in parts, cut at pauses."""
    unfinished = ""
    for stretch in _stretches(pieces, lambda character: character not in _PAUSES):
        *lines, unfinished = (unfinished + stretch).split("\n")
        for line in lines:
            yield tokenizer(line), True
        if len(unfinished) > _STRETCH:
            yield tokenizer(unfinished.removesuffix(" ")), False
            unfinished = ""


def _number(lists: Iterable[tuple[Any, bool]]) -> Iterator[Tokens]:
    """Turn lists of tokens, each with whether it ends a document, into stretches."""
    held: list[Any] = []
    for tokens, ends in lists:
        if isinstance(tokens, PathLike):
            raise TypeError("X holds a path. Pass one Path, or yield the files' lines.")
        if isinstance(tokens, str | bytes | Mapping) or not isinstance(tokens, Iterable):
            raise TypeError(
                "A document must be a string or a list of strings, and a tokenizer must return "
                f"such a list; got {tokens!r:.80}. Decode bytes, and drop or fill missing texts."
            )
        remaining = iter(tokens)
        while True:
            held.extend(islice(remaining, _STRETCH_OF_TOKENS))
            if len(held) < _STRETCH_OF_TOKENS:
                break
            yield _number_stretch(held)
            held = []
        held.extend([_END_OF_LIST] * ends)
    yield _number_stretch(held)


def _number_stretch(tokens: list[Any]) -> Tokens:
    index = defaultdict(count().__next__, {_END_OF_LIST: END})
    try:
        ids = np.fromiter(map(index.__getitem__, tokens), np.int32, len(tokens))
    except TypeError as error:
        raise TypeError(
            f"Tokens must be strings, in one flat list a document; got an {error}."
        ) from None
    words: list[Any] = list(index)[1:]
    for word in words:
        if not isinstance(word, str):
            raise TypeError(
                f"Tokens must be strings, got {word!r}. Convert them with str; pass co-occurrence "
                "counts as a SciPy sparse array."
            )
    if 2 * sum(word.strip().count(" ") > 1 for word in words[:100]) > len(words[:100]):
        warnings.warn(
            f"Documents that are lists are taken as tokens, but these look like texts: "
            f"{words[0]!r:.80}. Pass one string a document.",
            stacklevel=2,
        )
    return Tokens(list(map(str, words)), ids)
