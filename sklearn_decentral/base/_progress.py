"""Telling scikit-learn's callbacks, and the terminal, how a fit is going."""

from contextlib import nullcontext
from typing import Any, NamedTuple

from sklearn import get_config
from sklearn.utils.metadata_routing import process_routing

from ..distributed import unwrap
from ._context import FitContext
from ._contracts import Solver


class FitCall(NamedTuple):
    """A call of ``fit`` or ``partial_fit``."""

    method: str
    X: Any
    y: Any
    arguments: dict[str, Any]  # The estimator's own, such as ``sample_weight``.
    params: dict[str, Any]  # All other keywords, which are for the callbacks.


def route_metadata(estimator: Any, call: FitCall) -> list[dict[str, Any]]:
    """Return what callbacks get at the beginning of a task, and at its end."""
    shared = "sample_weight", "X_val", "y_val", "sample_weight_val"
    given = {name: call.arguments.get(name) for name in shared}
    metadata = call.params | {name: unwrap(v) for name, v in given.items() if v is not None}
    if get_config()["enable_metadata_routing"]:
        routed = process_routing(estimator, call.method, **metadata)["callback"]
        return [routed["on_fit_task_begin"], routed["on_fit_task_end"]]
    if call.params:
        raise ValueError(
            f"{call.method} got the unknown arguments {list(call.params)}. To pass metadata "
            "to callbacks, call sklearn.set_config(enable_metadata_routing=True)."
        )
    return [metadata, metadata]  # scikit-learn gives weights only to hooks that take them.


class Progress:
    """If some rank has a callback, each step costs one exchange, for its errors and its stop."""

    def __init__(
        self,
        estimator: Any,
        context: FitContext,
        solver: Solver,
        call: FitCall,
        metadata: list[Any],
    ) -> None:
        self._solver, self._prints = solver, estimator.verbose and context.comm.rank == 0
        self._is_watched = any(context.of_all_ranks("watched"))
        self._comm, self._early_error = context.comm, None
        # Other ranks may have no callback, so one must not get a Shard to score with them.
        self._begin, self._end = (
            {"estimator": estimator, "X": unwrap(call.X), "y": call.y, "metadata": m}
            for m in metadata
        )
        try:
            self._task = estimator._init_callback_context(max_subtasks=solver.most_steps)
            self._task.call_on_fit_task_begin(**self._begin)
        except Exception as error:
            if self._comm.size == 1 or not self._is_watched:
                raise
            self._early_error = error  # The others hear of it in the next exchange.

    def report(self) -> bool:
        """Report a step, and tell whether a callback on any rank asked to stop."""
        solver = self._solver
        if self._prints:
            print(f"{solver.step_name.capitalize()} {solver.status()}")
        if not self._is_watched:
            return False
        # If no other rank has to help, the model is described only when a callback asks for it.
        is_lazy = self._comm.size == 1 or solver.describes_locally
        model = solver.describe if is_lazy else solver.describe().copy
        with self._comm.together() as stops:
            if self._early_error:
                raise self._early_error
            task = self._task.subcontext(solver.step_name).call_on_fit_task_begin(**self._begin)
            stops.own = bool(
                task.call_on_fit_task_end(**self._end, reconstruction_attributes=model)
            )
        return any(stops.all)

    def finish(self) -> None:
        """Report the end of the fit, once the estimator holds its model."""
        with self._comm.together() if self._is_watched else nullcontext():
            if self._early_error:
                raise self._early_error
            self._task.call_on_fit_task_end(**self._end, reconstruction_attributes={})
