"""Whether a decomposition can be believed. Neither measure densifies a tensor or a model."""

import math
from typing import Any

from sklearn.base import BaseEstimator

from .decomposition import Decomposition, NamedFactors
from .distributed import Shard

__all__ = ["core_consistency", "factor_match_score"]


def core_consistency(model: Decomposition, X: Any) -> float:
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
    >>> import numpy as np
    >>> from sklearn_decentral import CPDecomposition
    >>> X = np.einsum("ir,jr,kr->ijk", *np.random.default_rng(0).normal(size=(3, 6, 2)))
    >>> round(core_consistency(CPDecomposition(2, random_state=0).fit(X), X))
    100
    """
    if isinstance(X, Shard):
        raise TypeError("core_consistency needs the whole tensor, not a Shard.")
    if not isinstance(model, Decomposition) or math.isnan(percent := model.core_consistency(X)):
        raise TypeError(f"model must be a fitted CPDecomposition, got {type(model).__name__}.")
    return percent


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
    >>> import numpy as np
    >>> factors = [np.eye(2), np.ones((3, 2))]
    >>> round(factor_match_score(factors, [-factor[:, ::-1] for factor in factors]), 9)
    1.0
    """
    return _named_factors(a).match(_named_factors(b), use_weights)


def _named_factors(model: Any) -> NamedFactors:
    if isinstance(model, Decomposition):
        return model.named_factors()
    if isinstance(model, BaseEstimator):
        raise TypeError(f"{type(model).__name__} has no separate components to match.")
    return NamedFactors.read(model)
