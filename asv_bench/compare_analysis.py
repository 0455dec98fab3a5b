"""Time the rank search against one fit, and recommendations against NumPy.

python asv_bench/compare_analysis.py [search] [recommend]
"""

import os

os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"

import sys
import time
import tracemalloc
import warnings

import numpy as np
from benchmarks.problems import dense_problem, planted_counts, real_dense_problems, real_events

from sklearn_decentral import CPDecomposition, SparseTensor
from sklearn_decentral.model_selection import select_n_components


def timed(call, *arguments):
    start = time.perf_counter()
    result = call(*arguments)
    return time.perf_counter() - start, result


def search():
    warnings.simplefilter("ignore")
    problems = {f"Dense 60³, rank {r}": (dense_problem((60, 60, 60), r), {}) for r in (5, 12, 20)}
    problems["COVID-19"] = real_dense_problems()["COVID-19"][0], {}
    events = SparseTensor(*planted_counts((300, 400, 500), 8, 100_000))
    problems |= {"Events, rank 8": (events, {}), "The same, Poisson": (events, {"loss": "poisson"})}
    if "SKLEARN_DECENTRAL_DATA" in os.environ:
        problems["Enron"] = SparseTensor(*real_events("enron_emails.csv.gz")), {}
    for name, (X, settings) in problems.items():
        rows = []
        for seed in (1, 2, 3):
            model = CPDecomposition(20, n_threads=1, random_state=seed, **settings)
            seconds, result = timed(select_n_components, model, X, range(1, 21))
            rows.append([seconds, timed(model.fit, X)[0], result.best_n_components])
        whole, one, _ = np.median(rows, axis=0)
        chosen = [row[2] for row in rows]
        print(f"{name:22}{whole:7.2f} s, {whole / one:5.1f} fits of {one:.3f} s; chose {chosen}")


def recommend(n_users=10_000, n_items=20_000):
    def with_numpy(users, items):
        tops = []
        for first in range(0, n_users, 200):
            scores = users[first : first + 200] @ items.T
            scores[seen[first : first + 200].nonzero()] = -np.inf
            tops.append(np.argpartition(scores, -10)[:, -10:].copy())
        return np.vstack(tops)

    generator = np.random.default_rng(0)
    coords = [generator.integers(n, size=500_000) for n in (n_users, n_items)]
    X = SparseTensor(coords, np.ones(500_000), (n_users, n_items))
    seen = X.to_scipy().tocsr()
    for rank in (10, 50):
        model = CPDecomposition(rank, tol=0, max_iter=3, n_threads=1, random_state=0).fit(X)
        factors = model.factors_[0] * model.weights_, model.factors_[1]
        rows = [[timed(model.recommend, X)[0], timed(with_numpy, *factors)[0]] for _ in range(3)]
        ours, theirs = np.median(rows, axis=0)
        tracemalloc.start()
        model.recommend(X)
        peak = tracemalloc.get_traced_memory()[1] / 1e6
        tracemalloc.stop()
        print(
            f"Rank {rank}: {ours:.2f} s, {theirs / ours:.1f} times as fast as NumPy; {peak:.0f} MB"
        )


if __name__ == "__main__":
    for section in sys.argv[1:] or ["search", "recommend"]:
        globals()[section]()
