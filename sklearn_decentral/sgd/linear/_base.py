"""What the linear classifier and regressor share."""

from abc import ABC, abstractmethod
from dataclasses import KW_ONLY, field
from types import SimpleNamespace
from typing import Any, ClassVar, Self

import numpy as np
from numpy import ndarray
from sklearn.utils import Tags, assert_all_finite, check_array
from sklearn.utils.validation import check_is_fitted, validate_data

from ...base import FitContext, Solver, with_parameters
from ...compute._memory import check_memory
from ...distributed import Communicator, Shard, unwrap
from ...utils._checks import check_flag, check_option, check_real
from .._base import BaseDPSGD, check_early_stopping
from .._features import align_features
from .._targets import read_targets, refuse_masked
from ._losses import Loss
from ._rows import for_kernels, is_valid
from ._setup import LinearRows, LinearSetup, drop_unused_features

_FLOATS = (np.float64, np.float32)
_BYTES_A_FEATURE = 128  # For its scale and its preconditioner.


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
    early_stopping: bool = False
    validation_fraction: float = 0.1
    n_iter_no_change: int = 5

    coef_: ndarray = field(init=False)
    intercept_: ndarray = field(init=False)
    _stream: dict[str, Any] = field(init=False)  # What partial_fit knows of earlier rows.

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
        **params: Any,
    ) -> Self:
        """Fit the model to a dense or sparse matrix, or to this rank's rows in a ``Shard``.

        The loss on ``X_val`` goes into ``history_``, and ``early_stopping`` uses it in place of a
        share of X.
        """
        validation = {"X_val": X_val, "y_val": y_val, "sample_weight_val": sample_weight_val}
        return self._fit(X, y, params, sample_weight=sample_weight, **validation)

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
        check_early_stopping(self)

    def _read_training_data(
        self, X: Any, y: Any, context: FitContext, **arguments: Any
    ) -> LinearRows:
        is_partial, classes = "classes" in arguments, arguments.get("classes")
        if is_partial and self.early_stopping:
            raise ValueError("partial_fit has no epochs to stop. Set early_stopping=False.")
        continues = (is_partial or bool(self.warm_start)) and hasattr(self, "coef_")
        matrix, given = self._check_matrix(X, continues), arguments["sample_weight"]
        targets, weights = read_targets(y, given, matrix.shape[0], self._numeric_targets)
        data = LinearRows(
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
        )
        X_val, y_val = arguments.get("X_val"), arguments.get("y_val")
        if (X_val is None) != (y_val is None):
            raise ValueError("X_val and y_val go together. Pass both.")
        data.settings["parameters"]["X_val is None"] = X_val is None
        if X_val is not None:
            rows, given = self._check_matrix(X_val, False), arguments["sample_weight_val"]
            data.validation = (
                X_val,
                rows,
                *read_targets(y_val, given, rows.shape[0], self._numeric_targets),
            )
            data.contents.append([for_kernels(rows), *data.validation[2:]])
        return data

    def _prepare(self, data: LinearRows, context: FitContext) -> None:
        super()._prepare(data, context)
        holders = context.holders
        data.loss, data.intercept, about_targets = self._read_loss(
            data.targets, data.weights, holders, data.classes
        )
        data.attributes |= about_targets
        with holders.together():
            for name, value in about_targets.items() if data.continues else ():
                if not np.array_equal(value, known := getattr(self, name)):
                    raise ValueError(f"warm_start needs the same {name}: {known}, got {value}.")
            if data.validation:
                data.validation = self._align_validation(data, *data.validation)
        data.coef = np.atleast_2d(self.coef_) if data.continues else None
        if not data.is_partial:
            drop_unused_features(data, holders)

    def _align_validation(
        self, data: LinearRows, X_val: Any, rows: Any, y: ndarray, weights: ndarray
    ) -> Any:
        if rows.shape[1] != data.X.shape[1]:
            raise ValueError(f"X_val has {rows.shape[1]} features, but X has {data.X.shape[1]}.")
        assert_all_finite(rows, input_name="X_val")
        rows = align_features(SimpleNamespace(**data.attributes), X_val, rows)
        return rows, self._read_loss(y, weights, Communicator(), data.attributes.get("classes_"))[0]

    def _make_solver(self, data: LinearRows, context: FitContext) -> Solver:
        return LinearSetup(self, data, context).solver()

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
        if not isinstance(matrix, ndarray) and not is_valid(for_kernels(matrix), n_features):
            raise ValueError("X is not a valid CSR matrix: an index is out of range.")
        if must_match:
            validate_data(self, unwrap(X), reset=False, skip_check_array=True)
            return align_features(self, X, matrix)
        return matrix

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
