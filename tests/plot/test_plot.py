import io
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal
from sklearn.datasets import load_iris
from sklearn.dummy import DummyClassifier
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

from sklearn_decentral import (
    PARAFAC2,
    CPDecomposition,
    DPSGDClassifier,
    SparseTensor,
    TuckerDecomposition,
)
from sklearn_decentral.model_selection import select_n_components
from sklearn_decentral.plot import (
    ComponentsDisplay,
    ConvergenceDisplay,
    OutlierDisplay,
    RankDisplay,
    TopologyDisplay,
)

from ..launch import require
from ..tensors import planted, to_sparse

X, y = load_iris(return_X_y=True)


@pytest.fixture(autouse=True)
def pyplot():
    require("matplotlib")
    from matplotlib import pyplot

    pyplot.switch_backend("agg")
    yield pyplot
    pyplot.close("all")


@pytest.fixture(scope="module")
def model():
    return DPSGDClassifier(n_nodes=5, max_iter=4, tol=None, random_state=0).fit(X, y)


def rendered(display, pyplot):
    """Return the picture as SVG, in which only plain text stays in one piece."""
    with pyplot.rc_context({"svg.fonttype": "none"}), io.StringIO() as file:
        display.figure_.savefig(file, format="svg")
        return file.getvalue()


@pytest.mark.parametrize(
    ("name", "n_nodes", "n_lines", "n_arrows"),
    [
        ("ring", 1, 0, 0),
        ("ring", 2, 1, 0),
        ("star", 100, 99, 0),
        ("complete", 6, 15, 0),
        ("exponential", 8, 20, 16),
        ("one-peer-exponential", 8, 20, 16),
    ],
)
def test_every_link_is_drawn_once(pyplot, name, n_nodes, n_lines, n_arrows):
    display = TopologyDisplay.from_topology(name, n_nodes)
    drawn = display.ax_.collections
    assert sum(len(c.get_segments()) for c in drawn if hasattr(c, "get_segments")) == n_lines
    assert sum(len(c.U) for c in drawn if hasattr(c, "U")) == n_arrows
    assert len(display.ax_.texts) == min(n_nodes, 25)
    assert (display.ax_.get_legend() is not None) == name.startswith("one-peer")
    assert name in rendered(display, pyplot)


def test_arrows_point_at_the_node_that_listens():
    next_listens = (np.eye(4) + np.roll(np.eye(4), 1, axis=0)) / 2
    display = TopologyDisplay.from_topology(next_listens)
    assert display.links_[0].tolist() == [[0, 1], [1, 2], [2, 3], [3, 0]]
    arrows = next(c for c in display.ax_.collections if hasattr(c, "U"))
    assert arrows.U[0] > 0 > arrows.V[0]  # From the top to the right.


def test_labels_stay_text(pyplot, model):
    labels = ["$5 to $10", r"$\nonsense$", "_first", r"a\$b", "<"]
    picture = rendered(TopologyDisplay.from_estimator(model, labels=labels), pyplot)
    assert all(f"{label}</text>" in picture for label in labels[:4])
    ax = pyplot.subplots()[1]
    for name in labels[:4]:
        display = ConvergenceDisplay.from_estimator(model, name=name, ax=ax)
    picture = rendered(display, pyplot)
    assert all(f"{label}</text>" in picture for label in labels[:4])


def test_curve_is_the_history_of_a_searchs_winner(pyplot, model):
    search = GridSearchCV(make_pipeline(model), {"dpsgdclassifier__n_nodes": [4]}, cv=2).fit(X, y)
    figure, ax = pyplot.subplots()
    display = ConvergenceDisplay.from_estimator(search, quantity="bytes_sent", ax=ax, color="red")
    assert (display.ax_, display.figure_, display.line_.get_color()) == (ax, figure, "red")
    assert_array_equal(display.line_.get_xdata(), [1, 2, 3, 4])
    assert_array_equal(display.line_.get_ydata(), search.best_estimator_[-1].history_["bytes_sent"])


@pytest.mark.parametrize(
    ("values", "scale"), [([9, 0.01], "log"), ([9, 0], "linear"), ([2], "linear")]
)
def test_scale_shows_every_point(values, scale):
    assert ConvergenceDisplay({"loss": values}).plot().ax_.get_yscale() == scale


def test_bad_input_opens_no_figure(pyplot, model):
    with pytest.raises(NotFittedError):
        TopologyDisplay.from_estimator(DPSGDClassifier())
    with pytest.raises(TypeError, match="has no history_"):
        ConvergenceDisplay.from_estimator(DummyClassifier().fit(X, y))
    with pytest.raises(ValueError, match="quantity must be one of"):
        ConvergenceDisplay.from_estimator(model, quantity="accuracy")
    with pytest.raises(ValueError, match="all 5 nodes, got 1"):
        TopologyDisplay.from_estimator(model, labels=["one"])
    assert not pyplot.get_fignums()


@pytest.mark.parametrize(
    ("labels", "is_curve"),
    [
        (pd.period_range("2020-01", periods=5, freq="M"), True),
        (["2020-01", "2020-02", "2020-03", "2020-04", "2020-07"], True),
        (["1998", "1999", "2000", "2001", "2003"], True),
        ([17, 2, 4000, 95, 310], False),
    ],
)
def test_times_are_curves_and_names_are_bars(labels, is_curve):
    display = ComponentsDisplay({"mode": (labels, np.ones((5, 1)))}).plot()
    assert len(display.axes_[0, 0].patches) == (0 if is_curve else 5)


