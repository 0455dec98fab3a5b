"""The WordRank estimator."""

from collections.abc import Iterator, Sequence
from dataclasses import field
from os import PathLike
from typing import Any, Self

import numpy as np
from scipy.sparse import issparse
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from ...backends import get_backend
from ...base import Attributes, FitContext, Solver, with_parameters
from ...compute._threads import single_threaded_blas
from ...distributed import Communicator, Nodes, Shard, fingerprint, keeps_shards, unwrap
from ...utils._checks import is_auto
from ..text._corpus import Corpus
from ..text._counting import count_pairs
from ..text._documents import read_tokens
from ..text._pairs import check_matrix, context_masses, split_matrix, weigh
from ..vectors._mixin import WordVectorsMixin
from ..vectors._reading import read_vectors
from ..vectors._whitening import find_whitening, whiten
from ._data import TrainingText, check_room, read_matrix
from ._learned import Learned, match_words
from ._objective import exact_ranks
from ._parameters import WordRankParameters
from ._plan import MANY_WORDS, choose_plan, recall_plan
from ._solver import Problem, StratifiedSolver
from ._start import Vectors, spectral_vectors, start_vectors


@keeps_shards
@with_parameters
class WordRankEmbedding(
    WordVectorsMixin, ClassNamePrefixFeaturesOutMixin, TransformerMixin, WordRankParameters
):
    """Word vectors that rank each word's contexts above all others (Ji et al., EMNLP 2016).

    A word w scores a context c by u_w·v_c + b_c. The rank of c is bounded by R, the sum over all
    other contexts of the loss of the difference in score. Training minimizes the sum over
    co-occurring pairs of r·rho((R + beta) / alpha), where r = min(1, count / 100) ** 0.75,
    adjusted by ``weighting``.

    Parameters
    ----------
    n_components : int, default=100
    window : int, default=15
        Words this far apart in a document co-occur, with a count of 1 / distance.
    min_count : int, default=5
        Rarer words are dropped before distances are measured.
    max_vocabulary : int, default=None
        Keep only this many words, the most frequent. In a warm start, the last fit's come first.
    tokenizer : callable, default=None
        Turns a string into a list of strings. By default, tokens are lower-cased runs of letters,
        marks and digits. Documents that are lists already are used as they are.
    subwords : bool, default=False
        Also fit vectors to runs of 3 to 6 characters. They give unseen and misspelt words a
        vector, and draw known words toward others that are spelled like them.
    weighting : {"auto", "balanced", "count"}, default="auto"
        "count" is the paper's r. "balanced" lowers it for pairs that chance explains, and for the
        most frequent words. "auto" is "balanced" from 2,000 words on.
    whitening : float or "auto", default="auto"
        From 0, for plain u + v, to 1, where all directions of ``embeddings_`` vary equally over
        the text. More favours similarity over analogies. "auto" is 0.25, or 0 below 2,000 words.
    loss : {"hinge", "logistic"}, default="hinge"
        max(0, 1 - x) or log2(1 + 2 ** -x).
    rank_transform : {"log", "identity", "log_dcg", "log_t"}, default="log"
        rho: log2(1 + x), x, 1 - 1 / log2(2 + x) or 2 - 2 / sqrt(x).
    rank_scale : float, default=100
        alpha.
    rank_offset : float or "auto", default="auto"
        beta. "auto" is the paper's 99, or 1.2% of the vocabulary's size if that is more.
    xi : {"sampled", "exact"}, default="sampled"
        Estimate the ranks that weigh the pairs from each step's sample, or compute them before
        each epoch, in a time that grows with the square of the vocabulary.
    step_size : float or "auto", default="auto"
        AdaGrad's first step size, which falls linearly to 0. "auto" is 0.45, and under 0.3 below
        2,000 words, where the same rivals come back in every step.
    max_iter : int, default=22
        The number of epochs.
    n_nodes : int or "auto", default="auto"
        The number of workers. With ``random_state`` it fixes the result. "auto" is the number of
        threads in all processes. A small vocabulary gets fewer.
    warm_start : bool, default=False
        Go on from the last fit, and keep all its words. Those that the new data lacks, or has
        fewer than ``min_count`` times, keep their vectors and follow the others in ``vocabulary_``.
        A word that it has less often than an earlier fit moves that much less.
    checkpoint : str or path, default=None
        A directory in which to save progress. The same fit, run again, resumes from there.
    random_state : int or RandomState, default=None
    n_threads : int, default=None
        By default, the cores that this process may use.
    backend : {"serial", "horovod", "ring", "mpi"} or Backend, default="serial"
    verbose : int, default=0

    Attributes
    ----------
    vocabulary_ : dict of str to int
        Each word's row, the most frequent first; for a matrix, in its order.
    embeddings_ : ndarray of shape (n_words, n_components)
        u + v in float32, after ``whitening`` and ``subwords``.
    word_vectors_, context_vectors_ : ndarray of shape (n_words, n_components)
        u and v.
    context_bias_ : ndarray of shape (n_words,)
        b.
    n_nodes_, n_iter_, rank_offset_, step_size_
        The values used.

    Examples
    --------
    >>> texts = ["The cat drinks milk", "The kitten drinks milk", "A bus needs fuel"] * 20
    >>> model = WordRankEmbedding(8, random_state=0).fit(texts)
    >>> model.transform(["cat and bus", "unknown"]).shape
    (2, 8)
    """

    word_vectors_: np.ndarray = field(init=False)
    context_vectors_: np.ndarray = field(init=False)
    context_bias_: np.ndarray = field(init=False)
    _energies: np.ndarray = field(init=False)  # See Learned, also for the counts.
    _counts: np.ndarray | None = field(init=False, default=None)  # Release 0.1.0 kept none.
    _whitening: np.ndarray | None = field(init=False, default=None)
    _n_carried: int = field(init=False)  # Words that a warm start has only carried over.

    def fit(
        self, X: Any, y: Any = None, *, words: Sequence[str] | None = None, **params: Any
    ) -> Self:
        """Learn the vocabulary and its vectors.

        Parameters
        ----------
        X : iterable, pathlib.Path, sparse array or Shard
            Documents as strings or lists of tokens; a UTF-8 file with one document a line, which
            may be compressed; or a square matrix of counts, with words in rows and contexts in
            columns, to which ``window`` and ``min_count`` do not apply.
        y : ignored
        words : list of str, default=None
            The words of a matrix's rows. By default "0", "1" and so on.
        """
        with Corpus() as corpus:
            return self._fit(X, y, params, corpus=corpus, words=words)

    @classmethod
    def load_word2vec_format(
        cls,
        path: str | PathLike[str],
        *,
        binary: bool | None = None,
        vocabulary: str | PathLike[str] | None = None,
        limit: int | None = None,
        errors: str = "strict",
        **parameters: Any,
    ) -> Self:
        """Return a model with the vectors of a word2vec or GloVe file. Its ``fit`` trains them on.

        Parameters
        ----------
        path : str or path
            Text, with or without a header, or binary. It may be compressed.
        binary : bool, default=None
            By default the contents decide.
        vocabulary : str or path, default=None
            For GloVe's binary file, which has no words: its ``vocab.txt``.
        limit : int, default=None
            Read only this many words.
        errors : str, default="strict"
            What to do with words that are not UTF-8, as in ``bytes.decode``.
        **parameters
            The model's. ``n_components`` is the file's, ``warm_start`` is on, and
            ``whitening="auto"`` leaves the vectors as they are.
        """
        parameters.setdefault("warm_start", True)
        model = cls(**parameters)
        model._check_parameters()
        words, vectors = read_vectors(path, vocabulary, binary, limit, errors)
        if parameters.get("n_components", d := vectors.shape[1]) != d:
            raise ValueError(f"{path} has vectors of {d} numbers. Leave out n_components.")
        model.n_components = d
        learned, whitening = Learned.from_file(vectors)
        if model.whitening and not is_auto(model.whitening):
            sums = learned.u + learned.v
            whitening = find_whitening(sums, learned.counts, float(model.whitening))
            vectors = whiten(sums, whitening)
        model.__dict__.update(model._attributes(words, vectors, learned, whitening, 0), n_iter_=0)
        return model

    def fit_transform(self, X: Any, y: Any = None, **fit_params: Any) -> Any:
        """Fit, and return one vector a document. A generator is gone through only once."""
        is_remote = get_backend(self.backend).starts_ranks
        X = list(X) if is_remote and isinstance(X, Iterator) else X
        # set_output needs a Series' index.
        if is_remote or issparse(unwrap(X)) or hasattr(unwrap(X), "iloc"):
            return self.fit(X, y, **fit_params).transform(X)
        with Corpus() as corpus:
            self._fit(X, y, fit_params, corpus=corpus, words=fit_params.pop("words", None))
            return self.transform(Shard(corpus) if isinstance(X, Shard) else corpus)

    def transform(self, X: Any) -> np.ndarray:
        """Return for each document the mean of its known words' ``embeddings_``, or zeros.

        With ``subwords``, unseen words count too. For a matrix of counts, each row is a document
        in which the words occur that often.
        """
        check_is_fitted(self)
        X = unwrap(X)
        if issparse(X):
            counts = check_matrix(X, X.shape[0], n_words := self._width_of(X))
            vectors = self.embeddings_[:n_words]
            totals = counts.sum(axis=1)[:, None]
            return (counts @ vectors / np.where(totals > 0, totals, 1)).astype(np.float32)
        if isinstance(X, Corpus):
            return self._average([X.read_back()], self.tokenizer is None)
        stretches = read_tokens(X, self.tokenizer, self._count_threads())
        return self._average(((words, [ids]) for words, ids in stretches), self.tokenizer is None)

    def _arguments_to_send(self, arguments: dict[str, Any]) -> dict[str, Any]:
        return {"words": arguments["words"]}

    def objective(self, X: Any) -> float:
        """Return the exact objective on the pairs of known words in X, divided by their sum of r.

        X is as in :meth:`fit`. The time grows with the square of the vocabulary.
        """
        check_is_fitted(self)
        X, nodes, n_words = unwrap(X), Nodes(Communicator(), [1]), len(self.vocabulary_)
        if issparse(X):
            matrix = check_matrix(X, self._width_of(X), self._width_of(X))
            matrix.resize(n_words, n_words)
            counts = split_matrix(matrix, nodes, sharded=False)
        else:
            with Corpus() as corpus:
                corpus.extend(read_tokens(X, self.tokenizer, self._count_threads()))
                blocks = corpus.replay(self.vocabulary_)
                counts = count_pairs(blocks, n_words, self.window, nodes, Communicator(), 1)
        (pairs,) = weigh(counts, self._balances(n_words - self._n_carried), nodes, 1)
        if not pairs.values.any():
            raise ValueError("X has no pair of known words, so it has no objective.")
        u = np.column_stack([self.word_vectors_, np.ones_like(self.context_bias_)])
        v = np.column_stack([self.context_vectors_, self.context_bias_])
        objective = self._objective(n_words)
        with single_threaded_blas():
            ranks = exact_ranks(objective, u, v, pairs.bounds, pairs.contexts)
        return float(np.average(objective.rho(ranks), weights=pairs.values))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array, tags.input_tags.string = False, True
        tags.transformer_tags.preserves_dtype = []
        return tags

    @property
    def _n_features_out(self) -> int:
        return self.embeddings_.shape[1]

    def _width_of(self, counts: Any) -> int:
        """Let a matrix leave out the words that a warm start only carried over, as fit's did."""
        n_words = len(self.vocabulary_)
        n_trained = n_words - self._n_carried
        return n_trained if counts.shape[-1] == n_trained else n_words

    def _check_parameters(self) -> None:
        super()._check_parameters()
        if self._known_words() and self._n_features_out != self.n_components:
            raise ValueError(
                f"warm_start needs n_components={self._n_features_out}, as in the last fit, got "
                f"{self.n_components}. Keep it, or set warm_start=False."
            )
        check_room(self, len(self._known_words()), "The last fit", "set warm_start=False")

    def _known_words(self) -> dict[str, int]:
        """Return the vocabulary that a warm start goes on from."""
        return getattr(self, "vocabulary_", {}) if self.warm_start is True else {}

    def _read_training_data(
        self, X: Any, y: Any, context: FitContext, **arguments: Any
    ) -> TrainingText:
        X, words, corpus = unwrap(X), arguments["words"], arguments["corpus"]
        if issparse(X):
            data = read_matrix(self, X, words, self._known_words())
        elif words is not None:
            raise ValueError("words names the rows of a sparse matrix, but X is text.")
        else:
            corpus.extend(read_tokens(X, self.tokenizer, context.n_threads))
            data = TrainingText(contents=corpus.contents(), source=corpus)
        data.start = fingerprint(self.embeddings_) if self._known_words() else None
        storage = {"storage": "a matrix" if issparse(X) else "text"}
        data.settings = {
            "parameters": {"previous_fit": data.start},
            "data": storage,
        } | data.settings
        return data

    def _prepare(self, data: TrainingText, context: FitContext) -> None:
        if not issparse(data.source):
            data.choose_words(self, self._known_words(), context.holders)

    def _make_solver(self, data: TrainingText, context: FitContext) -> Solver:
        vocabulary, n_threads = data.vocabulary, context.n_threads
        nodes = self._place_nodes(context, n_words := len(vocabulary))
        counts = data.count(self.window, nodes, context)
        pairs = weigh(counts, self._balances(n_words), nodes, n_threads)
        masses = context_masses(pairs, n_words, context.comm, n_threads)
        shape = n_words, not issparse(data.source)
        plan = recall_plan(context.saved, *shape) if context.saved else choose_plan(*shape)
        step_size = plan.step_size if is_auto(self.step_size) else float(self.step_size)
        by_node = dict(zip(nodes.own, pairs, strict=True))
        method = self.n_components, self.xi == "exact", nodes, step_size, self.max_iter, plan
        problem = Problem(by_node, masses, self._objective(n_words), *method)
        sums = counts.sums  # Without the pairs, which are freed before the end.

        def describe(vectors: Vectors) -> Attributes:
            learned = Learned.from_solver(vectors, sums()[0], self.n_components)
            return self._describe(vocabulary, learned)

        return StratifiedSolver(
            problem, self._start(vocabulary, problem, context), context, describe
        )

    def _start(self, vocabulary: dict[str, int], problem: Problem, context: FitContext) -> Vectors:
        d, n_words = self.n_components, len(vocabulary)
        start = start_vectors(problem.masses, d, problem.objective, context.seed)
        if known := self._known_words():
            self._last_fit().copy_into(start, *match_words(vocabulary, known))
        elif n_words >= MANY_WORDS and not context.saved:
            pairs, shape = list(problem.pairs.values()), (n_words, d)
            found = spectral_vectors(pairs, problem.nodes, shape, context.seed, context.n_threads)
            for rows in start:
                rows[:, :d] += found
        return start

    def _last_fit(self) -> Learned:
        counts = np.zeros(len(self.vocabulary_)) if self._counts is None else self._counts
        vectors = self.word_vectors_, self.context_vectors_, self.context_bias_
        return Learned(*vectors, self._energies.T, counts)

    def _describe(self, vocabulary: dict[str, int], learned: Learned) -> Attributes:
        """Return the trained words, followed by those of a warm start that took no part."""
        known, is_held = self._known_words(), False
        carried = {word: row for word, row in known.items() if word not in vocabulary}
        if known:
            last, matches = self._last_fit(), match_words(vocabulary, known)
            is_held = last.hold_back(learned, *matches)
            learned = last.after(learned, *matches, list(carried.values()))
        sums, whitening = learned.u + learned.v, None
        if carried or is_held:
            whitening = self._whitening  # Another would move the words that keep their vectors.
        elif strength := self._whitening_strength(len(vocabulary)):
            whitening = find_whitening(sums, learned.counts, strength)
        words = [*vocabulary, *carried]
        return self._attributes(words, whiten(sums, whitening), learned, whitening, len(carried))

    def _attributes(
        self,
        words: list[str],
        vectors: np.ndarray,
        learned: Learned,
        whitening: np.ndarray | None,
        n_carried: int,
    ) -> Attributes:
        return self._describe_words(words, vectors, self.subwords) | {
            "word_vectors_": learned.u,
            "context_vectors_": learned.v,
            "context_bias_": learned.bias,
            "_energies": learned.energies.T,
            "_counts": learned.counts,
            "_whitening": whitening,
            "_n_carried": n_carried,
        }
