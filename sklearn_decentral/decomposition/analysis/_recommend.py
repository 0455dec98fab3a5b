"""The indices of one mode at which a model is largest, given those of the others."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from numpy import ndarray

from ...compute._simd import kernel
from ...compute._threads import run_all, single_threaded_blas, worthwhile_threads
from ...utils._labels import Names, as_labels, find
from .._contracts import Model
from .._named_factors import find_mode
from ..data._cells import find_positions
from ..data._unobserved import Masks, is_unobserved
from ._samples import Samples

_SCORES_AT_ONCE = 1 << 20


def read_queries(given: Any, order: int, names: Names) -> dict[int, ndarray]:
    """Return each given mode's labels, all equally many. One label, or a tuple, serves all."""
    if nw.dependencies.is_into_dataframe(given):
        given = nw.from_native(given).to_dict()
    if not isinstance(given, Mapping):
        raise TypeError(f"given must be a dict or table of labels by mode, got {given!r}.")
    columns = {
        find_mode(mode, order, names, "A key of given"): as_labels(
            [own] if isinstance(own, tuple) or not np.iterable(own) or isinstance(own, str) else own
        )
        for mode, own in given.items()
    }
    if len(lengths := set(map(len, columns.values())) - {1}) > 1:
        raise ValueError(f"given's columns must be equally long, got lengths {sorted(lengths)}.")
    n_queries = min(lengths, default=1)
    return {mode: np.resize(column, n_queries) for mode, column in columns.items()}


@dataclass
class Catalogue:
    """A fitted model, with what is known of its indices."""

    model: Model
    labels: Sequence[ndarray | None]
    unobserved: Masks
    n_threads: int

    def recommend(
        self, given: dict[int, ndarray], samples: Samples | None, n: int
    ) -> list[ndarray]:
        """Return a column of labels for each mode, and one of the model's values."""
        shape = self.model.shape()
        if len(open_modes := [m for m in range(len(shape)) if m not in given]) != 1:
            raise ValueError(f"given needs labels for all modes but one, and lacks {open_modes}.")
        (mode,), seen = open_modes, _list_cells(samples, len(shape))
        fitted = samples.find_among(self.labels[0], shape[0]) if samples else np.empty(0, int)
        own = self._find_newcomers(given, samples, fitted)
        parts = []
        for is_new in (False, True):
            which = np.flatnonzero((own >= 0) == is_new)
            if is_new and not len(which):
                continue
            queries = np.zeros((len(shape), len(which)), np.int64)
            for m in set(given) - ({0} if is_new else set()):
                found = given[m][which], shape[m], self.labels[m], m
                queries[m] = find_positions(self.model.predicts_strangers, *found)
            if is_new:
                assert samples is not None
                masks = {modes: mask for modes, mask in self.unobserved.items() if 0 not in modes}
                model = self.model.for_samples(samples.lay_out())
                queries[0], catalogue, cells = (
                    own[which],
                    replace(self, model=model, unobserved=masks),
                    seen,
                )
            else:
                catalogue, cells = self, np.vstack([fitted[seen[0]], seen[1:]])
            rows, picks, scores = catalogue._top(queries, mode, n, cells[:, cells[0] >= 0])
            parts.append((which[rows], picks, scores))
        rows, picks, scores = map(np.concatenate, zip(*parts, strict=True))
        order, labels = np.argsort(rows, kind="stable"), self.labels[mode]
        columns = {m: column[rows] for m, column in given.items()}
        columns[mode] = picks if labels is None else labels[picks]
        return [*(columns[m][order] for m in range(len(shape))), scores[order]]

    def _find_newcomers(
        self, given: dict[int, ndarray], samples: Samples | None, fitted: ndarray
    ) -> ndarray:
        """Return the place of each query's sample if the fit did not have it, and else -1."""
        if not (samples and 0 in given and (fitted < 0).any()):
            return np.full(len(next(iter(given.values()))), -1)
        labels = np.arange(len(fitted)) if samples.labels is None else samples.labels
        places = find(given[0], among=labels)
        return np.where(fitted[places] < 0, places, -1)

    def _top(
        self, queries: ndarray, mode: int, n: int, seen: ndarray
    ) -> tuple[ndarray, ndarray, ndarray]:
        """Return the best cells' queries, their indices in the mode, and the values there."""
        length, n_queries = self.model.shape()[mode], queries.shape[1]
        (starts, stops, indices), score = _group_seen(seen, queries, mode), self.model.scorer(mode)
        best, size = np.full((n_queries, min(n, length)), -1), max(1, _SCORES_AT_ONCE // length)
        barred = np.flatnonzero(self.unobserved.get((mode,), []))

        def work(first: int) -> None:
            part = slice(first, first + size)
            scores = np.ascontiguousarray(score(queries[:, part]))
            scores[:, barred] = -np.inf
            _keep_best(scores, starts[part], stops[part], indices, best[part])

        with single_threaded_blas():
            n_threads = worthwhile_threads(20 * n_queries * length, self.n_threads)
            run_all(work, range(0, n_queries, size), n_threads)
        cells = queries[:, (rows := np.nonzero(best >= 0)[0])]
        cells[mode] = best[best >= 0]
        is_known = ~is_unobserved(self.unobserved, cells)
        return rows[is_known], cells[mode, is_known], self.model.evaluate(cells[:, is_known])


def _list_cells(samples: Samples | None, order: int) -> ndarray:
    if samples is None:
        return np.empty((order, 0), np.int64)
    if not isinstance(X := samples.tensor, ndarray):
        return X.coords
    gaps = np.isnan(X)  # Without gaps, a zero is what was not seen.
    return np.array(np.nonzero(~gaps if gaps.any() else X))


def _group_seen(coords: ndarray, queries: ndarray, mode: int) -> tuple[ndarray, ndarray, ndarray]:
    """Return where each query's seen indices start and stop, in one array of them."""
    keys = np.zeros(coords.shape[1] + queries.shape[1], np.int64)
    for other in (m for m in range(len(queries)) if m != mode):
        indices = np.concatenate([coords[other], queries[other]], dtype=np.int64) + 1
        if keys.max(initial=0) > 1 << 30:  # Number them afresh, before they could overflow.
            keys = np.unique(keys, return_inverse=True)[1]
        keys = keys * (indices.max(initial=0) + 1) + indices
    keys, wanted = np.split(keys, [coords.shape[1]])
    order = np.argsort(keys, kind="stable")
    starts, stops = (keys[order].searchsorted(wanted, side) for side in ("left", "right"))
    return starts, stops, coords[mode][order].astype(np.int64)


@kernel
def _keep_best(
    scores: ndarray, starts: ndarray, stops: ndarray, seen: ndarray, out: ndarray
) -> None:
    """One pass, in which few scores beat the worst that is kept. Ties go to the lower index."""
    kept = np.empty(out.shape[1], scores.dtype)
    for query in range(len(scores)):
        row, best = scores[query], out[query]
        for entry in range(starts[query], stops[query]):
            row[seen[entry]] = -np.inf
        kept[:] = worst = -np.inf
        for index in range(len(row)):
            if row[index] > worst:
                place = len(kept) - 1
                while place > 0 and kept[place - 1] < row[index]:
                    kept[place], best[place] = kept[place - 1], best[place - 1]
                    place -= 1
                kept[place], best[place] = row[index], index
                worst = kept[-1]
