"""Labels, and scikit-learn's contract."""

import os
import pickle
import signal

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn.callback import ProgressBar
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

from sklearn_decentral import CPDecomposition

from ...callbacks import AtSweep, monitor_scores
from ...tensors import assert_same_model, planted, random_dense, rebuild, to_sparse

DENSE = planted((40, 5, 4), 2, noise=0.1)
LABELS = [np.array([f"s{n:02}" for n in range(40)]), np.array(list("abcde")), np.arange(4) * 10]
NAMES = ["sample", "letter", "ten"]
LABELLED = to_sparse(DENSE, labels=LABELS, mode_names=NAMES)


@parametrize_with_checks([CPDecomposition()])
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.fixture
def model():
    return CPDecomposition(2, random_state=0).fit(LABELLED)


def test_top_labels(model):
    expected = [list(LABELS[1][np.argsort(-np.abs(c))[:3]]) for c in model.factors_[1].T]
    assert model.top_labels("letter", n=3) == model.top_labels(1, n=3) == expected
    assert sorted(CPDecomposition().fit(DENSE).top_labels(-1, n=9)[0]) == [0, 1, 2, 3]
    with pytest.raises(ValueError, match="letter"):
        model.top_labels("digit")


def test_new_data_is_aligned_by_label(model):
    letters = [4, 2, 0, 1]
    new = np.concatenate([DENSE[::-1, letters], np.ones((40, 2, 4))], axis=1)
    X = to_sparse(new, labels=[LABELS[0][::-1], [*LABELS[1][letters], "y", "z"], LABELS[2]])
    seen = DENSE[::-1] * (np.arange(5) != 3)[:, None]
    with pytest.warns(UserWarning, match="2 labels") as caught:
        np.testing.assert_allclose(model.transform(X), model.transform(seen))
    assert len(caught) == 1
    with pytest.warns(UserWarning, match="2 labels"):
        score = model.score(X)
    assert score == pytest.approx(model.score(seen) * (seen**2).sum() / (new**2).sum())


@pytest.mark.parametrize("sample_shape", [None, (2, 2)])
def test_columns_are_aligned_by_label(sample_shape):
    rows, names = random_dense((9, 4)), list("abcd")
    model = CPDecomposition(sample_shape=sample_shape).fit(to_sparse(rows, labels=[None, names]))
    flipped = pd.DataFrame(rows[:, ::-1], columns=names[::-1])
    for X in (flipped, to_sparse(rows[:, ::-1], labels=[None, names[::-1]])):
        np.testing.assert_allclose(model.transform(X), model.transform(rows))


def test_targets_indexed_by_descending_ids_are_refused():
    X = to_sparse(random_dense((3, 4)), labels=[[1, 2, 3], None])
    with pytest.raises(ValueError, match="align"):
        CPDecomposition().fit(X, pd.Series([30, 20, 10], pd.RangeIndex(3, 0, -1)))


def test_swapped_modes_are_refused(model):
    swapped = to_sparse(DENSE, labels=LABELS, mode_names=["sample", "ten", "letter"])
    with pytest.raises(ValueError, match="order"):
        model.transform(swapped)


def test_warm_start_follows_labels(model):
    flipped = to_sparse(DENSE[:, ::-1], labels=[LABELS[0], LABELS[1][::-1], LABELS[2]])
    before = rebuild(model)
    model.set_params(warm_start=True, tol=0, max_iter=1).fit(flipped)
    np.testing.assert_allclose(rebuild(model)[:, ::-1], before, atol=1e-3)


def test_grid_search_over_a_pipeline(model):
    y = pd.Series(model.transform(LABELLED)[:, 1] > 0, LABELS[0]).sample(frac=1, random_state=0)
    pipeline = make_pipeline(CPDecomposition(random_state=0), LogisticRegression())
    grid = {"cpdecomposition__n_components": [1, 2]}
    search = GridSearchCV(pipeline, grid, cv=3, error_score="raise")
    assert search.fit(LABELLED, LABELLED.align(y)).best_score_ > 0.85
    assert search.best_params_ == {"cpdecomposition__n_components": 2}
    for estimator in (pipeline, search):
        with pytest.raises(ValueError, match=r"X.align\(y\)"):
            estimator.fit(LABELLED, y)


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array, pd.DataFrame])
def test_sample_shape_folds_rows(model, form):
    rows = form(DENSE.reshape(40, 20))
    folded = CPDecomposition(2, sample_shape=(5, 4), random_state=0).fit(rows)
    assert_same_model(folded, model)
    np.testing.assert_allclose(folded.transform(rows), model.transform(DENSE))
    assert folded.inverse_transform(folded.transform(DENSE)).shape == (40, 20)


def test_set_output_and_pickle(model):
    frame = pickle.loads(pickle.dumps(model)).set_output(transform="pandas").transform(LABELLED)
    assert list(frame) == ["cpdecomposition0", "cpdecomposition1"]
    np.testing.assert_array_equal(frame, model.transform(LABELLED))


def test_column_names_are_kept():
    frame = pd.DataFrame(random_dense((9, 3)), columns=list("xyz"))
    model = CPDecomposition().fit(frame)
    assert set(model.top_labels(1)[0]) == set("xyz")
    assert model.feature_names_in_.tolist() == list("xyz")
    np.testing.assert_array_equal(model.transform(frame[list("zyx")]), model.transform(frame))
    with pytest.warns(UserWarning, match="feature names"):
        model.transform(frame.to_numpy())


def test_progress_bar_monitor_and_verbose(capsys):
    monitor, logged = monitor_scores(lambda model, X, y: {"explained": model.score(X)})
    model = CPDecomposition(2, tol=0, max_iter=4, verbose=1, random_state=0)
    model.set_callbacks(monitor, ProgressBar()).fit(LABELLED)
    at_the_end, *by_sweep = (row["explained"] for row in logged())
    shorter = [CPDecomposition(2, tol=0, max_iter=n, random_state=0) for n in (1, 2, 3, 4)]
    assert by_sweep == pytest.approx([m.fit(LABELLED).score(LABELLED) for m in shorter])
    assert at_the_end == model.score(LABELLED)
    printed = capsys.readouterr().out
    assert "Sweep 4" in printed
    assert "100%" in printed


@pytest.mark.filterwarnings("error")
def test_a_callback_can_stop_the_fit():
    model = CPDecomposition(3, n_init=5).set_callbacks(AtSweep(3, lambda: True))
    assert model.fit(random_dense((9, 8, 7))).n_iter_ == 3


def test_ctrl_c_stops_the_fit_and_keeps_the_old_model(model):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
    before, interrupt = rebuild(model), AtSweep(2, lambda: os.kill(os.getpid(), signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        model.set_params(tol=0, max_iter=10**4).set_callbacks(interrupt).fit(DENSE[:9])
    np.testing.assert_array_equal(rebuild(model), before)
