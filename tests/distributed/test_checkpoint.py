import hashlib
import multiprocessing
import os
import signal
from collections import UserDict
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import product

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV

from sklearn_decentral import CPDecomposition, DPSGDClassifier
from sklearn_decentral.base import with_parameters
from sklearn_decentral.distributed import _archive, _checkpoint
from sklearn_decentral.topology import complete, ring
from sklearn_decentral.utils._files import remove_drafts, replacing

from ..callbacks import AtSweep
from .checkpoints import CLASSES, DENSE, FITS, arrays_of, assert_same_fit, interrupt, resume


@pytest.mark.parametrize("name", FITS)
def test_a_resumed_fit_ends_with_the_same_model(tmp_path, name):
    template, data, stop = FITS[name]
    expected, n_in_all = resume(template, data)
    interrupt(template, data, stop, checkpoint=tmp_path)
    for n_expected in (n_in_all - stop + 1, 0):
        model, n_left = resume(template, data, checkpoint=str(tmp_path), n_threads=3)
        assert_same_fit(model, expected)
        assert n_left == n_expected
    (path,) = tmp_path.iterdir()
    assert b'"format_version": 1' in np.load(path)["checkpoint.json"]


@pytest.mark.parametrize("name", ["dense cp", "wordrank", "classifier", "lasso"])
def test_a_callback_that_stopped_a_fit_stops_it_again(tmp_path, name):
    template, data, stop = FITS[name]

    class Enough(AtSweep):
        def on_fit_task_end(self, estimator, context, *, fitted_estimator):
            return fitted_estimator.n_iter_ >= stop

    model = clone(template).set_callbacks(Enough(0, None))
    expected = arrays_of(model.fit(*data))
    for _ in range(3):
        np.testing.assert_allclose(
            arrays_of(model.set_params(checkpoint=tmp_path).fit(*data)), expected
        )


def test_identical_fits_at_once(tmp_path):
    model = clone(FITS["dense cp"][0]).set_params(checkpoint=tmp_path)
    with ThreadPoolExecutor(4) as pool:
        first, *others = pool.map(lambda _: clone(model).fit(DENSE), range(12))
    for other in others:
        assert_same_fit(other, first)
    (path,) = tmp_path.iterdir()
    with pytest.raises(FileNotFoundError), replacing(path):
        remove_drafts(path)
    assert_same_fit(model.fit(DENSE), first)


def test_parameters_are_told_apart_by_their_contents(tmp_path):
    model = DPSGDClassifier(max_iter=1, tol=None, random_state=0, checkpoint=tmp_path)
    for weight, topology in product([1, 9], [ring, complete]):
        mixing = pd.DataFrame(topology(4).mixing_matrix())
        model.set_params(class_weight=UserDict({0: weight}), topology=mixing).fit(*CLASSES)
    assert len(list(tmp_path.iterdir())) == 4


def fit_and_die(template, data, folder, seconds):
    _checkpoint._WORK_A_SAVE = 0  # Most of the time then goes into writing.
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    clone(template).set_params(checkpoint=folder).fit(*data)
    os._exit(0)


@pytest.mark.parametrize("name", ["cp", "wordrank", "compressed"])
def test_a_job_that_is_killed_at_random_moments(tmp_path, name):
    template, data, _ = FITS[name]
    expected, context = clone(template).fit(*data), multiprocessing.get_context("fork")
    generator, n_killed = np.random.default_rng(0), 0
    while True:
        seconds = generator.uniform(0.001, 0.004 * (1 + n_killed))
        job = context.Process(target=fit_and_die, args=(template, data, tmp_path, seconds))
        job.start()
        job.join()
        if job.exitcode != -signal.SIGALRM:
            break
        n_killed += 1
    assert job.exitcode == 0
    assert n_killed > 0
    assert_same_fit(resume(template, data, checkpoint=tmp_path)[0], expected)
    assert len(list(tmp_path.iterdir())) == 1


