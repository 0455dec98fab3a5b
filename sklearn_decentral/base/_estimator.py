"""The base of all estimators: their common parameters, and their part in the template."""

from abc import abstractmethod
from dataclasses import KW_ONLY
from os import PathLike
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.callback import CallbackSupportMixin, with_callbacks
from sklearn.utils import check_random_state
from sklearn.utils.metadata_routing import MetadataRouter

from ..backends import Backend, DaskBackend, detect_launch
from ..backends.dask._backend import this_rank
from ..backends.dask._inheritance import bequest
from ..compute._threads import count_threads
from ..distributed import Communicator, OwnSamples, Shard
from ..utils._checks import check_flag, check_integer
from ._context import FitContext
from ._contracts import Solver, TrainingData
from ._fit import run_fit
from ._migrations import upgrade_state
from ._parameters import with_parameters
from ._progress import FitCall


@with_parameters
class DistributedEstimator(CallbackSupportMixin, BaseEstimator):
    """Base of the estimators that take ``backend``. Their ``fit`` calls ``_fit``."""

    _numbers_its_samples: ClassVar[bool] = False  # Whether the model has a row for each.

    _: KW_ONLY
    max_iter: int = 1000
    warm_start: bool = False
    checkpoint: str | PathLike[str] | None = None
    backend: str | Backend = "serial"
    n_threads: int | None = None
    random_state: int | np.random.RandomState | None = None
    verbose: int = 0

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the parameters as they were given, NumPy scalars included."""
        given = vars(self)
        return {name: given.get(name, value) for name, value in super().get_params(deep).items()}

    def get_metadata_routing(self) -> MetadataRouter:
        """Return what the estimator and its callbacks request."""
        router = MetadataRouter(owner=self).add_self_request(self)
        # A pipeline fits its transformers by fit_transform.
        return self._add_callback_routing(router, callers=("fit", "fit_transform"))

    def _check_parameters(self) -> None:
        check_integer("max_iter", self.max_iter)
        check_flag("warm_start", self.warm_start)
        if not isinstance(self.checkpoint, str | PathLike | None) or self.checkpoint == "":
            raise TypeError(f"checkpoint must name a directory, got {self.checkpoint!r}.")
        if not isinstance(self.verbose, bool):
            check_integer("verbose", self.verbose, minimum=0)

    def _count_threads(self) -> int:
        if self.n_threads is not None:
            check_integer("n_threads", self.n_threads)
        elif rank := this_rank.get():
            return rank.n_threads
        return count_threads(self.n_threads, detect_launch().ranks_on_host)

    def _draw_seed(self) -> int:
        if isinstance(self.random_state, np.random.RandomState | None):
            return int(check_random_state(self.random_state).randint(2**31 - 1))
        check_integer("random_state", self.random_state, minimum=0)
        return int(self.random_state)

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        is_on_dask = state["backend"] == "dask" or isinstance(state["backend"], DaskBackend)
        return state | {"_cluster": cluster} if is_on_dask and (cluster := bequest()) else state

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = {name: value for name, value in state.items() if name != "_cluster"}
        super().__setstate__(upgrade_state(type(self), state))

    @with_callbacks
    def _fit(self, X: Any, y: Any, params: Any, method: str = "fit", **arguments: Any) -> Self:
        run_fit(self, FitCall(method, X, y, arguments, params))
        return self

    def _arguments_to_send(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """Return those of ``_fit`` with which a rank elsewhere calls the public method."""
        return {name: value for name, value in arguments.items() if value is not None}

    def _as_own_part(self, X: OwnSamples, comm: Communicator) -> Shard:
        """Restate a rank's samples as ``fit`` takes a ``Shard``. All ranks call it together."""
        return X

    def _is_warm(self) -> bool:
        """Tell whether ``fit`` goes on from the fitted model."""
        return bool(self.warm_start) and hasattr(self, "n_iter_")

    @abstractmethod
    def _read_training_data(self, X: Any, y: Any, context: FitContext) -> TrainingData:
        """Validate this rank's input, without sending anything."""

    @abstractmethod
    def _prepare(self, data: Any, context: FitContext) -> None:
        """Complete the data by what ``context.holders`` have between them, and find the start."""

    @abstractmethod
    def _make_solver(self, data: Any, context: FitContext) -> Solver:
        """Split the work among the ranks."""

    def _identify(self, data: Any) -> tuple[Any, Any]:
        """Return the contents and the start that name a checkpoint. Their form must not change."""
        return data.contents, data.start

    def _list_shortfalls(self, converged: bool) -> list[str]:
        """Return a warning for each aim that the fit has missed."""
        if converged:
            return []
        limits = f"max_iter={self.max_iter} before reaching tol={self.get_params()['tol']}"
        return [f"{type(self).__name__} stopped at {limits}. Raise either of them."]
