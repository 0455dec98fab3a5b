"""The block term estimator."""

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, field
from typing import Any

import numpy as np
from numpy import ndarray
from sklearn.utils.validation import check_is_fitted

from ...base import Attributes, with_parameters
from ...compute._memory import check_memory
from .._contracts import Model, State, SweepSolver
from .._tensor_decomposition import TensorDecomposition
from ..data._data import Data
from ..data._held_tensor import HeldTensor
from ..tucker._gaps import completing
from ..tucker._hooi import check_size
from ..tucker._model import TuckerModel
from ..tucker._start import with_spares
from ._solver import Blocks, BlockTermSolver, attainable


@with_parameters
class BlockTermDecomposition(TensorDecomposition):
    """Block term decomposition: a sum of Tucker terms.

    Mode 0 holds the samples. In a dense tensor, NaN or a mask means missing. ``transform`` gives
    coordinates along the terms' unit slices. The other parameters are those of
    :class:`TuckerDecomposition`.

    Parameters
    ----------
    n_components : int or list of tuples, default=2
        Each term's rank in every mode. A number asks for so many terms of ranks (1, 2, 2, ...). A
        rank is lowered to its mode's length, and to the product of the term's other ranks.
    max_iter : int, default=500

    Attributes
    ----------
    core_ : ndarray
        The terms' cores along a diagonal. Terms of equal ranks are in descending order of norm.
    factors_ : list of ndarray
        The terms' factors side by side. Within a term the columns are orthonormal.
    relative_error_ : float
    n_iter_ : int
    labels_, mode_names_ : tuple

    Examples
    --------
    >>> import numpy as np
    >>> X = np.random.default_rng(0).random((6, 7, 8))
    >>> model = BlockTermDecomposition([(2, 2, 1), (1, 1, 1)], random_state=0).fit(X)
    >>> [core.shape for core, factors in model.to_terms()]
    [(2, 2, 1), (1, 1, 1)]
    """

    _: KW_ONLY
    max_iter: int = 500
    sample_shape: Sequence[int] | None = None

    core_: ndarray = field(init=False)
    _term_ranks: list[tuple[int, ...]] = field(init=False)

    def to_terms(self) -> list[tuple[ndarray, list[ndarray]]]:
        """Return a copy of each term, as the ``(core, factors)`` of a Tucker model."""
        check_is_fitted(self)
        return Blocks(self._term_ranks).split(self.core_.copy(), [f.copy() for f in self.factors_])

    def _listed_ranks(self) -> list[Any]:
        terms = self.n_components
        if not np.iterable(terms):
            return [terms]
        if not (len(terms) and all(map(np.iterable, terms))):  # type: ignore[arg-type]
            raise ValueError(
                f"n_components must list each term's ranks, as in [(2, 2, 1)], got {terms!r}."
            )
        return [rank for term in terms for rank in term]

    def _ranks(self, shape: tuple[int, ...]) -> list[tuple[int, ...]]:
        terms: Any = self.n_components
        if not np.iterable(terms):
            _check_room([int(terms)] * len(shape), terms)  # Even their list may not fit.
            terms = [(1, *[2] * (len(shape) - 1))] * terms
        if any(len(term) != len(shape) for term in terms):
            raise ValueError(
                f"Each term in n_components={terms} needs one rank a mode, but X has shape {shape}."
            )
        return [attainable(tuple(map(int, term)), shape) for term in terms]

    def _check_size(self, held: HeldTensor, n_ranks: int) -> None:
        ranks = self._ranks(held.shape)
        widths = [sum(column) for column in zip(*ranks, strict=True)]
        _check_room(widths, sum(map(math.prod, ranks)))
        check_size(held.shape, with_spares(held.shape, widths), not isinstance(held.local, ndarray))

    def _given_start(self, shape: tuple[int, ...], described: Attributes) -> State | None:
        blocks = Blocks(self._ranks(shape))
        described["_term_ranks"] = blocks.ranks
        if not self._is_warm():
            return None
        first, *shapes = zip(shape, blocks.widths, strict=True)
        factors = self._warm_factors(1, shapes, described)
        if blocks.ranks != self._term_ranks:
            raise ValueError(
                f"warm_start needs the last fit's ranks {self._term_ranks}, got {blocks.ranks}. "
                "Keep them, or set warm_start=False."
            )
        entries = self.core_[blocks.entries]
        return [np.ones(first), *factors, entries / (np.abs(entries).max() or 1)]

    def _sweep_solver(self, data: Data, given: Any) -> SweepSolver:
        return completing(BlockTermSolver(data, given, Blocks(self._ranks(data.partition.shape))))

    def _as_model(self) -> Model:
        return TuckerModel(self.core_, self.factors_, frozenset(), is_oblique=True)


def _check_room(widths: list[int], n_entries: int) -> None:
    """Refuse a core, and normal equations for its entries, that the memory cannot hold."""
    n_numbers = 4 * math.prod(widths) + (3 + len(widths)) * int(n_entries) ** 2
    check_memory(8 * n_numbers, f"A core of shape {tuple(widths)}", "Lower n_components.")
