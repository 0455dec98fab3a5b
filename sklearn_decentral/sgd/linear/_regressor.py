"""The linear regressor."""

from dataclasses import KW_ONLY
from typing import Any, ClassVar, Self

import numpy as np
from numpy import ndarray
from sklearn.base import RegressorMixin

from ...base import with_parameters
from ...distributed import Communicator
from ...utils._checks import check_real
from .._base import UnmaskedScore
from ._base import LinearDPSGD
from ._losses import REGRESSION, Loss


@with_parameters
class DPSGDRegressor(UnmaskedScore, RegressorMixin, LinearDPSGD):
    """Linear regressor trained by decentralized parallel SGD, with ``SGDRegressor``'s objective.

    The attributes and all further parameters are those of :class:`DPSGDClassifier`, without the
    classes; ``coef_`` has shape (n_features,).

    Parameters
    ----------
    loss : {"squared_error", "huber"}, default="squared_error"
    epsilon : float, default=0.1
        The residual beyond which the Huber loss is linear.

    Examples
    --------
    >>> model = DPSGDRegressor(random_state=0).fit([[1000], [2000], [4000]], [3, 5, 9])
    >>> model.predict([[3000]]).round(2)
    array([7.])
    """

    loss: str = "squared_error"
    _: KW_ONLY
    epsilon: float = 0.1

    _losses: ClassVar = REGRESSION
    _numeric_targets = True

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None, **params: Any) -> Self:
        """Run one epoch on more rows."""
        return self._fit(X, y, params, "partial_fit", sample_weight=sample_weight, classes=None)

    def predict(self, X: Any) -> ndarray:
        """Return the predicted values."""
        return self._scores(X)

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_real("epsilon", self.epsilon, positive=True)

    def _read_loss(
        self, y: ndarray, weights: ndarray, holders: Communicator, classes: ndarray | None
    ) -> tuple[Loss, ndarray, dict[str, Any]]:
        sums = np.array([y.sum(), len(y)])
        total, count = holders.sum(sums)
        loss = Loss(self._losses[self.loss], float(self.epsilon), y.copy(), weights)
        return loss, np.array([total / count]), {}
