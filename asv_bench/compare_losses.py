"""Default CP fits under each loss, beside GenTen's and pyttb's GCP, on one thread.

    OMP_NUM_THREADS=1 python asv_bench/compare_losses.py [dense] [sparse] [loss ...]

Every fit runs to its own default end. Its deviance is then measured over all cells, as a share of
that of the planted model. Huber's threshold and the dispersion are fixed, since the peers cannot
estimate them. GenTen has neither loss, and pyttb's gradient of the second is replaced by the true
one. On the sparse problems the peers' Adam takes minutes, so it has one seed and is cut off after
a number of epochs, unless ``--whole`` is given. If its deviance is still higher, the ratio is a
lower bound.
"""

import logging
import os
import sys
import time
from contextlib import contextmanager
from functools import partial

import numpy as np
import pygenten
import pyttb
from pyttb.gcp import handles
from pyttb.gcp.optimizers import LBFGSB, Adam
from scipy.special import expit

from sklearn_decentral import CPDecomposition, SparseTensor, losses

RANK, SEEDS = 5, (1, 2, 3)
PYTTB_EPOCHS, GENTEN_EPOCHS = (1000, 100) if "--whole" in sys.argv else (3, 15)
LOSSES = {
    "bernoulli": losses.Bernoulli(),
    "gamma": losses.Gamma(),
    "rayleigh": losses.Rayleigh(),
    "negative_binomial": losses.NegativeBinomial(1),
    "huber": losses.Huber(0.25),
}
PYTTB = {
    "bernoulli": handles.Objectives.BERNOULLI_LOGIT,
    "gamma": handles.Objectives.GAMMA,
    "rayleigh": handles.Objectives.RAYLEIGH,
    "negative_binomial": (
        partial(handles.negative_binomial, num_trials=1),
        lambda x, m: (1 + x) / (1 + m) - x / (m + handles.EPS),
        0.0,
    ),
    "huber": (
        partial(handles.huber, threshold=0.25),
        partial(handles.huber_grad, threshold=0.25),
        -np.inf,
    ),
}
GENTEN = {"bernoulli": "bernoulli", "gamma": "gamma", "rayleigh": "rayleigh"}


def build(weights, factors):
    return np.einsum("r,ir,jr,kr->ijk", weights, *factors, optimize=True)


def observe(name, m, generator):
    if name == "huber":
        return m + 0.2 * generator.standard_t(1.5, m.shape) * (m != 0)
    if name == "bernoulli":
        return 1.0 * (generator.random(m.shape) < expit(m))
    if name == "negative_binomial":
        return 1.0 * generator.negative_binomial(1, 1 / (1 + m))
    if name == "gamma":
        return generator.gamma(4, m / 4)
    return generator.rayleigh(m * np.sqrt(2 / np.pi))


def dense_problem(name, generator):
    draw = partial(generator.gamma, 1, 1) if LOSSES[name].nonnegative else generator.standard_normal
    m = build(np.ones(RANK), [draw((n, RANK)) for n in (60, 50, 40)])
    return observe(name, m, generator), m


def sparse_problem(name, generator):
    """Overlapping groups of indices, with under 1% of nonzeros."""
    shape = 300, 200, 150
    factors = [
        generator.uniform(0.7, 1.3, (n, RANK)) * (generator.random((n, RANK)) < 0.1) for n in shape
    ]
    weights = np.ones(RANK)
    if name == "bernoulli":
        weights = np.array([-7.0] + [7] * (RANK - 1))
        for factor in factors:
            factor[:, 0] = 1
    m = build(weights, factors)
    return observe(name, m, generator), m


@contextmanager
def silence():
    """GenTen's optimizer writes to the process's output."""
    sys.stdout.flush()
    saved = os.dup(1)
    with open(os.devnull, "w") as nowhere:
        os.dup2(nowhere.fileno(), 1)
        try:
            yield
        finally:
            os.dup2(saved, 1)
            os.close(saved)


def ours(name, X, seed):
    model = CPDecomposition(RANK, loss=LOSSES[name], n_threads=1, random_state=seed).fit(X)
    return model.weights_, model.factors_


def with_pyttb(name, X, seed):
    np.random.seed(seed)  # noqa: NPY002  # It has no other.
    optimizer = (
        LBFGSB() if isinstance(X, pyttb.tensor) else Adam(max_iters=PYTTB_EPOCHS, printitn=0)
    )
    model = pyttb.gcp_opt(X, RANK, PYTTB[name], optimizer, printitn=0)[0]
    return model.weights, model.factor_matrices


def with_genten(name, X, seed):
    adam = partial(pygenten.gcp_sgd, maxiters=GENTEN_EPOCHS)
    solve = pygenten.gcp_opt if isinstance(X, pygenten.Tensor) else adam
    with silence():
        model = solve(X, rank=RANK, type=GENTEN[name], seed=seed, printitn=0)[0]
    model = pygenten.make_ttb_ktensor(model)
    return model.weights, model.factor_matrices


def deviance(name, X, m, *, are_odds=False):
    loss = LOSSES[name]
    m = np.maximum(m, 1e-10) if loss.nonnegative or are_odds else m
    return loss.deviance(X, np.log(m) if are_odds else m).sum()


def compare(kind, name):
    problem = dense_problem if kind == "dense" else sparse_problem
    X, truth = problem(name, np.random.default_rng(0))
    own, theirs = X, pyttb.tensor(X)
    if kind == "sparse":
        coords = np.nonzero(X)
        own = SparseTensor(coords, X[coords], X.shape)
        theirs = pyttb.sptensor(np.column_stack(coords), X[coords][:, None], X.shape)
    fits = {"ours": partial(ours, name, own), "pyttb": partial(with_pyttb, name, theirs)}
    if name in GENTEN:
        convert = pygenten.make_gt_tensor if kind == "dense" else pygenten.make_gt_sptensor
        fits["GenTen"] = partial(with_genten, name, convert(theirs))
    ours(name, own, 0)  # Loads the kernels.
    rows, planted = {who: [] for who in fits}, deviance(name, X, truth)
    for seed in SEEDS:
        for who, fit in fits.items():
            if kind == "sparse" and who != "ours" and rows[who]:
                continue
            start = time.perf_counter()
            model = fit(seed)
            seconds = time.perf_counter() - start
            are_odds = (who, name) == ("GenTen", "bernoulli")  # It has no logit link.
            rows[who].append([seconds, deviance(name, X, build(*model), are_odds=are_odds)])
    medians = {who: np.median(found, axis=0) for who, found in rows.items()}
    for who, (seconds, found) in medians.items():
        figures = f"{seconds:8.3f} s {seconds / medians['ours'][0]:6.1f}x"
        print(f"{kind:7}{name:18}{who:7}{figures}  deviance {found / planted:.5f}", flush=True)


if __name__ == "__main__":
    logging.disable()  # pyttb warns of every copy.
    for kind in [a for a in sys.argv[1:] if a in ("dense", "sparse")] or ["dense", "sparse"]:
        for name in [a for a in sys.argv[1:] if a in LOSSES] or LOSSES:
            if kind == "dense" or LOSSES[name].accepts(np.zeros(1))[0]:
                compare(kind, name)
