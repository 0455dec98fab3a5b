"""Fits to interrupt and resume, and the checks of them that run inside a multi-process job."""

import tempfile
from contextlib import contextmanager

import numpy as np
import pytest
import scipy.sparse
from sklearn.base import clone

from sklearn_decentral import (
    DEDICOM,
    PARAFAC2,
    CPDecomposition,
    DPSGDClassifier,
    DPSGDRegressor,
    Shard,
    SparseTensor,
    TuckerDecomposition,
    WordRankEmbedding,
)
from sklearn_decentral.distributed import Communicator

from ..callbacks import AtSweep
from ..decomposition.hard_problems import degenerate, hard_cp, stars
from ..embedding.corpora import topical
from ..sgd.objectives import awkward_classes, awkward_values
from ..tensors import hide, planted, to_sparse, uneven_part

DENSE = planted((9, 11, 11), 3, noise=0.3)
SPARSE, GAPPY = to_sparse(np.round(DENSE) ** 2), hide(DENSE, 0.2)
RATINGS = SparseTensor(*stars(0, (60, 80), 3000, 2)[:2])
CLASSES, VALUES = awkward_classes(600), awkward_values(600)
WIDE = scipy.sparse.random_array((600, 2000), density=0.01, format="csr", rng=0), CLASSES[1]
SHORT = {"tol": 0, "max_iter": 9, "random_state": 0}
EPOCHS = {"tol": None, "max_iter": 30, "batch_size": 4, "random_state": 0}

# An estimator, its data, and the iteration after which to interrupt it.
FITS = {
    "cp": (CPDecomposition(3, n_init=3, **SHORT), (SPARSE,), 13),
    "dense cp": (CPDecomposition(3, **SHORT), (DENSE,), 4),
    "gappy cp": (CPDecomposition(3, nonnegative=[1], **SHORT), (GAPPY,), 4),
    "poisson": (CPDecomposition(3, loss="poisson", **SHORT), (SPARSE,), 4),
    "ridge": (CPDecomposition(random_state=0), (degenerate(0.02),), 35),
    "leap": (CPDecomposition(hard_cp(3)[1][0].shape[1], random_state=0), hard_cp(3)[:1], 3),
    "ratings": (CPDecomposition(3, unlisted="missing", **SHORT), (RATINGS,), 4),
    "short slices": (PARAFAC2(3, **SHORT), ([*DENSE, DENSE[0, :2], DENSE[1, :1]],), 4),
    "tucker": (TuckerDecomposition(max_error=0.6, **SHORT), (SPARSE,), 1),
    "gappy tucker": (TuckerDecomposition((2, None, 3), **SHORT), (GAPPY,), 4),
    "parafac2": (PARAFAC2(2, n_init=2, **SHORT), (GAPPY,), 12),
    "dedicom": (DEDICOM(2, nonnegative=True, **SHORT), (SPARSE,), 4),
    "wordrank": (WordRankEmbedding(6, max_iter=5, n_nodes=3, random_state=0), (topical(60)[0],), 2),
    "one node": (WordRankEmbedding(6, max_iter=5, n_nodes=1, random_state=0), (topical(60)[0],), 2),
    "classifier": (DPSGDClassifier(**EPOCHS), CLASSES, 9),
    "lasso": (DPSGDClassifier(penalty="l1", **EPOCHS), CLASSES, 6),
    "wide hinge": (DPSGDClassifier("hinge", **EPOCHS), WIDE, 6),
    "plain": (DPSGDClassifier(precondition=False, compression="int8", **EPOCHS), WIDE, 6),
    "compressed": (
        DPSGDRegressor(
            algorithm="gradient-tracking",
            topology="one-peer-exponential",
            compression="int8",
            local_steps=3,
            **EPOCHS,
        ),
        VALUES,
        8,
    ),
}


def arrays_of(model):
    """List all that a fit has found."""
    found = []
    for name in sorted(name for name in vars(model) if name.endswith("_")):
        value = getattr(model, name)
        value = list(value.values()) if isinstance(value, dict) else value
        values = value if isinstance(value, list) else [value]
        found += [np.ravel(v) for v in values if isinstance(v, np.ndarray | int | float)]
    return np.concatenate(found)


def assert_same_fit(model, expected):
    exact = not hasattr(model, "factors_")
    np.testing.assert_allclose(arrays_of(model), arrays_of(expected), 0, 0 if exact else 1e-7)


def interrupt(template, data, stop, **settings):
    clone(template).set_params(**settings).set_callbacks(AtSweep(stop, lambda: True)).fit(*data)


def resume(template, data, **settings):
    """Return the model, and how many iterations it reported. One that stopped it counts again."""
    counter = AtSweep(0, None)
    return clone(template).set_params(**settings).set_callbacks(counter).fit(*data), counter.n_seen


@contextmanager
def shared_folder(backend):
    with tempfile.TemporaryDirectory() as own:
        yield own, Communicator(backend).share(own)[0]
        backend.barrier()


def fits_resume_on_other_processes(backend, names=FITS):
    for template, data, stop in map(FITS.get, names):
        expected, n_in_all = resume(template, data)
        # Only rank 0's directory counts, so no file system needs to be shared.
        with shared_folder(backend) as (own, first):
            interrupt(template, data, stop, checkpoint=own)
            model, n_left = resume(template, data, checkpoint=own, backend=backend)
            assert_same_fit(model, expected)
            assert n_left == n_in_all - stop + 1
            interrupt(template, data, stop, checkpoint=f"{first}/back", backend=backend)
            if backend.rank == 0:
                model, n_left = resume(template, data, checkpoint=f"{first}/back")
                assert_same_fit(model, expected)
                assert n_left == n_in_all - stop + 1


def one_fit_resumes_on_other_processes(backend):
    fits_resume_on_other_processes(backend, ["dense cp"])


def sharded_fits_resume(backend):
    for template, (X, *y), stop in map(FITS.get, ["cp", "gappy tucker", "wordrank", "classifier"]):
        rows = uneven_part(len(X), backend)
        data = Shard(X[rows]), *(targets[rows] for targets in y)
        expected, n_in_all = resume(template, data, backend=backend)
        with tempfile.TemporaryDirectory() as own:
            interrupt(template, data, stop, checkpoint=own, backend=backend)
            model, n_left = resume(template, data, checkpoint=own, backend=backend)
        assert_same_fit(model, expected)
        assert n_left == n_in_all - stop + 1
    with pytest.raises(ValueError, match="checkpoint is None"):
        resume(template, data, backend=backend, checkpoint=own if backend.rank else None)
