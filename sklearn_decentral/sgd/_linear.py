"""What the linear classifier and regressor share."""

from abc import ABC, abstractmethod
from functools import reduce
from typing import Any, ClassVar, Self

import numpy as np
from numpy import ndarray
from sklearn.utils import Tags, assert_all_finite, check_array
from sklearn.utils.validation import check_is_fitted, validate_data

from .._checks import check_flag, check_memory, check_option, check_real, is_auto
from .._estimator import Job
from ..distributed import Shard, Team, agree_on_data, unwrap
from ._base import BaseDPSGD
from ._columns import Columns, for_kernels
from ._curvature import MOST_FOR_ALL_DIRECTIONS, Curvature
from ._cycles import Solution, minimize
from ._features import agree_on_features, align_features
from ._linear_problem import LinearProblem
from ._losses import Loss
from ._newton import Newton
from ._outliers import EXTREME, FAR, farthest, measure_distances
from ._targets import read_targets, refuse_masked

_FLOATS = (np.float64, np.float32)
_ROWS_AT_FULL_STEP = 100  # After these, partial_fit's step shrinks.
_WIDE = 10_000  # Features.
_BYTES_A_FEATURE = 128  # For its statistics and its preconditioner.
_SMALLEST_BATCH, _LARGEST_BATCH, _FEWEST_STEPS = 16, 128, 16


