"""The linear regressor."""

from os import PathLike
from typing import Any, ClassVar, Self

import numpy as np
from numpy import ndarray
from sklearn.base import RegressorMixin
from sklearn.callback import with_callbacks

from .._checks import check_real
from ..backends import Backend
from ..distributed import Team
from ._base import UnmaskedScore
from ._linear import LinearDPSGD
from ._losses import REGRESSION, Loss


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

    _losses: ClassVar = REGRESSION
    _numeric_targets = True

    def __init__(
        self,
        loss: str = "squared_error",
        *,
        epsilon: float = 0.1,
        penalty: str | None = "l2",
        alpha: float = 1e-4,
        l1_ratio: float = 0.15,
        fit_intercept: bool = True,
        step_size: float | str = "auto",
        schedule: str = "linear",
        momentum: float = 0.8,
        batch_size: int | str = "auto",
        local_steps: int | str = "auto",
        precondition: bool = True,
        tol: float | None = 3e-3,
        max_iter: int = 5000,
        n_nodes: int | str = "auto",
        topology: Any = "ring",
        algorithm: str = "dpsgd",
        compression: str | float | None = None,
        shuffle: bool = True,
        warm_start: bool = False,
        checkpoint: str | PathLike[str] | None = None,
        backend: str | Backend = "serial",
        n_threads: int | None = None,
        random_state: int | np.random.RandomState | None = None,
        verbose: int = 0,
    ) -> None:
        self.loss = loss
        self.epsilon = epsilon
        self.penalty = penalty
        self.alpha = alpha
        self.l1_ratio = l1_ratio
        self.fit_intercept = fit_intercept
        self.step_size = step_size
        self.schedule = schedule
        self.momentum = momentum
        self.batch_size = batch_size
        self.local_steps = local_steps
        self.precondition = precondition
        self.tol = tol
        self.max_iter = max_iter
        self.n_nodes = n_nodes
        self.topology = topology
        self.algorithm = algorithm
        self.compression = compression
        self.shuffle = shuffle
        self.warm_start = warm_start
        self.checkpoint = checkpoint
        self.backend = backend
        self.n_threads = n_threads
        self.random_state = random_state
        self.verbose = verbose

    @with_callbacks
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the model to a dense or sparse matrix, or to this rank's rows in a ``Shard``."""
        return self._fit(X, y, sample_weight)

    @with_callbacks
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Run one epoch on more rows."""
        return self._fit(X, y, sample_weight, partial=True)

    def predict(self, X: Any) -> ndarray:
        """Return the predicted values."""
        return self._scores(X)

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_real("epsilon", self.epsilon, positive=True)

    def _read_loss(
        self, y: ndarray, weights: ndarray, team: Team, sharded: bool, classes: ndarray | None
    ) -> tuple[Loss, ndarray, dict[str, Any]]:
        sums = np.array([y.sum(), len(y)])
        total, count = team.sum(sums) if sharded else sums
        loss = Loss(self._losses[self.loss], float(self.epsilon), y.copy(), weights)
        return loss, np.array([total / count]), {}
