"""What only workers with processes of their own can show: how jobs begin and end."""

import os
import pickle
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from sklearn.exceptions import ConvergenceWarning, FitFailedWarning
from sklearn.model_selection import GridSearchCV

import sklearn_decentral as sd
from sklearn_decentral.backends import BackendError, DaskBackend
from sklearn_decentral.backends.testing import check_backend
from sklearn_decentral.model_selection import ShardedSearchCV

from ...callbacks import AtSweep, monitor_scores
from ...preprocessing.on_every_rank import IRIS, SPECIES
from ...tensors import assert_same_model, to_sparse
from .clusters import SHORT, X, array, assert_idle, on_dask, start_cluster, wait_until


@pytest.fixture(scope="module")
def client():
    with start_cluster() as client:
        yield client


@pytest.mark.parametrize("n_workers", [1, 2, 3])
def test_conformance(client, n_workers):
    backend = DaskBackend(timeout=60, n_workers=n_workers)
    assert backend.run(lambda: (backend.rank, backend.size)) == [
        (r, n_workers) for r in range(n_workers)
    ]
    check_backend(backend)


def test_the_caller_never_computes_the_data_and_predicting_is_lazy(client):
    caller, calls = os.getpid(), []

    def load(block):
        calls.append(block)
        assert os.getpid() != caller
        return block

    rows = array(IRIS, 50, 50, 50).map_blocks(load, meta=IRIS[:0])
    model = on_dask(sd.DPSGDClassifier()).fit(rows, SPECIES)
    broken = rows.map_blocks(lambda block: 1 / 0, meta=IRIS[:0])
    assert model.predict(broken).shape == (150,)
    assert not calls
    with pytest.raises(ZeroDivisionError):
        model.fit(broken, SPECIES)
    assert_idle(client)


def test_progress_callbacks_warnings_and_errors_reach_the_caller(client, capsys):
    monitor, read_scores = monitor_scores(lambda model, X, y: model.relative_error_)
    model = on_dask(sd.CPDecomposition(verbose=1, **SHORT))
    model.set_callbacks(monitor, AtSweep(3, lambda: True)).fit(X)
    assert model.n_iter_ == capsys.readouterr().out.count("Sweep") == 3
    assert len(read_scores()) >= 3
    with pytest.warns(ConvergenceWarning):
        on_dask(sd.CPDecomposition(max_iter=2)).fit(X)
    with pytest.raises(ValueError, match=r"^(?!Rank).*(inf|Inf)"):
        on_dask(model).fit(array(np.where(np.arange(12)[:, None, None] == 9, np.inf, X), 4, 4, 4))
    assert b"127.0.0.1" not in pickle.dumps(on_dask(sd.CPDecomposition(**SHORT)).fit(X))
    assert_idle(client)


def test_a_search_warns_the_caller_of_failed_candidates(client):
    search = ShardedSearchCV(on_dask(sd.CPDecomposition(**SHORT)), {"n_components": [0, 2]}, cv=2)
    with pytest.warns(FitFailedWarning, match="n_components"):
        assert search.fit(array(X, 6, 6)).best_index_ == 1


def count_ranks(client):
    return sum(client.run(lambda dask_worker: len(dask_worker.state.long_running)).values())


@pytest.mark.parametrize("n_workers", [1, 3])
def test_ctrl_c_frees_the_workers(client, n_workers):
    def interrupt():
        wait_until(lambda: count_ranks(client) == n_workers)
        os.kill(os.getpid(), signal.SIGINT)

    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
    model = on_dask(sd.CPDecomposition(tol=0, max_iter=10**9), n_workers=n_workers)
    assert_idle(client)
    threading.Thread(target=interrupt).start()
    with pytest.raises(KeyboardInterrupt):
        model.fit(X)
    assert_idle(client)


def test_a_caller_that_is_gone_frees_the_workers(client):
    def fit():
        with other.as_current():
            on_dask(sd.CPDecomposition(tol=0, max_iter=10**9)).fit(X)

    other = type(client)(client.scheduler.address, set_as_default=False)
    with ThreadPoolExecutor(1) as pool:
        fitting = pool.submit(fit)
        wait_until(lambda: count_ranks(client) == 3)
        other.close()
        assert fitting.exception()
    assert_idle(client)


def test_fits_at_once_all_finish(client):
    model = sd.CPDecomposition(**SHORT).fit(X)
    with ThreadPoolExecutor(3) as pool:
        for found in pool.map(lambda _: on_dask(model).fit(X), range(3)):
            assert_same_model(found, model)
    assert_same_model(client.submit(on_dask(model).fit, X).result(60), model)
    search = GridSearchCV(
        on_dask(model), {"n_components": [1, 2]}, cv=2, n_jobs=2, error_score="raise"
    )
    assert search.fit(X).best_params_ == {"n_components": 2}


def test_a_lost_worker(client, tmp_path):
    """It is killed in the sixth sweep of four fits, of which two have a checkpoint."""

    def fit(data, checkpoint):
        watcher = AtSweep(6, lambda: halfway.wait() is None)
        on_cluster = on_dask(model).set_params(checkpoint=checkpoint).set_callbacks(watcher)
        return on_cluster.fit(data), watcher

    model = sd.CPDecomposition(3, tol=0, max_iter=12, random_state=0)
    victim = max(client.run(os.getpid).values())
    halfway = threading.Barrier(4, lambda: os.kill(victim, signal.SIGKILL), timeout=120)
    with ThreadPoolExecutor(4) as pool:
        inputs = to_sparse(X), array(X, 4, 4, 4)
        saved = [pool.submit(fit, data, tmp_path) for data in inputs]
        unsaved = [pool.submit(fit, data, None) for data in inputs]
    for found, watcher in (fitting.result() for fitting in saved):
        assert_same_model(found, model.fit(X))
        assert watcher.n_seen < 12 + 6  # It did not start afresh.
    for fitting in unsaved:
        with pytest.raises(BackendError, match=r"worker .* was lost"):
            fitting.result()
    client.wait_for_workers(3, 120)
    assert_idle(client)


def test_a_frozen_worker(client):
    os.kill(pid := max(client.run(os.getpid).values()), signal.SIGSTOP)
    try:
        with pytest.raises(BackendError, match=r"timeout=0\.1 s"):
            sd.CPDecomposition(backend=DaskBackend(timeout=0.1)).fit(X)
    finally:
        os.kill(pid, signal.SIGCONT)
