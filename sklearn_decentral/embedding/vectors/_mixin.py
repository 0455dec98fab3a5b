"""What one can do with word vectors, however they were trained."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import compress, count
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from ...compute._threads import single_threaded_blas
from ...utils._checks import check_flag, check_integer, check_option
from ..text._corpus import translator
from ..text._tokenize import normalize
from ._averaging import average_vectors
from ._evaluation import AnalogyScore, SimilarityScore, score_analogies, score_similarities
from ._search import METHODS, best_of, score_words
from ._subwords import Ngrams, compose, count_known_ngrams, fit_subwords, to_fasttext
from ._typos import find_meant, index_spellings
from ._word2vec import write_word2vec

Words = str | Iterable[str]


class WordVectorsMixin:
    """Queries, scores and exports for an estimator with ``vocabulary_`` and ``embeddings_``."""

    vocabulary_: dict[str, int]
    embeddings_: np.ndarray
    _word_list: list[str]  # The vocabulary, by row.
    # The n-grams, their weights and the index of spellings, as plain arrays for pickles' sake.
    _subwords: tuple[Any, np.ndarray, Any] | None = None
    _count_threads: Callable[..., int]

    def most_similar(
        self, positive: Words, negative: Words = (), *, n: int = 10, method: str = "3cosadd"
    ) -> list[tuple[str, float]]:
        """List the words that are most like some words and least like others.

        Parameters
        ----------
        positive, negative : str or list of str
            They are left out of the result. An unknown word raises ``KeyError``, unless
            ``subwords`` give it a vector.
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
        if not (asked := like + unlike):
            raise ValueError("most_similar needs at least one word.")
        (scores,) = score_words(vectors, None, np.array([[v for _, v in asked]]), len(like), method)
        for row, _ in asked:
            if row is not None:
                scores[row] = -np.inf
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
        """Return a copy of ``embeddings_`` as gensim's ``KeyedVectors``.

        With ``subwords`` they are ``FastTextKeyedVectors``, which give an unseen word the
        direction of its n-grams, but do not look for a word that it is a slip of.
        """
        from gensim.models import KeyedVectors

        words = self._words()
        if self._subwords:
            ngrams, weights, _ = self._subwords
            return to_fasttext(list(words), self.embeddings_, Ngrams(*ngrams), weights)
        exported = KeyedVectors(self.embeddings_.shape[1])
        exported.add_vectors(list(words), self.embeddings_)
        return exported

    def save_word2vec_format(
        self, path: str | PathLike[str], *, binary: bool = False, words: Words | None = None
    ) -> None:
        """Write ``embeddings_`` in word2vec's text or binary format.

        White space in a word becomes ``_``, with more added at the end if that spelling is taken.
        A name that ends in ``.gz``, ``.bz2`` or ``.xz`` gives a compressed file. To write just
        some words, or unseen ones by their ``subwords``, list them in ``words``.
        """
        check_flag("binary", binary)
        chosen, vectors = self._words(), self.embeddings_
        if words is not None:
            chosen = list(dict.fromkeys(_as_list(words)))
            vectors = np.reshape([v for _, v in self._find(chosen)], (-1, vectors.shape[1]))
        write_word2vec(Path(path), chosen, vectors, binary)

    def _words(self, most: int | None = None) -> list[str]:
        if not hasattr(self, "_word_list"):
            check_is_fitted(self)
        return self._word_list if most is None else self._word_list[:most]

    def _describe_words(
        self, words: list[str], vectors: np.ndarray, subwords: bool
    ) -> dict[str, Any]:
        """Return the attributes that this class reads."""
        found = None
        if subwords:
            ngrams, weights, vectors = fit_subwords(words, vectors, self._count_threads())
            found = tuple(ngrams), weights, index_spellings(words)
        vocabulary = dict(zip(words, count()))
        return {
            "vocabulary_": vocabulary,
            "embeddings_": vectors,
            "_word_list": words,
            "_subwords": found,
        }

    def _average(
        self, stretches: Iterable[tuple[list[str], Iterable[np.ndarray]]], splits_phrases: bool
    ) -> np.ndarray:
        """Return documents' mean vectors. A stretch has words, and blocks of places among them."""

        def blocks() -> Iterator[tuple[np.ndarray, np.ndarray]]:
            for words, places in stretches:
                unseen, vectors = self._compose(words)
                rows = dict(zip(unseen, count(len(self.embeddings_))))
                translate = translator(words, self.vocabulary_, splits_phrases, rows)
                yield from ((translate(block), vectors) for block in places)

        return average_vectors(blocks(), self.embeddings_)

    def _compose(self, words: list[str]) -> tuple[list[str], np.ndarray]:
        """Return the words outside the vocabulary that subwords give a vector, and the vectors."""
        if not self._subwords:
            return [], self.embeddings_[:0]
        unseen = [word for word in words if word not in self.vocabulary_]
        ngrams, weights, spellings = self._subwords
        vectors = compose(unseen, Ngrams(*ngrams), weights)
        are_slips = (meant := find_meant(unseen, *spellings)) >= 0
        vectors[are_slips] = (vectors[are_slips] + self.embeddings_[meant[are_slips]]) / 2
        found = vectors.any(axis=1)
        return list(compress(unseen, found)), vectors[found]

    def _respell(self, word: str) -> str:
        """Lower-case an unseen word, unless the vocabulary knows more of it as it was typed."""
        if not self._subwords:
            return word
        spellings = [normalize(word), word]
        return spellings[count_known_ngrams(spellings, Ngrams(*self._subwords[0])).argmax()]

    def _find(self, words: Words) -> list[tuple[int | None, np.ndarray]]:
        """Return each word's row, if it has one, and its vector."""
        found: list[tuple[int | None, np.ndarray]] = []
        for word in _as_list(words):
            if (
                row := self.vocabulary_.get(word, self.vocabulary_.get(normalize(word)))
            ) is not None:
                found.append((row, self.embeddings_[row]))
            elif len(vectors := self._compose([self._respell(word)])[1]):
                found.append((None, vectors[0]))
            else:
                spelling = ", and no word there is spelled like it" if self._subwords else ""
                raise KeyError(f"{word!r} is not in the vocabulary{spelling}.")
        return found


def _as_list(words: Words) -> list[str]:
    if isinstance(words, str):
        return [words]
    if isinstance(words, Mapping):
        raise TypeError("Words cannot be weighted. Pass a list of them, not a mapping.")
    for word in (listed := list(words)):
        if not isinstance(word, str):
            raise TypeError(f"Words must be strings, got {word!r:.80}.")
    return listed
