"""Files that earlier releases wrote. They are never made again: a change must keep reading them."""

import pickle
import shutil

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone

from sklearn_decentral import CPDecomposition, DPSGDRegressor, WordRankEmbedding

from .distributed.checkpoints import arrays_of, resume
from .launch import ROOT
from .tensors import to_sparse

RELEASED = ROOT / "tests" / "released"
CELLS = np.arange(60.0).reshape(5, 4, 3) ** 2 % 7
SETTINGS = {"max_iter": 4, "random_state": 0}
CHECKPOINTED = [
    (CPDecomposition(tol=0, **SETTINGS), (to_sparse(CELLS),)),
    (DPSGDRegressor(tol=None, n_nodes=2, **SETTINGS), (CELLS.reshape(20, 3), np.arange(20))),
    (WordRankEmbedding(2, min_count=1, **SETTINGS), (["a rose is a rose", "so is a tulip"],)),
]


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
def test_pickled_models():
    for model, X, y, expected in pickle.loads((RELEASED / "models-0.1.0.pickle").read_bytes()):
        assert_allclose(model.transform(X) if y is None else model.predict(X), expected, atol=1e-7)
        assert clone(model).checkpoint is None
        assert y is not None or model.predict_entries([[0], [0], [0]]).shape == (1,)
        assert model.set_params(warm_start=True).fit(X, y).n_iter_ == 3


@pytest.mark.parametrize(("template", "data"), CHECKPOINTED)
def test_checkpoints_of_format_1(tmp_path, template, data):
    shutil.copytree(RELEASED / "checkpoints-1", tmp_path, dirs_exist_ok=True)
    model, n_left = resume(template, data, checkpoint=tmp_path)
    assert n_left == 3
    assert_allclose(arrays_of(model), arrays_of(resume(template, data)[0]), rtol=1e-3, atol=1e-4)
