"""The linear classifier."""

from dataclasses import KW_ONLY, field
from typing import Any, ClassVar, Self

import numpy as np
from numpy import ndarray
from scipy.special import log_softmax, softmax
from sklearn.base import ClassifierMixin
from sklearn.utils.metaestimators import available_if

from ...base import with_parameters
from ...distributed import Communicator, lazy_on_collections
from .._base import PooledScore
from .._targets import check_class_weight, encode_classes, weigh_classes
from ._base import LinearDPSGD
from ._losses import CLASSIFICATION, LOG, Loss


@with_parameters
class DPSGDClassifier(PooledScore, ClassifierMixin, LinearDPSGD):
    """Linear classifier trained by decentralized parallel SGD.

    Nodes take steps on their own rows and average with their neighbours; the model is their mean.
    The objective is ``SGDClassifier``'s, the mean loss plus ``alpha`` times the penalty, except
    that the log loss of many classes is the softmax.

    Parameters
    ----------
    loss : {"log_loss", "hinge", "squared_hinge"}, default="log_loss"
    class_weight : dict or "balanced", default=None
    penalty : {"l2", "l1", "elasticnet", None}, default="l2"
    alpha : float, default=1e-4
    l1_ratio : float, default=0.15
        The elastic net's share of L1.
    fit_intercept : bool, default=True
    step_size : float or "auto", default="auto"
        The first step, in the units of ``step_size_``.
    schedule : {"linear", "constant"}, default="linear"
        Whether the step falls to zero: in each epoch, or without ``precondition`` in all.
    momentum : float, default=0.8
    batch_size : int or "auto", default="auto"
        Rows that one node takes in a step.
    local_steps : int or "auto", default="auto"
        Steps in a round; the last one communicates.
    precondition : bool, default=True
        Take variance-reduced steps that a sampled Hessian preconditions, or else plain ones. The
        objective and ``coef_`` stay in the user's units.
    tol : float or None, default=3e-3
        Stop when the estimated gap to the optimum is under this share of the objective.
    max_iter : int, default=5000
        The most epochs.
    early_stopping : bool, default=False
        Also stop when the loss on validation rows no longer falls, and keep the best model.
    validation_fraction : float, default=0.1
        The share of the rows to hold out for that, unless ``fit`` gets ``X_val``.
    n_iter_no_change : int, default=5
        The epochs to wait for it to fall.
    n_nodes : int or "auto", default="auto"
        8 or the number of processes, whichever is larger; fewer for very small data.
    topology : str, matrix, networkx graph or Topology, default="ring"
        See :mod:`sklearn_decentral.topology`.
    algorithm : str, default="dpsgd"
        ``"dpsgd"``, ``"dpsgd-step-first"``, ``"gradient-tracking"``, or the centralized
        ``"allreduce"`` and ``"parameter-server"``.
    compression : {"float16", "int8", "top-k"} or float, default=None
        Send 16 or 8 bits for each change, or only the largest tenth of them, or another share.
    shuffle : bool, default=True
        Deal the rows out at random. If False, each node keeps consecutive rows.
    warm_start : bool, default=False
        Start from the fitted coefficients.
    checkpoint : str or path, default=None
        A directory in which ``fit`` saves progress. The same fit, run again, resumes from there.
    backend : {"serial", "horovod", "ring", "mpi"} or Backend, default="serial"
    n_threads : int, default=None
        By default, this process's share of the cores.
    random_state : int or RandomState, default=None
    verbose : int, default=0
        If positive, rank 0 prints the loss after each epoch.

    Attributes
    ----------
    classes_ : ndarray
    coef_ : ndarray of shape (1, n_features) or (n_classes, n_features)
    intercept_ : ndarray of shape (1,) or (n_classes,)
    history_ : dict of ndarray
        By epoch: ``loss`` (the objective of the average), ``consensus_distance``, ``n_rounds``,
        ``bytes_sent``, ``bytes_received`` and, with validation rows, ``validation_loss``.
    step_size_, batch_size_, local_steps_, n_nodes_, topology_
        The values used.
    spectral_gap_ : float
    n_iter_ : int

    Examples
    --------
    >>> X, y = [[0, 1000], [1, 3000], [5, 2000], [6, 1500]], ["low", "low", "high", "high"]
    >>> DPSGDClassifier(alpha=0.01, random_state=0).fit(X, y).predict([[7, 2500]]).tolist()
    ['high']
    """

    _: KW_ONLY
    class_weight: dict[Any, float] | str | None = None

    _losses: ClassVar = CLASSIFICATION
    _numeric_targets = False
    classes_: ndarray = field(init=False)

    def partial_fit(
        self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None, **params: Any
    ) -> Self:
        """Run one epoch on more rows. The first call needs all the ``classes``."""
        known = getattr(self, "classes_", None)
        if classes is None and known is None:
            raise ValueError("classes must be passed on the first call to partial_fit.")
        classes = np.unique(self.classes_ if classes is None else classes)
        if known is not None and not np.array_equal(classes, known):
            raise ValueError(f"classes={classes} differ from those of the last call, {known}.")
        if isinstance(self.class_weight, str):
            raise ValueError("partial_fit cannot balance classes. Give class_weight as a dict.")
        return self._fit(X, y, params, "partial_fit", sample_weight=sample_weight, classes=classes)

    @lazy_on_collections
    def decision_function(self, X: Any) -> ndarray:
        """Return a score for each class, or for two classes the second one's alone."""
        return self._scores(X)

    @lazy_on_collections
    def predict(self, X: Any) -> ndarray:
        """Return the class with the highest score."""
        scores = self._scores(X)
        return self.classes_[
            (scores > 0).astype(int) if scores.ndim == 1 else scores.argmax(axis=1)
        ]

    @available_if(lambda self: self.loss == "log_loss")
    @lazy_on_collections
    def predict_proba(self, X: Any) -> ndarray:
        """Return each class's probability. Needs ``loss="log_loss"``."""
        return softmax(self._logits(X), axis=1)

    @available_if(lambda self: self.loss == "log_loss")
    @lazy_on_collections
    def predict_log_proba(self, X: Any) -> ndarray:
        """Return the logarithm of ``predict_proba``."""
        return log_softmax(self._logits(X), axis=1)

    def _logits(self, X: Any) -> ndarray:
        scores = self._scores(X)
        if scores.ndim == 1:
            return np.array([np.zeros_like(scores), scores]).T
        # NumPy reduces along short rows slowly, unless the columns are contiguous.
        return np.asfortranarray(scores) if scores.shape[1] < 16 else scores

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_class_weight(self.class_weight)

    def _read_loss(
        self, y: ndarray, weights: ndarray, holders: Communicator, classes: ndarray | None
    ) -> tuple[Loss, ndarray, dict[str, Any]]:
        classes, codes = encode_classes(y, holders, classes)
        weights = weigh_classes(self.class_weight, classes, codes, weights, holders)
        loss = Loss(self._losses[self.loss], codes.astype(np.float64), weights)
        counts = holders.sum(
            np.bincount(codes, weights if len(weights) else None, len(classes)).astype(float)
        )
        odds = np.log(np.maximum(counts, 1e-3 * counts.mean() + 1e-300)) * (loss.kind == LOG)
        intercept = odds - odds.mean() if len(classes) > 2 else np.diff(odds)
        return loss, intercept, {"classes_": classes}
