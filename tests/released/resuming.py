"""Runs the scripts of fits.py again, on their checkpoints. As a script, it does so for shards."""

import pickle
import shutil
import tempfile
from pathlib import Path

import numpy as np
import scipy.sparse
from numpy.testing import assert_allclose
from sklearn.utils.class_weight import compute_sample_weight

from sklearn_decentral import Shard
from sklearn_decentral.backends import get_backend

from ..distributed.checkpoints import resume
from ..sgd.objectives import objective
from . import fits

RESULTS = ("relative_error_", "weights_", "core_", "embeddings_", "coef_", "intercept_", "n_iter_")


def check_goes_on(model, expected, n_reported, X, y):
    """Linear models had another solver then, which today's must match from where that stopped."""
    assert n_reported == model.n_iter_ - fits.STOP + 1
    assert_allclose(model.history_["loss"][: fits.STOP], expected.history_["loss"][: fits.STOP])
    if not isinstance(X, Shard):
        weights = compute_sample_weight(getattr(model, "class_weight", None), y)
        X = X.toarray() if scipy.sparse.issparse(X) else np.asarray(X)
        assert objective(model, X, y, weights) < 1.01 * objective(expected, X, y, weights)


def check_resumes(kind, expected, template, *data):
    for state in ("finished", "unfinished"):
        with tempfile.TemporaryDirectory() as folder:
            shutil.copytree(fits.FOLDER / kind / state, folder, dirs_exist_ok=True)
            files = set(Path(folder).glob("*.npz"))
            model, n_reported = resume(template, data, checkpoint=folder)
            assert set(Path(folder).glob("*.npz")) == files
        if state == "unfinished" and hasattr(expected, "coef_"):
            check_goes_on(model, expected, n_reported, *data)
            continue
        if state == "unfinished" and hasattr(expected, "relative_error_") and expected.tol:
            assert n_reported == model.n_iter_ - fits.STOP + 1  # It ends by today's rule.
            assert_allclose(model.history_["objective"][:4], expected.history_["objective"][:4])
            assert model.relative_error_ < expected.relative_error_ * (1 + 1e-6)
            continue
        n_in_all = expected.n_iter_ * getattr(template, "n_init", 1)
        assert n_reported == (0 if state == "finished" else n_in_all - fits.STOP + 1)
        for name in filter(vars(expected).__contains__, RESULTS):
            assert_allclose(getattr(model, name), getattr(expected, name), rtol=1e-3, atol=1e-4)
        if hasattr(expected, "predict_proba"):
            X = fits.ROWS / 16
            assert_allclose(model.predict_proba(X), expected.predict_proba(X), atol=1e-4)


if __name__ == "__main__":
    for name, model in pickle.loads((fits.FOLDER / "shards/models.pickle").read_bytes()).items():
        check_resumes("shards", model, *fits.sharded(name, get_backend("mpi").rank))
