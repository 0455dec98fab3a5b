"""What every estimator's ``fit`` does around its solver: ranks, threads, seed and progress."""

import inspect
import warnings
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.callback import CallbackSupportMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state
from sklearn.utils.metadata_routing import MetadataRouter

from ._checks import check_flag, check_integer
from ._metadata import FIT_METHODS, route_metadata, taking_metadata
from ._parameters import PlainParameter
from ._threads import count_threads, single_threaded_blas
from .backends import Backend, detect_launch, get_backend
from .distributed import Checkpoint, Shard, Team, agree_on_parameters, fingerprint, model_parameters


@dataclass(frozen=True)
class Job:
    """The resources of one fit."""

    team: Team
    n_threads: int
    checkpoint: Checkpoint

    @property
    def seed(self) -> int:
        """The same on every rank. Resuming from a checkpoint brings back that fit's."""
        return self.checkpoint.seed

    @cached_property
    def generator(self) -> np.random.Generator:
        return np.random.default_rng(self.seed)


class DistributedEstimator(CallbackSupportMixin, BaseEstimator):
    """Base of the estimators that take ``backend``."""

    backend: str | Backend
    checkpoint: str | PathLike[str] | None
    max_iter: int
    n_threads: int | None
    random_state: int | np.random.RandomState | None
    verbose: int
    warm_start: bool

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if not cls.__module__.startswith(f"{__package__}."):
            return  # A user's subclass inherits all this, and its own code stays as written.
        if "__init__" in vars(cls):
            for name in list(inspect.signature(cls.__init__).parameters)[1:]:
                setattr(cls, name, PlainParameter(name))
        for name in vars(cls).keys() & FIT_METHODS:
            method = getattr(cls, name)
            setattr(cls, name, taking_metadata(method, getattr(cls, "fit", method)))

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the parameters as they were given, NumPy scalars included."""
        given = vars(self)
        return {name: given.get(name, value) for name, value in super().get_params(deep).items()}

    def get_metadata_routing(self) -> MetadataRouter:
        """Return what the estimator and its callbacks request."""
        router = MetadataRouter(owner=self).add_self_request(self)
        # A pipeline fits its transformers by fit_transform.
        return self._add_callback_routing(router, callers=("fit", "fit_transform"))

    def __setstate__(self, state: dict[str, Any]) -> None:
        # A model saved by an earlier release lacks the parameters that were added since.
        parameters = inspect.signature(type(self)).parameters.values()
        super().__setstate__(
            {p.name: p.default for p in parameters if p.default is not p.empty} | state
        )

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
        return count_threads(self.n_threads, detect_launch().ranks_on_host)

    def _draw_seed(self) -> int:
        if isinstance(self.random_state, np.random.RandomState | None):
            return int(check_random_state(self.random_state).randint(2**31 - 1))
        check_integer("random_state", self.random_state, minimum=0)
        return int(self.random_state)

    @contextmanager
    def _job(self, X: Any, **state: Any) -> Iterator[Job]:
        """Meet the other ranks, and check that all have the same parameters and ``state``."""
        with Team.assemble(get_backend(self.backend)) as team, single_threaded_blas():
            with team.together():
                self._check_parameters()
                n_threads, seed = self._count_threads(), self._draw_seed()
            state["isinstance(X, Shard)"] = isinstance(X, Shard)
            state["checkpoint is None"] = self.checkpoint is None
            agree_on_parameters(team, self, **state)
            with closing(Checkpoint(team, team.share(seed)[0])) as checkpoint:
                yield Job(team, n_threads, checkpoint)

    def _open_checkpoint(self, job: Job, X: Any, contents: Any, start: Any) -> None:
        """Name this fit by its parameters, the ``contents`` of X and any ``start`` it is given."""
        if self.checkpoint is None:
            return
        team, sharded, is_seeded = job.team, isinstance(X, Shard), self.random_state is not None
        prints = team.share(fingerprint(contents) if sharded or team.rank == 0 else None)
        parameters = model_parameters(self) | {"random_state": job.seed if is_seeded else None}
        digest = fingerprint([parameters, prints if sharded else prints[:1], start])
        directory = Path(self.checkpoint).expanduser().absolute()
        job.checkpoint.open(directory, f"{type(self).__name__}-{digest[:32]}", is_seeded)

    def _store(self, attributes: dict[str, Any]) -> None:
        """Replace the fitted model at once, so that a failed fit leaves the old one whole."""
        self.__dict__.pop("feature_names_in_", None)
        self.__dict__.update(attributes)

    def _warn_unconverged(self, tol: float) -> None:
        warnings.warn(
            f"{type(self).__name__} stopped at max_iter={self.max_iter} before reaching tol={tol}. "
            "Raise either of them.",
            ConvergenceWarning,
            stacklevel=2,
        )


class Progress:
    """Tells scikit-learn's callbacks about a fit's iterations, on all ranks in step.

    Attributes
    ----------
    watched : bool
        Whether some rank has a callback. If none has, ``step`` need not be called.
    """

    def __init__(
        self, estimator: DistributedEstimator, team: Team, n_steps: int, X: Any, y: Any
    ) -> None:
        self._team = team
        self.watched = team.any(bool(getattr(estimator, "_skl_callbacks", None)))
        with team.together():
            self._begin, self._end = (
                {"estimator": estimator, "X": X, "y": y, "metadata": metadata}
                for metadata in route_metadata(estimator)
            )
            self._context = estimator._init_callback_context(max_subtasks=n_steps)
            self._context.call_on_fit_task_begin(**self._begin)

    def step(self, name: str, fitted_attributes: Callable[[], dict[str, Any]]) -> bool:
        """Report an iteration, and tell whether a callback on any rank asked to stop."""
        with self._team.together():
            context = self._context.subcontext(name).call_on_fit_task_begin(**self._begin)
            stop = context.call_on_fit_task_end(
                **self._end, reconstruction_attributes=fitted_attributes
            )
        return self._team.any(stop)

    def finish(self) -> None:
        """Report the end of the fit, once the estimator holds its model."""
        with self._team.together():
            self._context.call_on_fit_task_end(**self._end, reconstruction_attributes={})
