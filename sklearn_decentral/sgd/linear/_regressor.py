"""The linear regressor."""

from dataclasses import KW_ONLY
from typing import Any, ClassVar, Self

import numpy as np
from numpy import ndarray
from sklearn.base import RegressorMixin

from ...base import with_parameters
from ...distributed import Communicator, lazy_on_collections
from ...utils._checks import check_real, is_auto
from .._base import PooledScore
from ._base import LinearDPSGD
from ._losses import REGRESSION, Loss
from ._rows import sample_rows


@with_parameters
class DPSGDRegressor(PooledScore, RegressorMixin, LinearDPSGD):
    """Linear regressor trained by decentralized parallel SGD, with ``SGDRegressor``'s objective.

    The attributes and all further parameters are those of :class:`DPSGDClassifier`, without the
    classes; ``coef_`` has shape (n_features,).

    Parameters
    ----------
    loss : {"squared_error", "huber"}, default="squared_error"
    epsilon : float or "auto", default="auto"
        The residual beyond which the Huber loss is linear. "auto" is 1.345 robust standard
        deviations of the residuals; ``epsilon_`` holds the value used.

    Examples
    --------
    >>> model = DPSGDRegressor(random_state=0).fit([[1000], [2000], [4000]], [3, 5, 9])
    >>> model.predict([[3000]]).round(2)
    array([7.])
    """

    loss: str = "squared_error"
    _: KW_ONLY
    epsilon: float | str = "auto"

    _losses: ClassVar = REGRESSION
    _numeric_targets = True

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None, **params: Any) -> Self:
        """Run one epoch on more rows."""
        return self._fit(X, y, params, "partial_fit", sample_weight=sample_weight, classes=None)

    @lazy_on_collections
    def predict(self, X: Any) -> ndarray:
        """Return the predicted values."""
        return self._scores(X)

    def _check_parameters(self) -> None:
        super()._check_parameters()
        if not is_auto(self.epsilon):
            check_real("epsilon, unless 'auto',", self.epsilon, positive=True)

    def _read_loss(
        self, y: ndarray, weights: ndarray, holders: Communicator, classes: ndarray | None
    ) -> tuple[Loss, ndarray, dict[str, Any]]:
        sample = y[sample_rows(weights, len(y))]
        total, count = holders.sum(np.array([np.median(sample), 1]) if len(sample) else np.zeros(2))
        epsilon = 0.0 if is_auto(self.epsilon) else float(self.epsilon)
        return (
            Loss(self._losses[self.loss], y.copy(), weights, epsilon),
            np.array([total / max(count, 1)]),
            {},
        )
