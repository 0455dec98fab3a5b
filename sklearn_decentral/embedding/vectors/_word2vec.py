"""word2vec's text and binary formats, in which a space ends a word."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from ...utils._files import replacing


def write_word2vec(path: Path, words: list[str], vectors: np.ndarray, binary: bool) -> None:
    """Write one word a line. Nine digits give back every float32."""
    numbers = " ".join(["%.9g"] * vectors.shape[1])
    with replacing(path) as file:
        file.write(b"%d %d\n" % vectors.shape)
        for word, vector in zip(_without_spaces(words), vectors.astype("<f4"), strict=True):
            data = vector.tobytes() if binary else (numbers % tuple(vector.tolist())).encode()
            file.write(b"%s %s\n" % (word.encode(errors="backslashreplace"), data))


def _without_spaces(words: list[str]) -> Iterator[str]:
    """Write white space as underscores, and add more where that would make two words equal."""
    taken = set(words)
    for word in words:
        spelling = re.sub(r"\s", "_", word) or "_"
        if spelling != word:
            while spelling in taken:
                spelling += "_"
            taken.add(spelling)
        yield spelling
