"""What holds in both frameworks."""

import pickle

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax
from sklearn.base import clone
from sklearn.datasets import load_digits
from sklearn.metrics import log_loss

from sklearn_decentral.topology import ring

from ...distributed.checkpoints import interrupt, resume
from .frameworks import START, X, framework, y  # noqa: F401

# ruff: noqa: F811

IN_ORDER = {"shuffle": False, "schedule": "constant", "local_steps": 1, "random_state": 0}
ONE_WAY = nx.DiGraph([(0, 1), (1, 2), (2, 3), (3, 0), (0, 2)])
SHARES = np.array([[2, 0, 0, 3], [2, 3, 0, 0], [2, 3, 3, 0], [0, 0, 3, 3]]) / 6


def transcribe(algorithm, optimizer, local_steps):
    """Six steps of 0.1 on four nodes, as the papers write them."""
    x, m, v, mass = np.tile(START.ravel(), (4, 1)), 0, 0, np.ones((4, 1))
    W = ring(4).mixing_matrix()
    for t in range(1, 7):
        g = np.empty_like(x)
        for node in range(4):
            rows = 24 * node + 8 * ((t - 1) % 3) + np.arange(8)
            errors = softmax(X[rows] @ x[node].reshape(3, 3), axis=1) - np.eye(3)[y[rows]]
            g[node] = (X[rows].T @ errors / 8).ravel()
        if algorithm == "allreduce":
            g[:] = g.mean(axis=0)
        if optimizer != "sgd":
            m, v = 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g**2
            g = m / (1 - 0.9**t) / (np.sqrt(v / (1 - 0.999**t)) + 1e-8)
        if algorithm == "dpsgd":
            x = W @ x - 0.1 * g
        elif algorithm == "allreduce":
            x = x - 0.1 * (g + 0.01 * x * (optimizer == "adamw"))
        elif algorithm == "push-sum":
            x, mass = SHARES @ (mass * x - 0.1 * g) / (SHARES @ mass), SHARES @ mass
        else:
            sent = x if (t - 1) % local_steps == 0 else sent  # noqa: F821
            x = x - 0.1 * g + 2 / 3 * (W @ sent - sent) * (t % local_steps == 0)
    return x, (mass * x).mean(axis=0)


@pytest.mark.parametrize(
    ("algorithm", "optimizer", "local_steps"),
    [
        ("dpsgd", "sgd", 1),
        ("dpsgd", "adam", 1),
        ("allreduce", "adamw", 1),
        ("push-sum", "sgd", 1),
        ("dpsgd-delayed", "sgd", 3),
    ],
)
def test_textbook_settings_equal_a_transcription(framework, algorithm, optimizer, local_steps):
    model = framework.Classifier(framework.linear, n_nodes=4, batch_size=8, **IN_ORDER)
    model.set_params(algorithm=algorithm, optimizer=optimizer, local_steps=local_steps)
    model.set_params(momentum=0.9 * (optimizer != "sgd"), step_size=0.1, max_iter=2)
    model.set_params(topology=ONE_WAY if algorithm == "push-sum" else "ring", keep_nodes=True)
    nodes, average = transcribe(algorithm, optimizer, local_steps)
    assert_allclose(framework.weights(model.fit(X, y).model_), average, atol=1e-10)
    assert_allclose(list(map(framework.weights, model.node_models_)), nodes, atol=1e-10)


@pytest.mark.parametrize(
    "settings",
    [
        {"optimizer": "adamw", "compression": "int8", "topology": "star"},
        {"optimizer": "sgd", "compression": "top-k", "shuffle": False, "weight_decay": 0.1},
        {"algorithm": "allreduce", "compression": "float16"},
        {"algorithm": "asynchronous"},
        {"topology": ONE_WAY},
    ],
    ids=lambda settings: "-".join(settings),
)
def test_a_device_gives_the_hosts_model(framework, settings, monkeypatch):
    model = framework.Classifier(framework.linear, n_nodes=4, max_iter=2, random_state=0)
    expected = framework.weights(model.set_params(device="cpu", **settings).fit(X, y).model_)
    framework.off_host(monkeypatch)
    model.set_params(device="auto").fit(X, y)
    assert_allclose(framework.weights(model.model_), expected, atol=1e-7)


@pytest.mark.parametrize("on_host", [True, False])
def test_a_checkpoint_resumes_every_state(framework, on_host, tmp_path, monkeypatch):
    template = framework.Classifier(framework.stateful, max_iter=4, topology=ONE_WAY, device="cpu")
    template.set_params(compression="int8", random_state=0)
    if not on_host:
        framework.off_host(monkeypatch)
        template.set_params(device="auto")
    interrupt(template, (X, y), 3, checkpoint=tmp_path)
    model, n_left = resume(template, (X, y), checkpoint=tmp_path)
    assert n_left == 2
    assert_array_equal(*(framework.weights(m.model_) for m in (model, template.fit(X, y))))


def test_nodes_with_different_classes_match_allreduce(framework):
    images, digits = load_digits(return_X_y=True)
    rows = images[digits.argsort(kind="stable")] / 16, np.sort(digits)
    model = framework.Classifier(n_nodes=16, shuffle=False, random_state=0)
    central = clone(model).set_params(algorithm="allreduce").fit(*rows).score(*rows)
    assert model.fit(*rows).score(*rows) > max(central - 0.03, 0.9)


