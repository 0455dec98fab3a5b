"""Checks of constraints that run inside a multi-process job."""

import numpy as np
import pytest
from sklearn.base import clone

from sklearn_decentral import CANDELINC, INDSCAL, PARAFAC2, PARALIND, CPDecomposition, Shard
from sklearn_decentral.constraints import Nonnegative, Orthogonal, Smooth, Sparse, Unimodal

from ...tensors import assert_same_model, planted, to_sparse, uneven_part

X = planted((9, 12, 12), 3, noise=0.3) ** 2
GAPPY = np.where(np.random.default_rng(0).random(X.shape) < 0.2, np.nan, X)
PEAK = [Nonnegative(), Unimodal()]
CASES = [
    (CPDecomposition(3, constraints={0: PEAK, 1: Smooth(1.0), 2: Sparse(0.1)}), GAPPY),
    (PARAFAC2(constraints={0: Nonnegative(), 1: PEAK}), X),
    (INDSCAL(), to_sparse(X)),
    (CANDELINC(designs={0: X[:, :4, 0]}), X),
    (PARALIND(3, dependencies={1: [[1, 1, 0], [0, 0, 1]]}), X),
]
FURTHER_CASES = [
    (CPDecomposition(3, constraints={1: Orthogonal()}), to_sparse(X)),
    (CPDecomposition(constraints={0: Smooth(1.0)}, loss="huber"), X),
    (CPDecomposition(constraints={1: Unimodal()}, loss="poisson"), to_sparse(X)),
    (PARAFAC2(constraints={2: Smooth(1.0)}), GAPPY),
]


def constraints_give_the_serial_model(backend, cases=CASES):
    for template, data in cases:
        expected = clone(template).set_params(tol=0, max_iter=3, random_state=0).fit(data)
        for given in (data, Shard(data[uneven_part(len(data), backend)])):
            assert_same_model(clone(expected).set_params(backend=backend).fit(given), expected)


def further_constraints_give_the_serial_model(backend):
    constraints_give_the_serial_model(backend, FURTHER_CASES)
    for template, data in CASES[:3]:
        expected = clone(template).set_params(random_state=0).fit(data)
        found = clone(expected).set_params(backend=backend).fit(data)
        assert found.relative_error_ == pytest.approx(expected.relative_error_, rel=1e-3)
    with pytest.raises(ValueError, match="different parameters"):
        CPDecomposition(constraints={0: Sparse(1.0 + backend.rank)}, backend=backend).fit(X)
