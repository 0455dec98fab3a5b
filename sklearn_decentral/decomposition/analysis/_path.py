"""Fits of many ranks to one tensor, which is read and laid out once."""

from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ...base import Attributes, FitContext
from .._base import Decomposition, as_start
from .._contracts import Model
from .._imputation import Imputation

_ROUGH_TOL = 1e-2


class RankPath:
    """All ranks of the job call each method together."""

    _training: Any

    def __init__(self, template: Decomposition, X: Any, context: FitContext) -> None:
        self._template, self._context = template, context
        with context.comm.together():
            self._training = template._read_training_data(X, None, context)
            template._prepare(self._training, context)
        data = template._take_share(self._training, context)
        self.data = replace(data, nonnegative=self._training.nonnegative)
        self._unobserved = template._find_unobserved(self.data, self._training.attributes)
        self._memory: dict[str, Any] = {}

    def fit(
        self, rank: Any, seed: int, neighbour: Decomposition | None, n_sweeps: int | None = None
    ) -> Any:
        """Return a fitted estimator, which starts from a neighbour of any rank if it can.

        With ``n_sweeps`` the fit is rough: it takes at most so many, and no leap.
        """
        # Unlike clone and set_params, copies cost nothing beside a few sweeps.
        template, comm = self._template, self._context.comm
        (model := _copy(template)).n_components = rank
        if n_sweeps and model.tol:
            model.tol, model.max_iter = max(model.tol, _ROUGH_TOL), min(model.max_iter, n_sweeps)
        with comm.together():
            model._check_parameters()
            training = self._prepare(model)
            start = neighbour and self._start_from(neighbour, model, seed)
        data = replace(self.data, rules=training.rules) if training.rules else self.data
        method = model._search_solver(data, as_start(start, comm), self._memory)
        if start and isinstance(method, Imputation):
            assert neighbour is not None
            method.first_values = self._in_gaps(neighbour._as_model())
        described = partial(self._describe, training.attributes)
        solver = model._loop(method, data, seed, described, may_roam=not n_sweeps)
        while solver.step():
            pass
        model.__dict__.update(solver.finish())
        model.tol, model.max_iter = template.tol, template.max_iter
        return model

    def _start_from(self, neighbour: Decomposition, model: Decomposition, seed: int) -> Any:
        (warm := _copy(neighbour)).warm_start = True
        if (start := self._prepare(warm).start) and model.n_components != neighbour.n_components:
            return model._resize_start(start, neighbour, np.random.default_rng(seed))
        return start

    def _in_gaps(self, model: Model) -> np.ndarray:
        """Return its values at this rank's missing cells. Means would drown weak components."""
        data, cells = self.data, model.cells(slice(0, model.shape()[0]))
        if data.bounds is not None:  # The slices are stacked.
            cells = cells[
                np.arange(cells.shape[1]) < self._training.attributes["_heights"][:, None]
            ]
        values = cells[data.partition.own].take(data.missing)
        return np.ldexp(values, -data.exponent).astype(data.dtype)

    def _prepare(self, model: Decomposition) -> Any:
        model._prepare(training := copy(self._training), self._context)
        return training

    def _describe(self, attributes: Attributes) -> Attributes:
        return attributes | {"_unobserved": self._unobserved}


def _copy(model: Decomposition) -> Decomposition:
    (twin := object.__new__(type(model))).__dict__.update(vars(model))
    return twin
