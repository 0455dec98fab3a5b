"""Time fits to within 1% of the optimal objective: python asv_bench/compare_sgd.py [problem ...]

Each contender gets the fewest iterations that are enough, or is stopped when it is hopeless.
"""

import sys
import time
import warnings

import numpy as np
from benchmarks import linear_problems
from benchmarks.linear_problems import objective
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression, SGDClassifier
from threadpoolctl import threadpool_limits

from sklearn_decentral import DPSGDClassifier

THREADS = {"dense": 1, "sparse": 2, "fashion_mnist": 1}


def timed_fit(model, X, y):
    start = time.perf_counter()
    model.fit(X, y)
    return time.perf_counter() - start


def time_to_goal(name, model, problem, optimum, budget, first=1):
    """Print and return the median time of the shortest fit that is within 1%."""
    X, y, alpha = problem
    for max_iter in np.unique(np.round(first * 1.2 ** np.arange(40)).astype(int)):
        seconds = timed_fit(model.set_params(max_iter=max_iter), X, y)
        gap = objective(model, X, y, alpha) / optimum - 1
        if gap <= 0.01 or seconds > budget:
            break
    if gap <= 0.01 and seconds < 10:
        seconds = np.median([timed_fit(model, X, y) for _ in range(5)])
    print(f"  {name:32}{seconds:7.2f} s, max_iter {max_iter:3}, gap {gap:.2%}", flush=True)
    return seconds if gap <= 0.01 else np.inf


def lowest_objective(X, y, alpha):
    """Finish a long fit of ours by Newton's method, which alone would take minutes."""
    start = DPSGDClassifier(alpha=alpha, max_iter=60, tol=None, random_state=0).fit(X, y)
    newton = LogisticRegression(
        C=1 / (alpha * len(y)), solver="newton-cg", tol=2e-5, warm_start=True
    )
    newton.coef_, newton.intercept_ = start.coef_, start.intercept_
    return objective(newton.fit(X, y), X, y, alpha)


def compare(name):
    problem = X, y, alpha = getattr(linear_problems, name)()
    hard, C = name == "fashion_mnist", 1 / (alpha * len(y))
    optimum = lowest_objective(*problem)
    print(name)
    model = DPSGDClassifier(alpha=alpha, n_threads=THREADS[name], random_state=0)
    model.set_params(max_iter=1).fit(X, y)  # Loads the kernels.
    ours = time_to_goal("DPSGDClassifier", model, problem, optimum, 60, 12 if hard else 1)

    lbfgs = LogisticRegression(C=C, tol=0)
    best = time_to_goal("lbfgs", lbfgs, problem, optimum, 60, 170 if hard else 3)
    sgd = {"loss": "log_loss", "alpha": alpha, "tol": None, "random_state": 0}
    peers = {"SGDClassifier": SGDClassifier(**sgd)}
    for eta in [0.01] if hard else [0.003, 0.01, 0.1, 1]:
        averaged = SGDClassifier(**sgd, learning_rate="constant", eta0=eta, average=True)
        peers[f"SGDClassifier, averaged, {eta}"] = averaged
    peers["saga"] = LogisticRegression(C=C, tol=0, solver="saga", random_state=0)
    for peer_name, peer in peers.items():
        first = 12 if hard else 1
        best = min(best, time_to_goal(peer_name, peer, problem, optimum, best * 0.8, first))
    print(f"  {best / ours:.1f}x the fastest peer")


if __name__ == "__main__":
    warnings.simplefilter("ignore", ConvergenceWarning)
    for problem_name in sys.argv[1:] or THREADS:
        with threadpool_limits(THREADS[problem_name]):
            compare(problem_name)