class LinearDPSGD(BaseDPSGD, ABC):
    """Base of the linear models."""

    _losses: ClassVar[dict[str, int]]
    _numeric_targets: ClassVar[bool]

    alpha: float
    fit_intercept: bool
    l1_ratio: float
    loss: str
    penalty: str | None
    precondition: bool
    tol: float | None

    coef_: ndarray
    intercept_: ndarray
    n_features_in_: int
    _columns: Columns

    @abstractmethod
    def _read_loss(
        self, y: ndarray, weights: ndarray, team: Team, sharded: bool, classes: ndarray | None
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

    def _fit(
        self, X: Any, y: Any, sample_weight: Any, partial: bool = False, classes: Any = None
    ) -> Self:
        continues = (partial or bool(self.warm_start)) and hasattr(self, "coef_")
        sharded = isinstance(X, Shard)
        with self._job(X, fitted=continues, classes=classes) as job, np.errstate(all="ignore"):
            team = job.team
            with team.together():
                matrix = self._check_matrix(X, continues)
                targets, weights = read_targets(
                    y, sample_weight, matrix.shape[0], self._numeric_targets
                )
                columns, far_rows, distances = self._measure_columns(matrix, partial, job.n_threads)
            contents = [matrix.shape[1], for_kernels(matrix), targets, weights]
            agree_on_data(team, contents, sharded)
            if not partial:
                self._open_checkpoint(job, X, contents, continues and [self.coef_, self.intercept_])
            matrix, described = agree_on_features(X, matrix, team, self if continues else None)
            columns = columns.pool(team) if sharded else columns
            loss, intercept, about_targets = self._read_loss(
                targets, weights, team, sharded, classes
            )
            n_seen = self._columns.n_rows if partial and continues else 0
            damping = (
                min(1, max(columns.n_rows, _ROWS_AT_FULL_STEP) / (columns.n_rows + n_seen)) ** 0.5
            )
            columns = self._columns.merge(columns) if n_seen else columns
            described |= about_targets | {"_columns": columns}
            used = None if partial or continues else _few_in_use(columns)
            if used is not None and team.any(bool(distances.any())):
                used = None  # The columns lack the outliers.
            if used is not None:
                matrix, columns = matrix[:, used], columns.take(used)

            problem, trainer = self._build_problem(
                job, matrix, sharded, loss, len(intercept), columns
            )
            trainer.batches.mean_weight(loss.weights)
            coefficients = np.zeros((len(intercept), matrix.shape[1]))
            start = problem.pack(
                coefficients, intercept * (self.precondition and self.fit_intercept)
            )
            if continues:
                with team.together():
                    start = self._resume(problem, about_targets)
                start = team.backend.broadcast(start)

            def describe(parameters: ndarray) -> dict[str, Any]:
                coef, intercept = problem.unpack(parameters)
                if used is not None:
                    coef, found = (
                        np.zeros((len(coef), described["n_features_in_"]), coef.dtype),
                        coef,
                    )
                    coef[:, used] = found
                coef = coef[0] if self._numeric_targets else coef
                return described | {"coef_": coef, "intercept_": intercept}

            progress = self._watch(trainer, X, y, describe)
            left_out = np.flatnonzero(distances)
            distance = float(trainer.batches.pool(np.array([distances.max(initial=0)]))[0])
            problem.loss = loss.without(left_out)
            curvature = Curvature(
                problem, columns, trainer, self.precondition, partial, far_rows, left_out
            )
            solution = minimize(
                trainer, problem, curvature, start,
                step_size=None if is_auto(self.step_size) else float(self.step_size),
                damping=damping, max_iter=1 if partial else self.max_iter, tol=self.tol or 0,
            )  # fmt: skip
            if distance:
                problem.loss = loss
                newton = Newton(problem, columns, solution.parameters, distance)
                parameters, converged = newton.minimize(self.max_iter)
                parameters = team.backend.broadcast(parameters)  # CPU types may round differently.
                solution = Solution(parameters, solution.first_step, not team.any(not converged))
            model = describe(solution.parameters) | {"step_size_": solution.first_step}
            self._finish(trainer, progress, model)
        if self.tol and not (partial or solution.converged or trainer.interrupted):
            self._warn_unconverged(self.tol)
        return self

    def _check_matrix(self, X: Any, must_match: bool) -> Any:
        refuse_masked(X=X)
        matrix = check_array(
            unwrap(X), accept_sparse="csr", dtype=_FLOATS, ensure_all_finite=False,
            ensure_min_samples=0 if isinstance(X, Shard) else 1, input_name="X",
        )  # fmt: skip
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
        self, job: Job, X: Any, sharded: bool, loss: Loss, n_outputs: int, columns: Columns
    ) -> tuple[LinearProblem, Any]:
        def choose_batch_size(rows_a_node: int) -> int:
            # A step touches every coefficient, so a sparse batch should too.
            amortized = 3 * X.shape[1] * columns.n_rows // max(columns.n_stored, 1)
            return min(
                rows_a_node,
                max(
                    min(max(rows_a_node // _FEWEST_STEPS, _SMALLEST_BATCH), _LARGEST_BATCH),
                    amortized,
                ),
            )

        model_bytes = (X.shape[1] + 1) * n_outputs * X.dtype.itemsize
        trainer = self._build_trainer(job, X.shape[0], sharded, model_bytes, choose_batch_size)
        l1_ratio = {"l2": 0.0, "l1": 1.0}.get(str(self.penalty), self.l1_ratio)
        alpha = 0.0 if self.penalty is None else float(self.alpha)
        centre = (columns.mean * (self.precondition and self.fit_intercept)).astype(X.dtype)
        penalties = alpha * l1_ratio, alpha * (1 - l1_ratio)
        return LinearProblem(
            X,
            loss,
            n_outputs,
            *penalties,
            self.fit_intercept,
            centre,
            trainer.batches,
            job.n_threads,
        ), trainer

    def _resume(self, problem: LinearProblem, about_targets: dict[str, Any]) -> ndarray:
        for name, value in about_targets.items():
            if not np.array_equal(value, getattr(self, name)):
                raise ValueError(
                    f"warm_start needs the same {name}: {getattr(self, name)}, got {value}."
                )
        return problem.pack(np.atleast_2d(self.coef_), self.intercept_ * self.fit_intercept)

    def _scores(self, X: Any) -> ndarray:
        check_is_fitted(self)
        refuse_masked(X=X)
        matrix = validate_data(
            self, unwrap(X), accept_sparse=("csr", "csc"), dtype=_FLOATS, reset=False,
            ensure_all_finite=False, ensure_min_samples=0 if isinstance(X, Shard) else 1,
        )  # fmt: skip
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
