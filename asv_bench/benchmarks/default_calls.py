"""Default fits beside the peers' default fits. A caller gives the model's size and nothing else.

Each job returns its contenders, ours first, and the loss of a result. A contender is a function
of a seed. Only silence, one thread and the objective to minimise are set.
"""

from functools import partial

import numpy as np
import pyttb
import tensorly
from sklearn.linear_model import (
    ElasticNet,
    HuberRegressor,
    LogisticRegression,
    Ridge,
    SGDClassifier,
)
from tensorly import decomposition

import sklearn_decentral as ours

from . import linear_problems, problems
from .cases import to_pyttb


def _estimator(estimator, *data):
    if not hasattr(estimator, "random_state"):
        return lambda _: estimator.fit(*data)
    return lambda seed: estimator.set_params(random_state=seed).fit(*data)


def _ours(kind, X, rank, **settings):
    fit = _estimator(kind(rank, n_threads=1, **settings), X)
    return lambda seed: fit(seed).to_tensorly()


def _tensorly(method, X, rank, **settings):
    return lambda seed: method(X, rank, random_state=seed, **settings)


def _pyttb(method, X, rank):
    def fit(seed):
        np.random.seed(seed)  # noqa: NPY002  # pyttb draws from the global generator.
        model = method(X, rank, printitn=0)[0]
        first = model.core.data if isinstance(model, pyttb.ttensor) else model.weights
        return first, model.factor_matrices

    return fit


def _genten(X, rank):
    import pygenten

    theirs = pygenten.solvers.convert_to_gt(X)[0]

    def fit(seed, _owner=X):  # GenTen's tensor points into pyttb's.
        model = pygenten.cp_als(theirs, rank=rank, seed=seed + 1, printitn=0)[0]
        model = pygenten.make_ttb_ktensor(model)
        return model.weights.copy(), [factor.copy() for factor in model.factor_matrices]

    return fit


def _dense_error(X, to_tensor=tensorly.cp_to_tensor):
    return lambda model: np.sqrt(np.nansum((X - to_tensor(model)) ** 2) / np.nansum(X**2))


def _at_entries(X, weights, factors):
    return np.prod([f[i] for f, i in zip(factors, X.coords, strict=True)], axis=0) @ weights


def sparse_cp(problem, rank):
    X = ours.SparseTensor(*problem())

    def error(model):
        misfit = tensorly.cp_norm(model) ** 2 - 2 * X.values @ _at_entries(X, *model)
        return np.sqrt(1 + misfit / (X.values @ X.values))

    peers = {"GenTen": _genten(to_pyttb(X), rank), "pyttb": _pyttb(pyttb.cp_als, to_pyttb(X), rank)}
    return {"ours": _ours(ours.CPDecomposition, X, rank)} | peers, error


def poisson_cp(problem, rank):
    X = ours.SparseTensor(*problem())

    def deviance(model):
        weights, factors = model
        total = np.prod([f.sum(axis=0) for f in factors], axis=0) @ weights
        ratios = X.values / (_at_entries(X, weights, factors) + 1e-10)
        return 2 * (total - X.values.sum() + X.values @ np.log(ratios))

    own = _ours(ours.CPDecomposition, X, rank, loss="poisson")
    return {"ours": own, "pyttb": _pyttb(pyttb.cp_apr, to_pyttb(X), rank)}, deviance


def _dense(name):
    return (
        (problems.dense_problem(), 16) if name == "Dense" else problems.real_dense_problems()[name]
    )


def dense_cp(name):
    X, rank = _dense(name)
    return {
        "ours": _ours(ours.CPDecomposition, X, rank),
        "GenTen": _genten(pyttb.tensor(X), rank),
        "pyttb": _pyttb(pyttb.cp_als, pyttb.tensor(X), rank),
        "tensorly": _tensorly(decomposition.parafac, X, rank),
    }, _dense_error(X)


def missing_cp(name, rank):
    if name == "Kinetic":
        data = tensorly.datasets.load_kinetic()
        X = np.where(data.missing_values_position, np.nan, data.tensor)
    else:
        X = tensorly.datasets.load_IL2data().tensor
    peer = _tensorly(decomposition.parafac, np.nan_to_num(X), rank, mask=1.0 * ~np.isnan(X))
    return {"ours": _ours(ours.CPDecomposition, X, rank), "tensorly": peer}, _dense_error(X)


def nonnegative_cp(name):
    X, rank = _dense(name)
    return {
        "ours": _ours(ours.CPDecomposition, X, rank, nonnegative=True),
        "tensorly MU": _tensorly(decomposition.non_negative_parafac, X, rank),
        "tensorly HALS": _tensorly(decomposition.non_negative_parafac_hals, X, rank),
    }, _dense_error(X)


