"""Models that are CP with some constraints built in."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from sklearn.utils import Tags

from ....base import FitContext, with_parameters
from ....constraints import Constraint, InSpan, Nonnegative, SameAs
from ....constraints._structure import Dependent
from ....tensor._labelled import Labelled
from ..._base import describe_modes
from ..._tensor_decomposition import TrainingTensor
from ...dedicom._entities import unite_entities
from .._estimator import CPDecomposition


@with_parameters
class INDSCAL(CPDecomposition):
    """Individual differences scaling: slice k is ``B @ diag(w[k]) @ B.T``, with ``w >= 0``.

    X has the shape (slices, entities, entities), and holds similarities or covariances; distances
    must be double-centred first. ``factors_`` is ``[w, B, B]``. Entity modes with different labels
    get the union of them. The parameters and attributes are those of :class:`CPDecomposition`.

    Examples
    --------
    >>> import numpy as np
    >>> X = np.einsum("k,i,j->kij", [1, 2], [3, 4], [3, 4])
    >>> INDSCAL(1, random_state=0).fit(X).factors_[1].round(6).ravel()
    array([0.6, 0.8])
    """

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array = False
        return tags

    def _listed_constraints(self) -> list[tuple[Any, Constraint]]:
        return [*super()._listed_constraints(), (0, Nonnegative()), (2, SameAs(1))]

    def _pool(self, data: TrainingTensor, context: FitContext) -> None:
        super()._pool(data, context)
        held, described = data.held, data.attributes
        labels, shape = described["_labels"], held.shape
        with context.holders.together():
            if len(shape) != 3 or (shape[1] != shape[2] and any(n is None for n in labels[1:])):
                raise ValueError(
                    f"INDSCAL needs the shape (slices, entities, entities), got {shape}. Put the "
                    "slices first, and give both entity modes labels or one length."
                )
            united = unite_entities(Labelled(held.local, labels), shape)
        data.held = replace(held, local=united.tensor, shape=(shape[0], *united.shape[1:]))
        described |= describe_modes(united.labels, described["mode_names_"])
        described["n_features_in_"] = math.prod(united.shape[1:])


@with_parameters
class CANDELINC(CPDecomposition):
    """CP in which some modes' factors are a given design times a free matrix.

    The other parameters and the attributes are those of :class:`CPDecomposition`.

    Parameters
    ----------
    n_components : int, default=2
    designs : dict, default=None
        For some modes, by position or name, a matrix or table with one row for each index.

    Examples
    --------
    >>> import numpy as np
    >>> X = np.einsum("i,j,k->ijk", [1, 2], [1, 2, 6], [1, 1])
    >>> groups = [[1, 0], [1, 0], [0, 1]]
    >>> model = CANDELINC(1, designs={1: groups}, random_state=0).fit(X)
    >>> model.inverse_transform(model.transform(X))[0, :, 0].round(6)
    array([1.5, 1.5, 6. ])
    """

    designs: Mapping[Any, Any] | None = None

    def _listed_constraints(self) -> list[tuple[Any, Constraint]]:
        return super()._listed_constraints() + _wrap("designs", self.designs, InSpan)


@with_parameters
class PARALIND(CPDecomposition):
    """CP in which some modes' factors are a free matrix times a given one.

    It suits components that share a profile in one mode, where CP has no unique solution. They
    keep the order of that matrix's columns. The other parameters and the attributes are those of
    :class:`CPDecomposition`.

    Parameters
    ----------
    n_components : int, default=2
    dependencies : dict, default=None
        For some modes, by position or name, a matrix with one column for each component.
        ``[[1, 1, 0], [0, 0, 1]]`` gives the first two of three components the same column.

    Examples
    --------
    >>> import numpy as np
    >>> X = np.random.default_rng(0).random((4, 5, 6))
    >>> model = PARALIND(3, dependencies={2: [[1, 1, 0], [0, 0, 1]]}, random_state=0).fit(X)
    >>> np.allclose(model.factors_[2][:, 0], model.factors_[2][:, 1])
    True
    """

    dependencies: Mapping[Any, Any] | None = None

    def _listed_constraints(self) -> list[tuple[Any, Constraint]]:
        return super()._listed_constraints() + _wrap("dependencies", self.dependencies, Dependent)


def _wrap(name: str, matrices: Any, kind: type) -> list[tuple[Any, Constraint]]:
    if not isinstance(matrices, Mapping | None):
        raise TypeError(f"{name} must be a dict of a matrix for each mode, got {matrices!r}.")
    return [(mode, kind(matrix)) for mode, matrix in (matrices or {}).items()]
