"""The pairs (w, c) of a node's words. Node q of p owns the words q, q + p, q + 2p and so on."""

from collections.abc import Callable, KeysView, Mapping, Sequence, Set
from functools import cache
from itertools import count
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from ...compute._simd import kernel
from ...compute._threads import run_all
from ...distributed import Communicator, Nodes

SATURATION = 100  # A count beyond this adds no weight.
# Of SATURATION. Larger counts are not kept, so they cannot be told from chance.
_MOST_CHANCE = 0.97
_DISCOUNT = 0.3  # Of the count by chance. More helps grammar, and harms facts.
_FREQUENT = 14  # Times the average word's count.


class Pairs(NamedTuple):
    """Compressed rows, one for each of a node's words, with contexts in ascending order."""

    bounds: np.ndarray
    contexts: np.ndarray
    values: np.ndarray


class Counts(NamedTuple):
    """The counts X of a rank's nodes, of which ``unit`` make one; and the whole matrix's sums.

    The sums, of rows and of columns, are of the counts before they are cut off at SATURATION. They
    cost an exchange, so all ranks ask for them together, and only when they need them.
    """

    pairs: list[Pairs]
    unit: float
    n_words: int
    sums: Callable[[], tuple[np.ndarray, np.ndarray]]


def weigh(counts: Counts, balanced: bool, nodes: Nodes, n_threads: int) -> list[Pairs]:
    """Turn counts into r = min(1, X / 100) ** 0.75, in place.

    ``balanced`` weights spend less on what says little: they lose a share for the count that two
    words would have by chance, and shrink for the most frequent words.
    """
    row_sums, column_sums = counts.sums() if balanced else np.zeros((2, counts.n_words))
    shares = (column_sums / (column_sums.sum() or 1)).astype(np.float32)
    by_chance = _DISCOUNT / SATURATION * row_sums
    factors, frequent = np.ones_like(by_chance), _FREQUENT * row_sums.mean()
    if frequent:
        factors = np.sqrt(frequent / np.maximum(row_sums, frequent))

    def weigh_node(node: int) -> Pairs:
        own, rows = counts.pairs[node - nodes.own.start], np.arange(node, len(shares), nodes.count)
        weights, scale = own.values.view(np.float32), 1 / (counts.unit * SATURATION)
        _weigh(own, scale, by_chance[rows], factors[rows], shares, weights)
        return own._replace(values=weights)

    return run_all(weigh_node, nodes.own, n_threads)


@kernel
def _weigh(
    counts: Pairs,
    scale: float,
    by_chance: np.ndarray,
    factors: np.ndarray,
    shares: np.ndarray,
    weights: np.ndarray,
) -> None:
    for word in range(len(by_chance)):
        factor = np.float32(factors[word])
        for i in range(np.uint64(counts.bounds[word]), np.uint64(counts.bounds[word + 1])):
            count = np.float32(min(counts.values[i] * scale, 1.0))
            chance = np.float32(min(by_chance[word] * shares[counts.contexts[i]], _MOST_CHANCE))
            excess = max(count - chance, np.float32(0))
            weights[i] = factor * excess / np.sqrt(np.sqrt(max(count, np.float32(1e-37))))


def join_rows(parts: Sequence[np.ndarray], nodes: Nodes, like: np.ndarray) -> np.ndarray:
    """Return the rows of every node's words, in the order of the vocabulary."""
    rows = np.empty_like(like)
    order = np.argsort(np.arange(len(rows)) % nodes.count, kind="stable")
    rows[order] = nodes.comm.concatenate(np.concatenate([rows[:0], *parts]))
    return rows


def name_rows(words: Sequence[str] | None, n_rows: int) -> dict[str, int]:
    """Return the vocabulary of a matrix."""
    names = list(map(str, range(n_rows) if words is None else _in_order(words)))
    vocabulary = dict(zip(names, count()))
    if not len(names) == len(vocabulary) == n_rows:
        raise ValueError(
            f"words must name each of the {n_rows} rows once, got {len(names)} words, of which "
            f"{len(vocabulary)} are distinct."
        )
    return vocabulary


