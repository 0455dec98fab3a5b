"""CP under the losses that share the Newton solver, and scores by the deviance."""

import pickle
from functools import partial

import numpy as np
import pytest
import pyttb
from numpy.testing import assert_allclose
from pyttb.gcp import handles
from pyttb.gcp.optimizers import LBFGSB
from scipy import stats
from scipy.optimize import minimize
from scipy.special import expit
from sklearn.base import clone
from sklearn.utils.estimator_checks import parametrize_with_checks

from sklearn_decentral import CPDecomposition, SparseTensor
from sklearn_decentral.losses import Huber, Loss, NegativeBinomial, as_loss

from ...distributed.checkpoints import interrupt, resume
from ...launch import launch
from ...tensors import all_entries, assert_same_model, distance, hide, rebuild, to_sparse
from .loss_problems import NAMES, WITH_ZEROS, dense_problem, sparse_problem

FIXED = {"huber": Huber(0.3), "negative_binomial": NegativeBinomial(0.5)}
# pyttb's negative binomial models the odds, m / 2 here, and its own gradient of that is wrong.
PYTTB = {
    "bernoulli": (handles.bernoulli_logit, handles.bernoulli_logit_grad, -np.inf),
    "gamma": (handles.gamma, handles.gamma_grad, 0),
    "rayleigh": (handles.rayleigh, handles.rayleigh_grad, 0),
    "negative_binomial": (
        lambda x, m: handles.negative_binomial(x, m / 2, 2),
        lambda x, m: (2 + x) / (2 + m) - x / (m + 2 * handles.EPS),
        0,
    ),
    "huber": (*(partial(f, threshold=0.3) for f in (handles.huber, handles.huber_grad)), -np.inf),
}
LOG_LIKELIHOODS = {
    "bernoulli": lambda x, m: stats.bernoulli.logpmf(x, expit(m)),
    "gamma": lambda x, m: stats.gamma.logpdf(x, 1, scale=m),
    "rayleigh": lambda x, m: stats.rayleigh.logpdf(x, scale=m * np.sqrt(2 / np.pi)),
    "negative_binomial": lambda x, m: stats.nbinom.logpmf(x, 2, 2 / (2 + m)),
    "poisson": stats.poisson.logpmf,
}


def fit(loss, X, rank=2, **settings):
    return CPDecomposition(rank, loss=loss, random_state=0, **settings).fit(X)


def deviance(model, X, m):
    loss = model.loss_
    return np.nansum(loss.deviance(X, np.maximum(m, 1e-12) if loss.nonnegative else m))


@parametrize_with_checks([CPDecomposition(loss=name) for name in ("huber", "negative_binomial")])
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("name", [*NAMES, "poisson"])
def test_deviances_and_slopes(name):
    loss, (x, m) = as_loss(FIXED.get(name, name)), dense_problem(name, (6, 5, 4))
    change = (loss.deviance(x, m * (1 + 1e-6)) - loss.deviance(x, m * (1 - 1e-6))) / (4e-6 * m)
    assert_allclose(loss.derivatives(x, m)[0], change, 1e-4, 1e-5)
    assert loss.deviance(x, m).min() >= 0
    if of := LOG_LIKELIHOODS.get(name):
        change = loss.deviance(x, m) - loss.deviance(x, 2 * m)
        assert_allclose(change, 2 * (of(x, 2 * m) - of(x, m)), atol=1e-8)


@pytest.mark.parametrize("name", NAMES)
def test_the_objective_is_as_low_as_pyttbs(name):
    X, truth = dense_problem(name)
    model, function = fit(FIXED.get(name, name), X, alpha=0), PYTTB[name][0]
    start = pyttb.ktensor([f + 0.1 for f in fit("squared_error", truth, nonnegative=True).factors_])
    theirs = pyttb.gcp_opt(pyttb.tensor(X), 2, PYTTB[name], LBFGSB(), start, printitn=0)[0]
    assert function(X, rebuild(model)).sum() < function(X, theirs.double()).sum() + 0.1
    assert deviance(model, X, rebuild(model)) < deviance(model, X, truth)


