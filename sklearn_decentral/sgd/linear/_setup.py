"""From a linear estimator's parameters and rows to a solver, and from its result to attributes."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from numpy import ndarray

from ...base import Attributes, FitContext
from ...distributed import Communicator, Snapshot
from ...utils._checks import is_auto
from .._base import ROUNDS_AN_EPOCH, TrainingRows
from .._solver import Validation
from .._targets import hold_out
from ._losses import (
    EXACT,
    HINGE,
    HUBER,
    LOG,
    N_SUMS,
    SQUARED_ERROR,
    SQUARED_HINGE,
    Loss,
    differentiate,
)
from ._objective import Objective
from ._rows import (
    Scales,
    add_log_sizes,
    find_centre,
    for_kernels,
    make_scales,
    mark_features,
    measure_norms,
    sample_rows,
)
from ._solvers import HUBER_SIGMAS, LinearSolver, NewtonGossip, PlainDescent, PlainGradients
from ._stream import Past, weaken_far_rows

_WIDE = 10_000  # Features.
_ROWS_AT_FULL_STEP = 100  # After these, plain steps on a stream shrink.
_SMALLEST_BATCH, _LARGEST_BATCH, _FEWEST_STEPS = 16, 128, 16
_USUAL_STEPS = 4  # In an epoch of the default solver.


@dataclass(kw_only=True)
class LinearRows(TrainingRows):
    is_partial: bool
    classes: ndarray | None  # If they are known in advance.
    validation: Any = None  # Its rows, and their Loss.
    used: Any = field(default_factory=lambda: slice(None))  # The features that X was cut down to.
    coef: ndarray | None = None  # To go on from.
    loss: Loss = field(init=False)
    intercept: ndarray = field(init=False)  # A good first one.


def drop_unused_features(data: LinearRows, holders: Communicator) -> None:
    """Renumber a wide matrix's features if many never occur. Their coefficients would stay 0."""
    X, n_features = data.X, data.X.shape[1]
    if n_features < _WIDE:
        return
    occurs = np.zeros(n_features, bool)
    mark_features(for_kernels(X), X.shape[0], occurs)
    occurs |= data.coef is not None and data.coef.any(axis=0)
    occurs = holders.sum(occurs.astype(np.int64)) > 0
    if 0 < len(used := np.flatnonzero(occurs)) < 0.8 * n_features:
        if isinstance(X, ndarray):
            data.X, data.used = X[:, used], used
        else:
            indices = (occurs.cumsum(dtype=X.indices.dtype) - 1).clip(0)[X.indices]
            data.X, data.used = type(X)((X.data, indices, X.indptr), (X.shape[0], len(used))), used


