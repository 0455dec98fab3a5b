"""A dense or sparse tensor with the labels and mode names of the container that it came in."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy import ndarray

from ..compute._memory import check_memory
from ..utils._labels import (
    Labels,
    Names,
    common_labels,
    has_missing,
    has_repeats,
    join,
    match,
    mode_order,
    read_labels,
    read_list_labels,
    same_labels,
)
from ._convert import Tensor, as_tensor, is_plain_array, relabel
from ._sparse_tensor import SparseTensor


@dataclass(frozen=True)
class Labelled:
    """A tensor, and an entry of ``labels`` for each of its modes."""

    tensor: Tensor
    labels: tuple[Labels, ...]
    names: Names = None

    @property
    def shape(self) -> tuple[int, ...]:
        return self.tensor.shape

    @classmethod
    def read(cls, X: Any, names: Names = None, absent: float = math.nan) -> "Labelled":
        """Read any container, with its modes in the order of ``names``.

        A list of labelled samples is aligned, with ``absent`` where one lacks a label.
        """
        if is_plain_array(X):
            return cls(X, (None,) * X.ndim)
        kinds = set(map(type, X)) if isinstance(X, list | tuple) else set()
        if kinds - {list, tuple, ndarray} and any(read_labels(sample)[0] for sample in X):
            return cls._stack(X, names, absent).transpose(names)
        return (X if isinstance(X, cls) else cls.of(as_tensor(X), X)).transpose(names)

    @classmethod
    def of(cls, tensor: Tensor, container: Any) -> Self:
        """Put a container's labels on its numbers."""
        labels, names = read_labels(container)
        for mode, own in enumerate(labels[1:] if isinstance(tensor, ndarray) else (), 1):
            if isinstance(own, ndarray) and has_missing(own):
                raise ValueError(f"Mode {mode} has a missing label (None or NaN). Give it a name.")
        return cls(tensor, labels or (None,) * tensor.ndim, names)

    @classmethod
    def _stack(cls, given: Sequence[Any], names: Names, absent: float) -> Self:
        samples = [cls.of(as_tensor(sample, ensure_2d=False), sample) for sample in given]
        rows = [s.labels[0] for s in samples if s.labels[0] is not None]
        # Tables cut from a longer one share no row label, so there is nothing to pair by.
        are_cuts = samples[0].tensor.ndim > 1 and len({len(r) for r in rows}) == 1 and len(rows) > 1
        first = int(are_cuts and not has_repeats(join([np.asarray(r) for r in rows])))
        tensors, labels, names = align_pieces(given, samples, first, names, absent)
        return cls(np.stack(tensors), labels, names)  # type: ignore[arg-type]

    def take(self, rows: ndarray) -> Self:
        """Select samples. Unlabelled ones are labelled by position."""
        labels = rows if self.labels[0] is None else np.asarray(self.labels[0])[rows]
        return replace(self, tensor=self.tensor[rows], labels=(labels, *self.labels[1:]))

    def transpose(self, names: Names) -> Self:
        """Put the modes where ``names`` has them."""
        if (order := mode_order(self.names, names)) is None:
            return self
        if isinstance(self.tensor, SparseTensor):
            raise ValueError(f"X has the modes {self.names}, but needs {names}. Keep their order.")
        assert self.names is not None
        return type(self)(
            np.ascontiguousarray(self.tensor.transpose(order)),
            tuple(self.labels[mode] for mode in order),
            tuple(self.names[mode] for mode in order),
        )

    def align(self, labels: Sequence[Labels], absent: float = math.nan) -> tuple[Self, int]:
        """Follow other labels, and count the own ones that are not there and so are left out.

        A dense tensor gets ``absent`` in the cells of the labels that it lacks.
        """
        if isinstance(self.tensor, SparseTensor):
            moved, n_unseen = relabel(self.tensor, labels)
            return replace(self, tensor=moved, labels=moved.labels), n_unseen
        cells, new, n_unseen = self.tensor, list(self.labels), 0
        for mode, (own, wanted) in enumerate(zip(self.labels, labels, strict=True)):
            if wanted is None or (positions := match(own, wanted)) is None:
                continue
            if has_repeats(np.asarray(own)) or has_repeats(np.asarray(wanted)):
                raise ValueError(f"Mode {mode} repeats a label. Make its labels distinct.")
            cells, new[mode] = _move(cells, mode, positions, len(wanted), absent), wanted
            n_unseen += int((positions < 0).sum())
        if cells is self.tensor:
            return self, 0
        return replace(self, tensor=cells, labels=tuple(new)), n_unseen


def _move(cells: ndarray, mode: int, positions: ndarray, length: int, absent: float) -> ndarray:
    shape = (*cells.shape[:mode], length, *cells.shape[mode + 1 :])
    check_memory(
        math.prod(shape) * cells.itemsize, f"X, aligned to shape {shape},", "Pass a SparseTensor."
    )
    moved, kept = np.full(shape, absent, cells.dtype), positions >= 0
    moved.swapaxes(0, mode)[positions[kept]] = cells.swapaxes(0, mode)[kept]
    return moved


def align_pieces(
    container: Any, pieces: Sequence[Labelled], first: int, names: Names, absent: float
) -> tuple[list[Tensor], tuple[Labels, ...], Names]:
    """Give a list's tensors one order of modes, and the same labels from mode ``first`` on.

    Returns them, and the labels and names of the whole, whose mode 0 is the list.
    """
    wanted = names[1:] if names else next((piece.names for piece in pieces if piece.names), None)
    pieces = [piece.transpose(wanted) for piece in pieces]
    order = pieces[0].tensor.ndim
    labels: list[Labels] = [None] * order
    has_labels = any(own is not None for piece in pieces for own in piece.labels[first:])
    if has_labels and all(piece.tensor.ndim == order for piece in pieces):
        labels[first:] = map(common_labels, zip(*(p.labels[first:] for p in pieces), strict=True))
        absent = 0 if any(isinstance(p.tensor, SparseTensor) for p in pieces) else absent
        pieces = [piece.align(labels, absent)[0] for piece in pieces]
    for k, piece in enumerate(pieces):
        if piece.shape[first:] != pieces[0].shape[first:]:
            raise ValueError(
                f"Slices may differ only in {'height' if first else 'their labels'}, but slice {k} "
                f"(shape {piece.shape}) has other lengths than slice 0 (shape {pieces[0].shape})."
            )
    if first and all(same_labels(piece.labels[0], pieces[0].labels[0]) for piece in pieces):
        labels[0] = pieces[0].labels[0]
    own_labels, name = read_list_labels(container)
    if names := next((piece.names for piece in pieces if piece.names), None):
        names = (0 if name is None or name in names else name, *names)
    return [piece.tensor for piece in pieces], (own_labels, *labels), names