def test_a_write_that_is_cut_short_leaves_the_last_checkpoint(tmp_path):
    template, data, stop = FITS["classifier"]
    expected, n_in_all = resume(template, data)
    interrupt(template, data, stop, checkpoint=tmp_path)

    def die_at_the_sync():
        os.fsync = lambda file: (file.truncate(100), os.kill(os.getpid(), signal.SIGKILL))
        resume(template, data, checkpoint=tmp_path)

    job = multiprocessing.get_context("fork").Process(target=die_at_the_sync)
    job.start()
    job.join()
    assert len(list(tmp_path.iterdir())) == 2
    model, n_left = resume(template, data, checkpoint=tmp_path)
    assert_same_fit(model, expected)
    assert (n_left, len(list(tmp_path.iterdir()))) == (n_in_all - stop + 1, 1)


def test_other_data_parameters_and_starts_have_other_files(tmp_path):
    def fits(checkpoint):
        model = CPDecomposition(tol=0, max_iter=3, random_state=0, checkpoint=checkpoint)
        search = GridSearchCV(model, {"n_components": [1, 2], "alpha": [0, 1]}, cv=2).fit(DENSE)
        model.set_params(warm_start=True)
        errors = [model.fit(DENSE[1:]).relative_error_ for _ in range(3)]
        return [*search.cv_results_["mean_test_score"], *errors]

    np.testing.assert_allclose(fits(tmp_path), fits(None), rtol=1e-9)
    assert len(list(tmp_path.iterdir())) == 4 * 2 + 1 + 3


def test_a_subclass_whose_default_was_edited_starts_afresh(tmp_path):
    for rank in (3, 4):

        @with_parameters
        class Own(CPDecomposition):
            n_components: int = rank

        model = Own(tol=0, max_iter=2, random_state=0, checkpoint=tmp_path).fit(DENSE)
        assert len(model.weights_) == rank


def test_an_unseeded_fit_resumes_and_the_next_one_differs(tmp_path):
    template = DPSGDClassifier(max_iter=6, tol=None, checkpoint=tmp_path)
    interrupt(template, CLASSES, 2)
    first, n_left = resume(template, CLASSES)
    assert n_left == 5
    assert not np.array_equal(arrays_of(first), arrays_of(resume(template, CLASSES)[0]))
    for claim in tmp_path.glob(".*.claim"):  # As in a new process.
        claim.unlink()
    assert_same_fit(resume(template, CLASSES)[0], first)


def damage(data, generator):
    data, place = bytearray(data), generator.integers(len(data))
    kind = generator.integers(3)
    if kind == 0:
        data[place] ^= 1 << generator.integers(8)
    elif kind == 1:
        del data[place:]
    else:
        data[place:place] = generator.bytes(generator.integers(1, 50))
    return bytes(data)


def test_a_damaged_checkpoint_is_refused_and_left(tmp_path):
    template, data, stop = FITS["dense cp"]
    interrupt(template, data, stop, checkpoint=tmp_path)
    (path,), generator = tmp_path.iterdir(), np.random.default_rng(0)
    whole = path.read_bytes()
    for damaged in [b"", *(damage(whole, generator) for _ in range(100))]:
        path.write_bytes(damaged)
        with pytest.raises(ValueError, match=f"{path.name} is damaged"):
            resume(template, data, checkpoint=tmp_path)
        assert path.read_bytes() == damaged
    for _ in range(300):  # With a checksum that fits, the bytes reach the parsers.
        body = damage(whole[:-64], generator)
        path.write_bytes(body + hashlib.sha256(body).hexdigest().encode())
        with suppress(ValueError):
            assert len(_archive.read_archive(path)[1]) <= 4


def test_a_later_format_is_refused(tmp_path, monkeypatch):
    template, data, stop = FITS["dense cp"]
    with monkeypatch.context() as patch:
        patch.setattr(_archive, "FORMAT_VERSION", 2)
        interrupt(template, data, stop, checkpoint=tmp_path)
    with pytest.raises(ValueError, match="format version 2"):
        resume(template, data, checkpoint=tmp_path)


def test_bad_directories(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(FileExistsError, match="checkpoint must"):
        CPDecomposition(checkpoint=tmp_path / "file").fit(DENSE)
    with pytest.raises(TypeError, match="checkpoint"):
        CPDecomposition(checkpoint=True).fit(DENSE)
