"""One vector a document: the mean of its known words' vectors."""

from collections.abc import Iterable

import numpy as np
from numpy import ndarray

from ...compute._memory import check_memory
from ...compute._simd import kernel, read_only
from ..text._tokenize import END


def average_vectors(blocks: Iterable[tuple[ndarray, ndarray]], vectors: ndarray) -> ndarray:
    """Return a row for each document, zeros if it has no known word.

    Each block of tokens comes with the vectors of its unseen words, which follow the others.
    """
    means = [np.empty((0, vectors.shape[1]), np.float32)]
    total, n_known = np.zeros(vectors.shape[1]), 0  # Of the document that is still open.
    n_documents = 0
    for rows, unseen in blocks:
        n_documents += (n_ended := int(np.count_nonzero(rows == END)))
        needed = 2 * n_documents * vectors[0].nbytes  # Joining the parts copies them.
        check_memory(needed, f"Vectors for {n_documents:,} documents", "Transform fewer at once.")
        means.append(np.empty((n_ended, vectors.shape[1]), np.float32))
        n_known = _average(rows, read_only(vectors), read_only(unseen), total, n_known, means[-1])
    return np.concatenate(means)


@kernel
def _average(
    rows: ndarray, vectors: ndarray, unseen: ndarray, total: ndarray, n_known: int, means: ndarray
) -> int:
    document = 0
    for row in rows:
        if row == END:
            for j in range(len(total)):
                means[document, j], total[j] = total[j] / max(n_known, 1), 0
            document, n_known = document + 1, 0
        elif row < len(vectors):
            for j in range(len(total)):
                total[j] += vectors[row, j]
            n_known += 1
        else:
            for j in range(len(total)):
                total[j] += unseen[row - len(vectors), j]
            n_known += 1
    return n_known
