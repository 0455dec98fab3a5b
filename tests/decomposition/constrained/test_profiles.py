"""PARAFAC2 under constraints, on shifted peaks as a chromatograph gives them."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from matcouply.coupled_matrices import cmf_to_matrices
from matcouply.decomposition import parafac2_aoadmm

from sklearn_decentral import PARAFAC2
from sklearn_decentral.constraints import (
    InSpan,
    Monotone,
    Nonnegative,
    Simplex,
    Smooth,
    Sparse,
    Unimodal,
)

from ...tensors import assert_same_model, to_sparse
from .test_constraints import is_unimodal

PEAKS = {0: Nonnegative(), 1: [Nonnegative(), Unimodal()], 2: Nonnegative()}


def chromatograms(seed, noise, n_slices=6):
    generator = np.random.default_rng(seed)
    centres, spectra = generator.uniform(12, 20, 2), generator.random((10, 2)) ** 2
    times = [np.arange(32 + k)[:, None] + generator.uniform(-3, 3) for k in range(n_slices)]
    profiles = [np.exp(-((time - centres) ** 2) / 8) for time in times]
    slices = [own * generator.uniform(0.2, 1, 2) @ spectra.T for own in profiles]
    return [x + noise * x.std() * generator.normal(size=x.shape) for x in slices], profiles


SLICES = chromatograms(0, 0.3)[0]
GAPPY = [np.where(np.random.default_rng(0).random(x.shape) < 0.2, np.nan, x) for x in SLICES]


def error_of(rebuilt, slices):
    stacked = np.vstack(slices)
    return np.sqrt(np.nansum((np.vstack(rebuilt) - stacked) ** 2) / np.nansum(stacked**2))


def rebuild(model):
    loadings = model.factors_[0] * model.weights_
    return [B * c @ model.factors_[2].T for B, c in zip(model.profiles_, loadings, strict=True)]


@pytest.mark.parametrize("seed", range(5))
def test_planted_profiles_are_found(seed):
    slices, profiles = chromatograms(seed, 0)
    model = PARAFAC2(constraints=PEAKS, random_state=seed).fit(slices)
    assert model.relative_error_ < 1e-3
    for ours, planted in zip(model.profiles_, profiles, strict=True):
        assert (ours.T @ planted / np.linalg.norm(planted, axis=0)).max(axis=0).min() > 0.999


@pytest.mark.parametrize(
    "slices",
    [SLICES, GAPPY, list(map(to_sparse, SLICES)), [*SLICES, SLICES[0][15:16], 0 * SLICES[1]]],
    ids=["dense", "gaps", "sparse", "short and empty"],
)
def test_the_constraints_hold_and_so_does_the_model(slices):
    model = PARAFAC2(constraints=PEAKS, random_state=0).fit(slices)
    dense = [x if isinstance(x, np.ndarray) else x.toarray() for x in slices]
    assert min(f.min() for f in (*model.profiles_, model.factors_[0], model.factors_[2])) >= 0
    assert model.relative_error_ == pytest.approx(error_of(rebuild(model), dense))
    for P, B in zip(model.projections_, model.profiles_, strict=True):
        assert is_unimodal(B)
        np.testing.assert_allclose((P @ model.factors_[1])[: len(B)], B, atol=1e-12)
        np.testing.assert_allclose(P.T @ P, np.eye(2), atol=2e-4)
    loadings = model.factors_[0] * model.weights_
    np.testing.assert_allclose(
        model.transform(slices[:6]), loadings[:6], atol=2e-3 * loadings.max()
    )
    assert np.vstack(model.reconstruct(slices)).min() >= 0


@pytest.mark.parametrize("unimodal", [False, True])
def test_the_error_is_matcouplys(unimodal):
    theirs = parafac2_aoadmm(
        SLICES, 2, non_negative=True, unimodal={1: unimodal}, n_iter_max=150, random_state=0
    )
    model = PARAFAC2(
        nonnegative=[0, 1, 2], constraints={1: [Unimodal()] * unimodal}, random_state=0
    )
    assert model.fit(SLICES).relative_error_ <= error_of(cmf_to_matrices(theirs), SLICES) + 1e-4


def test_constraints_that_do_not_bind_give_the_free_model():
    free = PARAFAC2(random_state=0).fit(SLICES)
    for mode in range(3):
        model = PARAFAC2(constraints={mode: Sparse(1e-9)}, random_state=0).fit(SLICES)
        assert model.relative_error_ == pytest.approx(free.relative_error_, rel=1e-5)


def test_the_objective_has_each_slices_penalty():
    model = PARAFAC2(constraints={0: Monotone(), 1: Smooth(0.5)}, random_state=0).fit(SLICES)
    penalty = sum(np.sum(np.diff(B * model.weights_, 2, axis=0) ** 2) for B in model.profiles_) / 2
    expected = model.relative_error_**2 + penalty / np.sum(np.vstack(SLICES) ** 2)
    assert model.history_["objective"][-1] ** 2 == pytest.approx(expected, rel=1e-3)
    assert np.diff(model.factors_[0], axis=0).min() >= 0
    assert np.diff(model.transform(SLICES[::-1]), axis=0).min() >= 0


def test_the_short_form_and_a_refusal():
    short = PARAFAC2(nonnegative=[1], random_state=0).fit(SLICES)
    assert_same_model(short, PARAFAC2(constraints={1: Nonnegative()}, random_state=0).fit(SLICES))
    assert np.vstack(short.profiles_).min() == 0
    with pytest.raises(ValueError, match="mode 1 cannot be"):
        PARAFAC2(constraints={1: Simplex()}).fit(SLICES)


def test_designs_go_by_label_and_keep_the_slices_signs():
    factors = [np.random.default_rng(n).normal(size=(n, 3)) for n in (12, 10, 7)]
    factors[0] = np.abs(factors[0]) * np.sign(factors[0][:, :1])  # Whole slices change sign.
    labels = {"slice": list("abcdefghijkl"), "row": list("abcdefghij")}
    X = xr.DataArray(np.einsum("ir,jr,kr->ijk", *factors), labels, [*labels, "column"])
    tables = (
        pd.DataFrame(f, index=own)[::-1] for f, own in zip(factors, labels.values(), strict=False)
    )
    for mode, table in zip(labels, tables, strict=True):
        model = PARAFAC2(3, constraints={mode: InSpan(table)}, random_state=0).fit(X)
        assert model.score(X) == pytest.approx(1 - model.relative_error_**2, abs=1e-4)
        assert model.relative_error_ < 0.05
        with pytest.raises(ValueError, match="same order"):
            model.score(X.isel({mode: slice(None, None, -1)}))
