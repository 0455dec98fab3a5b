"""A Tucker fit: the choice of method, its start, and the model that it returns."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse
from numpy import ndarray

from ...base import Attributes
from .._contracts import Iterate, SweepSolver
from ..data._data import Data
from ._error import rebuild, true_error
from ._form import canonical_form
from ._hooi import Factors, OrthogonalIteration, Ranks
from ._nonnegative import NonnegativeTucker
from ._start import given_start, hosvd_start, random_start, start_for_error

_STARTS = {"hosvd": hosvd_start, "random": random_start}


@dataclass
class TuckerSolver(SweepSolver):
    data: Data  # Any gaps are filled in anew for each sweep.
    ranks: Ranks
    max_error: float | None
    init: str | Factors

    def __post_init__(self) -> None:
        self._with_gaps, partition = self.data, self.data.partition
        self.split = {partition.mode: partition.n_own}
        # Orthonormal factors may turn freely between sweeps, so their steps mean nothing.
        self.n_fixed = 0 if self.data.nonnegative else len(self.ranks)

    def free_ranks(self) -> Ranks:
        return self.ranks

    def start(self, number: int, generator: np.random.Generator) -> Factors:
        plain = OrthogonalIteration(self.data)
        if self.max_error is not None:
            return start_for_error(
                plain, [r is None for r in self.ranks], self.max_error, generator
            )
        if isinstance(self.init, str):  # The HOSVD is much the same every time.
            start = _STARTS["random" if number else self.init](plain, self.ranks, generator)
        else:
            start = given_start(plain, self.init)
            if self.data.nonnegative and start[0] is not None:  # A given start lacks mode 0.
                start[0] = plain.sweep(start).state[0]
        method = self._method()
        return method.complete(start) if isinstance(method, NonnegativeTucker) else start

    def sweep(self, state: Factors) -> Iterate:
        return self._method().sweep(state)

    def rebuild(self, iterate: Iterate) -> ndarray:
        return rebuild(self.data, iterate.derived, iterate.state[: len(self.ranks)])

    def describe(self, iterate: Iterate) -> Attributes:
        data, partition = self.data, self.data.partition
        factors = [
            partition.comm.concatenate(f) if m == partition.mode and f is not None else f
            for m, f in enumerate(iterate.state[: len(partition.shape)])
        ]
        core, factors = canonical_form(iterate.derived, factors, data.nonnegative)
        core = core.astype(data.dtype, copy=False)
        held = [f if f is None else f[partition.rows(mode)] for mode, f in enumerate(factors)]
        if self._with_gaps.observed is None:
            error = true_error(self._method(), core, held, iterate.error)
        else:
            error = self._with_gaps.observed_error(rebuild(data, core.astype(np.float64), held))
        factors = [
            scipy.sparse.eye_array(n, dtype=data.dtype, format="csr") if f is None else f
            for f, n in zip(factors, partition.shape, strict=True)
        ]
        core = np.ascontiguousarray(data.unscale(core))
        return {"core_": core, "factors_": factors, "relative_error_": error}

    def _method(self) -> OrthogonalIteration:
        data = self.data
        return (
            NonnegativeTucker(data, data.nonnegative)
            if data.nonnegative
            else OrthogonalIteration(data)
        )
