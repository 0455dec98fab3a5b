"""Checks of CP's losses that run inside a multi-process job."""

import sys

import numpy as np
import pytest
from sklearn.base import clone

from sklearn_decentral import CPDecomposition, Shard
from sklearn_decentral.backends import get_backend
from sklearn_decentral.losses import Huber

from ...distributed.checkpoints import interrupt, shared_folder
from ...tensors import assert_same_model, hide, to_sparse, uneven_part
from .loss_problems import NAMES, dense_problem, sparse_problem

SETTINGS = {"tol": 0, "max_iter": 3, "random_state": 0}


def fits_give_the_serial_model(backend):
    cases = [(name, dense_problem(name)[0], {}) for name in NAMES]
    cases += [
        ("bernoulli", to_sparse(sparse_problem("bernoulli")[0]), {}),
        ("rayleigh", hide(dense_problem("rayleigh")[0], 0.3), {}),
        ("huber", dense_problem("huber")[0], {"nonnegative": [0], "alpha": 0.5}),
        ("bernoulli", to_sparse(dense_problem("bernoulli", (9, 14, 8))[0]), {}),
        ("gamma", to_sparse(dense_problem("negative_binomial")[0]), {"unlisted": "missing"}),
    ]
    for name, X, settings in cases:
        model = CPDecomposition(2 + (len(X) > 100), loss=name, **SETTINGS, **settings)
        expected = clone(model).fit(X)
        for given in (X, Shard(X[uneven_part(len(X), backend)])):
            assert_same_model(clone(model).set_params(backend=backend).fit(given), expected)


def a_serial_checkpoint_resumes(backend):
    X = to_sparse(sparse_problem("huber")[0])
    model = CPDecomposition(3, loss="huber", **SETTINGS)
    with shared_folder(backend) as (own, _):
        interrupt(model, (X,), 2, checkpoint=own)
        resumed = clone(model).set_params(checkpoint=own, backend=backend).fit(X)
    assert_same_model(resumed, model.fit(X))


def all_ranks_refuse(backend):
    X = dense_problem("gamma", seed=backend.rank)[0]
    X[0, 0, 0] *= backend.rank != 1
    with pytest.raises(ValueError, match="'gamma' needs positive numbers, got 0"):
        CPDecomposition(loss="gamma", backend=backend).fit(Shard(X))
    with pytest.raises(ValueError, match="loss"):
        CPDecomposition(loss=Huber(1 + backend.rank), backend=backend).fit(np.ones((4, 3)))


if __name__ == "__main__":
    chosen = get_backend(sys.argv[1])
    for check in (fits_give_the_serial_model, a_serial_checkpoint_resumes, all_ranks_refuse):
        check(chosen)
    print(f"passed on rank {chosen.rank}")
