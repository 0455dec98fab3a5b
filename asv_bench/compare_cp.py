"""Time CP's sweeps beside its fastest peers': python asv_bench/compare_cp.py [section ...]"""

import os

os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"

import sys
import time
import tracemalloc
from functools import partial
from itertools import product

import numpy as np
import pygenten
import pyttb
from benchmarks.problems import dense_problem, real_events, sparse_problem
from tensorly.decomposition import parafac

from sklearn_decentral import CPDecomposition, SparseTensor


def median_seconds(*calls, repeats=5):
    """Time calls in turn, so that a noisy moment hits all of them."""
    times = np.empty((repeats + 1, len(calls)))
    for row in times:
        for column, call in enumerate(calls):
            start = time.perf_counter()
            call()
            row[column] = time.perf_counter() - start
    return np.median(times[1:], axis=0)


def seconds_per_sweep(*runs, repeats=5):
    """Each run is (function of the sweep count, count); set-up cancels in the difference."""
    calls = [partial(run, n) for run, count in runs for n in (2, 2 + count)]
    short, long = median_seconds(*calls, repeats=repeats).reshape(-1, 2).T
    return (long - short) / [count for _, count in runs]


def show(case, ours, peer, peer_name):
    print(f"{case:34}{ours * 1e3:9.1f} ms {peer_name:>10}{peer * 1e3:9.1f} ms {peer / ours:6.1f}x")


def plain_sweeps(X, rank, n_sweeps, n_threads=1):
    settings = {
        "alpha": 0,
        "init": "random",
        "extrapolate": False,
        "n_threads": n_threads,
        "random_state": 0,
    }
    CPDecomposition(rank, tol=0, max_iter=n_sweeps, **settings).fit(X)


def genten_sweeps(X, rank, n_sweeps):
    pygenten.cp_als(X, rank=rank, maxiters=n_sweeps, tol=1e-300, printitn=0)


def to_genten(X):
    """GenTen keeps repeated coordinates apart, so it gets the summed entries, shuffled."""
    order = np.random.default_rng(0).permutation(X.nnz)
    coords, values = X.coords.T[order].astype(np.int64), X.values[order, None]
    return pygenten.make_gt_sptensor(pyttb.sptensor(coords, values, X.shape))


def compare_sweeps(names, ranks):
    for name in names:
        X = SparseTensor(*sparse_problem(name))
        theirs = to_genten(X)
        for rank in ranks:
            runs = (partial(plain_sweeps, X, rank), 30), (partial(genten_sweeps, theirs, rank), 6)
            show(f"sweep, {name}, rank {rank}", *seconds_per_sweep(*runs), "GenTen")


def sweeps():
    compare_sweeps(["G1", "G2", "Enron-shaped", "Order 4", "Order 5"], [16])


def ranks():
    compare_sweeps(["G1", "Enron-shaped"], [3, 10, 33, 64, 100])


def targets():
    compare_sweeps(["G1", "Short", "Graph"], [16, 100])


def fits():
    """Default fits from unsorted coordinates, beside GenTen at tol=1e-6, over three seeds."""
    real = {name: real_events(f"{name}.csv.gz") for name in ("enron_emails", "umls_triples")}
    skewed = {name: sparse_problem(name) for name in ("Short", "Graph", "Enron-shaped")}
    for (name, problem), rank in product((real | skewed).items(), (10, 50)):
        theirs, rows = to_genten(SparseTensor(*problem)), []
        CPDecomposition(rank, n_threads=1).fit(SparseTensor(*problem))  # Loads the kernels.
        for seed in (1, 2, 3):
            start = time.perf_counter()
            model = CPDecomposition(rank, n_threads=1, random_state=seed).fit(
                SparseTensor(*problem)
            )
            middle = time.perf_counter()
            course = pygenten.cp_als(theirs, rank=rank, tol=1e-6, seed=seed, printitn=0)[-1]
            errors = model.relative_error_, 1 - course.lastEntry().fit
            rows.append([middle - start, time.perf_counter() - middle, *errors])
        own, peer, *errors = np.median(rows, axis=0)
        show(f"fit, {name}, rank {rank}, error {errors[0] - errors[1]:+.4f}", own, peer, "GenTen")


def tensorly_sweeps(X, rank, n_sweeps):
    parafac(X, rank, n_sweeps, "random", tol=1e-300, random_state=0)


def pyttb_sweeps(X, rank, n_sweeps):
    pyttb.cp_als(X, rank, stoptol=0, maxiters=n_sweeps, printitn=0)


def dense():
    X = dense_problem()
    ours, *peers = seconds_per_sweep(
        (partial(plain_sweeps, X, 16), 20),
        (partial(tensorly_sweeps, X, 16), 6),
        (partial(pyttb_sweeps, pyttb.tensor(X), 16), 6),
    )
    show("sweep, dense 200^3, rank 16", ours, min(peers), ("tensorly", "pyttb")[np.argmin(peers)])


def resources():
    problem = sparse_problem("G2")
    X = SparseTensor(*problem)
    runs = [(partial(plain_sweeps, X, 16, n_threads=n), 30) for n in (2, 1)]
    show("sweep, G2, two threads", *seconds_per_sweep(*runs), "one thread")
    tracemalloc.start()
    CPDecomposition(16, tol=0, max_iter=3).fit(SparseTensor(*problem))
    print(
        f"peak beyond the input, G2: {tracemalloc.get_traced_memory()[1] / X.nnz:.1f} B a nonzero"
    )
    tracemalloc.stop()


if __name__ == "__main__":
    sections = {f.__name__: f for f in (sweeps, targets, ranks, fits, dense, resources)}
    for section in sys.argv[1:] or sections:
        sections[section]()
