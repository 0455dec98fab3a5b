"""The candidates of a rank search, judged on hidden cells.

The largest is fitted to the end. Every other gets a few sweeps from its neighbour's model, down the
ranks and up again. The best and those beside it are then finished, until the best is among such.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import numpy as np
from numpy import ndarray

from ...base import FitContext
from ...losses import Loss
from .._base import Decomposition
from ..data._data import Data
from ..data._held_tensor import local_data
from ..data._hold_out import HoldOut
from ._path import RankPath

# Shares of the held-out deviance.
_ROUNDING, _SLIGHT_GAIN = 1e-7, 1e-3
_CONSISTENT = 90
_ROUGH_SHARE, _ROUGH_SWEEPS = 1 / 8, (5, 40)


@dataclass(frozen=True)
class Trial:
    model: Any
    error: float
    consistency: float
    agreement: float
    deviances: ndarray

    def beats(self, smaller: "Trial") -> bool:
        gains = smaller.deviances - self.deviances
        least = _SLIGHT_GAIN if self.consistency < _CONSISTENT else _ROUNDING
        return bool(gains.sum() > max(least, gains.std() * math.sqrt(len(gains))))


class Search:
    def __init__(self, template: Decomposition, split: HoldOut, context: FitContext) -> None:
        self._path, self._split, self._comm = (
            RankPath(template, split.training, context),
            split,
            context.comm,
        )
        self._loss: Loss | None = None
        self._whole: Data | None = None
        self._n_threads = context.n_threads

    def run(self, ranks: list[Any], seeds: list[int]) -> tuple[list[Trial], Trial]:
        """Return a trial for each of the ascending ranks, and the best of them."""
        fits: list[list[Any]] = [[] for _ in ranks]
        fits[-1].append(model := self._path.fit(ranks[-1], seeds[0], None))
        # How many sweeps this data and model need shows in that fit, whose share the others get.
        n_sweeps = int(np.clip(model.n_iter_ * _ROUGH_SHARE, *_ROUGH_SWEEPS))
        for number, seed in enumerate(seeds):
            for place in range(len(ranks) - (number == 0))[:: 1 if number % 2 else -1]:
                model = self._path.fit(
                    ranks[place], seed + place, model, n_sweeps if model else 3 * n_sweeps
                )
                fits[place].append(model)
            model = None
        trials, finished = [self._judge(own) for own in fits[::-1]][::-1], set[int]()
        while True:
            best = self._choose(trials)
            if not (rough := set(range(len(ranks))[max(best - 1, 0) : best + 2]) - finished):
                return trials, trials[best]
            for place in sorted(rough):
                fits[place] = self._finish(fits[place], seeds, is_best=place == best)
                trials[place] = self._judge(fits[place])
            finished |= rough

    def _finish(self, fits: list[Any], seeds: list[int], *, is_best: bool) -> list[Any]:
        """The best rank's other starts go on too, or they could not be seen to agree."""
        fits, rank = sorted(fits, key=_objective), fits[0].n_components
        starts = fits if is_best else fits[:1]
        if not fits[0]._finds_its_way():
            starts = [*starts[: max(len(fits) - 1, 1)], None]
        ended = [self._path.fit(rank, seeds[0] + n, own) for n, own in enumerate(starts)]
        return sorted([*ended, *fits[len(ended) :]], key=_objective)[: len(fits)]

    def _choose(self, trials: Sequence[Trial]) -> int:
        best = 0
        for place in range(1, len(trials)):
            best = place if trials[place].beats(trials[best]) else best
        return self._comm.share(best)[0]

    def _judge(self, fits: list[Any]) -> Trial:
        """All are measured in one loss: with the parameters that the largest has estimated."""
        fitted, *others = sorted(fits, key=_objective)
        model, own, agreement = fitted._as_model(), fitted.named_factors(), math.nan
        self._loss = self._loss or model.loss_function()
        with self._comm.together():
            deviances = self._split.deviances(model, fitted._unobserved, self._loss)
            consistency = model.measure_core(self._data_for_cores(fitted))
        if others and own.weights is not None:
            agreement = fmean(own.agreement(other.named_factors()) for other in others)
        return Trial(fitted, math.sqrt(max(deviances.sum(), 0)), consistency, agreement, deviances)

    def _data_for_cores(self, fitted: Decomposition) -> Data:
        if self._whole is None:
            self._whole = local_data(
                self._split.for_cores, self._n_threads, fitted._lists_observations()
            )
        return self._whole


def _objective(fit: Any) -> float:
    return round(fit.history_["objective"][-1], 9)
