"""Whether a decomposition can be believed. Neither measure densifies a tensor or a model."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy import ndarray
from scipy.optimize import linear_sum_assignment
from scipy.sparse.linalg import LinearOperator, cg
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from ._labels import Labels, Names, definite, match, mode_order, read_labels
from ._threads import single_threaded_blas
from .decomposition import DEDICOM, PARAFAC2, CPDecomposition
from .decomposition._cp_start import list_factors
from .decomposition._data import Data
from .decomposition._entries import tucker_entries
from .decomposition._hooi import check_size
from .decomposition._kruskal import unfold
from .decomposition._source import local_data
from .decomposition._tucker_error import expand
from .distributed import Shard
from .tensor._convert import as_factor
from .tensor._sparse_block import SparseBlock

__all__ = ["core_consistency", "factor_match_score"]

_MOST_CORE_STEPS = 50


def core_consistency(model: CPDecomposition, X: Any) -> float:
    """Return the core consistency of a CP model, in percent (Bro and Kiers, 2003).

    It compares the best Tucker core for the model's factors, with the weights in mode 0, to the
    diagonal of ones that CP assumes. It is near 100 if the components do not interact, and low,
    often far below 0, if there are too many. Missing cells are skipped.

    Parameters
    ----------
    model : fitted CPDecomposition
    X : the whole tensor that it was fitted to

    Examples
    --------
    >>> X = np.einsum("ir,jr,kr->ijk", *np.random.default_rng(0).normal(size=(3, 6, 2)))
    >>> round(core_consistency(CPDecomposition(2, random_state=0).fit(X), X))
    100
    """
    if not isinstance(model, CPDecomposition):
        raise TypeError(f"model must be a fitted CPDecomposition, got {type(model).__name__}.")
    if isinstance(X, Shard):
        raise TypeError("core_consistency needs the whole tensor, not a Shard.")
    check_is_fitted(model)
    given = model._read(X, fitted=True)
    has_all = given.shape[0] == len(model.factors_[0])
    given, n_unseen = given.align([model._labels[0], *[None] * (len(given.shape) - 1)])
    tensor, rank = model._read_new_data(given)[0], len(model.weights_)
    if n_unseen or not has_all:
        raise ValueError(
            "X has other samples than the model was fitted to. Pass the fitted tensor."
        )
    check_size([rank] * tensor.ndim, [rank] * tensor.ndim, sparse=True)
    with single_threaded_blas():
        data = local_data(tensor, model._count_threads(), model.unlisted == "missing")
        factors = [factor.astype(np.float64) for factor in model.factors_]
        # In orthonormal bases, the best core is a projection.
        bases, triangles = zip(*map(np.linalg.qr, factors), strict=True)
        core = data.block.project(bases)
        if data.observed is not None:
            core = _core_for_observed(data, bases, core)
        weights = np.ldexp(model.weights_.astype(np.float64), -data.exponent)
        left, right = unfold([triangles[0] * weights, *triangles[1:]])
        # Where a short mode leaves the core open, take the one nearest to the diagonal.
        misfit = core - (left @ right.T).reshape(core.shape)
        inverses = [np.linalg.pinv(triangle, rtol=1e-10) for triangle in triangles]
        inverses[0] /= np.where(weights > 0, weights, np.inf)[:, None]
        squares = np.sum(expand(misfit, inverses) ** 2) + np.sum(weights == 0)
    return float(100 * (1 - squares / rank))


def _core_for_observed(data: Data, bases: Sequence[ndarray], projected: ndarray) -> ndarray:
    """Solve the normal equations over the observed cells by conjugate gradients."""
    observed = data.observed
    assert observed is not None
    coords = np.array(observed.indices()) if isinstance(observed, SparseBlock) else None

    def apply(flat: ndarray) -> ndarray:
        core = flat.reshape(projected.shape)
        cells = expand(core, list(bases)) if coords is None else tucker_entries(core, bases, coords)
        return observed.with_values(cells * observed.values).project(bases).ravel()

    normal = LinearOperator((projected.size, projected.size), apply, dtype=np.float64)
    return cg(normal, projected.ravel(), rtol=1e-10, maxiter=_MOST_CORE_STEPS)[0].reshape(
        projected.shape
    )


def factor_match_score(a: Any, b: Any, *, use_weights: bool = True) -> float:
    """Return how alike two models' components are, from 0 to 1, in any order, sign or scaling.

    Two components score the product over the modes of their absolute cosines. Components are
    paired so that the mean score is highest; spare ones of the larger model are left out.

    Parameters
    ----------
    a, b : fitted CPDecomposition, PARAFAC2 or DEDICOM; or the factors of a CP model
        Factors may be a list, ``(weights, factors)``, or a model of tensorly or pyttb. Modes with
        names or labels in both models are aligned by them; a factor's labels are its index.
    use_weights : bool, default=True
        Also multiply by the smaller weight divided by the larger.

    Examples
    --------
    >>> factors = [np.eye(2), np.ones((3, 2))]
    >>> round(factor_match_score(factors, [-factor[:, ::-1] for factor in factors]), 9)
    1.0
    """
    (a_weights, a_modes, a_names), (b_weights, b_modes, b_names) = _components(a), _components(b)
    if len(a_modes) != len(b_modes):
        raise ValueError(
            f"The models have {len(a_modes)} and {len(b_modes)} modes. Compare like with like."
        )
    b_modes = [b_modes[mode] for mode in mode_order(b_names, a_names) or range(len(b_modes))]
    scores = np.ones((len(a_weights), len(b_weights)))
    for (ours, our_labels), (theirs, their_labels) in zip(a_modes, b_modes, strict=True):
        if (rows := match(our_labels, among=their_labels)) is not None:
            ours, theirs = ours[rows >= 0], theirs[rows[rows >= 0]]
        elif len(ours) != len(theirs):
            raise ValueError(
                f"A mode has length {len(ours)} in one model and {len(theirs)} in the other. "
                "Fit both to the same tensor."
            )
        scores *= np.abs(ours.T @ theirs)
    if use_weights:
        smaller, larger = (pick.outer(a_weights, b_weights) for pick in (np.minimum, np.maximum))
        scores *= np.divide(smaller, larger, out=np.ones_like(larger), where=larger > 0)
    return min(float(scores[linear_sum_assignment(scores, maximize=True)].mean()), 1.0)


def _components(model: Any) -> tuple[ndarray, list[tuple[ndarray, Labels]], Names]:
    """Return the weights, each mode's unit columns and labels, and the modes' names."""
    names = None
    if isinstance(model, CPDecomposition | PARAFAC2 | DEDICOM):
        check_is_fitted(model)
        by_mode = model._readable_factors()
        factors = [np.nan_to_num(factor) for factor in by_mode.values()]  # Unobserved rows.
        labels = [model._labels[mode] for mode in by_mode]
        names = model.mode_names_ and tuple(model.mode_names_[mode] for mode in by_mode)
        if isinstance(model, DEDICOM):
            weights = np.hypot.reduce(np.hypot(model.relations_, model.relations_.T))
        else:
            weights = model.weights_
    elif isinstance(model, BaseEstimator):
        raise TypeError(f"{type(model).__name__} has no separate components to match.")
    else:
        factors = list_factors(model)
        labels = [definite(next(iter(read_labels(factor)[0]), None)) for factor in factors]
        is_pair = isinstance(model, tuple | list) and factors is not model
        weights = model[0] if is_pair else getattr(model, "weights", None)
    factors = [as_factor(factor) for factor in factors]
    if any(
        f.ndim != 2 or f.shape[1:] != factors[0].shape[1:] or not np.isfinite(f).all()
        for f in factors
    ):
        raise ValueError(
            "Factors must be finite matrices with one column a component, got shapes "
            f"{[f.shape for f in factors]}."
        )
    lengths = [np.hypot.reduce(np.abs(factor)) for factor in factors]
    units = [factor / np.where(n > 0, n, 1) for factor, n in zip(factors, lengths, strict=True)]
    if not np.isfinite(weights := as_factor(1 if weights is None else weights)).all():
        raise ValueError(f"Weights must be finite and not masked, got {weights}.")
    weights = np.abs(weights.ravel()) * np.prod(lengths, axis=0)
    return weights, list(zip(units, labels, strict=True)), names
