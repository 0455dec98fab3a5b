"""CP under constraints: they hold exactly, and the fit is as good as an independent solver's."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.linalg import polar
from scipy.optimize import minimize, nnls
from sklearn.base import clone
from tensorly import cp_to_tensor
from tensorly.decomposition import constrained_parafac

from sklearn_decentral import CPDecomposition, Shard
from sklearn_decentral.constraints import (
    Constraint,
    Fixed,
    InSpan,
    Monotone,
    Nonnegative,
    Orthogonal,
    SameAs,
    Simplex,
    Smooth,
    Sparse,
    Unimodal,
)

from ...callbacks import AtSweep
from ...tensors import all_entries, assert_same_model, to_sparse

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

GENERATOR = np.random.default_rng(0)
TIME = np.linspace(0, 1, 12)[:, None]
FACTORS = [
    GENERATOR.random((7, 2)),
    np.exp(-30 * (TIME - [0.3, 0.7]) ** 2),
    GENERATOR.random((6, 2)),
]
CLEAN = np.einsum("ir,jr,kr->ijk", *FACTORS)
X = CLEAN + 0.1 * GENERATOR.normal(size=CLEAN.shape)
GAPPY = np.where(GENERATOR.random(X.shape) < 0.3, np.nan, X)
DESIGN = TIME ** np.arange(5)


class AtMost(Constraint):
    def __init__(self, limit):
        self.limit = limit

    def prox(self, factor, step):
        return np.clip(factor, 0, self.limit, out=factor)


def is_unimodal(factor):
    return all(
        (np.diff(c[: c.argmax() + 1]) >= 0).all() and (np.diff(c[c.argmax() :]) <= 0).all()
        for c in factor.T
    )


def close(a, b):
    return np.allclose(a, b, rtol=0, atol=1e-6 if a.dtype == np.float32 else 1e-11)


HARD = {
    "nonnegative": (Nonnegative(), lambda f: f.min() >= 0),
    "unimodal": (Unimodal(), is_unimodal),
    "rising": (Monotone(), lambda f: (np.diff(f, axis=0) >= 0).all()),
    "falling": (Monotone(False), lambda f: (np.diff(f, axis=0) <= 0).all()),
    "columns": (Simplex(), lambda f: f.min() >= 0 and close(f.sum(axis=0), 1)),
    "rows": (Simplex(1), lambda f: f.min() >= 0 and close(f.sum(axis=1), 1)),
    "orthogonal": (Orthogonal(), lambda f: close(f.T @ f, np.eye(2))),
    "span": (InSpan(DESIGN), lambda f: close(f, DESIGN @ np.linalg.lstsq(DESIGN, f)[0])),
    "fixed": (
        Fixed(3 * FACTORS[1][:, 1]),
        lambda f: (f[:, 0] == (3 * FACTORS[1][:, 1]).astype(f.dtype)).all(),
    ),
    "own": (AtMost(0.3), lambda f: f.min() >= 0 and f.max() <= f.dtype.type(0.3)),
}
PAIRS = [("nonnegative", name) for name in ("unimodal", "rising", "orthogonal", "span", "fixed")]
PAIRS += [
    ("columns", "unimodal"),
    ("span", "orthogonal"),
    ("own", "unimodal"),
    ("rising", "span"),
    ("span", "unimodal"),
]
FORMS = {
    "dense": (X, {}),
    "sparse": (to_sparse(X * (X > 0.1)), {}),
    "gaps": (GAPPY, {}),
    "listed": (to_sparse(np.nan_to_num(GAPPY)), {"unlisted": "missing"}),
    "float32": (X.astype(np.float32), {}),
    "huber": (X, {"loss": "huber"}),
}


def fit(constraints, data=X, **settings):
    return CPDecomposition(constraints=constraints, random_state=0, **settings).fit(data)


def cells(model):
    return np.einsum("r,ir,jr,kr->ijk", model.weights_, *model.factors_)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("names", [*((name,) for name in HARD), *PAIRS], ids="+".join)
def test_hard_constraints_hold_in_the_returned_model(names, form):
    data, settings = FORMS[form]
    model = fit({1: [HARD[name][0] for name in names]}, data, tol=0, max_iter=6, **settings)
    assert all(HARD[name][1](model.factors_[1]) for name in names)
    dense = GAPPY if form == "listed" else data.toarray() if form == "sparse" else data
    error = np.sqrt(np.nansum((dense - all_entries(model, X.shape)) ** 2) / np.nansum(dense**2))
    assert model.relative_error_ == pytest.approx(error, rel=1e-5)
    assert error < 0.8


@pytest.mark.parametrize("penalty", [Smooth(1.0), Sparse(0.2)])
@pytest.mark.parametrize("name", HARD)
def test_they_hold_beside_a_penalty_and_the_objective_never_rises(name, penalty):
    model = fit({1: [HARD[name][0], penalty]}, tol=0, max_iter=8)
    assert HARD[name][1](model.factors_[1])
    assert np.diff(model.history_["objective"]).max() < 1e-4


@pytest.mark.parametrize("name", [*HARD, "smooth", "sparse"])
def test_transform_honours_mode_0_and_finds_the_fitted_loadings(name):
    constraint, holds = HARD.get(name, (Smooth(1.0) if name == "smooth" else Sparse(0.2), np.any))
    turned = X.transpose(1, 0, 2)
    model = fit({0: constraint, 2: Smooth(0.01)}, turned, tol=1e-8, alpha=0)
    loadings = model.transform(turned)
    factor = loadings / model.weights_ if constraint.scalable else loadings
    np.testing.assert_allclose(factor, model.factors_[0], atol=1e-3)
    np.testing.assert_allclose(model.inverse_transform(loadings), cells(model), atol=2e-3)
    assert model.score(turned) == pytest.approx(1 - model.relative_error_**2, abs=1e-4)
    if name not in ("columns", "orthogonal"):  # Their lengths are the new samples' own.
        assert holds(model.transform(turned[:, ::-1]))


@pytest.mark.parametrize(
    ("constraint", "option"),
    [
        (Unimodal(), {"unimodality": {1: True}}),
        (Monotone(), {"monotonicity": {1: True}}),
        (Simplex(), {"simplex": {1: 1.0}}),
        (Nonnegative(), {"non_negative": {1: True}}),
    ],
)
def test_the_error_is_at_most_tensorlys(constraint, option):
    theirs = cp_to_tensor(constrained_parafac(X, 2, n_iter_max=30, random_state=0, **option))
    ours = fit({1: constraint}, alpha=0).relative_error_
    assert ours <= np.linalg.norm(X - theirs) / np.linalg.norm(X) + 1e-5


def unit(factor):
    return factor / np.linalg.norm(factor, axis=0)


def as_rows(factor):
    return factor**2 / np.sum(factor**2, axis=1, keepdims=True)


def rough(factor, order=2):
    return np.sum(np.diff(factor, order, axis=0) ** 2)


def lasso(factor):
    return np.sqrt(factor**2 + 1e-10).sum()


# Constraints; mode 1's factor from free numbers; the penalty on the weighted unit factors.
BY_SCIPY = {
    "smooth": ({1: Smooth(2.0)}, unit, lambda a, b, c: 2 * rough(b)),
    "slopes": (
        {1: [Smooth(0.5, 1), Nonnegative()]},
        lambda b: unit(b**2),
        lambda a, b, c: rough(b, 1) / 2,
    ),
    "sparse": (
        {1: [Sparse(0.5), Nonnegative()]},
        lambda b: unit(b**2),
        lambda a, b, c: b.sum() / 2,
    ),
    "two": ({0: Sparse(0.1), 1: Smooth(1.0)}, unit, lambda a, b, c: 0.1 * lasso(a) + rough(b)),
    "orthogonal": ({1: Orthogonal()}, lambda b: polar(b)[0], lambda *_: 0),
    "span": ({1: InSpan(DESIGN)}, lambda b: DESIGN @ np.linalg.pinv(DESIGN) @ b, lambda *_: 0),
    "rows": ({1: Simplex(1)}, as_rows, lambda *_: 0),
    "fixed": ({1: Fixed(FACTORS[1])}, lambda b: FACTORS[1], lambda *_: 0),
}


@pytest.mark.parametrize("data", [X, GAPPY], ids=["whole", "gaps"])
@pytest.mark.parametrize("name", BY_SCIPY)
def test_the_objective_is_scipys(name, data):
    constraints, shape, penalty = BY_SCIPY[name]

    def objective(weights, factors):
        residuals = data - np.einsum("r,ir,jr,kr->ijk", weights, *factors)
        return np.nansum(residuals**2) + penalty(*(factor * weights for factor in factors))

    def of_numbers(numbers):
        a, b, c = np.split(numbers.reshape(-1, 2), [7, 19])
        return objective(np.linalg.norm(a, axis=0), [unit(a), shape(b), unit(c)])

    theirs = minimize(of_numbers, np.vstack(FACTORS).ravel() + 0.1, method="BFGS").fun
    model = fit(constraints, data, alpha=0)
    ours = objective(model.weights_, model.factors_)
    assert ours == pytest.approx(theirs, rel=3e-4)
    assert model.history_["objective"][-1] ** 2 * np.nansum(data**2) == pytest.approx(ours, 1e-5)


def test_a_shared_factor_is_scipys_on_data_that_is_not_symmetric():
    def objective(numbers):
        a, b = np.split(numbers.reshape(-1, 2), [12])
        return np.sum((data - np.einsum("kr,ir,jr->ikj", a, b, b)) ** 2)

    data = X[:6]
    model = fit({2: SameAs(0)}, data, alpha=0)
    theirs = minimize(objective, np.vstack(FACTORS[1:]).ravel(), method="BFGS").fun
    np.testing.assert_array_equal(model.factors_[0], model.factors_[2])
    assert np.sum((data - cells(model)) ** 2) <= theirs * (1 + 3e-4)


def test_counts_under_a_penalty_reach_scipys_deviance():
    counts = np.random.default_rng(0).poisson(20 * CLEAN + 0.2)

    def objective(b, rates):
        return 2 * np.sum(rates - counts * np.log(rates)) + 0.1 * rough(b)

    def of_numbers(numbers):
        a, b, c = np.split(numbers.reshape(-1, 2) ** 2, [7, 19])
        return objective(b, np.einsum("ir,jr,kr->ijk", unit(a), b, unit(c)))

    theirs = minimize(of_numbers, np.vstack(FACTORS).ravel() + 1, method="BFGS").fun
    model = fit({1: Smooth(0.1)}, counts, loss="poisson")
    assert objective(model.factors_[1] * model.weights_, cells(model)) == pytest.approx(
        theirs, abs=0.1
    )


def test_nonnegative_is_the_short_form():
    assert_same_model(fit({0: Nonnegative(), -1: Nonnegative()}), fit(None, nonnegative=[0, 2]))
    both = fit({1: Unimodal()}, nonnegative=True)
    assert_same_model(
        both, fit({0: Nonnegative(), 1: [Unimodal(), Nonnegative()], 2: Nonnegative()})
    )


@pytest.mark.parametrize("scale", [1e-150, 1e150])
def test_penalties_keep_their_meaning_at_any_scale(scale):
    expected = fit({0: Sparse(0.2), 1: Smooth(1.0)})
    model = fit({0: Sparse(0.2 * scale), 1: Smooth(1.0)}, X * scale)
    np.testing.assert_allclose(cells(model) / scale, cells(expected), atol=1e-4)
    np.testing.assert_allclose(model.transform(X * scale) / scale, expected.transform(X), atol=1e-4)


@pytest.mark.parametrize(
    "data", [np.zeros(X.shape), np.ones(X.shape), X[:1]], ids=["0", "1", "one"]
)
@pytest.mark.parametrize("name", HARD)
def test_degenerate_data_gives_a_finite_model_that_obeys(name, data):
    model = fit({1: HARD[name][0]}, data)
    assert HARD[name][1](model.factors_[1])
    assert np.isfinite(model.transform(data)).all()
    assert model.relative_error_ < 1


def test_a_penalty_that_removes_everything():
    model = fit({1: Sparse(1e6)})
    assert (model.weights_ == 0).all()
    assert (model.transform(X) == 0).all()
    assert model.relative_error_ == pytest.approx(1)


def test_few_listed_cells_are_not_overfitted():
    generator = np.random.default_rng(0)
    truth = generator.random((150, 3)) @ np.sort(generator.random((60, 3)), axis=0).T
    is_listed = generator.random(truth.shape) < 0.1
    noisy = to_sparse((truth + 0.3 * generator.normal(size=truth.shape)) * is_listed)
    model = fit({1: Monotone()}, noisy, n_components=5, unlisted="missing")
    errors = model.predict_entries(np.nonzero(~is_listed)) - truth[~is_listed]
    assert np.sqrt(np.nanmean(errors**2)) < 0.3


def test_modes_go_by_name_and_tables_by_label():
    labels = [list("abcdefg"), [f"t{n:02}" for n in range(12)], None]
    data = to_sparse(X, labels=labels, mode_names=["sample", "time", "sensor"])
    table = pd.DataFrame(FACTORS[1], index=labels[1])[::-1]
    np.testing.assert_array_equal(fit({"time": Fixed(table)}, data).factors_[1], FACTORS[1])
    model = fit({"sample": InSpan(FACTORS[0])}, data)
    for other in (data[:3], data[np.arange(7)[::-1]]):
        with pytest.raises(ValueError, match="fitted samples"):
            model.transform(other)


def test_samples_that_are_tied_together_are_not_transformed_shard_by_shard():
    with pytest.raises(ValueError, match="tie the samples"):
        fit({0: Monotone()}).transform(Shard(X))
    assert isinstance(fit({0: Sparse(0.1)}).transform(Shard(X)), Shard)


def test_checkpoints_warm_starts_and_pickles(tmp_path):
    settings = {"tol": 0, "max_iter": 6, "random_state": 0}
    model = CPDecomposition(constraints={1: [Smooth(1.0), Nonnegative()]}, **settings)
    expected = clone(model).fit(X)

    def interrupt():
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        clone(model).set_params(checkpoint=tmp_path).set_callbacks(AtSweep(3, interrupt)).fit(X)
    assert_same_model(model.set_params(checkpoint=tmp_path).fit(X), expected)
    assert (
        model.set_params(constraints={1: [Smooth(9.0), Nonnegative()]}).fit(X).relative_error_
        > expected.relative_error_
    )
    warm = pickle.loads(pickle.dumps(expected)).set_params(warm_start=True).fit(X)
    assert warm.history_["objective"][-1] <= expected.history_["objective"][-1] + 1e-5


@pytest.mark.parametrize(
    ("constraints", "message"),
    [
        ([Unimodal()], "must be a dict"),
        ({1: "unimodal"}, "instance of a Constraint"),
        ({1: Unimodal}, "instance of a Constraint"),
        ({3: Unimodal()}, "position below 3"),
        ({1: Sparse(-1)}, "Sparse's alpha"),
        ({1: Smooth(order=0)}, "Smooth's order"),
        ({1: Fixed(np.ones((11, 2)))}, "needs 12 rows"),
        ({1: Fixed(np.ones((12, 3)))}, "at most 2 columns"),
        ({1: InSpan(DESIGN * np.nan)}, "finite"),
        ({1: SameAs(0)}, "same length"),
        ({1: [Fixed(FACTORS[1]), Monotone()]}, "at once"),
        ({1: [Fixed(-FACTORS[1]), Nonnegative()]}, "at once"),
        ({1: [Fixed(FACTORS[1]), Simplex()]}, "at once"),
    ],
)
def test_bad_constraints_are_named(constraints, message):
    with pytest.raises((TypeError, ValueError), match=message):
        fit(constraints, max_iter=2, tol=0)


@pytest.mark.parametrize("order", [1, 2, 3])
@pytest.mark.parametrize("alpha", [0.1, 1e4])
def test_nonnegative_smoothing_is_a_least_squares_problem(order, alpha):
    generator = np.random.default_rng(order)
    column, steps = generator.normal(size=(80, 1)), generator.uniform(0.1, 2, (80, 1))
    rows = np.diag(steps.ravel() ** -0.5), (2 * alpha) ** 0.5 * np.diff(np.eye(80), order, axis=0)
    expected = nnls(np.vstack(rows), np.append(rows[0] @ column, np.zeros(80 - order)))[0]
    found = Smooth(alpha, order)._nonnegative_prox(column, steps)
    np.testing.assert_allclose(found.ravel(), expected, atol=1e-7)


def test_a_penalty_sees_the_weights_beside_a_factor_of_fixed_scale():
    for constraints in (
        {1: [Simplex(1), Smooth(0.1)]},
        {0: Sparse(0.1), 1: Fixed(FACTORS[1][:, 0])},
    ):
        model = fit(constraints, alpha=0)
        a, b, _ = (factor * model.weights_ for factor in model.factors_)
        objective = np.sum((X - cells(model)) ** 2) + 0.1 * (
            lasso(a) if 0 in constraints else rough(b)
        )
        assert model.history_["objective"][-1] ** 2 * np.sum(X**2) == pytest.approx(objective, 1e-4)


@pytest.mark.parametrize("seed", range(3))
def test_a_column_that_has_no_room_is_zeros(seed):
    data = np.random.default_rng(seed).random((8, 10, 7))
    factor = fit({1: [Monotone(), Orthogonal()]}, data, n_components=3, tol=0, max_iter=5).factors_[
        1
    ]
    assert np.diff(factor, axis=0).min() > -1e-9
    assert np.abs(np.triu(factor.T @ factor, 1)).max() < 1e-9


@pytest.mark.parametrize("seed", range(4))
def test_clusters_of_counts_beat_their_mean(seed):
    counts = np.random.default_rng(seed).poisson(3, (8, 10, 7))
    assert (
        fit({1: Orthogonal()}, counts, n_components=3, loss="negative_binomial").score(counts) > 0
    )


@pytest.mark.parametrize(("loss", "scale"), [("gamma", 1e-20), ("huber", 1e25), ("huber", 1e-25)])
def test_other_losses_at_extreme_scales(loss, scale):
    data = np.abs(X).astype(np.float32)
    scores = [
        fit({0: Simplex(1)}, own, loss=loss).score(own) for own in (data, data * np.float32(scale))
    ]
    assert scores[1] == pytest.approx(scores[0], abs=0.01)


def test_a_warm_start_keeps_its_progress():
    model = fit({0: Simplex(1), 1: Unimodal()})
    before = model.relative_error_
    assert (
        model.set_params(warm_start=True, tol=0, max_iter=3).fit(X).relative_error_ < 1.01 * before
    )
