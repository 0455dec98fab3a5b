"""From whatever holds a user's documents to a stream of tokens, a bounded stretch at a time."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Set
from itertools import count, groupby, islice
from os import PathLike
from pathlib import Path
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from ...compute._threads import run_each
from ...distributed import warn_caller
from ...utils._checks import check_unmasked
from ...utils._files import reading
from ._tokenize import END, Tokens, is_in_word, tokenize

Tokenizer = Callable[[str], Iterable[str]]

_STRETCH = 1 << 21  # Characters.
_STRETCH_OF_TOKENS = 1 << 18
_PAUSES = " \t\n\u3002\uff0c"  # With the Chinese full stop and comma.
_END_OF_LIST = object()
_NOT_LISTS = str | bytes | Mapping | Set | np.void  # They can be gone through, but not as tokens.
_LONGEST_RUN = 1 << 25  # Characters without a break, which must be held at once.
_WIDE_CHARACTERS = re.compile(r"(?:[^\0]\0{1,3}){3}")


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
    check_unmasked(X)
    if _is_table(X):
        raise ValueError(
            f"X must hold one document an item, got a {type(X).__name__}. Pass its column of texts."
        )
    if not isinstance(X, Iterable):
        raise TypeError(f"X must be an iterable of documents or a pathlib.Path, got {X!r}.")


def _is_table(X: Any) -> bool:
    """Tell a table, whose rows or column names would pass for tokens, from documents."""
    if not isinstance(X, np.ndarray):
        return nw.dependencies.is_into_dataframe(X) or isinstance(X, Mapping)
    if X.ndim == 2:
        return X.shape[1] == 1 or any(map(_look_like_texts, X[:100].T.tolist()))
    return X.dtype.names is not None


def _look_like_texts(tokens: list[Any]) -> bool:
    return 2 * sum(isinstance(t, str) and t.strip().count(" ") > 1 for t in tokens) > len(tokens)


def _read_file(path: Path) -> Iterator[str]:
    """Yield pieces of text, in which every line ends."""
    last = "\n"
    with reading(path) as file:
        while piece := file.read(_STRETCH):
            if "\0" in piece and _WIDE_CHARACTERS.search(piece):
                raise ValueError(
                    f"{path} has NUL bytes between its letters, as UTF-16 has. Save it as UTF-8."
                )
            yield (last := piece.replace("\0", " "))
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
            if cut := _after_last_break(piece, joins):
                yield "".join([*held[:-1], piece[:cut]])
                held, length = [piece[cut:]], len(piece) - cut
            elif length > _LONGEST_RUN:
                raise ValueError(
                    f"The text has a run of {length:,} or more characters without a space, which "
                    f"starts with {''.join(held[:2])[:20]!r}. Break it up."
                )
    yield "".join(held)


def _after_last_break(piece: str, joins: Callable[[str], bool]) -> int:
    for tail in (piece[-100:], piece):
        if breaks := [character for character in set(tail) if not joins(character)]:
            return 1 + max(map(piece.rfind, breaks))
    return 0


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
        if isinstance(tokens, _NOT_LISTS) or not isinstance(tokens, Iterable):
            raise TypeError(
                "A document must be a string or a list of strings, and a tokenizer must return "
                f"such a list; got {tokens!r:.80}. Decode bytes, and drop or fill missing texts."
            )
        if isinstance(tokens, np.ma.MaskedArray):
            check_unmasked(tokens)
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
    if _look_like_texts(words[:100]):
        message = "Documents that are lists are taken as tokens, but these look like texts"
        warn_caller(UserWarning(f"{message}: {words[0]!r:.80}. Pass one string a document."))
    return Tokens(list(map(str, words)), ids)
