"""Checks of the decompositions that run inside a multi-process job."""

import numpy as np
import pytest
from sklearn.base import clone

from sklearn_decentral import (
    DEDICOM,
    PARAFAC2,
    CPDecomposition,
    Shard,
    SparseTensor,
    TuckerDecomposition,
)
from sklearn_decentral.decomposition import PARATUCK2, BlockTermDecomposition
from sklearn_decentral.model_selection import select_n_components

from ..tensors import assert_same_model, planted, random_dense, to_sparse, uneven_part
from .hard_problems import degenerate, hard_counts, hard_cp, hard_slices, stars

DENSE = random_dense((13, 17, 6), density=0.5)
SETTINGS = {"tol": 0, "max_iter": 3, "random_state": 0}


def tucker_gives_the_serial_model(backend):
    nonzeros = np.flatnonzero(DENSE)[backend.rank :: backend.size]
    some = to_sparse(
        np.where(np.isin(np.arange(DENSE.size), nonzeros).reshape(DENSE.shape), DENSE, 0)
    )
    rows = DENSE[uneven_part(len(DENSE), backend)]
    for settings in ({"n_components": 3}, {"n_components": (None, 4, 2)}, {"max_error": 0.8}):
        expected = TuckerDecomposition(**settings, **SETTINGS).fit(DENSE)
        for X in (DENSE, to_sparse(DENSE), Shard(rows), Shard(some)):
            assert_same_model(
                TuckerDecomposition(backend=backend, **settings, **SETTINGS).fit(X), expected
            )


def parafac2_gives_the_serial_model(backend):
    slices = [piece[: 5 + k] for k, piece in enumerate(DENSE)]
    sparse, own = [to_sparse(piece) for piece in slices], uneven_part(len(slices), backend)
    labelled = to_sparse(DENSE, labels=[list("abcdefghijklm"), None, list("uvwxyz")])
    for whole in (slices, sparse, labelled):
        expected = PARAFAC2(**SETTINGS).fit(whole)
        for X in (whole, Shard(whole[own])):
            model = PARAFAC2(backend=backend, **SETTINGS).fit(X)
            assert_same_model(model, expected)
            assert model.top_labels(0) == expected.top_labels(0)
            np.testing.assert_allclose(
                np.vstack(model.projections_), np.vstack(expected.projections_), atol=1e-8
            )


GAPPY = np.where(DENSE == 0, np.nan, planted(DENSE.shape, 3, noise=0.3) ** 2)
LISTED = to_sparse(np.nan_to_num(GAPPY))
VARIANTS = [
    (CPDecomposition(3, nonnegative=[0, 1], alpha=0.1), GAPPY),
    (CPDecomposition(3, loss="poisson"), LISTED),
    (DEDICOM(3), to_sparse(DENSE[:5, :6])),
    (TuckerDecomposition(3, nonnegative=True), GAPPY),
    (CPDecomposition(3, unlisted="missing", alpha=0.1, init="random"), LISTED),
    (CPDecomposition(3, nonnegative=True, n_init=2), LISTED),
    (CPDecomposition(3, loss="poisson"), GAPPY),
    (TuckerDecomposition((None, 3, 2)), GAPPY),
    (TuckerDecomposition(3, nonnegative=[1]), LISTED),
    (PARAFAC2(2, nonnegative=True), GAPPY),
    (DEDICOM(2, nonnegative=True), np.abs(DENSE[:, :6])),
    (DEDICOM(2), GAPPY[:, :6]),
    (DEDICOM(2), to_sparse(DENSE[:, :13, 0])),
]


def variants_give_the_serial_model(backend, variants=VARIANTS[:4]):
    for template, X in variants:
        expected = clone(template).set_params(**SETTINGS).fit(X)
        model = clone(expected).set_params(backend=backend)
        for given in (X, Shard(X[uneven_part(len(X), backend)])):
            if isinstance(model, DEDICOM) and X.ndim == 2 and given is not X:
                continue
            assert_same_model(model.fit(given), expected)


def further_variants_give_the_serial_model(backend):
    variants_give_the_serial_model(backend, VARIANTS[4:])
    serial, ours = (
        select_n_components(CPDecomposition(backend=b, **SETTINGS), GAPPY, [1, 2], n_starts=2).table
        for b in ("serial", backend)
    )
    np.testing.assert_allclose(list(ours.values()), list(serial.values()), rtol=1e-6)
    overlapping = Shard(to_sparse(DENSE * (1 + backend.rank)))
    with pytest.raises(ValueError, match="more than once"):
        CPDecomposition(unlisted="missing", backend=backend).fit(overlapping)


def structured_models_give_the_serial_model(backend):
    X = planted(DENSE.shape, 3, noise=0.1)
    models = BlockTermDecomposition([(2, 2, 1), (1, 1, 1)]), PARATUCK2(2)
    variants_give_the_serial_model(backend, [(model, X) for model in models])


CHECKS = [
    tucker_gives_the_serial_model,
    parafac2_gives_the_serial_model,
    variants_give_the_serial_model,
    structured_models_give_the_serial_model,
]


def default_fits_leap_and_mend_together(backend):
    def check(model, X, part, rtol=1e-3):
        expected = model.set_params(random_state=0).fit(X).relative_error_
        for given in (X, Shard(part)):
            found = clone(model).set_params(backend=backend).fit(given)
            np.testing.assert_allclose(found.relative_error_, expected, rtol, 1e-5)

    for problem, loss in [(hard_cp, "squared_error"), (hard_counts, "poisson")]:
        X, factors = problem(3)
        check(CPDecomposition(factors[0].shape[1], loss=loss), X, X[uneven_part(len(X), backend)])
    X = degenerate(0.02)
    check(CPDecomposition(), X, X[uneven_part(len(X), backend)], rtol=0.05)
    slices, factors = hard_slices(1)
    slices[-2:] = [slices[-2][:1], slices[-1][:2]]
    check(PARAFAC2(len(factors[1])), slices, slices[uneven_part(len(slices), backend)], rtol=0.01)


def ratings_give_the_serial_model(backend):
    cells, rounded, exact = stars(0, (60, 80), 3000, 2)
    own = uneven_part(len(rounded), backend)
    for values in (rounded, rounded + exact):
        X, model = SparseTensor(cells, values, (60, 80)), CPDecomposition(9, unlisted="missing")
        expected = model.set_params(tol=0, max_iter=5, random_state=0).fit(X).predict_entries(X)
        for given in (X, Shard(SparseTensor(cells[:, own], values[own], (60, 80)))):
            found = clone(model).set_params(backend=backend).fit(given).predict_entries(X)
            np.testing.assert_allclose(found, expected, atol=1e-7)