def test_regressors_learn_several_targets_of_any_scale(framework):
    targets = np.column_stack([1e6 + 1e4 * X[:, 0], 1e-5 * np.abs(X[:, 1] - X[:, 2])])
    model = framework.Regressor(random_state=0).fit(X, targets)
    assert model.score(X, targets) > 0.95
    assert pickle.loads(pickle.dumps(model)).score(X, targets) == pytest.approx(
        model.score(X, targets)
    )
    assert model.set_params(loss="huber").fit(X, targets[:, 0]).predict(X).shape == (96,)


def test_a_loss_of_ones_own_finds_a_quantile(framework):
    rows, values = np.ones((1000, 1)), np.random.default_rng(0).random(1000)
    model = framework.Regressor(loss=framework.upper_decile, max_iter=8, random_state=0)
    assert model.fit(rows, values).predict(rows[:1]) == pytest.approx(0.9, abs=0.03)
    with pytest.raises(ValueError, match="one value for each row"):
        model.set_params(loss=lambda a, b: (a - b)[0, 0]).fit(rows, values)
    with pytest.raises(ValueError, match="how it broadcasts"):
        model.set_params(loss=lambda a, b: (a[:, 0] - b) ** 2).fit(rows, values)


def test_several_inputs_go_by_name(framework):
    inputs = {"table": X[:, :2], "extra": X[:, 2]}
    model = framework.Classifier(random_state=0).fit(inputs, y)
    assert model.score(dict(reversed(inputs.items())), y) > 0.95
    with pytest.raises(ValueError, match="samples of shape"):
        model.predict({"table": X[:, :2]})
    with pytest.raises(ValueError, match="different numbers of samples"):
        model.fit(inputs | {"extra": X[1:, 2]}, y)


def test_tables_among_several_inputs_are_aligned_by_label(framework):
    table = pd.DataFrame(X, columns=list("abc"))
    given, turned = {"table": table}, {"table": table[list("cab")]}
    model = framework.Classifier(max_iter=1, n_nodes=1, warm_start=True, random_state=0)
    expected = model.fit(given, y).fit(turned, y).predict_proba({"table": X})
    assert_array_equal(model.predict_proba(turned), expected)
    assert model.score(given, y) > 0.95


def test_rows_of_weight_zero_have_no_influence(framework):
    model = framework.Classifier(framework.stateful, max_iter=1, random_state=0)
    weights = np.arange(96) % 3
    kept, wild = weights > 0, np.where(weights[:, None], X, 1e150)
    model.fit(X, y, weights, X_val=X[kept], y_val=y[kept])
    expected, loss = framework.weights(model.model_), model.history_["validation_loss"]
    model.fit(wild, y, weights, X_val=wild, y_val=y, sample_weight_val=kept)
    assert_array_equal(framework.weights(model.model_), expected)
    assert_allclose(model.history_["validation_loss"], loss)


def test_a_part_made_outside_build_model_is_left_alone(framework):
    base = framework.linear()
    model = framework.Classifier(lambda: framework.wrap(base), max_iter=3, random_state=0)
    assert model.fit(X, y).score(X, y) > 0.9
    assert_array_equal(framework.weights(base), START.ravel())


def test_the_targets_unit_changes_nothing(framework):
    model = framework.Regressor(max_iter=2, random_state=0)
    expected = model.fit(X, X[:, 0]).predict(X)
    for unit in 2.0**600, 2.0**-600:
        assert_allclose(model.fit(X, X[:, 0] * unit).predict(X), expected * unit)
    with pytest.raises(ValueError, match="float32"):
        model.predict(X * 1e100)


def test_stored_rows_give_the_same_model(framework, tmp_path):
    import h5py

    class DataSet:
        def __len__(self):
            return len(X)

        def __getitem__(self, row):
            return X[row]

    model = framework.Classifier(max_iter=2, early_stopping=True, random_state=0)
    expected = model.fit(X, y).predict_proba(X)
    with h5py.File(tmp_path / "rows.h5", "w") as file:
        for source in file.create_dataset("X", data=X), DataSet():
            assert_allclose(model.fit(source, y).predict_proba(source), expected, atol=1e-6)
        file["X"][5, 1] = np.nan
        with pytest.raises(ValueError, match="NaN"):
            model.fit(file["X"], y)


def test_early_stopping_keeps_the_best_model(framework):
    noisy = np.where(np.arange(len(y)) % 3, y, (y + 1) % 3)
    model = framework.Classifier(early_stopping=True, max_iter=50, random_state=0)
    losses = model.fit(X, y, X_val=X, y_val=noisy).history_["validation_loss"]
    assert len(losses) == model.n_iter_ < 50
    assert log_loss(noisy, model.predict_proba(X)) == pytest.approx(losses.min(), rel=1e-4)


@pytest.mark.parametrize(
    "bad", [{"device": "cuda:99"}, {"optimizer": "lion"}, {"loss": "hinge"}, {"weight_decay": -1}]
)
def test_bad_parameters_are_named(framework, bad):
    with pytest.raises(ValueError, match=next(iter(bad))):
        framework.Classifier(**bad).fit(X, y)
