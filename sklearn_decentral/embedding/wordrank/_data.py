"""The data of a fit, text or a matrix: from the input to its vocabulary and its counts."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from scipy.sparse import issparse

from ...base import FitContext, TrainingData
from ...compute._memory import check_memory
from ...distributed import Communicator, Nodes, fingerprint
from ..text._corpus import choose_vocabulary
from ..text._counting import count_pairs
from ..text._pairs import Counts, check_matrix, name_rows, split_matrix
from ._parameters import WordRankParameters


@dataclass(kw_only=True)
class TrainingText(TrainingData):
    """Text gets its ``vocabulary`` only once all shards are read."""

    source: Any  # A Corpus, or a matrix of counts.
    vocabulary: dict[str, int] = field(default_factory=dict)

    def choose_words(
        self, model: WordRankParameters, known: dict[str, int], holders: Communicator
    ) -> None:
        """Find the vocabulary of text, given the words that a warm start knows."""
        counts = self.source.count_words(holders)
        choose = partial(choose_vocabulary, counts, model.min_count, model.max_vocabulary)
        with holders.together():
            self.vocabulary = choose(known)
            _check_size(model, len(self.vocabulary | known))
        if known and self.vocabulary != choose():  # The last fit's words have changed the rows.
            self.start = [self.start, list(self.vocabulary)]

    def count(self, window: int, nodes: Nodes, context: FitContext) -> Counts:
        """Return the co-occurrences of this rank's words."""
        if issparse(self.source):
            return split_matrix(self.source, nodes, context.sharded)
        blocks, n_words = self.source.replay(self.vocabulary), len(self.vocabulary)
        return count_pairs(blocks, n_words, window, nodes, context.holders, context.n_threads)


def read_matrix(
    model: WordRankParameters, X: Any, words: Sequence[str] | None, known: dict[str, int]
) -> TrainingText:
    """Check a matrix of counts and the words of its rows."""
    check_room(model, n_words := X.shape[0], "X", "cut the matrix down")
    _check_size(model, n_words)
    matrix, vocabulary = check_matrix(X, n_words, n_words), name_rows(words, n_words)
    check_room(model, len(vocabulary | known), "X with the last fit", "set warm_start=False")
    named = {"the list of words": fingerprint(list(vocabulary))[:12]}
    arrays = [matrix.indptr.astype(int), matrix.indices.astype(int), matrix.data, named]
    return TrainingText(
        contents=arrays, settings={"matrices": named}, source=matrix, vocabulary=vocabulary
    )


def check_room(model: WordRankParameters, n_words: int, holder: str, cure: str) -> None:
    """Refuse more words than ``max_vocabulary``, where none can be dropped."""
    if (model.max_vocabulary or n_words) < n_words:
        raise ValueError(
            f"{holder} has {n_words} words, more than max_vocabulary={model.max_vocabulary}. "
            f"Raise that, or {cure}."
        )


def _check_size(model: WordRankParameters, n_words: int) -> None:
    needed = 6 * n_words * (int(model.n_components) + 16) * 4 * (2 if model.subwords else 1)
    check_memory(needed, f"Vectors for {n_words:,} words", "Keep fewer words or components.")
