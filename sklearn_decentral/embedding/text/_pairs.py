"""The pairs (w, c) of a node's words. Node q of p owns the words q, q + p, q + 2p and so on."""

from collections.abc import KeysView, Mapping, Sequence, Set
from itertools import count
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from ...compute._simd import kernel
from ...compute._threads import run_all
from ...distributed import Communicator, Nodes

SATURATION = 100  # A count beyond this adds no weight.


class Pairs(NamedTuple):
    """Compressed rows, one for each of a node's words, with contexts in ascending order."""

    bounds: np.ndarray
    contexts: np.ndarray
    values: np.ndarray


def weigh(counts: Pairs, unit: float) -> Pairs:
    """Replace the counts X, of which ``unit`` make one, by r = min(1, X / 100) ** 0.75."""
    weights = counts.values.view(np.float32)
    _weigh(counts.values, unit * SATURATION, weights)
    return counts._replace(values=weights)


@kernel
def _weigh(counts: np.ndarray, saturated: float, weights: np.ndarray) -> None:
    for i in range(len(counts)):
        root = np.sqrt(np.float32(min(counts[i] / saturated, 1.0)))
        weights[i] = root * np.sqrt(root)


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


def split_matrix(matrix: scipy.sparse.csr_array, nodes: Nodes, sharded: bool) -> list[Pairs]:
    """Return the weighted pairs of this rank's nodes. Shards of counts add up."""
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
    pairs = []
    for node in nodes.own:
        own = matrix[node :: nodes.count]
        counts = np.minimum(own.data, SATURATION).astype(np.float32)
        pairs.append(weigh(Pairs(own.indptr.astype(np.int64), own.indices.astype("u4"), counts), 1))
    return pairs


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
