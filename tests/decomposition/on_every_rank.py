"""Checks of Tucker and PARAFAC2 that run inside a multi-process job."""

import numpy as np

from sklearn_decentral import PARAFAC2, Shard, TuckerDecomposition

from ..tensors import assert_same_model, random_dense, to_sparse, uneven_part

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


CHECKS = [tucker_gives_the_serial_model, parafac2_gives_the_serial_model]