def _in_order(words: Any) -> list[Any]:
    is_series = hasattr(words, "iloc") and words.ndim == 1
    if is_series and words.dtype.kind in "iu" and words.index.inferred_type == "string":
        words = words.to_dict()
    if isinstance(words, Mapping):  # Such as a vectorizer's vocabulary_.
        if set(words.values()) != set(range(len(words))):
            raise ValueError(f"words must map each word to its own row, 0 to {len(words) - 1}.")
        words = sorted(words, key=words.__getitem__)
    # A dict's keys are a Set too, but have an order.
    is_unordered = isinstance(words, Set) and not isinstance(words, KeysView)
    if is_unordered or isinstance(words, str | bytes) or getattr(words, "ndim", 1) != 1:
        raise TypeError(f"words must be a list in the rows' order, got a {type(words).__name__}.")
    for word in (words := list(words)):
        if not isinstance(word, str | Integral):
            raise TypeError(f"words must be strings, got {word!r}. Decode bytes, and fill gaps.")
    return words


def check_matrix(X: Any, n_rows: int, n_words: int) -> scipy.sparse.csr_array:
    """Return counts as compressed rows."""
    if X.shape != (n_rows, n_words) or n_words == 0:
        raise ValueError(
            f"A sparse X must hold counts with a column for each word, in shape "
            f"{(n_rows, n_words)}, got {X.shape}. To fit, pass a square matrix of co-occurrences, "
            "or the documents themselves."
        )
    if X.dtype.kind not in "biuf":
        raise ValueError(f"Co-occurrence counts must be real numbers, got {X.dtype}.")
    matrix = scipy.sparse.csr_array(X.astype(np.float64))
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    if not np.isfinite(matrix.data).all() or (matrix.data < 0).any():
        raise ValueError("Co-occurrence counts must be finite and not negative. Fix or drop them.")
    return matrix


def split_matrix(matrix: scipy.sparse.csr_array, nodes: Nodes, sharded: bool) -> Counts:
    """Return the counts of this rank's nodes. Shards of counts add up."""
    if sharded and nodes.comm.size > 1:
        entries = matrix.tocoo()
        owners = nodes.ranks[entries.row % nodes.count]
        row, col, data = (
            np.concatenate(
                nodes.comm.backend.alltoall([array[owners == r] for r in range(nodes.comm.size)])
            )
            for array in (*np.array(entries.coords, np.int64), entries.data)
        )
        matrix = scipy.sparse.csr_array((data, (row, col)), matrix.shape)
    n_words, pairs, sums = matrix.shape[0], [], []
    for node in nodes.own:
        own = matrix[node :: nodes.count]
        counts = np.minimum(own.data, SATURATION).astype(np.float32)
        pairs.append(Pairs(own.indptr.astype(np.int64), own.indices.astype("u4"), counts))
        sums.append([own.sum(axis=1), own.sum(axis=0)])

    @cache
    def pool() -> tuple[np.ndarray, np.ndarray]:
        by_node = nodes.comm.concatenate(np.reshape([own for _, own in sums], (-1, n_words)))
        return join_rows([own for own, _ in sums], nodes, np.empty(n_words)), by_node.sum(axis=0)

    return Counts(pairs, 1, n_words, pool)


def context_masses(
    pairs: Sequence[Pairs], n_words: int, comm: Communicator, n_threads: int
) -> np.ndarray:
    """Return the sum of r for each context. It is taken in integers, which any order keeps."""
    unit = 2.0**62 / n_words

    def add(own: Pairs) -> np.ndarray:
        return _add_columns(own.contexts, own.values, unit, np.zeros(n_words, np.int64))

    return comm.sum(sum(run_all(add, pairs, n_threads), np.zeros(n_words, np.int64))) / unit


@kernel
def _add_columns(
    contexts: np.ndarray, weights: np.ndarray, unit: float, totals: np.ndarray
) -> np.ndarray:
    for i in range(len(contexts)):
        totals[contexts[i]] += np.int64(weights[i] * unit)
    return totals
