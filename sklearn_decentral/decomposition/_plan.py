"""What an estimator hands to the loop, and how the loop's progress goes into a checkpoint."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from .._estimator import Job
from ..distributed import Rows
from ._imputation import Imputation
from ._loop import Iterate, Run, Search, State


@dataclass(frozen=True)
class Plan:
    """How to fit one model. See ``Loop`` for ``extrapolate``, ``n_fixed`` and ``is_wild``."""

    sweep: Callable[[State], Iterate]
    start: Callable[[int], State]  # From the start's number.
    describe: Callable[[Iterate], dict[str, Any]]  # All ranks call it together.
    n_starts: int
    extrapolate: bool
    n_fixed: int = 0
    is_wild: Callable[[Iterate], bool] | None = None
    # The places in the state of arrays that the ranks split by rows, and this rank's rows of each.
    split: dict[int, int] = field(default_factory=dict)

    def with_gaps(self, gaps: Imputation | None) -> "Plan":
        """Fill in the missing cells, if there are any, around every sweep."""
        if gaps is None:
            return self

        def start(number: int) -> State:
            values = gaps.guess()
            return [*self.start(number), values]

        split = self.split | {-1: gaps.n_missing}
        return replace(self, sweep=gaps.sweep, start=start, is_wild=gaps.is_wild, split=split)

    def pack(self, job: Job, search: Search) -> dict[str, Any]:
        """Describe a search for a checkpoint. A model is kept as the input of its sweep."""

        def pack_state(state: State | None) -> list[Any] | None:
            return state and [
                array if array is None or n_rows is None else Rows(array)
                for array, n_rows in zip(state, self._own_rows(state), strict=True)
            ]

        def pack_run(run: Run) -> dict[str, Any]:
            states = {"origin": pack_state(run.origin), "behind": pack_state(run.behind)}
            return states | {"errors": run.errors, "step": run.step, "converged": run.converged}

        runs = [pack_run(run) for run in (search.current, search.best) if run]
        return {"number": search.number, "runs": runs, "random": job.generator.bit_generator.state}

    def unpack(self, job: Job) -> Search:
        """Return the saved search, or a new one."""

        def unpack_state(saved: list[Any] | None) -> Any:
            return saved and [
                entry and job.checkpoint.fetch(entry, n_rows)
                for entry, n_rows in zip(saved, self._own_rows(saved), strict=True)
            ]

        def unpack_run(saved: dict[str, Any]) -> Run:
            origin, behind = unpack_state(saved["origin"]), unpack_state(saved["behind"])
            errors, step, converged = saved["errors"], saved["step"], saved["converged"]
            return Run(origin, self.sweep(origin), errors, behind, step, converged)

        if (saved := job.checkpoint.saved) is None:
            return Search()
        job.generator.bit_generator.state = saved["random"]
        return Search(saved["number"], *map(unpack_run, saved["runs"]))

    def _own_rows(self, state: list[Any]) -> list[int | None]:
        return [self.split.get(i, self.split.get(i - len(state))) for i in range(len(state))]