def test_components_with_many_awkward_labels():
    names = np.array([f"$\\bad{n}$ " + "long" * (n % 20) for n in range(70_000)])
    days = np.arange(30).astype("M8[D]")
    generator = np.random.default_rng(0)
    coords = [generator.integers(30, size=900), generator.zipf(1.5, 900) % 70_000]
    events = SparseTensor(coords, np.ones(900), labels=[days, names], mode_names=["$d", "$w$"])
    model = CPDecomposition(2, random_state=0).fit(events)
    display = ComponentsDisplay.from_estimator(model, n_labels=3)
    display.figure_.savefig(io.BytesIO())  # A formula would fail here.
    curve, bars = display.axes_[1]
    assert_array_equal(curve.lines[-1].get_ydata(), model.factors_[0][:, 1])
    strongest = np.argsort(-np.abs(model.factors_[1][:, 1]))[:3]
    assert [bar.get_width() for bar in bars.patches] == model.factors_[1][strongest, 1].tolist()
    assert bars.get_yticklabels()[0].get_text().startswith(rf"\$\bad{strongest[0]}\$")
    line = ConvergenceDisplay.from_estimator(model).line_
    assert line.get_ydata()[-1] == pytest.approx(model.relative_error_)


@pytest.mark.parametrize(
    ("estimator", "candidates", "n_panels"),
    [
        (CPDecomposition(), [1, 2], 2),
        (CPDecomposition(sample_shape=(2, 2)), [1, 2], 3),
        (TuckerDecomposition(), [1, (2, None)], 1),
    ],
)
def test_the_rank_table(estimator, candidates, n_panels):
    selection = select_n_components(estimator.set_params(tol=1e-3), X, candidates, random_state=0)
    axes = RankDisplay.from_selection(selection).axes_
    assert len(axes) == n_panels
    assert_array_equal(axes[0].lines[0].get_ydata(), selection.table["held_out_error"])


@pytest.mark.parametrize(
    ("name", "is_smooth", "is_curve"),
    [("user", False, False), ("hour", True, True), ("user_id", True, False)],
)
def test_integer_identifiers_are_not_a_curve(name, is_smooth, is_curve):
    loadings = np.random.default_rng(0).random((60, 2))
    modes = {name: (np.arange(1, 61), loadings.cumsum(axis=0) if is_smooth else loadings)}
    assert bool(ComponentsDisplay(modes).plot().axes_[0, 0].patches) != is_curve
    assert (
        bool(ComponentsDisplay(modes, curves={name: not is_curve}).plot().axes_[0, 0].patches)
        == is_curve
    )


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_ordered_categories_keep_their_order(library):
    days = ["Mon", "Tue", "Wed", "Thu", "Fri"]
    table = {"shop": list("aabbbab"), "day": ["Fri", "Mon", "Tue", "Fri", "Thu", "Fri", "Thu"]}
    if library == "pandas":
        frame = pd.DataFrame(table).astype({"day": pd.CategoricalDtype(days, ordered=True)})
    else:
        frame = pl.DataFrame(table, schema_overrides={"day": pl.Enum(days)})
    model = CPDecomposition(1, random_state=0).fit(SparseTensor.from_dataframe(frame, list(table)))
    ax = ComponentsDisplay.from_estimator(pickle.loads(pickle.dumps(model))).axes_[0, 1]
    shown = [text.get_text() for text in ax.get_yticklabels()]
    assert shown == model.labels_[1].tolist() == ["Mon", "Tue", "Thu", "Fri"]


def test_overlaid_profiles_with_their_shares(pyplot):
    slices = [own[: 5 + k] for k, own in enumerate(planted((4, 8, 6), 2))]
    model = PARAFAC2(tol=0, max_iter=5, random_state=0).fit(slices)
    display = ComponentsDisplay.from_estimator(model, overlay=True)
    assert display.axes_.shape == (1, 3)
    assert_array_equal(display.axes_[0, 1].lines[-1].get_ydata(), model.profiles_[-1][:, 1])
    picture = rendered(display, pyplot)
    assert f"{model.component_shares()[1]:.1%} of the fit" in picture
    assert f"explains {1 - model.relative_error_**2:.2%}" in picture


@pytest.mark.parametrize("fault", ["noise", "a component of its own"])
def test_the_outlier_plot_names_a_spoilt_sample(pyplot, fault):
    cells, generator = planted((30, 12, 10), 2, noise=0.1), np.random.default_rng(0)
    cells[17] += (
        generator.normal(0, 0.5, (12, 10))
        if fault == "noise"
        else 9 * np.outer(generator.random(12), generator.random(10))
    )
    data = to_sparse(cells, labels=[[f"${n}$" for n in range(30)], None, None])
    model = CPDecomposition(2 if fault == "noise" else 3, random_state=0).fit(data)
    display = OutlierDisplay.from_estimator(model, data)
    assert display.outliers_[0] == "$17$"
    assert len(display.outliers_) <= 3
    assert "$17$</text>" in rendered(display, pyplot)
