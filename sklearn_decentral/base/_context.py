"""How the ranks of a fit meet: one exchange for all errors, parameters, data and the seed."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from ..compute._rounding import describe_rounding
from ..distributed import (
    Communicator,
    Shard,
    Snapshot,
    describe_settings,
    fingerprint,
    model_parameters,
)


@dataclass
class FitContext:
    """The resources of one fit."""

    comm: Communicator
    sharded: bool
    n_threads: int
    seed: int  # Once the ranks have agreed, the same on all.
    settings: dict[str, dict[str, Any]]  # To compare, as in ``TrainingData``.
    contents: Any = None  # To take a fingerprint of.
    saved: Snapshot | None = None  # The state that the solver will be restored to.
    reports: list[dict[str, Any]] = field(default_factory=list)  # Of each rank.

    @cached_property
    def holders(self) -> Communicator:
        """The ranks that hold different parts of the data. With whole data, this one alone."""
        return self.comm if self.sharded or self.comm.size == 1 else Communicator()

    def of_all_ranks(self, name: str) -> list[Any]:
        """Return each rank's ``"n_threads"``, its ``"data"`` print, or if it is ``"watched"``."""
        return [report[name] for report in self.reports]


@contextmanager
def agreeing(estimator: Any, comm: Communicator, X: Any, **settings: Any) -> Iterator[FitContext]:
    """Check the parameters, run the caller's local block, and then compare with the other ranks."""
    sharded = isinstance(X, Shard)
    with comm.together() as messages:
        estimator._check_parameters()
        resources = estimator._count_threads(), estimator._draw_seed()
        context = FitContext(comm, sharded, *resources, settings={})
        yield context
        watched = bool(getattr(estimator, "_skl_callbacks", None))
        messages.own = {"seed": context.seed, "n_threads": context.n_threads, "watched": watched}
        described = {}
        if comm.size > 1:
            settings["isinstance(X, Shard)"] = sharded
            settings["checkpoint is None"] = estimator.checkpoint is None
            settings["fitted"] = estimator._is_warm()
            settings |= context.settings.pop("parameters", {})
            groups = {"parameters": model_parameters(estimator) | settings} | context.settings
            described = {heading: describe_settings(group) for heading, group in groups.items()}
            messages.own["rounding"] = _rounding(estimator, context.n_threads)
        messages.own["settings"] = described and fingerprint(described)
        messages.own["data"] = comm.size > 1 and fingerprint(context.contents)
    context.reports, context.seed = messages.all, messages.all[0]["seed"]
    if comm.size == 1:
        return
    if len(set(context.of_all_ranks("settings"))) > 1:
        by_rank = comm.share(described)
        for heading in by_rank[0]:
            comm.require_same(heading, {r: d.get(heading, {}) for r, d in enumerate(by_rank)})
    rounding = set(context.of_all_ranks("rounding"))
    comm.rounds_alike = len(rounding) == 1 and None not in rounding


def _rounding(estimator: Any, n_threads: int) -> str | None:
    """Threads cut sums differently, and the last fit may have rounded differently on each rank."""
    fitted = sorted(vars(estimator).items())
    arrays = [v for name, v in fitted if name.endswith("_") and isinstance(v, np.ndarray | list)]
    machine = describe_rounding()
    return fingerprint([machine, n_threads, arrays]) if machine else None
