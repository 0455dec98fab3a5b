"""Higher-order orthogonal iteration for the Tucker model (De Lathauwer et al., 2000).

With the other factors fixed, the best factor of a mode holds the leading left singular vectors of
the tensor projected on those factors. A mode that is left whole has the factor None. Where
that projection would be huge, a power step toward those vectors needs only the core.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy import ndarray
from scipy.linalg import eigh

from ...compute._memory import check_memory
from ...compute.products._factor import gram, multiply
from ...tensor.blocks._dense import multiply_mode
from ...tensor.blocks._sparse import SparseBlock
from .._contracts import Iterate
from ..data._cells import tucker_entries
from ..data._data import Data

Factors = list[Any]  # Arrays, and None for a whole mode.
Ranks = Sequence[int | None]

_WELL_CONDITIONED = 1e-4  # A ratio of squared singular values.
_WORKING_COPIES = 3
_LARGE = 1 << 24  # Numbers.


class OrthogonalIteration:
    """The state of a sweep is all factors. Its first step replaces the first of them."""

    def __init__(self, data: Data) -> None:
        self.data = data

    def sweep(self, state: Factors) -> Iterate:
        """Solve for each factor in turn."""
        data, factors = self.data, list(state)
        modes = [mode for mode, factor in enumerate(factors) if factor is not None]
        for mode in modes:
            rank = factors[mode].shape[1]
            if self._is_implicit(state):
                factors[mode] = self._leading_vectors(self.pull(factors, mode), mode, rank)
                continue
            projected = self.project(
                [None if m == mode else f for m, f in enumerate(factors)], mode
            )
            factors[mode] = self._leading_vectors(unfold(projected, mode), mode, rank)
        if modes and not self._is_implicit(state):
            core = multiply_mode(projected, factors[mode], mode, data.n_threads)
            core = data.partition.sum_over_rows(mode, np.ascontiguousarray(core))
        else:
            core = self.project(factors)
        error = data.relative_error(data.sum_of_squares - sum_of_squares(core))
        return Iterate(factors, core, error)

    def project(self, factors: Factors, rows_held_of: int | None = None) -> ndarray:
        """Project the whole tensor. In the mode ``rows_held_of``, return only the rows held."""
        partition, cut = self.data.partition, self.data.partition.mode
        projected = self.data.block.project(factors)
        if partition.comm.size == 1 or cut == rows_held_of:
            return projected
        if factors[cut] is not None:
            return partition.comm.sum(projected)
        return np.moveaxis(partition.comm.concatenate(np.moveaxis(projected, cut, 0)), 0, cut)

    def pull(self, factors: Factors, mode: int, core: ndarray | None = None) -> ndarray:
        """Multiply the tensor, projected on the other factors, by the core: a power step."""
        data, block, partition = self.data, self.data.block, self.data.partition
        assert isinstance(block, SparseBlock)
        if core is None:
            if not data.gram(factors[mode], mode).any():  # A given start lacks mode 0.
                drawn = np.random.default_rng(0).normal(
                    size=(partition.shape[mode], factors[mode].shape[1])
                )
                factors = [drawn[partition.rows(mode)].astype(data.dtype), *factors[1:]]
            core = self.project(factors)
        if factors[partition.mode] is None:
            core = core[(slice(None),) * partition.mode + (partition.own,)]
        indices, out = block.indices(), np.empty(factors[mode].shape, data.dtype)
        for r in range(out.shape[1]):
            others, where = ([*a[:mode], *a[mode + 1 :]] for a in (factors, indices))
            terms = tucker_entries(core.take(r, mode), others, np.array(where)) * block.values
            out[:, r] = np.bincount(indices[mode], terms, len(out))
        return partition.sum_over_entries(mode, out)

    def _is_implicit(self, factors: Factors) -> bool:
        ranks = [f if f is None else f.shape[1] for f in factors]
        return is_implicit(
            self.data.partition.shape, ranks, isinstance(self.data.block, SparseBlock)
        )

    def _leading_vectors(self, matrix: ndarray, mode: int, rank: int) -> ndarray:
        data, partition = self.data, self.data.partition
        matrix = matrix.astype(np.float64, copy=False)
        if rank <= matrix.shape[1] < partition.shape[mode]:
            values, vectors = _top_eigenpairs(data.gram(matrix, mode), rank)
            if partition.comm.follow_first(values[-1] > _WELL_CONDITIONED * values[0]):
                factor = multiply(matrix, vectors / np.sqrt(values), data.n_threads)
                return factor.astype(data.dtype, copy=False)
            matrix = multiply(matrix, vectors, data.n_threads)
        if mode == partition.mode:
            matrix = partition.comm.concatenate(matrix)
        return leading_vectors(matrix, rank)[partition.rows(mode)].astype(data.dtype)


def leading_vectors(matrix: ndarray, rank: int) -> ndarray:
    """Return ``rank`` orthonormal columns, even if the matrix has fewer directions."""
    if len(matrix) <= matrix.shape[1]:
        values, vectors = _top_eigenpairs(gram(matrix.T, 1), rank)
        if values[-1] > 1e-10 * values[0]:  # Below that, squaring has lost the direction.
            return vectors
        matrix = np.transpose(np.linalg.qr(matrix.T, mode="r"))
    padded = np.pad(matrix, [(0, 0), (0, max(rank - matrix.shape[1], 0))])
    return np.linalg.svd(padded, full_matrices=False)[0][:, :rank]


def _top_eigenpairs(matrix: ndarray, count: int) -> tuple[ndarray, ndarray]:
    wanted = len(matrix) - count, len(matrix) - 1
    values, vectors = eigh(matrix, subset_by_index=wanted, check_finite=False)
    if len(values) < count:  # LAPACK's search for a subset can fail on repeated eigenvalues.
        values, vectors = np.linalg.eigh(matrix)
    return values[: -count - 1 : -1], np.ascontiguousarray(vectors[:, : -count - 1 : -1])


def unfold(tensor: ndarray, mode: int) -> ndarray:
    """Return the matrix with one row for each index of a mode."""
    others = math.prod(tensor.shape[:mode] + tensor.shape[mode + 1 :])
    return np.moveaxis(tensor, mode, 0).reshape(tensor.shape[mode], others)


def sum_of_squares(tensor: ndarray) -> float:
    flat = tensor.astype(np.float64, copy=False).ravel("K")
    return float(flat @ flat)


def truncate(core: ndarray, factors: Factors, ranks: Ranks) -> tuple[ndarray, Factors]:
    """Turn a small core by its sequentially truncated HOSVD, and the factors with it."""
    turned = list(factors)
    for mode, rank in enumerate(ranks):
        if rank is not None:
            vectors = leading_vectors(unfold(core, mode).astype(np.float64), rank).astype(
                core.dtype
            )
            core, turned[mode] = multiply_mode(core, vectors, mode), factors[mode] @ vectors
    return core, turned


def is_implicit(shape: Sequence[int], ranks: Ranks, sparse: bool) -> bool:
    """Beside a whole mode, a sparse tensor's projections can be far larger than its core."""
    return sparse and None in ranks and _largest_projection(shape, ranks) > _LARGE


def _largest_projection(shape: Sequence[int], ranks: Ranks) -> int:
    """That is a mode's length times the product of the other ranks."""
    widths = [int(rank or length) for rank, length in zip(ranks, shape, strict=True)]
    triples = zip(shape, widths, ranks, strict=True)
    return max(n * max(math.prod(widths) // w, w if r else 1) for n, w, r in triples)


def check_size(shape: Sequence[int], ranks: Ranks, sparse: bool) -> None:
    widths = [int(rank or length) for rank, length in zip(ranks, shape, strict=True)]
    largest = _largest_projection(shape, ranks)
    if is_implicit(shape, ranks, sparse):
        largest = math.prod(widths) + sum(n * r for n, r in zip(shape, ranks, strict=True) if r)
    check_memory(
        8 * largest * (_WORKING_COPIES if sparse else 1),
        f"A Tucker model of shape {tuple(shape)} with a core of shape {tuple(widths)}",
        "Lower n_components, or raise max_error.",
    )
