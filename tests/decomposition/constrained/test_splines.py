"""Curves made of splines, with a second constraint that touches them at many points."""

import numpy as np
import pytest
from scipy.optimize import LinearConstraint, minimize
from sklearn.preprocessing import SplineTransformer

from sklearn_decentral import CPDecomposition
from sklearn_decentral.constraints import InSpan, Monotone, Nonnegative, Orthogonal, Unimodal
from sklearn_decentral.decomposition.constrained._rules import Rules

LINE = np.linspace(0, 1, 100)[:, None]
PEAKS = np.exp(-(((LINE - np.linspace(0.2, 0.8, 4)) / 0.1) ** 2))
BELLS = np.exp(-(((LINE - np.linspace(0, 1, 25)) / 0.06) ** 2))
HATS = SplineTransformer(12, 1).fit_transform(LINE)
STEPS = np.diff(np.eye(100), axis=0)


def project(constraints, factor):
    return Rules.bind((0,), constraints, factor.shape, None).project(factor)


@pytest.mark.parametrize(
    ("others", "faces"),
    [
        ([Nonnegative()], np.eye(100)),
        ([Monotone()], STEPS),
        ([Monotone(False), Nonnegative()], np.vstack([-STEPS, np.eye(100)])),
    ],
)
def test_the_projection_is_scipys(others, faces):
    x = np.sin(9 * LINE[:, 0]) + np.random.default_rng(0).normal(0, 0.1, 100)
    best = minimize(
        lambda c: np.sum((HATS @ c - x) ** 2),
        np.zeros(12),
        constraints=LinearConstraint(faces @ HATS, lb=0),
        tol=1e-12,
    )
    found = project([InSpan(HATS), *others], x[:, None])[:, 0]
    np.testing.assert_allclose(found, HATS @ best.x, atol=1e-5)


@pytest.mark.parametrize("design", [BELLS, HATS])
def test_a_curve_that_barely_leaves_its_bound_hardly_moves(design):
    generator, both = np.random.default_rng(0), [InSpan(design), Nonnegative()]
    curves = project(both, np.repeat(PEAKS, 50, axis=1) - generator.uniform(0, 0.1, 200))
    nudged = curves + generator.normal(size=curves.shape) * np.geomspace(1e-16, 1e-9, 200)
    np.testing.assert_allclose(project(both, nudged), curves, atol=1e-7)


@pytest.mark.parametrize("other", [Nonnegative(), Orthogonal(), Unimodal()])
def test_a_span_that_holds_the_planted_curves_costs_next_to_nothing(other):
    generator = np.random.default_rng(0)
    X = np.einsum("ir,jr,kr->ijk", generator.random((30, 4)), PEAKS, generator.random((40, 4)))
    X += 0.1 * X.std() * generator.normal(size=X.shape)
    alone, both = (
        CPDecomposition(4, constraints={1: given}, random_state=0).fit(X).relative_error_
        for given in (other, [other, InSpan(BELLS)])
    )
    assert both < 1.01 * alone


@pytest.mark.parametrize("shape", [Monotone(), Unimodal(), Nonnegative()])
def test_a_span_without_such_a_curve_leaves_zeros(shape):
    generator = np.random.default_rng(0)
    constraints = {1: [shape, InSpan(generator.normal(size=(30, 3)))]}
    model = CPDecomposition(2, constraints=constraints, random_state=0)
    assert not model.fit(generator.random((8, 30, 6))).weights_.any()