def tucker(name):
    X, rank = _dense(name)
    return {
        "ours": _ours(ours.TuckerDecomposition, X, rank),
        "pyttb": _pyttb(pyttb.tucker_als, pyttb.tensor(X), rank),
        "tensorly": _tensorly(decomposition.tucker, X, [rank] * X.ndim),
    }, _dense_error(X, tensorly.tucker_to_tensor)


def parafac2(problem, rank):
    X, to_slices = problem(), tensorly.parafac2_tensor.parafac2_to_slices
    peer = _tensorly(decomposition.parafac2, X, rank)
    error = _dense_error(np.vstack(X), lambda model: np.vstack(to_slices(model)))
    return {"ours": _ours(ours.PARAFAC2, X, rank), "tensorly": peer}, error


def linear(name):
    """The peers may go on until their default tolerance, however many iterations that takes."""
    X, y, alpha = getattr(linear_problems, name)()
    n_classes = len(np.unique(y))
    solvers = ["newton-cg", "lbfgs", "saga"]
    if X.shape[1] * n_classes < 5_000:  # Otherwise one Hessian takes minutes.
        solvers.insert(0, "newton-cholesky")
    models = {"ours": ours.DPSGDClassifier(alpha=alpha, n_threads=1)}
    for solver in solvers + ["liblinear"] * (n_classes == 2):
        models[solver] = LogisticRegression(C=1 / (alpha * len(y)), solver=solver, max_iter=10_000)
    models["SGDClassifier"] = SGDClassifier("log_loss", alpha=alpha)
    contenders = {name: _estimator(model, X, y) for name, model in models.items()}
    return contenders, partial(linear_problems.objective, X=X, y=y, alpha=alpha)


def regression(name, loss, penalty="l2"):
    """A noisy linear target on a classification problem's rows. Huber's peer also fits a scale."""
    X, _, alpha = getattr(linear_problems, name)()
    generator = np.random.default_rng(0)
    y = X @ generator.normal(size=X.shape[1])
    y = y / y.std() + generator.standard_t(5, len(y)) / 2
    model = ours.DPSGDRegressor(loss, penalty=penalty, alpha=alpha, n_threads=1)
    peer = Ridge(alpha * len(y)) if penalty == "l2" else ElasticNet(alpha, l1_ratio=0.15)
    models = {"ours": model, "peer": HuberRegressor() if loss == "huber" else peer}
    contenders = {name: _estimator(model, X, y) for name, model in models.items()}
    return contenders, lambda fitted: np.mean((fitted.predict(X) - y) ** 2)


_EVENTS = partial(problems.planted_counts, (2000, 1500, 1000), 16, 2_000_000)
_COUNTS = partial(problems.planted_counts, (300, 400, 500), 8, 100_000)
_REAL = ["Amino acids", "COVID-19", "Digits", "Indian Pines"]
_TABLES = ["breast_cancer", "digits", "adult", "adult_scaled", "banking77", "fashion_mnist"]
JOBS = {
    "sparse CP, Enron": partial(
        sparse_cp, partial(problems.real_events, "enron_emails.csv.gz"), 10
    ),
    "sparse CP, UMLS": partial(sparse_cp, partial(problems.real_events, "umls_triples.csv.gz"), 10),
    "sparse CP, Events": partial(sparse_cp, _EVENTS, 16),
    "sparse CP, Enron-shaped": partial(
        sparse_cp, partial(problems.sparse_problem, "Enron-shaped"), 16
    ),
    **{f"dense CP, {name}": partial(dense_cp, name) for name in [*_REAL, "Dense"]},
    "missing cells, Kinetic": partial(missing_cp, "Kinetic", 4),
    "missing cells, IL-2": partial(missing_cp, "IL-2", 3),
    **{f"nonnegative, {name}": partial(nonnegative_cp, name) for name in ["Amino acids", "Digits"]},
    "Poisson, Counts": partial(poisson_cp, _COUNTS, 8),
    **{f"Tucker, {name}": partial(tucker, name) for name in ["COVID-19", "Indian Pines", "Dense"]},
    "PARAFAC2, Ragged": partial(parafac2, problems.ragged_slices, 10),
    "PARAFAC2, Bikes": partial(parafac2, problems.bike_slices, 4),
    **{
        f"regression, {name}, {', '.join(kind)}": partial(regression, name, *kind)
        for name in ["adult_scaled", "dense", "wide"]
        for kind in [["squared_error"], ["squared_error", "elasticnet"], ["huber"]]
    },
    **{
        f"linear, {name}": partial(linear, name)
        for name in [*_TABLES, "table", "dense", "sparse", "wide"]
    },
}
