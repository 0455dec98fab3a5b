"""The Dask backend, on real worker processes."""

import os
import pickle
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics import f1_score
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import sklearn_decentral as sd
from sklearn_decentral.backends import BackendError, DaskBackend, get_backend
from sklearn_decentral.backends.testing import check_backend
from sklearn_decentral.metrics import pooled
from sklearn_decentral.model_selection import ShardedSearchCV, select_n_components
from sklearn_decentral.preprocessing import Pooled

from ...callbacks import AtSweep, monitor_scores
from ...launch import require
from ...preprocessing import on_every_rank as pooling
from ...preprocessing.on_every_rank import IRIS, SPECIES, TEXTS
from ...tensors import assert_same_model, planted, to_sparse

X = planted((12, 7, 7), 3, noise=0.3)
SHORT = {"tol": 0, "max_iter": 4, "random_state": 0}
EVENTS = pd.DataFrame(np.random.default_rng(0).integers(6, size=(400, 3)), columns=list("abc"))
EVENTS["a"] = "user " + EVENTS["a"].astype(str)


def start_cluster(n_workers, **settings):
    require("distributed")
    from distributed import Client

    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 50}
    return Client(n_workers=n_workers, threads_per_worker=1, **local, **settings)


@pytest.fixture(scope="module")
def client():
    with start_cluster(3) as client:
        yield client


def array(cells, *lengths):
    import dask.array

    return dask.array.from_array(cells, (lengths, *cells.shape[1:]))


def frame(table, n_partitions):
    import dask.dataframe

    return dask.dataframe.from_pandas(table, npartitions=n_partitions)


def bag(documents, n_partitions):
    import dask.bag

    return dask.bag.from_sequence(documents, npartitions=n_partitions)


def on_dask(model, **settings):
    return clone(model).set_params(backend=DaskBackend(timeout=60, **settings))


def assert_idle(client):
    """No rank is left running, and none has left a thread or a mailbox behind."""

    def leftovers(dask_worker):
        threads = [t for t in threading.enumerate() if t.name == "sklearn-decentral-backend"]
        jobs = dask_worker.extensions.get("sklearn_decentral_post", {})
        return len(threads) + len(jobs) + len(dask_worker.state.long_running)

    deadline = time.monotonic() + 20
    while any(client.run(leftovers).values()):
        assert time.monotonic() < deadline
        time.sleep(0.1)


@pytest.mark.parametrize("n_workers", [1, 2, 3])
def test_conformance(client, n_workers):
    backend = DaskBackend(timeout=60, n_workers=n_workers)
    assert backend.run(lambda: (backend.rank, backend.size)) == [
        (r, n_workers) for r in range(n_workers)
    ]
    check_backend(backend)


@pytest.mark.parametrize(
    "model",
    [sd.CPDecomposition(3), sd.TuckerDecomposition(3), sd.PARAFAC2(), sd.DEDICOM(), sd.PARATUCK2()],
    ids=lambda model: type(model).__name__,
)
def test_decompositions_give_the_serial_model(client, model):
    expected = model.set_params(**SHORT).fit(X)
    for n_workers in (1, 2):
        assert_same_model(on_dask(model, n_workers=n_workers).fit(X), expected)
    found = on_dask(model).fit(cut := array(X, 5, 0, 7))
    assert_same_model(found, expected)
    assert_allclose(found.transform(cut).compute(), expected.transform(X), atol=1e-6)
    assert found.score(cut) == pytest.approx(expected.score(X))


def test_rows_keep_their_order_wherever_they_lie(client):
    import scipy.sparse

    model = sd.CPDecomposition(**SHORT)
    scattered = array(X, *[2] * 6).persist()
    assert_same_model(on_dask(model).fit(scattered), clone(model).fit(X))
    rows = array(X[:, 0], 4, 8).map_blocks(scipy.sparse.csr_array)
    assert_same_model(on_dask(model).fit(rows), clone(model).fit(X[:, 0]))


@pytest.mark.parametrize("aggregate", ["sum", "mean"])
def test_a_frame_of_events(client, aggregate):
    def tensor(table):
        return sd.SparseTensor.from_dataframe(table, list("abc"), "value", aggregate=aggregate)

    table, model = EVENTS.assign(value=np.arange(400.0) % 7), sd.CPDecomposition(**SHORT)
    expected = clone(model).set_output(transform="pandas").fit_transform(tensor(table))
    found = on_dask(model)
    loadings = found.fit_transform(lazy := tensor(frame(table, 5))).compute()
    assert_allclose(loadings.loc[expected.index], expected, atol=1e-8)
    assert found.score(lazy) == pytest.approx(found.score(tensor(table)))
    with pytest.raises(TypeError, match="backend='dask'"):
        model.fit(lazy)


