"""The loop of sweeps, as the solver that the fit template runs."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from ..base import Attributes, Solver
from ..distributed import Rows, Snapshot
from ._contracts import State, SweepSolver
from ._loop import N_SPARE_STARTS, Loop, Run


class Sweeping(Solver):
    """``describe_data`` gives the fitted attributes that do not depend on the sweeps."""

    step_name = "sweep"

    def __init__(
        self,
        solver: SweepSolver,
        loop: Loop,
        generator: np.random.Generator,
        describe_data: Callable[[], Attributes],
    ) -> None:
        self._solver, self._loop, self._random = solver, loop, generator.bit_generator
        self._describe_data, self.converged = cache(describe_data), False
        self.most_steps = loop.max_iter * (loop.n_starts + N_SPARE_STARTS * bool(loop.is_wild))

    def step(self) -> bool:
        return self._loop.step()

    def state(self) -> Snapshot:
        """A model is kept as the input of its sweep."""

        def pack(state: State | None) -> list[Any] | None:
            return state and [
                array if array is None or n_rows is None else Rows(array)
                for array, n_rows in self._with_own_rows(state)
            ]

        runs = [
            {"origin": pack(run.origin), "behind": pack(run.behind)}
            | {"errors": run.errors, "step": run.step, "converged": run.converged}
            for run in (self._loop.current, self._loop.best)
            if run
        ]
        return {"number": self._loop.number, "runs": runs, "random": self._random.state}

    def restore(self, state: Snapshot) -> None:
        def fetch(saved: list[Any] | None) -> Any:
            return saved and [a and a.fetch(n_rows) for a, n_rows in self._with_own_rows(saved)]

        def unpack(run: Snapshot) -> Run:
            origin, behind = fetch(run["origin"]), fetch(run["behind"])
            return Run(
                origin, loop.sweep(origin), run["errors"], behind, run["step"], run["converged"]
            )

        loop, self._random.state = self._loop, state["random"]
        loop.number = state["number"]
        loop.current, loop.best = [*map(unpack, state["runs"]), None][:2]

    def status(self) -> str:
        run = self._loop.current
        assert run is not None
        return f"{run.n_iter}: relative error {run.last.error:.9f}"

    def describe(self, run: Run | None = None) -> Attributes:
        run = run or self._loop.current
        assert run is not None
        course = {"n_iter_": run.n_iter, "history_": {"objective": np.array(run.errors)}}
        return self._describe_data() | self._solver.describe(run.last) | course

    def finish(self) -> Attributes:
        run = self._loop.winner()
        self.converged = run.converged or not self._loop.tol
        return self.describe(run)

    def _with_own_rows(self, state: list[Any]) -> list[tuple[Any, int | None]]:
        split = self._solver.split
        return [(array, split.get(i, split.get(i - len(state)))) for i, array in enumerate(state)]
