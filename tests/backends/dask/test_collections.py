"""Models and pipelines on Dask collections.

The workers are threads, which share imports and compiled kernels. All travels under TLS, so it is
serialized as between processes.
"""

import subprocess
import weakref

import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics import f1_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import sklearn_decentral as sd
from sklearn_decentral.backends import DaskBackend, get_backend
from sklearn_decentral.distributed import on_cluster
from sklearn_decentral.metrics import pooled
from sklearn_decentral.model_selection import ShardedSearchCV, select_n_components
from sklearn_decentral.preprocessing import Pooled

from ...launch import require
from ...preprocessing import on_every_rank as pooling
from ...preprocessing.on_every_rank import IRIS, SPECIES, TEXTS
from ...tensors import assert_same_model
from .clusters import SHORT, X, array, bag, frame, on_dask, start_cluster, wait_until

EVENTS = pd.DataFrame(np.random.default_rng(0).integers(6, size=(400, 3)), columns=list("abc"))
EVENTS["a"] = "user " + EVENTS["a"].astype(str)


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    require("distributed")
    from distributed import Security

    key, cert = (str(tmp_path_factory.mktemp("tls") / name) for name in ("key.pem", "cert.pem"))
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    subprocess.run([*command.split(), "-keyout", key, "-out", cert], check=True)
    files = {"tls_ca_file": cert}
    for role in ("client", "scheduler", "worker"):
        files |= {f"tls_{role}_key": key, f"tls_{role}_cert": cert}
    security = Security(require_encryption=True, **files)
    with start_cluster(processes=False, protocol="tls", security=security) as client:
        yield client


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


def test_a_network_is_the_serial_one(client):
    require("torch")
    model = sd.DPSGDTorchClassifier(max_iter=2, n_threads=1, random_state=0).fit(IRIS, SPECIES)
    found = on_dask(model, n_workers=2).fit(IRIS, SPECIES)
    assert_allclose(
        found.predict_proba(array(IRIS, 75, 75)).compute(), model.predict_proba(IRIS), atol=1e-4
    )


@pytest.mark.parametrize("check", pooling.CHECKS[:2])
def test_pooling_on_the_ranks(client, check):
    import polars  # noqa: F401 - scikit-learn trips over it while another thread imports it.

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
    model = on_dask(sd.CPDecomposition(tol=1e-3, random_state=0))
    selection = select_n_components(model, X, [2, 3, 4])
    assert selection.best_n_components == 3


def seen_by_ranks(X, y=None):
    """Return the rows and targets of each rank."""

    def look(X, y):
        backend = DaskBackend()
        return backend.allgather(np.column_stack([X.data, X.data if y is None else y]))

    return on_cluster(DaskBackend(), look, {"X": X, "y": y}, keeps_order=False)


def test_each_row_meets_its_target(client, tmp_path):
    import dask.dataframe

    numbers = np.arange(24.0)
    frame(pd.DataFrame(dict.fromkeys("uvwxy", numbers)), 6).to_parquet(tmp_path)
    files, unknown = dask.dataframe.read_parquet(tmp_path), array(numbers, 4, 0, 20)
    mixed = files.map_partitions(lambda part: part.sample(frac=1))
    for rows, y in [
        (array(numbers, 8, 8, 8), unknown[unknown >= 0]),
        (unknown[unknown >= 0], frame(pd.Series(numbers), 3)),
        (array(numbers, 0, 9, 15, 0), bag(numbers.tolist(), 5)),
        (files["x"], numbers.tolist()),
        (mixed["x"], mixed["y"]),
    ]:
        pairs = np.concatenate(seen_by_ranks(rows, y))
        assert_array_equal(pairs[:, 0], pairs[:, 1])
        assert_array_equal(np.sort(pairs[:, 0]), numbers)
    with pytest.raises(ValueError, match="24 samples, but its targets or weights 21"):
        seen_by_ranks(files["x"], frame(pd.Series(numbers[:21]), 6))


def test_what_is_made_from_persisted_partitions_stays_with_them(client):
    import dask.dataframe

    workers, parts = sorted(client.nthreads()), [pd.DataFrame({"x": [n]}) for n in range(6)]
    held = [client.scatter(part, workers[n % 3], hash=False) for n, part in enumerate(parts)]
    table = dask.dataframe.from_delayed(held, parts[0], verify_meta=False)
    rows = Pooled(StandardScaler(with_mean=False, with_std=False)).fit(parts[0]).transform(table)
    assert [own[:, 0].tolist() for own in seen_by_ranks(rows)] == [[0, 3], [1, 4], [2, 5]]


def test_a_rank_holds_its_rows_once(client):
    def load(block):
        block = block.copy()
        get_worker().extensions.setdefault("loaded", []).append(weakref.ref(block))
        return block

    def wait_until_they_are_freed(X):
        loaded = get_worker().extensions.pop("loaded", [])
        wait_until(lambda: all(block() is None for block in loaded))
        return DaskBackend().allreduce(np.array([len(loaded)]))

    from distributed import get_worker

    rows = array(IRIS, *[25] * 6).map_blocks(load, meta=IRIS[:0])
    assert on_cluster(DaskBackend(), wait_until_they_are_freed, {"X": rows}) == 6


def test_frames_come_out_where_they_are_asked_for(client):
    table = pd.DataFrame(IRIS, range(150, 300), list("wxyz"))
    scaler = Pooled(StandardScaler(), backend="dask")
    expected = StandardScaler().set_output(transform="pandas").fit_transform(table)
    with sklearn.config_context(transform_output="pandas"):
        by_config = clone(scaler).fit_transform(frame(table, 2))
    pipeline = make_pipeline(scaler).fit(frame(table, 2)).set_output(transform="pandas")
    for found in (by_config, pipeline.transform(frame(table, 2))):
        pd.testing.assert_frame_equal(found.compute(), expected)
