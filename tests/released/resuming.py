"""Runs the scripts of fits.py again, on their checkpoints. As a script, it does so for shards."""

import pickle
import shutil
import tempfile
from pathlib import Path

from numpy.testing import assert_allclose

from sklearn_decentral.backends import get_backend

from ..distributed.checkpoints import resume
from . import fits

RESULTS = ("relative_error_", "weights_", "core_", "embeddings_", "coef_", "intercept_", "n_iter_")


def check_resumes(kind, expected, template, *data):
    for state in ("finished", "unfinished"):
        with tempfile.TemporaryDirectory() as folder:
            shutil.copytree(fits.FOLDER / kind / state, folder, dirs_exist_ok=True)
            files = set(Path(folder).glob("*.npz"))
            model, n_reported = resume(template, data, checkpoint=folder)
            assert set(Path(folder).glob("*.npz")) == files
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
