"""Fits of many ranks to one tensor, which is read and laid out once."""

from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import clone

from ...base import Attributes, FitContext
from .._base import Decomposition, as_start

_ROUGH_SWEEPS, _ROUGH_TOL = 15, 1e-2


class RankPath:
    """All ranks of the job call each method together."""

    def __init__(self, template: Decomposition, X: Any, context: FitContext) -> None:
        self._template, self._context = template, context
        with context.comm.together():
            self._training = template._read_training_data(X, None, context)
            template._prepare(self._training, context)
        data = template._take_share(self._training, context)
        self.data = replace(data, nonnegative=self._training.nonnegative)
        self._unobserved = template._find_unobserved(self.data, self._training.attributes)
        self._memory: dict[str, Any] = {}

    def fit(self, rank: Any, seed: int, neighbour: Decomposition | None, *, is_rough: bool) -> Any:
        """Return a fitted estimator, which starts from a neighbour of any rank if it can."""
        model, comm = clone(self._template).set_params(n_components=rank), self._context.comm
        if is_rough and model.tol:
            model.tol, model.max_iter = (
                max(model.tol, _ROUGH_TOL),
                min(model.max_iter, _ROUGH_SWEEPS),
            )
        with comm.together():
            model._check_parameters()
            training, start = self._prepare(model), None
            if (
                neighbour is not None
                and (warm := copy(neighbour).set_params(warm_start=True))._is_warm()
            ):
                start = self._prepare(warm).start
                if rank != neighbour.n_components:
                    start = model._resize_start(start, neighbour, np.random.default_rng(seed))
        data = replace(self.data, rules=training.rules) if training.rules else self.data
        method = model._search_solver(data, as_start(start, comm), self._memory)
        described = partial(self._describe, training.attributes)
        solver = model._loop(method, data, seed, described, may_roam=not is_rough)
        while solver.step():
            pass
        vars(model).update(solver.finish())
        return model.set_params(tol=self._template.tol, max_iter=self._template.max_iter)

    def _prepare(self, model: Decomposition) -> Any:
        model._prepare(training := copy(self._training), self._context)
        return training

    def _describe(self, attributes: Attributes) -> Attributes:
        return attributes | {"_unobserved": self._unobserved}
