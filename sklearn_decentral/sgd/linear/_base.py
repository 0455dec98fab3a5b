"""What the linear classifier and regressor share."""

from abc import ABC, abstractmethod
from dataclasses import KW_ONLY, dataclass, field
from functools import reduce
from typing import Any, ClassVar, Self

import numpy as np
from numpy import ndarray
from sklearn.utils import Tags, assert_all_finite, check_array
from sklearn.utils.validation import check_is_fitted, validate_data

from ...base import Attributes, FitContext, Solver, with_parameters
from ...compute._memory import check_memory
from ...distributed import Communicator, Shard, unwrap
from ...utils._checks import check_flag, check_option, check_real, is_auto
from .._base import BaseDPSGD, TrainingRows
from .._features import align_features
from .._solver import GossipSolver, Outcome
from .._targets import read_targets, refuse_masked
from .._trainer import Epochs, Trainer
from ._columns import Columns, for_kernels
from ._curvature import MOST_FOR_ALL_DIRECTIONS, Curvature
from ._cycles import Cycles
from ._losses import Loss
from ._newton import Newton
from ._outliers import EXTREME, FAR, farthest, measure_distances
from ._problem import LinearProblem

_FLOATS = (np.float64, np.float32)
_ROWS_AT_FULL_STEP = 100  # After these, partial_fit's step shrinks.
_WIDE = 10_000  # Features.
_BYTES_A_FEATURE = 128  # For its statistics and its preconditioner.
_SMALLEST_BATCH, _LARGEST_BATCH, _FEWEST_STEPS = 16, 128, 16


@dataclass(kw_only=True)
class LinearRows(TrainingRows):
    is_partial: bool
    classes: ndarray | None  # If they are known in advance.
    columns: Columns
    far_rows: ndarray  # See ``_measure_columns``, for the next too.
    distances: ndarray
    used: ndarray | None = None  # The features that X was cut down to.
    damping: float = 1.0  # Of the step, late in a stream.
    loss: Loss = field(init=False)
    intercept: ndarray = field(init=False)  # A good first one.


