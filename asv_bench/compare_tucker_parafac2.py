"""Time sweeps beside the peers': python asv_bench/compare_tucker_parafac2.py [section ...]"""

import sys
from functools import partial

from compare_cp import genten_sweeps, seconds_per_sweep, show, to_genten  # Limits BLAS's threads.

# isort: split
import numpy as np
import pyttb
import tensorly.decomposition
from benchmarks.problems import dense_problem, ragged_slices, sparse_problem, sparse_slices

from sklearn_decentral import PARAFAC2, SparseTensor, TuckerDecomposition

PLAIN = {"tol": 0, "init": "random", "random_state": 0}


def tucker_sweeps(X, n_sweeps, n_threads=1):
    TuckerDecomposition(10, max_iter=n_sweeps, n_threads=n_threads, **PLAIN).fit(X)


def parafac2_sweeps(X, n_sweeps, n_threads=1):
    PARAFAC2(10, max_iter=n_sweeps, n_threads=n_threads, extrapolate=False, **PLAIN).fit(X)


def tucker():
    for name in ("G1", "G2", "Enron-shaped"):
        X = SparseTensor(*sparse_problem(name))
        runs = [(partial(tucker_sweeps, X, n_threads=n), 30) for n in (1, 2)]
        one, two, genten = seconds_per_sweep(
            *runs, (partial(genten_sweeps, to_genten(X), 16), 4), repeats=3
        )
        show(f"Tucker, {name}", one, genten, "GenTen CP")
        show(f"Tucker, {name}, two threads", two, one, "one thread")
    X = dense_problem()
    ours, *peers = seconds_per_sweep(
        (partial(tucker_sweeps, X), 20),
        (
            lambda n: tensorly.decomposition.tucker(
                X, [10] * 3, n_iter_max=n, init="random", tol=0
            ),
            6,
        ),
        (lambda n: pyttb.tucker_als(pyttb.tensor(X), 10, stoptol=0, maxiters=n, printitn=0), 6),
        repeats=3,
    )
    show("Tucker, dense 200^3", ours, min(peers), ("tensorly", "pyttb")[np.argmin(peers)])


def parafac2():
    def tensorly_sweeps(slices, n_sweeps):
        tensorly.decomposition.parafac2(
            slices, 10, n_sweeps, tol=0, n_iter_parafac=1, linesearch=False
        )

    t2, t3 = ([SparseTensor(*piece) for piece in sparse_slices(name)] for name in ("T2", "T3"))
    ragged = ragged_slices()
    densified = [s.toarray() for s in t2]
    for name, X, dense in (
        ("T2, densified for the peer", t2, densified),
        ("Ragged", ragged, ragged),
    ):
        runs = [(partial(parafac2_sweeps, X, n_threads=n), 40) for n in (1, 2)]
        one, two, theirs = seconds_per_sweep(*runs, (partial(tensorly_sweeps, dense), 3), repeats=3)
        show(f"PARAFAC2, {name}", one, theirs, "tensorly")
        show(f"PARAFAC2, {name}, two threads", two, one, "one thread")
    second, third = seconds_per_sweep(*((partial(parafac2_sweeps, X), 40) for X in (t2, t3)))
    show("PARAFAC2, T2, for T3's nonzeros", second * 3 / 8, third, "T3")
    tiny = ragged_slices(3000, (10, 11))
    few, many = seconds_per_sweep(*((partial(parafac2_sweeps, X), 10) for X in (ragged, tiny)))
    show("PARAFAC2, Ragged", few, many, "3,000 slices")


if __name__ == "__main__":
    sections = {f.__name__: f for f in (tucker, parafac2)}
    for section in sys.argv[1:] or sections:
        sections[section]()
