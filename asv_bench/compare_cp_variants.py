"""Time masked, nonnegative and Poisson CP to the peers' final objective.

python asv_bench/compare_cp_variants.py [masked] [nonnegative] [poisson] [sweep]
"""

import sys
import time
from functools import partial

from compare_cp import median_seconds, seconds_per_sweep, show, to_genten  # Limits BLAS's threads.

# isort: split
import numpy as np
import pygenten
import pyttb
import tensorly
from benchmarks.problems import dense_problem, planted_counts, real_dense_problems, sparse_problem
from tensorly.decomposition import non_negative_parafac, non_negative_parafac_hals, parafac

from sklearn_decentral import CPDecomposition, SparseTensor

SEEDS = range(3)
TENSORLY = {"n_iter_max": 200, "init": "random", "tol": 1e-7}


def race(case, X, rank, settings, peer_name, peer, objective, seeds=SEEDS):
    """Run the peer to its own end from each seed; we must reach its median objective."""
    results = []
    for seed in seeds:
        start = time.perf_counter()
        weights, factors = peer(seed)
        results.append((time.perf_counter() - start, objective(weights, factors)))
    theirs, goal = np.median(results, axis=0)

    def seconds_to_goal(seed):
        model = CPDecomposition(rank, tol=0, n_threads=1, random_state=seed, **settings)
        for n_sweeps in np.unique(np.geomspace(1, 600, 22).astype(int)):
            model.set_params(max_iter=n_sweeps).fit(X)
            if objective(model.weights_, model.factors_) <= goal + 1e-6 * abs(goal):
                return median_seconds(partial(model.fit, X), repeats=1)[0]
        return np.inf

    show(case, np.median([seconds_to_goal(seed) for seed in SEEDS]), theirs, peer_name)


def squared_error(X, weights, factors):
    return np.nansum((X - tensorly.cp_to_tensor((weights, factors))) ** 2)


def masked():
    kinetic, synthetic = tensorly.datasets.load_kinetic(), dense_problem((80, 80, 80), 8)
    hidden = np.random.default_rng(0).random(synthetic.shape) < 0.4
    for name, X, rank in [
        ("kinetic", np.where(kinetic.missing_values_position, np.nan, kinetic.tensor), 4),
        ("IL-2", tensorly.datasets.load_IL2data().tensor, 3),
        ("80^3, 40% missing", np.where(hidden, np.nan, synthetic), 8),
    ]:
        fit = partial(parafac, np.nan_to_num(X), rank, mask=1.0 * ~np.isnan(X), **TENSORLY)
        peer = lambda seed, fit=fit: fit(random_state=seed)  # noqa: E731
        race(f"masked, {name}", X, rank, {}, "tensorly", peer, partial(squared_error, X))


def nonnegative():
    problems = real_dense_problems()
    for name in {"Amino acids", "Digits"} & problems.keys():
        X, rank = problems[name]
        for peer_name, method in ("HALS", non_negative_parafac_hals), ("MU", non_negative_parafac):
            fit = partial(
                method, X, rank, **TENSORLY | {"n_iter_max": 50 if "HA" in peer_name else 200}
            )
            peer = lambda seed, fit=fit: fit(random_state=seed)  # noqa: E731
            settings, objective = {"nonnegative": True}, partial(squared_error, X)
            race(f"nonnegative, {name}", X, rank, settings, peer_name, peer, objective)


def poisson():
    X, rank = SparseTensor(*planted_counts((300, 400, 500), 8, 100_000)), 8
    theirs = pyttb.sptensor(X.coords.T.astype(int), X.values[:, None], X.shape)

    def loss(weights, factors):
        rates = np.prod([f[i] for f, i in zip(factors, X.coords, strict=True)], axis=0) @ weights
        total = np.prod([f.sum(axis=0) for f in factors], axis=0) @ weights
        return total - X.values @ np.log(rates + 1e-10)

    def apr(seed):
        np.random.seed(seed)  # noqa: NPY002  # pyttb draws from the global generator.
        model = pyttb.cp_apr(theirs, rank, maxiters=20, printitn=0)[0]
        return model.weights, model.factor_matrices

    def gcp(seed):
        settings = {"type": "poisson", "seed": seed, "printitn": 0}
        model = pygenten.gcp_sgd(to_genten(X), rank=rank, **settings)[0]
        model = pygenten.make_ttb_ktensor(model)
        return model.weights.copy(), [factor.copy() for factor in model.factor_matrices]

    case = "Poisson, 100,000 events", X, rank, {"loss": "poisson"}
    race(*case, "cp_apr", apr, loss)
    race(*case, "GenTen GCP", gcp, loss, seeds=[0])  # One run takes minutes.


def sweep():
    X = SparseTensor(*sparse_problem("G1"))

    def sweeps(nonnegative, n_sweeps):
        settings = {"init": "random", "extrapolate": False, "n_threads": 1, "random_state": 0}
        CPDecomposition(16, tol=0, max_iter=n_sweeps, nonnegative=nonnegative, **settings).fit(X)

    show(
        "plain sweep, G1",
        *seconds_per_sweep(*((partial(sweeps, n), 30) for n in (False, True))),
        "nonneg.",
    )


if __name__ == "__main__":
    sections = {f.__name__: f for f in (masked, nonnegative, poisson, sweep)}
    for section in sys.argv[1:] or sections:
        sections[section]()