class LinearSetup:
    def __init__(self, estimator: Any, data: LinearRows, context: FitContext) -> None:
        self._estimator, self._data, self._context = estimator, data, context
        is_later = data.is_partial and data.continues
        self._stream: dict[str, Any] = dict(estimator._stream) if is_later else {"n_rows": 0}
        self._is_newton, X = estimator.precondition, data.X
        model_bytes = (X.shape[1] + 1) * len(data.intercept) * 8
        with context.comm.together():
            self._trainer = estimator._build_trainer(
                data, context, model_bytes, self._choose_batch_size
            )
            if estimator.early_stopping and not data.validation:
                self._hold_out()
        batches = self._trainer.batches
        alpha = 0.0 if estimator.penalty is None else float(estimator.alpha)
        ratio = {"l2": 0.0, "l1": 1.0}.get(str(estimator.penalty), estimator.l1_ratio)
        penalty = alpha * ratio, alpha * (1 - ratio), estimator.fit_intercept
        self._mean_weight, loss = batches.mean_weight(data.loss.weights), data.loss
        scales = self._find_scales(penalty[1] / self._mean_weight)
        if data.is_partial and self._is_newton:
            loss = loss._replace(weights=weaken_far_rows(X, loss.weights, scales))
        n_stored = int(batches.pool(np.array([X.size]))[0])
        self._objective = Objective(
            X, loss, scales, *penalty, batches, n_stored, len(data.intercept), context.n_threads
        )

    def solver(self) -> LinearSolver:
        estimator, data = self._estimator, self._data
        theta = self._context.comm.follow_first(self._start())
        adapts, usual = self._round_corners(theta), self._usual_step()
        step_size = usual if is_auto(estimator.step_size) else float(estimator.step_size)
        n_epochs, tol = (1, 0) if data.is_partial else (estimator.max_iter, estimator.tol or 0)
        make = self._make_newton if self._is_newton else self._make_plain
        solver = make(theta, step_size, n_epochs)
        solver.watch(self._objective, tol, adapts and not data.is_partial)
        solver.converged, solver.read_released = not tol, self._read_released
        solver.describe_model = partial(self._describe, solver)
        if data.validation:
            patience = estimator.n_iter_no_change if estimator.early_stopping else None
            solver.validation = Validation(self._validation_loss, patience, tol)
        return solver

    def _make_newton(self, theta: ndarray, step_size: float, n_epochs: int) -> LinearSolver:
        estimator, trainer = self._estimator, self._trainer
        solver = NewtonGossip(trainer, theta.ravel(), step_size, n_epochs)
        solver.usual_step = self._usual_step()
        solver.n_steps = _USUAL_STEPS if is_auto(estimator.batch_size) else trainer.batches.n_steps
        if is_auto(estimator.local_steps):
            trainer.local_steps = -(-solver.n_steps // ROUNDS_AN_EPOCH)
        if self._data.is_partial:
            self._objective.past = Past.recall(
                self._stream, self._objective, theta, self._mean_weight
            )
        return solver

    def _make_plain(self, theta: ndarray, step_size: float, n_epochs: int) -> LinearSolver:
        n_rows, start = self._trainer.batches.n_rows, theta.astype(self._data.X.dtype).ravel()
        share = max(n_rows, _ROWS_AT_FULL_STEP) / (n_rows + self._stream["n_rows"])
        step_size *= min(1, share) ** 0.5
        return PlainDescent(
            self._trainer, PlainGradients(self._objective), start, step_size, n_epochs
        )

    def _choose_batch_size(self, rows_a_node: int) -> int:
        if self._is_newton:  # A batch should cost as much as the preconditioner's products.
            size = min(self._data.X.shape[1] // 2, rows_a_node // _FEWEST_STEPS, 2 * _LARGEST_BATCH)
            return min(max(size, _SMALLEST_BATCH), rows_a_node)
        return min(max(rows_a_node // _FEWEST_STEPS, _SMALLEST_BATCH), _LARGEST_BATCH, rows_a_node)

    def _hold_out(self) -> None:
        """Give a stratified share of the rows no weight, which spares a copy of the others."""
        data, n_rows, loss = self._data, self._data.X.shape[0], self._data.loss
        held = hold_out(loss.targets, self._estimator.validation_fraction, self._context.seed)
        weights = loss.weights if len(loss.weights) else np.ones(n_rows)
        data.validation = data.X[held], Loss(loss.kind, loss.targets[held], weights[held])
        data.loss = loss._replace(weights=weights * (n_rows / max(n_rows - len(held), 1)))
        data.loss.weights[held] = 0

    def _find_scales(self, ridge: float) -> Scales:
        """The largest shard gives the centre. A stream keeps its first."""
        data, batches, stream = self._data, self._trainer.batches, self._stream
        X, (n_rows, n_features), loads = for_kernels(data.X), data.X.shape, batches.rows_by_rank
        rows = sample_rows(data.loss.weights, n_rows, min(max(n_rows // 64, 256), 1024))
        if not (self._is_newton and self._estimator.fit_intercept):
            centre = np.zeros(n_features)
        elif (centre := stream.get("centre", np.empty(0))).size == 0:
            leads = not loads or np.argmax(loads) == batches.nodes.comm.rank
            centre = batches.pool(find_centre(X, rows[:256], n_features) * leads)
        logs = np.zeros((2, n_features))
        add_log_sizes(X, rows, centre, logs)
        logs[:] = batches.pool(logs) + stream.get("logs", 0)
        n_sampled = int(batches.pool(np.array([len(rows)]))[0]) + stream.get("n_sampled", 0)
        if data.is_partial:
            stream |= {"centre": centre, "logs": logs, "n_sampled": n_sampled}
        return make_scales(centre, logs, n_sampled, ridge)

    def _start(self) -> ndarray:
        data, estimator = self._data, self._estimator
        if data.coef is None:
            intercept = data.intercept * (self._is_newton and estimator.fit_intercept)
            return np.vstack([np.zeros((data.X.shape[1], len(intercept))), intercept])
        coef = data.coef[:, data.used].T.astype(float)
        shift = self._objective.scales.centre @ coef
        return np.vstack([coef, estimator.intercept_ * estimator.fit_intercept + shift]).copy("C")

    def _round_corners(self, theta: ndarray) -> bool:
        """Start with corners as wide as the residuals. Tell whether epsilon is to follow them."""
        objective, n_seen, loss = self._objective, self._stream["n_rows"], self._objective.loss
        n_rows = n_seen + objective.batches.n_rows
        if loss.kind == HINGE:
            width = min(2.0, 20 / n_rows**0.5) if self._data.is_partial else 2.0
            objective.loss = loss._replace(width=width)
        if loss.kind != HUBER:
            return False
        width = HUBER_SIGMAS * objective.measure_residuals(theta)
        width *= (self._stream.get("width", width) / width) ** (n_seen / (2 * n_rows - n_seen))
        self._stream["width"], epsilon = width, loss.epsilon or width
        cap = 10 * epsilon * width
        objective.loss = loss._replace(epsilon=epsilon, width=max(epsilon, width), cap=cap)
        return not loss.epsilon

    def _usual_step(self) -> float:
        trainer, objective = self._trainer, self._objective
        stable = trainer.stability_limit * (1 - trainer.momentum) ** 0.5
        if self._is_newton:
            return stable / 2
        rows, ones = np.arange(objective.X.shape[0]), np.ones(objective.n_features)
        norms = measure_norms(objective.rows, rows, objective.scales, ones)
        total, largest = objective.batches.pool(np.array([norms.sum(), norms.max(initial=0)]))
        steepest = total / objective.batches.n_rows + largest / objective.batches.mean_size
        bend = {LOG: 0.5, SQUARED_HINGE: 2.0}.get(objective.loss.kind, 1.0) * self._mean_weight
        return stable / (bend * steepest + objective.l2)

    def _read_released(self, state: Snapshot) -> ndarray:
        """Return the best model in a checkpoint of 0.1.0, which centred X on its means."""
        objective, nodes, models = self._objective, self._trainer.nodes, []
        sums = objective.batches.pool(np.asarray(objective.X.sum(axis=0, dtype=float)).ravel())
        means = sums / objective.batches.n_rows * (self._is_newton and objective.fit_intercept)
        for run in state["runs"]:
            last = run.get("average") or run["nodes"][0]
            saved = nodes.average(last.fetch(len(nodes.own))) if "nodes" in run else last.fetch()
            theta = saved.astype(float).reshape(-1, len(self._data.intercept))
            coef = theta[:-1] if len(theta) - 1 == len(means) else theta[:-1][self._data.used]
            models.append(np.vstack([coef, theta[-1] + (objective.scales.centre - means) @ coef]))
        return models[np.nanargmin([objective.evaluate(theta).objective for theta in models])]

    def _to_users_terms(self, parameters: ndarray) -> tuple[ndarray, ndarray]:
        data, objective = self._data, self._objective
        theta, dtype = parameters.reshape(objective.n_features + 1, -1), data.X.dtype
        coef = np.zeros((theta.shape[1], data.attributes["n_features_in_"]), dtype)
        coef[:, data.used] = rounded = theta[:-1].T.astype(dtype)
        return coef, (theta[-1] - rounded @ objective.scales.centre).astype(dtype)

    def _validation_loss(self, parameters: ndarray) -> float:
        (X, loss), (coef, intercept) = self._data.validation, self._to_users_terms(parameters)
        coef = coef if X.shape[1] == coef.shape[1] else coef[:, self._data.used]
        scores, sums = (np.ascontiguousarray(X @ coef.T + intercept, float), np.zeros(N_SUMS + 1))
        epsilon, rows = self._objective.loss.epsilon, np.arange(len(scores))
        loss = loss._replace(epsilon=epsilon, width=epsilon)
        differentiate(loss, rows, scores, np.empty((len(rows), 1)), sums)
        sums[-1] = loss.weights.sum() if len(loss.weights) else len(rows)
        sums = self._objective.batches.pool(sums)
        return float(sums[EXACT] / sums[-1])

    def _describe(self, solver: LinearSolver, parameters: ndarray) -> Attributes:
        (coef, intercept), loss = self._to_users_terms(parameters), self._objective.loss
        stream = self._stream | {"n_rows": self._stream["n_rows"] + self._objective.batches.n_rows}
        if past := self._objective.past:
            stream["quadratic"] = past.summarize(
                solver.point, solver.quadratic.curvature, self._objective
            )
        model = {"coef_": coef[0] if loss.kind >= SQUARED_ERROR else coef, "intercept_": intercept}
        of_huber = {"epsilon_": loss.epsilon} if loss.kind == HUBER else {}
        return self._data.attributes | model | of_huber | {"_stream": stream}
