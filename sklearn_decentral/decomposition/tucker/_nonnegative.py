"""The Tucker model with nonnegative factors, by block coordinate descent."""

import math
from collections.abc import Collection

import numpy as np
from numpy import ndarray

from ...compute._linalg import invert_gram, nonnegative_basis
from ...tensor.blocks._dense import multiply_mode
from .._contracts import Iterate
from .._least_squares import improve_rows
from ..data._data import Data
from ._error import expand
from ._hooi import Factors, OrthogonalIteration, unfold

_CORE_STEPS = 20


class NonnegativeTucker(OrthogonalIteration):
    """The state of a sweep is the factors and then the core, which is nonnegative if all are."""

    def __init__(self, data: Data, nonnegative: Collection[int]) -> None:
        super().__init__(data)
        self.nonnegative = nonnegative

    def complete(self, factors: Factors) -> Factors:
        """Make a state of nonnegative factors, or of orthonormal ones, which it turns into such."""
        data, partition, factors = self.data, self.data.partition, list(factors)
        for mode in self.nonnegative:
            if (factor := factors[mode]) is not None:
                whole = partition.comm.concatenate(factor) if mode == partition.mode else factor
                if whole.min() < 0:
                    factors[mode] = nonnegative_basis(whole)[partition.rows(mode)].astype(
                        data.dtype
                    )
        core = self._solve_core(self.project(factors), self._grams(factors))
        return [*factors, np.maximum(core, 0) if self._constrains_core(factors) else core]

    def sweep(self, state: Factors) -> Iterate:
        data, (*factors, core) = self.data, state
        for mode in self.nonnegative:
            factors[mode] = None if factors[mode] is None else np.maximum(factors[mode], 0)
        grams = self._grams(factors)
        if self._constrains_core(factors):
            core = np.maximum(core, 0)
        projected = None
        for mode in [mode for mode, factor in enumerate(factors) if factor is not None]:
            factor, grams[mode], slices = factors[mode], None, unfold(core, mode)
            if self._is_implicit(factors):
                product = self.pull(factors, mode, core)
            else:
                projected = self.project([*factors[:mode], None, *factors[mode + 1 :]], mode)
                product = unfold(projected, mode) @ slices.T.astype(data.dtype)
            gram = unfold(expand(core, grams), mode) @ slices.T
            factor = improve_rows(factor, product, gram, mode in self.nonnegative, data.n_threads)
            # Unit columns keep the core's problem well scaled.
            lengths = np.sqrt(data.gram(factor, mode).diagonal())
            lengths = np.where(lengths > 0, lengths, 1)
            factors[mode] = factor / lengths.astype(data.dtype)
            core, grams[mode] = (
                multiply_mode(core, np.diag(lengths), mode),
                data.gram(factors[mode], mode),
            )
        if projected is None:
            projected = self.project(factors)
        else:
            projected = multiply_mode(projected, factors[mode], mode, data.n_threads)
            projected = data.partition.sum_over_rows(mode, np.ascontiguousarray(projected))
        if self._constrains_core(factors):
            core = _improve_core(core, projected.astype(np.float64), grams)
        else:
            core = self._solve_core(projected, grams)
        squared_error = data.sum_of_squares + np.vdot(core, expand(core, grams) - 2 * projected)
        error = data.relative_error(squared_error)
        return Iterate([*factors, core], core, error)

    def _constrains_core(self, factors: Factors) -> bool:
        return all(f is None or mode in self.nonnegative for mode, f in enumerate(factors))

    def _grams(self, factors: Factors) -> Factors:
        return [f if f is None else self.data.gram(f, mode) for mode, f in enumerate(factors)]

    def _solve_core(self, projected: ndarray, grams: Factors) -> ndarray:
        inverses = [g if g is None else invert_gram(g, self.data.dtype) for g in grams]
        return expand(projected.astype(np.float64), inverses)


def _improve_core(core: ndarray, projected: ndarray, grams: Factors) -> ndarray:
    """Take accelerated projected gradient steps; they cannot end above where they start."""
    curvature = math.prod(np.linalg.eigvalsh(gram)[-1] for gram in grams if gram is not None) or 1
    ahead = core
    for step in range(_CORE_STEPS):
        new = np.maximum(ahead + (projected - expand(ahead, grams)) / curvature, 0)
        core, ahead = new, new + step / (step + 3) * (new - core)
    return core