@with_parameters
class LinearDPSGD(BaseDPSGD, ABC):
    """Base of the linear models."""

    _losses: ClassVar[dict[str, int]]
    _numeric_targets: ClassVar[bool]

    loss: str = "log_loss"
    _: KW_ONLY
    penalty: str | None = "l2"
    alpha: float = 1e-4
    l1_ratio: float = 0.15
    fit_intercept: bool = True
    precondition: bool = True
    tol: float | None = 3e-3
    max_iter: int = 5000

    coef_: ndarray = field(init=False)
    intercept_: ndarray = field(init=False)
    _columns: dict[str, Any] = field(init=False)

    def fit(self, X: Any, y: Any, sample_weight: Any = None, **params: Any) -> Self:
        """Fit the model to a dense or sparse matrix, or to this rank's rows in a ``Shard``."""
        return self._fit(X, y, params, sample_weight=sample_weight)

    @abstractmethod
    def _read_loss(
        self, y: ndarray, weights: ndarray, holders: Communicator, classes: ndarray | None
    ) -> tuple[Loss, ndarray, dict[str, Any]]:
        """Return the loss, a good first intercept, and the attributes that describe the targets."""

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_option("loss", self.loss, self._losses)
        check_option("penalty", self.penalty, ("l2", "l1", "elasticnet", None))
        check_real("alpha", self.alpha)
        check_real("l1_ratio", self.l1_ratio)
        if self.l1_ratio > 1:
            raise ValueError(f"l1_ratio must be at most 1, got {self.l1_ratio}.")
        if self.tol is not None:
            check_real("tol", self.tol)
        check_flag("fit_intercept", self.fit_intercept)
        check_flag("precondition", self.precondition)

    def _read_training_data(
        self, X: Any, y: Any, context: FitContext, **arguments: Any
    ) -> LinearRows:
        is_partial, classes = "classes" in arguments, arguments.get("classes")
        continues = (is_partial or bool(self.warm_start)) and hasattr(self, "coef_")
        matrix, given = self._check_matrix(X, continues), arguments["sample_weight"]
        targets, weights = read_targets(y, given, matrix.shape[0], self._numeric_targets)
        columns, far_rows, distances = self._measure_columns(matrix, is_partial, context.n_threads)
        return LinearRows(
            contents=[matrix.shape[1], for_kernels(matrix), targets, weights],
            settings={"parameters": {"fitted": continues, "classes": classes}},
            start=continues and [self.coef_, self.intercept_],
            container=X,
            X=matrix,
            targets=targets,
            weights=weights,
            continues=continues,
            is_partial=is_partial,
            classes=classes,
            columns=columns,
            far_rows=far_rows,
            distances=distances,
        )

    def _prepare(self, data: LinearRows, context: FitContext) -> None:
        super()._prepare(data, context)
        holders = context.holders
        columns = data.columns.pool(holders) if holders.size > 1 else data.columns
        data.loss, data.intercept, about_targets = self._read_loss(
            data.targets, data.weights, holders, data.classes
        )
        with holders.together():
            for name, value in about_targets.items() if data.continues else ():
                if not np.array_equal(value, known := getattr(self, name)):
                    raise ValueError(f"warm_start needs the same {name}: {known}, got {value}.")
        seen = Columns(**self._columns) if data.is_partial and data.continues else None
        n_rows = columns.n_rows + (seen.n_rows if seen else 0)
        data.damping = min(1, max(columns.n_rows, _ROWS_AT_FULL_STEP) / n_rows) ** 0.5
        data.columns = columns = seen.merge(columns) if seen else columns
        data.attributes |= about_targets | {"_columns": vars(columns)}
        used = None if data.is_partial or data.continues else _few_in_use(columns)
        if used is not None and not holders.any(
            bool(data.distances.any())
        ):  # Columns lack outliers.
            data.X, data.columns, data.used = data.X[:, used], columns.take(used), used

    def _make_solver(self, data: LinearRows, context: FitContext) -> Solver:
        with context.comm.together():
            problem, trainer = self._build_problem(data, context)
        trainer.batches.mean_weight(data.loss.weights)
        if data.continues:
            start = problem.pack(np.atleast_2d(self.coef_), self.intercept_ * self.fit_intercept)
        else:
            zeros = np.zeros((problem.n_outputs, data.X.shape[1]))
            start = problem.pack(zeros, data.intercept * (self.precondition and self.fit_intercept))

        def describe(parameters: ndarray) -> Attributes:
            coef, intercept = problem.unpack(parameters)
            if data.used is not None:
                found, coef = (
                    coef,
                    np.zeros((len(coef), data.attributes["n_features_in_"]), coef.dtype),
                )
                coef[:, data.used] = found
            coef = coef[0] if self._numeric_targets else coef
            return data.attributes | {"coef_": coef, "intercept_": intercept}

        epochs = self._train(trainer, problem, data, context.comm.follow_first(start))
        return GossipSolver(trainer, epochs, describe, self.max_iter)

    def _train(
        self, trainer: Trainer, problem: LinearProblem, data: LinearRows, start: ndarray
    ) -> Epochs[Outcome]:
        comm, left_out = trainer.nodes.comm, np.flatnonzero(data.distances)
        distance = float(trainer.batches.pool(np.array([data.distances.max(initial=0)]))[0])
        problem.loss = data.loss.without(left_out)
        curvature = Curvature(
            problem,
            data.columns,
            trainer,
            self.precondition,
            data.is_partial,
            data.far_rows,
            left_out,
        )
        step_size = None if is_auto(self.step_size) else float(self.step_size)
        limits = 1 if data.is_partial else self.max_iter, self.tol or 0
        cycles = Cycles(trainer, problem, curvature, step_size, data.damping, *limits)
        parameters, first_step, converged = yield from cycles.minimize(start)
        if distance:
            problem.loss = data.loss
            newton = Newton(problem, data.columns, parameters, distance)
            parameters, converged = map(comm.follow_first, newton.minimize(self.max_iter))
        return Outcome(parameters, first_step, converged or data.is_partial or not self.tol)

    def _check_matrix(self, X: Any, must_match: bool) -> Any:
        refuse_masked(X=X)
        matrix = check_array(
            unwrap(X),
            accept_sparse="csr",
            dtype=_FLOATS,
            ensure_all_finite=False,
            ensure_min_samples=0 if isinstance(X, Shard) else 1,
            input_name="X",
        )
        n_features = matrix.shape[1]
        cure = "Number the features in use afresh."
        check_memory(_BYTES_A_FEATURE * n_features, f"A model of {n_features} features", cure)
        if must_match:
            validate_data(self, unwrap(X), reset=False, skip_check_array=True)
            return align_features(self, X, matrix)
        return matrix

    def _measure_columns(
        self, X: Any, partial: bool, n_threads: int
    ) -> tuple[Columns, ndarray, ndarray]:
        """Describe the features without their outliers.

        Also returns the far rows that the preconditioner treats singly, and each row's distance
        if it is left to Newton's method, or else 0.
        """
        columns, far_rows = Columns.of(X, n_threads), np.empty(0, np.intp)
        if partial or not self.precondition:
            return columns, far_rows, np.zeros(X.shape[0])
        distances = measure_distances(X, columns)
        is_extreme = distances.max(initial=0) > EXTREME and self.schedule == "linear"
        if is_extreme:
            # If most rows are far, the nodes need them to learn from.
            usual = distances <= max(FAR, float(np.median(distances)))
            return Columns.of(X[usual], n_threads), far_rows, distances * ~usual
        decorrelates = isinstance(X, ndarray) and X.shape[1] < MOST_FOR_ALL_DIRECTIONS
        if decorrelates and self.penalty in ("l2", None):
            far_rows = farthest(distances)
        if len(far_rows):
            parts = np.split(X, np.column_stack([far_rows, far_rows + 1]).ravel())[::2]
            columns = reduce(Columns.merge, (Columns.of(part, n_threads) for part in parts))
        return columns, far_rows, np.zeros(X.shape[0])

    def _build_problem(
        self, data: LinearRows, context: FitContext
    ) -> tuple[LinearProblem, Trainer]:
        X, columns, n_outputs = data.X, data.columns, len(data.intercept)

        def choose_batch_size(rows_a_node: int) -> int:
            # A step touches every coefficient, so a sparse batch should too.
            amortized = 3 * X.shape[1] * columns.n_rows // max(columns.n_stored, 1)
            usual = min(max(rows_a_node // _FEWEST_STEPS, _SMALLEST_BATCH), _LARGEST_BATCH)
            return min(rows_a_node, max(usual, amortized))

        model_bytes = (X.shape[1] + 1) * n_outputs * X.dtype.itemsize
        trainer = self._build_trainer(data, context, model_bytes, choose_batch_size)
        l1_ratio = {"l2": 0.0, "l1": 1.0}.get(str(self.penalty), self.l1_ratio)
        alpha = 0.0 if self.penalty is None else float(self.alpha)
        centre = (columns.mean * (self.precondition and self.fit_intercept)).astype(X.dtype)
        objective = (
            data.loss,
            n_outputs,
            alpha * l1_ratio,
            alpha * (1 - l1_ratio),
            self.fit_intercept,
        )
        return LinearProblem(X, *objective, centre, trainer.batches, context.n_threads), trainer

    def _scores(self, X: Any) -> ndarray:
        check_is_fitted(self)
        refuse_masked(X=X)
        matrix = validate_data(
            self,
            unwrap(X),
            accept_sparse=("csr", "csc"),
            dtype=_FLOATS,
            reset=False,
            ensure_all_finite=False,
            ensure_min_samples=0 if isinstance(X, Shard) else 1,
        )
        matrix = align_features(self, X, matrix)
        with np.errstate(invalid="ignore"):
            scores = matrix @ self.coef_.T
        scores += self.intercept_
        if not np.isfinite(scores).all():  # NaN and infinity reach them, which spares a pass.
            assert_all_finite(matrix, input_name="X")
        return scores.ravel() if len(self.intercept_) == 1 else scores


def _few_in_use(columns: Columns) -> ndarray | None:
    """Return the features that occur, if that is under half of a wide sparse matrix's.

    The others' coefficients stay 0, yet every step would go over them. Only the pooled columns
    decide, since all ranks must agree, however each stores its shard.
    """
    n_features = len(columns.mean)
    if n_features < _WIDE or columns.n_stored == columns.n_rows * n_features:
        return None
    used = np.flatnonzero((columns.reach > 0) | (columns.mean != 0))
    return used if 0 < 2 * len(used) < n_features else None
