"""Files that earlier releases wrote. They are never made again: a change must keep reading them."""

import io
import pickle
import shutil
from dataclasses import KW_ONLY
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone

from sklearn_decentral import CPDecomposition, DPSGDRegressor, WordRankEmbedding
from sklearn_decentral.base import with_parameters
from sklearn_decentral.embedding.wordrank import _estimator as wordrank
from sklearn_decentral.embedding.wordrank._plan import recall_plan
from sklearn_decentral.tensor import read_tns
from sklearn_decentral.topology import make_topology

from ..distributed.checkpoints import arrays_of, resume
from ..launch import ROOT, launch, require
from ..released import fits, resuming
from ..tensors import to_sparse

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")

RELEASED = ROOT / "tests" / "released"
CELLS = np.arange(60.0).reshape(5, 4, 3) ** 2 % 7
SETTINGS = {"max_iter": 4, "random_state": 0}
CHECKPOINTED = [
    (CPDecomposition(tol=0, **SETTINGS), (to_sparse(CELLS),)),
    (DPSGDRegressor(tol=None, n_nodes=2, **SETTINGS), (CELLS.reshape(20, 3), np.arange(20))),
    (WordRankEmbedding(2, min_count=1, **SETTINGS), (["a rose is a rose", "so is a tulip"],)),
]


def test_pickled_models():
    for model, X, y, expected in pickle.loads((RELEASED / "models-0.1.0.pickle").read_bytes()):
        assert_allclose(model.transform(X) if y is None else model.predict(X), expected, atol=1e-7)
        assert clone(model).checkpoint is None
        assert y is not None or model.predict_entries([[0], [0], [0]]).shape == (1,)
        assert model.set_params(warm_start=True).fit(X, y).n_iter_ == 3


@pytest.mark.parametrize(("template", "data"), CHECKPOINTED)
def test_checkpoints_of_format_1(tmp_path, monkeypatch, template, data):
    shutil.copytree(RELEASED / "checkpoints-1", tmp_path, dirs_exist_ok=True)
    model, n_left = resume(template, data, checkpoint=tmp_path)
    assert n_left == 3
    # WordRank ends as that release would have, so the unbroken run needs its step sizes too.
    monkeypatch.setattr(wordrank, "choose_plan", partial(recall_plan, {}))
    unbroken = resume(template, data)[0]
    if len(data) > 1:  # Linear models had another solver then.
        assert_allclose(model.history_["loss"][-1], unbroken.history_["loss"][-1], rtol=1e-2)
    elif hasattr(model, "weights_"):  # And CP another start.
        assert_allclose(model.relative_error_, unbroken.relative_error_, rtol=1e-3)
    else:
        assert_allclose(arrays_of(model), arrays_of(unbroken), rtol=1e-3, atol=1e-4)


@pytest.fixture(params=fits.FITS)
def stored(request):
    """A fit's name, its pickled model, and what that answered."""
    if request.param == "keras":
        require("tensorflow")
    model, answers = pickle.loads((fits.FOLDER / "whole/models.pickle").read_bytes())[request.param]
    return request.param, pickle.loads(model), answers


def test_every_kind_of_model_opens_whole(stored):
    name, model, expected = stored
    _, X, *y = fits.FITS[name]
    for opened in (model, pickle.loads(pickle.dumps(model))):
        found = fits.answers(opened, X)
        if found["output"].dtype.kind == "f":
            assert_allclose(found["output"], expected["output"], rtol=1e-3, atol=1e-4)
        frames, old = list(found.get("frames", {}).values()), expected.get("frames", {}).values()
        n_added = hasattr(model, "profiles_")  # They come last.
        for frame, was in zip(frames[: len(frames) - n_added], old, strict=True):
            assert_allclose(frame, was)
    can_go_on = getattr(model, "max_error", None) is None
    assert model.set_params(warm_start=can_go_on, max_iter=1).fit(X, *y).n_iter_ == 1


def test_every_kind_of_checkpoint_is_found(stored):
    name, model, _ = stored
    resuming.check_resumes("whole", model, *fits.FITS[name])


def test_checkpoints_are_found_after_parameters_are_added_and_defaults_change(tmp_path):
    @with_parameters
    class Later(CPDecomposition):
        _: KW_ONLY
        added: str = "auto"
        tol: float = 1e-2
        max_iter: int = 3

    Later.__name__, Later.__module__ = "CPDecomposition", "sklearn_decentral"
    stored = pickle.loads((fits.FOLDER / "whole/models.pickle").read_bytes())["default cp"][0]
    resuming.check_resumes("whole", pickle.loads(stored), Later(random_state=0), fits.CELLS)

    # The same holds for the checkpoints of today.
    expected = CPDecomposition(random_state=0, checkpoint=tmp_path).fit(fits.CELLS)
    model, n_left = resume(Later(random_state=0), (fits.CELLS,), checkpoint=tmp_path)
    assert (n_left, model.n_iter_) == (0, expected.n_iter_)
    assert resume(Later(random_state=0, added="new"), (fits.CELLS,), checkpoint=tmp_path)[1] > 0


class PublicOnly(pickle.Unpickler):
    def find_class(self, module, name):
        assert not module.startswith("sklearn_decentral") or "._" not in f"{module}.{name}"
        return super().find_class(module, name)


def test_new_pickles_name_only_public_paths(stored):
    name, model, _ = stored
    fitted = clone(model).set_params(max_iter=1).fit(*fits.FITS[name][1:])
    others = pickle.loads((fits.FOLDER / "objects.pickle").read_bytes())
    graphs = [make_topology(kind, 3) for kind in ("complete", "star")]
    opened = PublicOnly(io.BytesIO(pickle.dumps([fitted, model, others, graphs]))).load()
    assert opened[0].n_iter_ == 1


def test_checkpoints_of_shards_are_found():
    launch("mpiexec", 2, "-m", "tests.released.resuming")


def test_other_objects_and_files_open():
    objects = pickle.loads((fits.FOLDER / "objects.pickle").read_bytes())
    for tensor in (objects["tensor"], objects["shard"].data):
        assert_allclose(tensor.toarray(), fits.CELLS)
        assert (tensor.mode_names[1], tensor.labels[1][0]) == ("sender", "v")
        assert_allclose(tensor[1:3].toarray(), fits.CELLS[1:3])
    topology, expected = objects["topology"], make_topology("one-peer-exponential", 4)
    assert_allclose(topology.mixing_matrix(), expected.mixing_matrix())
    assert topology.spectral_gap == pytest.approx(expected.spectral_gap)
    assert [b.timeout for b in objects["backends"] + objects["more backends"]] == [
        60,
        1800,
        7,
        1800,
    ]
    assert objects["search"].best_n_components in (1, 2)
    assert repr(objects["search"])
    tensor = read_tns(fits.FOLDER / "tensor.tns")
    assert (tensor.shape, tensor.toarray()[0, 1], tensor.nnz) == ((3, 4), 0.1, 1)
