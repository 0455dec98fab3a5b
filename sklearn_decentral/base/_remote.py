"""A fit that runs on a cluster, while its callbacks, its output and its model are the caller's."""

from collections.abc import Iterator
from copy import copy, deepcopy
from pathlib import Path
from typing import Any

from ..backends import Backend
from ..distributed import Communicator, Events, on_cluster
from ._context import FitContext
from ._contracts import Attributes, Solver
from ._progress import FitCall, Progress, route_metadata


def fit_on_cluster(estimator: Any, backend: Backend, call: FitCall) -> None:
    """Run the same ``fit`` on every worker, and take over rank 0's model."""
    estimator._check_parameters()
    listener = _Listener(estimator, call)
    arguments = {"X": call.X, "y": call.y} | estimator._arguments_to_send(call.arguments)
    if isinstance(call.X, Path):  # The workers have working directories of their own.
        arguments["X"] = call.X.absolute()
    elif isinstance(call.X, Iterator):
        arguments["X"] = list(call.X)
    attributes = on_cluster(
        backend,
        _fit_as_rank,
        arguments | {"estimator": _for_the_workers(estimator), "method": call.method},
        keeps_order=estimator._numbers_its_samples and not isinstance(call.X, Events),
        restarts=estimator.checkpoint is not None and call.method == "fit",
        listener=listener if listener.is_wanted else None,
    )
    vars(estimator).pop("feature_names_in_", None)
    vars(estimator).update(attributes)
    listener.finish()


def fitted_state(estimator: Any) -> Attributes:
    """Return all that a fit has left on an estimator."""
    parameters = estimator.get_params(deep=False)
    return {n: v for n, v in vars(estimator).items() if n not in parameters and not _is_sklearns(n)}


def _is_sklearns(name: str) -> bool:
    return "callback" in name or name.startswith(("_sklearn", "_metadata"))


def _for_the_workers(estimator: Any) -> Any:
    twin = copy(estimator)
    for name in filter(_is_sklearns, list(vars(twin))):
        delattr(twin, name)
    if twin.checkpoint is not None:
        twin.checkpoint = Path(twin.checkpoint).expanduser().absolute()
    if twin.random_state is not None or twin.checkpoint is None:  # It is the caller's to advance.
        twin.random_state = estimator._draw_seed()
    return twin


def _fit_as_rank(estimator: Any, method: str, X: Any, y: Any, **arguments: Any) -> Attributes:
    estimator = deepcopy(estimator)  # Ranks that share a worker share what was sent to it.
    getattr(estimator, method)(X, y, **arguments)
    return fitted_state(estimator)


class RelayedProgress:
    """Takes the place of ``Progress`` on a rank, and reports to the caller."""

    def __init__(self, context: FitContext, solver: Solver, rank: Any) -> None:
        self._comm, self._solver, self._rank = context.comm, solver, rank

    def report(self) -> bool:
        """The caller hears of a step, and gets the model too if it has callbacks."""
        solver = self._solver
        news = {"step_name": solver.step_name, "most_steps": solver.most_steps}
        news["status"] = solver.status()
        while (reply := self._ask(news)) == _DESCRIBE:
            news["model"] = solver.describe()
        return bool(reply)

    def finish(self) -> None:
        pass

    def _ask(self, news: dict[str, Any]) -> Any:
        return self._comm.share(None if self._comm.rank else self._rank.ask_caller(news))[0]


_DESCRIBE = "describe"


class _Listener:
    """In the caller, it stands for the solver that the ranks run."""

    describes_locally = True

    def __init__(self, estimator: Any, call: FitCall) -> None:
        self._estimator, self._call = estimator, call
        self._metadata = route_metadata(estimator, call)
        self._has_callbacks = bool(getattr(estimator, "_skl_callbacks", None))
        self.is_wanted = self._has_callbacks or bool(estimator.verbose)
        self._progress: Progress | None = None

    def __call__(self, news: dict[str, Any]) -> Any:
        if self._has_callbacks and "model" not in news:
            return _DESCRIBE
        self._news = news
        return self._begin(news["step_name"], news["most_steps"]).report()

    def status(self) -> str:
        return self._news["status"]

    def describe(self) -> Attributes:
        return self._news["model"]

    def finish(self) -> None:
        self._begin("step", 0).finish()

    def _begin(self, step_name: str, most_steps: int) -> Progress:
        if self._progress is None:
            # After a lost worker some steps are taken twice.
            self.step_name = step_name
            self.most_steps = most_steps if self._estimator.checkpoint is None else None
            context = FitContext(Communicator(), False, 1, 0, {})
            context.reports = [{"watched": self._has_callbacks}]
            solver: Any = self
            self._progress = Progress(self._estimator, context, solver, self._call, self._metadata)
        return self._progress
