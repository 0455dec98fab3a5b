"""What one can do with word vectors, however they were trained."""

from collections.abc import Callable, Iterable, Mapping
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from ...compute._threads import single_threaded_blas
from ...utils._checks import check_flag, check_integer, check_option
from ..text._tokenize import normalize
from ._evaluation import AnalogyScore, SimilarityScore, score_analogies, score_similarities
from ._search import METHODS, best_of, score_words
from ._word2vec import write_word2vec

Words = str | Iterable[str]


class WordVectorsMixin:
    """Queries, scores and exports for an estimator with ``vocabulary_`` and ``embeddings_``."""

    vocabulary_: dict[str, int]
    embeddings_: np.ndarray
    _word_list: list[str]  # The vocabulary, by row.
    _count_threads: Callable[..., int]

    def most_similar(
        self, positive: Words, negative: Words = (), *, n: int = 10, method: str = "3cosadd"
    ) -> list[tuple[str, float]]:
        """List the words that are most like some words and least like others.

        Parameters
        ----------
        positive, negative : str or list of str
            They are left out of the result. An unknown word raises ``KeyError``.
        n : int, default=10
        method : {"3cosadd", "3cosmul"}, default="3cosadd"
            Score by the cosine with the sum of unit vectors, or by a ratio of products of cosines.

        Returns
        -------
        list of (str, float)
            Words and their scores, the best first.
        """
        words, vectors = self._words(), self.embeddings_
        check_integer("n", n)
        check_option("method", method, METHODS)
        like, unlike = self._find(positive), self._find(negative)
        if like.size + unlike.size == 0:
            raise ValueError("most_similar needs at least one word.")
        (scores,) = score_words(vectors, None, like, unlike, method)
        best = best_of(scores, int(n))
        return list(zip([words[row] for row in best.tolist()], scores[best].tolist(), strict=True))

    def analogy(
        self, a: str, b: str, c: str, *, n: int = 1, method: str = "3cosadd"
    ) -> list[tuple[str, float]]:
        """List the words that are to ``c`` as ``b`` is to ``a``. See :meth:`most_similar`."""
        return self.most_similar([b, c], a, n=n, method=method)

    def score_similarities(self, path: str | PathLike[str]) -> SimilarityScore:
        """Correlate cosines with the ratings in a file such as WS-353 or SimLex-999.

        A line has two words and a rating, with tabs, commas, semicolons or spaces between. The file
        may have a title, a header that names the columns, an index column and ``#`` comments. Pairs
        with an unknown word are skipped. Case is ignored.
        """
        return score_similarities(Path(path), self._words(), self.embeddings_)

    def score_analogies(
        self,
        path: str | PathLike[str],
        *,
        max_vocabulary: int | None = 30_000,
        method: str = "3cosadd",
    ) -> AnalogyScore:
        """Answer the questions in a file such as Google's analogies.

        A line has four words, or starts a section with ``:``. Only the first ``max_vocabulary``
        words count as known, and questions with an unknown word are skipped. Case is ignored.
        """
        check_option("method", method, METHODS)
        if max_vocabulary is not None:
            check_integer("max_vocabulary", max_vocabulary)
        words, n_threads = self._words(max_vocabulary), self._count_threads()
        with single_threaded_blas():
            return score_analogies(Path(path), words, self.embeddings_, method, n_threads)

    def to_gensim(self) -> Any:
        """Return a copy of ``embeddings_`` as gensim's ``KeyedVectors``."""
        from gensim.models import KeyedVectors

        words = self._words()
        exported = KeyedVectors(self.embeddings_.shape[1])
        exported.add_vectors(list(words), self.embeddings_)
        return exported

    def save_word2vec_format(self, path: str | PathLike[str], *, binary: bool = False) -> None:
        """Write ``embeddings_`` in word2vec's text or binary format.

        White space in a word becomes ``_``, with more added at the end if that spelling is taken.
        A name that ends in ``.gz``, ``.bz2`` or ``.xz`` gives a compressed file.
        """
        check_flag("binary", binary)
        write_word2vec(Path(path), self._words(), self.embeddings_, binary)

    def _words(self, most: int | None = None) -> list[str]:
        if not hasattr(self, "_word_list"):
            check_is_fitted(self)
        return self._word_list if most is None else self._word_list[:most]

    def _find(self, words: Words) -> np.ndarray:
        if isinstance(words, Mapping):
            raise TypeError("Words cannot be weighted. Pass a list of them, not a mapping.")
        rows = []
        for word in [words] if isinstance(words, str) else words:
            if not isinstance(word, str):
                raise TypeError(f"Words must be strings, got {word!r:.80}.")
            if (row := self.vocabulary_.get(word, self.vocabulary_.get(normalize(word)))) is None:
                raise KeyError(f"{word!r} is not in the vocabulary.")
            rows.append(row)
        return np.array([rows], int)