@pytest.mark.parametrize("name", NAMES)
def test_gaps_float32_and_predictions(name):
    whole, truth = dense_problem(name, seed=1)
    model = fit(name, X := hide(whole, 0.3))
    means = all_entries(model, X.shape)
    assert distance(means, model.loss_.mean(truth)) < 0.25
    assert distance(model.inverse_transform(model.transform(X)), means) < 0.01
    seen = np.nonzero(~np.isnan(X))
    assert_allclose(model.relative_error_, distance(means[seen], X[seen]))
    listed = fit(name, SparseTensor(seen, X[seen], X.shape), unlisted="missing")
    assert distance(all_entries(listed, X.shape), means) < 0.01
    single = fit(name, X.astype(np.float32))
    assert single.weights_.dtype == single.transform(X.astype(np.float32)).dtype == np.float32
    assert distance(all_entries(single, X.shape), means) < 0.01
    warm = pickle.loads(pickle.dumps(model)).set_params(warm_start=True).fit(X[:15])
    assert warm.score(X[:15]) > model.score(X[:15]) - 0.01


@pytest.mark.parametrize("name", WITH_ZEROS)
def test_sampled_zeros_give_a_model_of_all_cells(name):
    X, truth = sparse_problem(name)
    model = fit(name, sparse := to_sparse(X), 3)
    found = deviance(model, X, rebuild(model))
    assert found < 1.03 * deviance(model, X, truth)
    null = deviance(model, X, np.full_like(X, model.loss_.link(X.mean())))
    assert model.score(sparse) == pytest.approx(1 - found / null, abs=0.03)
    one, two = (fit(name, sparse, 3, tol=0, max_iter=3, n_threads=n) for n in (1, 2))
    assert_same_model(one, two)


def test_a_tensor_of_more_cells_than_an_integer_counts():
    coords = np.random.default_rng(0).integers(0, 2000, (6, 500))
    X = SparseTensor(coords, np.ones(500), (2000,) * 6)
    model = fit("bernoulli", X, tol=0, max_iter=2)
    assert np.isfinite(model.weights_).all()


@pytest.mark.parametrize("name", [*NAMES, "poisson"])
def test_the_score_is_the_share_of_the_deviance(name):
    X = hide(dense_problem(name)[0], 0.2)
    model = fit(name, X[:14])
    m = (model.transform(X[14:]) @ model.components_).reshape(X[14:].shape)
    mean = np.full_like(m, model.loss_.link(np.nanmean(X[14:])))
    share = 1 - deviance(model, X[14:], m) / deviance(model, X[14:], mean)
    assert model.score(X[14:]) == pytest.approx(share)


@pytest.mark.parametrize("name", ["poisson", "negative_binomial"])
def test_counts_are_ordered_by_their_events(name):
    X = np.full((12, 12, 12), 3.0)
    X[0, 0, 0] += 1000
    model = fit(name, X)
    events = model.weights_ * np.prod([f.sum(axis=0) for f in model.factors_], axis=0)
    assert_allclose(events, [3 * 12**3, 1000], 0.01)
    assert model.weights_[0] < model.weights_[1]


@pytest.mark.parametrize("name", ["gamma", "rayleigh", "huber"])
@pytest.mark.parametrize("scale", [1e-150, 1e-4, 1e150])
def test_the_scale_does_not_matter(name, scale):
    X = dense_problem(name, (10, 9, 8))[0]
    plain, scaled = fit(name, X), fit(name, scale * X)
    assert_allclose(scaled.weights_ / scale, plain.weights_, 1e-3)
    assert_allclose(scaled.transform(scale * X) / scale, plain.transform(X), 1e-2, 1e-2)
    assert scaled.score(scale * X) == pytest.approx(plain.score(X), abs=1e-4)


def test_parameters_are_estimated():
    assert (
        0.4 < fit("negative_binomial", dense_problem("negative_binomial")[0]).loss_.dispersion < 0.6
    )
    generator, truth = np.random.default_rng(0), dense_problem("huber")[1]
    X = (
        truth
        + generator.normal(0, 0.01, truth.shape)
        + 1e3 * (generator.random(truth.shape) < 0.03)
    )
    model = fit("huber", X)
    assert 0.01 < model.loss_.threshold < 0.03
    assert distance(rebuild(model), truth) < 0.002


