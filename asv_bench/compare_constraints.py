"""Time default fits under constraints beside tensorly's and matcouply's.

python asv_bench/compare_constraints.py [cp] [parafac2] [sweeps]

Everyone runs to their own default end, and the errors are measured alike.
"""

import os

os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"

import sys
import time
from functools import partial

import numpy as np
from benchmarks.problems import bike_slices, real_dense_problems, sparse_problem
from compare_cp import seconds_per_sweep
from matcouply.coupled_matrices import cmf_to_matrices
from matcouply.decomposition import parafac2_aoadmm
from tensorly import cp_to_tensor
from tensorly.decomposition import constrained_parafac

from sklearn_decentral import PARAFAC2, CPDecomposition, SparseTensor
from sklearn_decentral import constraints as c


def compare(case, cells, ours, theirs):
    """Each contender takes a seed, fits, and returns a function that gives the model's cells."""
    ours(0)
    rows = []
    for seed in (1, 2, 3):
        for fit in (ours, theirs):
            start = time.perf_counter()
            rebuild = fit(seed)
            seconds = time.perf_counter() - start
            rows.append([seconds, np.linalg.norm(rebuild() - cells) / np.linalg.norm(cells)])
    (a, our_error), (b, their_error) = np.median(np.reshape(rows, (3, 2, 2)), axis=0)
    print(
        f"{case:28}{a:7.3f} s {b:7.3f} s {b / a:6.1f}x   errors {our_error:.5f} {their_error:.5f}"
    )


def our_cp(X, rank, constraints, seed):
    model = CPDecomposition(rank, constraints=constraints, n_threads=1, random_state=seed).fit(X)
    return partial(cp_to_tensor, (model.weights_, model.factors_))


def their_cp(X, rank, option, seed):
    return partial(cp_to_tensor, constrained_parafac(X, rank, random_state=seed, **option))


def cp():
    generator, line = np.random.default_rng(0), np.linspace(0, 1, 100)[:, None]
    peaks = np.exp(-(((line - np.linspace(0.2, 0.8, 5)) / 0.1) ** 2))
    options = {
        "nonnegative": (c.Nonnegative(), {"non_negative": {1: True}}, peaks),
        "unimodal": (c.Unimodal(), {"unimodality": {1: True}}, peaks),
        "monotone": (c.Monotone(), {"monotonicity": {1: True}}, peaks.cumsum(axis=0)),
        "simplex": (c.Simplex(), {"simplex": {1: 1.0}}, peaks),
    }
    amino_acids = real_dense_problems().get("Amino acids")
    for name, (constraint, option, middle) in options.items():
        X = cp_to_tensor((None, [generator.random((60, 5)), middle, generator.random((80, 5))]))
        problems = {"planted": (X + 0.1 * X.std() * generator.normal(size=X.shape), 5)}
        if amino_acids and name != "monotone":
            problems["amino acids"] = amino_acids
        for problem, (X, rank) in problems.items():
            ours = partial(our_cp, X, rank, {1: constraint})
            compare(f"{name}, {problem}", X, ours, partial(their_cp, X, rank, option))


def our_parafac2(slices, rank, unimodal, seed):
    settings = {"nonnegative": [0, 1, 2], "constraints": {1: [c.Unimodal()] * unimodal}}
    model = PARAFAC2(rank, **settings, n_threads=1, random_state=seed).fit(slices)
    pairs = zip(model.profiles_, model.factors_[0] * model.weights_, strict=True)
    return lambda: np.vstack([B * weights for B, weights in pairs]) @ model.factors_[2].T


def their_parafac2(slices, rank, unimodal, seed):
    shapes = {"unimodal": {1: True}} if unimodal else {}
    model = parafac2_aoadmm(slices, rank, non_negative=True, random_state=seed, **shapes)
    return lambda: np.vstack(cmf_to_matrices(model))


def parafac2():
    generator = np.random.default_rng(0)
    times = np.arange(60)[:, None] + generator.uniform(-5, 5, (15, 1, 1))
    profiles = np.exp(-((times - [24, 29, 36]) ** 2) / 18) * generator.uniform(0.2, 1, (15, 1, 3))
    X = profiles @ generator.random((3, 40)) ** 2
    peaks = list(X + 0.3 * X.std() * generator.normal(size=X.shape))
    cases = {"nonnegative peaks": (peaks, 3, False), "unimodal peaks": (peaks, 3, True)}
    if "SKLEARN_DECENTRAL_DATA" in os.environ:
        cases["nonnegative bike rentals"] = bike_slices(), 4, False
    for case, problem in cases.items():
        fits = (partial(fit, *problem) for fit in (our_parafac2, their_parafac2))
        compare(case, np.vstack(problem[0]), *fits)


def sweeps():
    def run(constraint, n_sweeps):
        every_mode = constraint and dict.fromkeys(range(3), constraint)
        settings = {"alpha": 0, "init": "random", "extrapolate": False, "n_threads": 1}
        model = CPDecomposition(16, constraints=every_mode, tol=0, max_iter=n_sweeps, **settings)
        model.set_params(random_state=0).fit(X)

    X, design = SparseTensor(*sparse_problem("G1")), np.random.default_rng(0).random((1000, 30))
    for constraint in [
        *(c.Nonnegative(), c.Sparse(0.01), c.Smooth(), c.Unimodal(), c.Monotone(), c.Simplex()),
        *(c.Orthogonal(), c.InSpan(design), [c.Nonnegative(), c.Unimodal()]),
        [c.Nonnegative(), c.Smooth()],
    ]:
        runs = (partial(run, constraint), 20), (partial(run, None), 20)
        constrained, plain = seconds_per_sweep(*runs, repeats=3)
        print(
            f"{constraint!r:55.55}{constrained / plain:5.2f} plain sweeps of {plain * 1e3:.1f} ms"
        )


if __name__ == "__main__":
    for section in sys.argv[1:] or ["cp", "parafac2", "sweeps"]:
        globals()[section]()
