"""A cross-validated search in which every rank keeps its shard."""

from functools import partial
from typing import Any, Self

import numpy as np
from numpy import ndarray
from scipy.stats import rankdata
from sklearn.base import BaseEstimator, MetaEstimatorMixin, clone, is_classifier
from sklearn.exceptions import FitFailedWarning
from sklearn.metrics import check_scoring
from sklearn.model_selection import ParameterGrid
from sklearn.utils import Tags, get_tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from ..backends import get_backend
from ..base import fitted_state
from ..distributed import (
    Communicator,
    Events,
    OwnSamples,
    Shard,
    describe_settings,
    is_collection,
    on_cluster,
    pooled_score,
    pooling,
    unwrap,
    warn_caller,
)
from ..utils._checks import check_integer


def _delegate(name: str) -> Any:
    def method(self: Any, X: Any) -> Any:
        check_is_fitted(self)
        return getattr(self.best_estimator_, name)(X)

    method.__name__, method.__doc__ = name, f"Call the best estimator's ``{name}``."
    return available_if(
        lambda self: hasattr(getattr(self, "best_estimator_", self.estimator), name)
    )(method)


class ShardedSearchCV(MetaEstimatorMixin, BaseEstimator):
    """Try every combination of parameters by cross-validation on shards, and refit the best.

    Each rank deals its own samples into the folds, by class for a classifier. Fits and scores are
    pooled, so all ranks get the same results and the same winner.

    Parameters
    ----------
    estimator : estimator or pipeline
        Its steps' ``backend`` is the search's.
    param_grid : dict or list of dict
        As for ``GridSearchCV``.
    cv : int, default=5
        The number of folds.
    scoring : str or callable, default=None
        One of scikit-learn's scorers. By default the estimator's ``score``.
    random_state : int, default=0
        Seeds the folds.

    Attributes
    ----------
    cv_results_ : dict
        ``params``, ``split0_test_score`` and so on, and their ``mean``, ``std`` and ``rank``.
    best_index_, best_params_, best_score_, best_estimator_
        As in ``GridSearchCV``.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn_decentral import DPSGDClassifier, Shard
    >>> X, y = load_iris(return_X_y=True)
    >>> search = ShardedSearchCV(DPSGDClassifier(random_state=0), {"alpha": [0.001, 10]}, cv=3)
    >>> search.fit(Shard(X), y).best_params_
    {'alpha': 0.001}
    """

    def __init__(
        self,
        estimator: Any,
        param_grid: Any,
        *,
        cv: int = 5,
        scoring: Any = None,
        random_state: int = 0,
    ) -> None:
        self.estimator = estimator
        self.param_grid = param_grid
        self.cv = cv
        self.scoring = scoring
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None) -> Self:
        """Search on a ``Shard`` on every rank, or on a Dask collection."""
        if is_collection(X):
            if not (backend := get_backend(self._backend())).starts_ranks:
                raise ValueError("To search on a Dask collection, give each step backend='dask'.")
            restarts = any(path is not None for path in self._of_all_steps("checkpoint"))
            function, data = partial(_fit_state, self), {"X": _by_sample(X), "y": y}
            self.__dict__.update(on_cluster(backend, function, data, restarts=restarts))
            return self
        if not isinstance(X, Shard):
            raise TypeError(
                "X must be a Shard or a Dask collection. For whole data use GridSearchCV."
            )
        y = unwrap(y)
        with pooling(self._backend()) as comm:
            candidates = self._agree(comm)
            folds = self._deal(comm, X.data, y)
        scores = np.array(
            [[self._try(own, X.data, y, folds == k) for k in range(self.cv)] for own in candidates]
        )
        with pooling(self._backend()) as comm:
            scores = comm.follow_first(scores)  # Unlike CPUs could round to different winners.
        self._tabulate(candidates, scores)
        self.best_estimator_ = self._configured(self.best_params_).fit(X, y)
        return self

    def score(self, X: Any, y: Any = None) -> float:
        """Return the best estimator's score by ``scoring``, pooled over any shards."""
        check_is_fitted(self)
        if is_collection(X) and self.scoring is not None:
            function = partial(self._score, self.best_estimator_)
            data = {"X": _by_sample(X), "y": y}
            return on_cluster(get_backend(self._backend()), function, data, keeps_order=False)
        return self._score(self.best_estimator_, X, y)

    predict = _delegate("predict")
    predict_proba = _delegate("predict_proba")
    predict_log_proba = _delegate("predict_log_proba")
    decision_function = _delegate("decision_function")
    transform = _delegate("transform")

    @property
    def classes_(self) -> ndarray:
        return self.best_estimator_.classes_

    def __sklearn_tags__(self) -> Tags:
        return get_tags(self.estimator)

    def _of_all_steps(self, parameter: str) -> list[Any]:
        given = self.estimator.get_params()
        return [value for name, value in given.items() if name.split("__")[-1] == parameter]

    def _backend(self) -> Any:
        backends = self._of_all_steps("backend")
        if len(kinds := {type(get_backend(backend)).__name__ for backend in backends}) != 1:
            raise ValueError(f"All steps need the same backend, got {sorted(kinds)}.")
        return backends[-1]

    def _agree(self, comm: Communicator) -> list[dict[str, Any]]:
        with comm.together() as settings:
            check_integer("cv", self.cv, minimum=2)
            check_integer("random_state", self.random_state, minimum=0)
            if not (isinstance(self.scoring, str | None) or callable(self.scoring)):
                raise TypeError(f"scoring must be one scorer or its name, got {self.scoring!r}.")
            check_scoring(self.estimator, self.scoring)
            candidates = list(ParameterGrid(self.param_grid))
            for candidate in candidates:
                self._configured(candidate)
            settings.own = describe_settings(
                {"param_grid": candidates, "cv": self.cv, "scoring": self.scoring}
            )
        comm.require_same("searches", dict(enumerate(settings.all)))
        return candidates

    def _deal(self, comm: Communicator, X: Any, y: Any) -> ndarray:
        """Return each local sample's fold. A rank goes on dealing where the one before stopped."""
        with comm.together() as lengths:
            lengths.own = n_samples = X.shape[0] if hasattr(X, "shape") else len(X)
            order = np.random.default_rng([self.random_state, comm.rank]).permutation(n_samples)
            if y is not None and len(y) != n_samples:
                raise ValueError(f"X has {n_samples} samples, but y has {len(y)}.")
            if is_classifier(self.estimator) and y is not None:
                order = order[np.argsort(np.asarray(y).ravel()[order], kind="stable")]
        if sum(lengths.all) < self.cv:
            comm.refuse(ValueError(f"cv={self.cv} needs as many samples, got {sum(lengths.all)}."))
        return (np.argsort(order) + sum(lengths.all[: comm.rank])) % self.cv

    def _try(self, candidate: dict[str, Any], X: Any, y: Any, is_held_out: ndarray) -> float:
        """A candidate that fails, as with a step size that diverges, does so on all ranks."""
        train, test = np.flatnonzero(~is_held_out), np.flatnonzero(is_held_out)
        try:
            fitted = self._configured(candidate).fit(OwnSamples(_take(X, train)), _take(y, train))
            return self._score(fitted, OwnSamples(_take(X, test)), _take(y, test))
        except (ValueError, ArithmeticError) as error:
            get_backend(self._backend()).barrier()  # It raises if the ranks are out of step.
            self._last_failure = f"{candidate} failed, and scores NaN: {error}"
            warn_caller(FitFailedWarning(self._last_failure))
            return np.nan

    def _score(self, fitted: Any, X: Any, y: Any) -> float:
        if self.scoring is None:
            return fitted.score(X, y)
        if not isinstance(X, Shard):
            return check_scoring(fitted, self.scoring)(fitted, X, y)
        return pooled_score(self.scoring, fitted, self._backend(), X, unwrap(y))

    def _configured(self, candidate: dict[str, Any]) -> Any:
        return clone(self.estimator).set_params(**clone(candidate, safe=False))

    def _tabulate(self, candidates: list[dict[str, Any]], scores: ndarray) -> None:
        failure, means = self.__dict__.pop("_last_failure", None), scores.mean(axis=1)
        if np.isnan(means).all():
            raise ValueError(f"No candidate has a score. {failure or ''}")
        ranks = rankdata(np.where(np.isnan(means), np.inf, -means), "min").astype(int)
        self.cv_results_ = {f"split{k}_test_score": own for k, own in enumerate(scores.T)} | {
            "params": candidates,
            "mean_test_score": means,
            "std_test_score": scores.std(axis=1),
            "rank_test_score": ranks,
        }
        self.best_index_ = int(ranks.argmin())
        self.best_params_, self.best_score_ = candidates[self.best_index_], means[self.best_index_]


def _fit_state(search: ShardedSearchCV, X: Shard, y: Any) -> dict[str, Any]:
    return fitted_state(clone(search).fit(X, y))


def _by_sample(X: Any) -> Any:
    return X.by_sample() if isinstance(X, Events) else X


def _take(X: Any, rows: ndarray) -> Any:
    if X is None:
        return None
    if isinstance(X, list | tuple):
        return [X[row] for row in rows]
    return (X.tocsr() if hasattr(X, "tocsr") else getattr(X, "iloc", X))[rows]
