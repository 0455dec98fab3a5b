"""Clusters on loopback, and collections to fit on them."""

import threading
import time
from contextlib import contextmanager

from sklearn.base import clone

from sklearn_decentral.backends import DaskBackend

from ...launch import require
from ...tensors import planted

X = planted((12, 7, 7), 3, noise=0.3)
SHORT = {"tol": 0, "max_iter": 4, "random_state": 0}


@contextmanager
def start_cluster(**settings):
    require("distributed")
    from distributed import Client, LocalCluster

    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 50}
    with (
        LocalCluster(n_workers=3, threads_per_worker=1, **local, **settings) as cluster,
        Client(cluster) as client,
    ):
        client.wait_for_workers(3, 120)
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


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def assert_idle(client):
    """No rank is left running, and none has left a thread, a mailbox or its input behind."""

    def leftovers(dask_worker):
        threads = [t for t in threading.enumerate() if t.name == "sklearn-decentral-backend"]
        jobs = dask_worker.extensions.get("sklearn_decentral_post", {})
        parcels = [key for key in dask_worker.data if "Parcel" in str(key)]
        return len(threads) + len(jobs) + len(parcels) + len(dask_worker.state.long_running)

    wait_until(lambda: not any(client.run(leftovers).values()))