def test_separable_data_has_a_finite_model():
    X = dense_problem("bernoulli")[1] > 1
    means = all_entries(model := fit("bernoulli", X, 3), X.shape)
    assert np.mean((means > 0.5) == X) > 0.98
    assert np.abs(rebuild(model)).max() < 500


@pytest.mark.parametrize("name", NAMES)
def test_constant_data(name):
    for value in (0, 1) if name in WITH_ZEROS else (1,):
        X = np.full((8, 7, 6), value)
        expected = value * (np.sqrt(np.pi) / 2 if name == "rayleigh" else 1)
        assert_allclose(all_entries(fit(name, X), X.shape), expected, atol=0.1)


def test_nonnegative_modes():
    model = fit("huber", X := dense_problem("huber")[0], nonnegative=[0, 2])
    assert min(model.factors_[0].min(), model.factors_[2].min(), model.transform(X).min()) == 0
    assert model.factors_[1].min() < 0


class LogPoisson(Loss):
    def deviance(self, x, m):
        return as_loss("poisson").deviance(x, np.exp(m))

    def derivatives(self, x, m):
        return np.exp(m) - x, np.exp(m)

    def mean(self, m):
        return np.exp(m)

    def link(self, mean):
        return np.log(mean)


def test_a_users_own_loss():
    generator = np.random.default_rng(0)
    X = 1.0 * generator.poisson(np.exp(np.outer(*generator.uniform(0.5, 1.5, (2, 12)))))
    best = minimize(
        lambda v: LogPoisson().deviance(X, np.outer(v[:12], v[12:])).sum(), np.ones(24)
    ).fun
    model = fit(LogPoisson(), X, 1)
    assert deviance(model, X, rebuild(model)) < best + 0.01


def test_checkpoints_tell_losses_apart(tmp_path):
    X, model = dense_problem("huber")[0], CPDecomposition(tol=0, max_iter=6, random_state=0)
    interrupt(model.set_params(loss=Huber(0.1)), (X,), 3, checkpoint=tmp_path)
    resumed, n_left = resume(model, (X,), checkpoint=tmp_path)
    assert n_left < 6
    assert_same_model(resumed, clone(model).fit(X))
    assert resume(model.set_params(loss=Huber(5)), (X,), checkpoint=tmp_path)[1] == 6


@pytest.mark.parametrize(
    ("name", "value"), [("bernoulli", 2), ("gamma", 0), ("rayleigh", -1), ("negative_binomial", -1)]
)
def test_data_outside_the_domain_is_refused(name, value):
    model = fit(name, X := dense_problem(name, (6, 5, 4))[0])
    X[1, 2, 3] = value
    for call in (model.fit, model.transform, model.score):
        for given in (X, to_sparse(X)):
            with pytest.raises(ValueError, match=f"loss='{name}' needs .*, got {value}"):
                call(given)


def test_bad_parameters_and_unlisted_zeros_are_refused():
    with pytest.raises(ValueError, match="threshold"):
        Huber(0)
    with pytest.raises(ValueError, match="loss"):
        fit("hubert", np.ones((3, 3)))
    with pytest.raises(ValueError, match="unlisted='missing'"):
        fit("gamma", SparseTensor([[0], [0]], [1.0], (5000, 5000)))


def test_losses_on_several_ranks():
    output = launch("mpiexec", 3, "-m", "tests.decomposition.cp.losses_on_every_rank", "mpi")
    assert output.count("passed on rank") == 3


@pytest.mark.parametrize("seed", range(2))
def test_huber_stays_bounded_where_zeros_are_sampled(seed):
    coords = np.random.default_rng(seed).integers(0, 400, (3, 3000))
    X = SparseTensor(coords, np.ones(3000), (400,) * 3)
    assert CPDecomposition(loss="huber", random_state=seed).fit(X).relative_error_ < 1.01


def test_huber_fits_data_without_noise():
    for seed in range(10):
        generator = np.random.default_rng(seed)
        X = np.einsum("ir,jr,kr->ijk", *(generator.random((n, 3)) for n in (8, 9, 7)))
        assert CPDecomposition(3, loss="huber", random_state=0).fit(X).relative_error_ < 1e-3
