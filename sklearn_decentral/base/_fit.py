"""The course of every fit."""

from contextlib import closing
from copy import copy
from functools import cache, partial
from pathlib import Path
from typing import Any

from sklearn.exceptions import ConvergenceWarning

from ..backends import get_backend
from ..backends.dask._backend import this_rank
from ..compute._threads import single_threaded_blas
from ..distributed import (
    Checkpoint,
    Communicator,
    OwnSamples,
    compare_data,
    fingerprint,
    model_parameters,
    warn_caller,
)
from ..distributed._communicator import Messages
from ._context import FitContext, agreeing
from ._contracts import Solver, TrainingData
from ._migrations import released_parameters
from ._parameters import is_default
from ._progress import FitCall, Progress, route_metadata
from ._remote import RelayedProgress, fit_on_cluster

_PACKAGE = Path(__file__).parents[1]


def run_fit(estimator: Any, call: FitCall) -> None:
    """Check, agree, resume, iterate and publish."""
    if (backend := get_backend(estimator.backend)).starts_ranks:
        return fit_on_cluster(estimator, backend, call)
    with Communicator.assemble(backend) as comm, single_threaded_blas():
        X = estimator._as_own_part(call.X, comm) if isinstance(call.X, OwnSamples) else call.X
        with agreeing(estimator, comm, X) as context:
            metadata = route_metadata(estimator, call)
            data = estimator._read_training_data(X, call.y, context, **call.arguments)
            context.contents, context.settings = data.contents, data.settings
            if not context.sharded:
                estimator._prepare(data, context)
        if context.sharded:
            estimator._prepare(data, context)
        compare_data(comm, context.of_all_ranks("data"), context.sharded)

        with closing(Checkpoint(comm, context.seed)) as checkpoint:
            as_saved, was_stopped = estimator, False
            if estimator.checkpoint is not None and call.method == "fit":
                as_saved, was_stopped = _resume(estimator, data, context, checkpoint)
            solver: Solver = as_saved._make_solver(data, context)
            del data
            if context.saved:
                solver.restore(context.saved)
            context.contents = context.saved = None

            if (rank := this_rank.get()) and rank.is_watched:
                progress: Any = RelayedProgress(context, solver, rank)
            else:
                progress = Progress(estimator, context, solver, call, metadata)
            stopped = was_stopped and progress.report()
            while not stopped and solver.step():
                if rank:  # A lone rank sends nothing, and would not learn of Ctrl-C.
                    rank.check()
                checkpoint.save_if_due(solver.state)
                stopped = progress.report()

            checkpoint.save_last(solver.state, finished=not stopped)
        attributes = solver.finish()
        # At once, so that a failed fit leaves the old model whole.
        vars(estimator).pop("feature_names_in_", None)
        vars(estimator).update(attributes)
        progress.finish()
    for message in estimator._list_shortfalls(solver.converged or stopped):
        warn_caller(ConvergenceWarning(message))


def _resume(
    estimator: Any, data: TrainingData, context: FitContext, checkpoint: Checkpoint
) -> tuple[Any, bool]:
    """Open the checkpoint. Return the estimator with the defaults of then, and if it was stopped.

    A fit is named by its data, its start, and the parameters that differ from their defaults.
    """
    kind, is_seeded = type(estimator), estimator.random_state is not None
    parameters = model_parameters(estimator) | {"random_state": context.seed if is_seeded else None}
    # A subclass's defaults are the user's choice too, and may be edited between two runs.
    ours = next(base for base in kind.__mro__ if base.__module__.split(".")[0] == _PACKAGE.name)
    chosen = {n: v for n, v in parameters.items() if not is_default(ours, n, v)}
    variants: list[Any] = [({"chosen": chosen}, {}), *released_parameters(kind, parameters)]
    identify, shards = cache(partial(estimator._identify, data)), Messages()
    if context.sharded:
        with context.comm.together() as shards:
            shards.own = fingerprint(identify()[0])

    def names() -> list[str]:  # Only rank 0 asks.
        contents, start = identify()
        prints = shards.all or [fingerprint(contents)]
        digests = (fingerprint([named_by, prints, start]) for named_by, _ in variants)
        return [f"{kind.__name__}-{digest[:32]}" for digest in digests]

    directory = Path(estimator.checkpoint).expanduser().absolute()
    if (saved := checkpoint.open(directory, names, is_seeded)) is None:
        return estimator, False
    context.saved, context.seed = saved.state, saved.seed
    return copy(estimator).set_params(**variants[saved.which][1]), saved.was_stopped