def test_linear_models_and_word_vectors_are_the_serial_ones(client):
    model = sd.DPSGDClassifier(random_state=0).fit(IRIS, SPECIES)
    words = sd.WordRankEmbedding(8, min_count=1, max_iter=2, random_state=0).fit(TEXTS)
    for n_workers in (1, 3):
        assert_array_equal(
            on_dask(model, n_workers=n_workers).fit(IRIS, SPECIES).coef_, model.coef_
        )
    assert_array_equal(on_dask(words).fit(iter(TEXTS)).embeddings_, words.embeddings_)
    vectors = on_dask(words).fit_transform(bag(TEXTS, 4))
    assert_array_equal(vectors.compute(), words.transform(TEXTS))
    sharded = on_dask(model).fit(rows := array(IRIS, 70, 0, 80), SPECIES)
    assert sharded.history_["loss"][-1] == pytest.approx(model.history_["loss"][-1], rel=0.01)
    assert sharded.score(rows, array(SPECIES, 100, 50)) == sharded.score(IRIS, SPECIES)
    assert_allclose(sharded.predict_proba(rows).compute(), sharded.predict_proba(IRIS))
    f1 = pooled(f1_score, backend="dask")(SPECIES, sharded.predict(rows), average="macro")
    assert f1 == f1_score(SPECIES, sharded.predict(IRIS), average="macro")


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


@pytest.mark.parametrize("check", pooling.CHECKS[:2])
def test_pooling_on_the_ranks(client, check):
    DaskBackend(timeout=60).run(check, get_backend("dask"))


def test_pipelines_and_searches_on_collections(client):
    table = frame(pd.DataFrame(IRIS, columns=list("wxyz")).assign(species=SPECIES), 4)
    rows, y = table[list("wxyz")], table["species"]
    pipeline = make_pipeline(
        Pooled(StandardScaler(), backend="dask"), on_dask(sd.DPSGDClassifier())
    )
    assert pipeline.fit(rows, y).score(rows, y) > 0.95
    assert_allclose(pipeline[0].transformer_.mean_, IRIS.mean(axis=0))
    search = ShardedSearchCV(
        pipeline, {"dpsgdclassifier__alpha": [30, 1e-3]}, cv=2, scoring="f1_macro"
    )
    assert search.fit(rows, y).best_index_ == 1
    assert search.score(rows, y) > 0.95
    assert np.mean(search.predict(rows).compute() == SPECIES) > 0.95
    topics = make_pipeline(
        Pooled(TfidfVectorizer(), backend="dask"), on_dask(sd.CPDecomposition(**SHORT))
    )
    serial = make_pipeline(TfidfVectorizer(), sd.CPDecomposition(**SHORT))
    assert_allclose(
        topics.fit_transform(bag(TEXTS, 3)).compute(), serial.fit_transform(TEXTS), atol=1e-8
    )
    selection = select_n_components(on_dask(sd.CPDecomposition(random_state=0)), X, [2, 3, 4])
    assert selection.best_n_components == 3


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


@pytest.mark.parametrize("n_workers", [1, 3])
def test_ctrl_c_frees_the_workers(client, n_workers):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
    model = on_dask(sd.CPDecomposition(tol=0, max_iter=10**6), n_workers=n_workers)
    threading.Timer(1.5, os.kill, [os.getpid(), signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        model.fit(X)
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


@pytest.mark.parametrize("data", [to_sparse(X), "partitions"])
def test_a_lost_worker(client, tmp_path, data):
    def kill_one_once():
        if not killed:
            killed.append(max(client.run(os.getpid).values()))
            os.kill(killed[0], signal.SIGKILL)

    data = array(X, 4, 4, 4) if isinstance(data, str) else data
    model, killed = sd.CPDecomposition(3, tol=0, max_iter=12, random_state=0), []
    client.wait_for_workers(3, 60)
    found = (
        on_dask(model)
        .set_params(checkpoint=tmp_path)
        .set_callbacks(watcher := AtSweep(6, kill_one_once))
    )
    assert_same_model(found.fit(data), clone(model).fit(X))
    assert killed
    assert watcher.n_seen < 12 + 6  # It did not start afresh.
    client.wait_for_workers(3, 60)
    killed.clear()
    with pytest.raises(BackendError, match=r"worker .* was lost"):
        on_dask(model).set_callbacks(AtSweep(6, kill_one_once)).fit(data)
    client.wait_for_workers(3, 60)
    assert_idle(client)


def test_a_network_is_the_serial_one(client):
    require("torch")
    model = sd.DPSGDTorchClassifier(max_iter=2, n_threads=1, random_state=0).fit(IRIS, SPECIES)
    found = on_dask(model, n_workers=2).fit(IRIS, SPECIES)
    assert_allclose(
        found.predict_proba(array(IRIS, 75, 75)).compute(), model.predict_proba(IRIS), atol=1e-4
    )
