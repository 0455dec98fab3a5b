"""Time the Dask backend on a local cluster: python asv_bench/compare_dask.py [section ...]

The sections are sweeps, overhead, memory and linear. The last needs dask-ml, whose default solver,
ADMM, is left out for being far slower than its others.
"""

import os

os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"

import resource
import sys
from functools import partial

import dask.array
import numpy as np
from benchmarks.problems import sparse_problem
from distributed import Client, wait

from sklearn_decentral import CPDecomposition, DPSGDClassifier, SparseTensor
from sklearn_decentral.backends import DaskBackend


def cluster(n_workers=2):
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 40}
    return Client(n_workers=n_workers, threads_per_worker=1, **local)


def sweeps():
    def fit(n_workers, n_sweeps):
        settings = {"alpha": 0, "init": "random", "extrapolate": False, "random_state": 0}
        backend = DaskBackend(n_workers=n_workers)
        CPDecomposition(16, tol=0, max_iter=n_sweeps, backend=backend, **settings).fit(X)

    X = SparseTensor(*sparse_problem("G2"))
    with cluster():
        times = median_seconds(*(partial(fit, w, n) for w in (1, 2) for n in (2, 42)))
    one, two = np.diff(times.reshape(2, 2)).ravel() / 40
    print(
        f"A sweep on G2: {one * 1e3:.0f} ms on one worker, {two * 1e3:.0f} on two: {one / two:.2f}x"
    )


def overhead():
    X = np.random.default_rng(0).random((10, 10, 10))
    models = (CPDecomposition(tol=0, max_iter=5, backend=backend) for backend in ("serial", "dask"))
    with cluster():
        serial, remote = median_seconds(*(partial(model.fit, X) for model in models))
    print(f"A tiny fit takes {remote - serial:.2f} s longer on a warm cluster")


def rows(n_rows, n_columns=100):
    generator = dask.array.random.default_rng(0)
    X = generator.normal(size=(n_rows, n_columns), chunks=(50_000, -1))
    scores = X @ np.random.default_rng(0).normal(size=n_columns) / 5
    return X, scores > generator.logistic(size=n_rows, chunks=50_000)


def memory():
    def peak():
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3

    for n_workers in (1, 2, 4):
        with cluster(n_workers) as client:
            model = DPSGDClassifier(backend="dask").fit(*rows(200_000, 2))
            before, own = max(client.run(peak).values()), peak()
            model.fit(*rows(1_000_000))
            grown = max(client.run(peak).values()) - before
            print(
                f"800 MB on {n_workers} workers: each +{grown:.0f} MB, caller +{peak() - own:.0f}"
            )


def linear(n_rows=500_000):
    import dask_glm.algorithms
    from dask_ml.linear_model import LogisticRegression
    from scipy.optimize import fmin_l_bfgs_b

    # Its lbfgs passes an argument that SciPy has dropped.
    dask_glm.algorithms.fmin_l_bfgs_b = lambda *a, iprint, **k: fmin_l_bfgs_b(*a, **k)

    with cluster():
        X, y = dask.persist(*rows(n_rows))
        wait([X, y])
        cells, signs = X.compute(), 2 * y.compute() - 1
        models = {"ours": DPSGDClassifier(alpha=1 / n_rows, backend="dask", random_state=0)}
        models |= {solver: LogisticRegression(solver=solver) for solver in ("lbfgs", "newton")}
        for name, model in models.items():
            (seconds,) = median_seconds(partial(model.fit, X, y), repeats=3)
            margins = signs * (cells @ np.ravel(model.coef_) + model.intercept_)
            objective = np.logaddexp(0, -margins).mean() + np.sum(model.coef_**2) / (2 * n_rows)
            print(f"{name:8}{seconds:7.2f} s, objective {objective:.5f}")


if __name__ == "__main__":
    from compare_cp import median_seconds  # Not in the workers, which need none of its peers.

    for section in sys.argv[1:] or ["sweeps", "overhead", "memory", "linear"]:
        globals()[section]()
