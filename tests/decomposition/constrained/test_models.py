"""INDSCAL, CANDELINC and PARALIND."""

import numpy as np
import pytest
from sklearn.utils.estimator_checks import parametrize_with_checks

from sklearn_decentral import CANDELINC, INDSCAL, PARALIND, CPDecomposition, SparseTensor
from sklearn_decentral.constraints import Sparse
from sklearn_decentral.metrics import factor_match_score


@parametrize_with_checks(
    [CANDELINC(), PARALIND(), INDSCAL(), CPDecomposition(constraints={0: Sparse(0.01)})]
)
def test_estimator_checks(estimator, check):
    check(estimator)


def indscal(generator, draw, rank):
    shared = draw((15, rank))
    return INDSCAL(rank), [generator.random((8, rank)), shared, shared]


def candelinc(generator, draw, rank):
    designs = [draw((length, rank + 2)) for length in (12, 20, 15)]
    factors = [design @ draw((rank + 2, rank)) for design in designs]
    return CANDELINC(rank, designs=dict(list(enumerate(designs))[rank % 3 :])), factors


def paralind(generator, draw, rank):
    mixing = np.eye(rank)[:, generator.permutation([*range(rank), *generator.choice(rank, 2)])]
    factors = [draw((length, rank + 2)) for length in (12, 20, 15)]
    mode = rank % 3
    factors[mode] = factors[mode][:, :rank] @ mixing
    return PARALIND(rank + 2, dependencies={mode: mixing}), factors


@pytest.mark.parametrize("problem", [indscal, candelinc, paralind])
def test_planted_factors_are_recovered(problem):
    n_found = 0
    for seed in range(20):
        generator = np.random.default_rng(seed)
        draw = generator.random if seed % 2 else generator.standard_normal
        model, factors = problem(generator, draw, 2 + seed % 3)
        model.set_params(random_state=seed).fit(np.einsum("ir,jr,kr->ijk", *factors))
        # Components that share a column can be turned among themselves.
        is_unique = problem is not paralind
        matches = not is_unique or factor_match_score(model, factors) > 0.99
        n_found += model.relative_error_ < 1e-3 and matches
    assert n_found >= 19


@pytest.mark.parametrize("seed", range(3))
def test_a_factor_is_a_free_matrix_times_its_dependencies(seed):
    generator = np.random.default_rng(seed)
    mixing, X = generator.normal(size=(2, 4)), generator.random((6, 7, 8))
    model = PARALIND(4, dependencies={1: mixing}, tol=0, max_iter=9, random_state=0).fit(X)
    factor = model.factors_[1]
    np.testing.assert_allclose(factor @ np.linalg.pinv(mixing) @ mixing, factor, atol=1e-12)
    cells = np.einsum("r,ir,jr,kr->ijk", model.weights_, *model.factors_)
    assert model.relative_error_ == pytest.approx(np.linalg.norm(X - cells) / np.linalg.norm(X))


def test_indscal_unites_the_entities_and_keeps_weights_nonnegative():
    X = np.random.default_rng(0).normal(size=(4, 3, 3))
    labelled = SparseTensor(np.nonzero(X), X.ravel(), labels=[None, list("abc"), list("bcd")])
    model = INDSCAL(tol=0, max_iter=9, random_state=0).fit(labelled)
    assert model.labels_[1].tolist() == model.labels_[2].tolist() == list("abcd")
    np.testing.assert_array_equal(model.factors_[1], model.factors_[2])
    assert min(model.factors_[0].min(), model.transform(labelled).min()) >= 0


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (INDSCAL(), "slices, entities, entities"),
        (CANDELINC(designs=np.eye(3)), "designs must be a dict"),
        (CANDELINC(designs={1: np.eye(3)}), "needs 4 rows"),
        (PARALIND(dependencies={1: np.eye(3)}), "each of the 2 components"),
    ],
)
def test_bad_input_is_named(model, message):
    with pytest.raises((TypeError, ValueError), match=message):
        model.fit(np.ones((3, 4, 5)))
