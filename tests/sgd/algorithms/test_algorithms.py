"""The loop's iterates, against literal NumPy transcriptions."""

import networkx as nx
import numpy as np
import pytest
import scipy.sparse

from sklearn_decentral import DPSGDClassifier, DPSGDRegressor
from sklearn_decentral.topology import make_topology

from ...tensors import random_dense
from ..objectives import loss_and_slopes

N_NODES, BATCH, STEPS, EPOCHS, STEP, ALPHA = 6, 4, 5, 60, 0.05, 0.01
X = random_dense((N_NODES * BATCH * STEPS, 7), density=0.6)
PLAIN = {
    "alpha": ALPHA,
    "step_size": STEP,
    "schedule": "constant",
    "momentum": 0,
    "local_steps": 1,
    "precondition": False,
    "shuffle": False,
    "batch_size": BATCH,
    "n_nodes": N_NODES,
    "max_iter": EPOCHS,
}
pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def classes(n_classes):
    return np.random.default_rng(0).integers(n_classes, size=len(X))


def gradients(loss, y, models, k):
    """Return each node's gradient at step k; a model has the intercept in its last row."""
    result = np.empty_like(models)
    for node, model in enumerate(models):
        rows = (node * STEPS + k % STEPS) * BATCH + np.arange(BATCH)
        design = np.column_stack([X[rows], np.ones(BATCH)])
        result[node] = design.T @ loss_and_slopes(loss, design @ model, y[rows])[1] / BATCH
        result[node, :-1] += ALPHA * model[:-1]
    return result


def mix(topology, k, models):
    return np.tensordot(make_topology(topology, N_NODES).mixing_matrix(k), models, 1)


def compress(changes, compression):
    """What a receiver makes of each node's message."""
    rows = changes.reshape(N_NODES, -1)
    if compression == 0.25:
        rows = np.where(np.abs(rows) >= np.sort(np.abs(rows))[:, [-2]], rows, 0)
    scale = np.abs(rows).max(axis=1, keepdims=True) / (2**15 if compression == "float16" else 127)
    levels = rows / np.maximum(scale, 1e-300)
    levels = levels.astype(np.float16) if compression == "float16" else np.round(levels)
    return (levels * scale).reshape(changes.shape)


@pytest.mark.parametrize(("compression", "n_bytes"), [("float16", 24), ("int8", 16), (0.25, 12)])
def test_compressed_gossip_is_choco_sgd(compression, n_bytes):
    y, pace = classes(2), 0.35 if compression == 0.25 else 1
    models, public = np.zeros((2, N_NODES, 8, 1))
    for k in range(3 * STEPS):
        public += compress(models - public, compression)
        pull = mix("ring", k, public) - public
        models += pace * pull - STEP * gradients("log_loss", y, models, k)
    model = DPSGDClassifier(compression=compression, **PLAIN | {"max_iter": 3}).fit(X, y)
    assert_average_is(model, models)
    assert model.history_["bytes_sent"][0] == 2 * STEPS * n_bytes


def assert_average_is(model, models):
    fitted = np.vstack([np.atleast_2d(model.coef_).T, model.intercept_])
    np.testing.assert_allclose(fitted, models.mean(axis=0), atol=1e-10, rtol=0)
    distance = np.sqrt(((models - models.mean(axis=0)) ** 2).sum() / N_NODES)
    assert model.history_["consensus_distance"][-1] == pytest.approx(distance, abs=1e-10)


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
@pytest.mark.parametrize(
    ("loss", "n_classes", "topology"),
    [
        ("log_loss", 2, "ring"),
        ("log_loss", 4, "torus"),
        ("hinge", 2, "star"),
        ("hinge", 3, "exponential"),
        ("squared_hinge", 3, "one-peer-exponential"),
        ("squared_error", 0, nx.path_graph(N_NODES)),
        ("huber", 0, "ring"),
    ],
)
def test_algorithm_2(form, loss, n_classes, topology):
    y = classes(n_classes) if n_classes else X[:, 0] + X[:, 1] ** 2
    models = np.zeros((N_NODES, 8, n_classes if n_classes > 2 else 1))
    for k in range(EPOCHS * STEPS):
        models = mix(topology, k, models) - STEP * gradients(loss, y, models, k)
    estimator = DPSGDClassifier(loss) if n_classes else DPSGDRegressor(loss, epsilon=0.1)
    assert_average_is(estimator.set_params(topology=topology, **PLAIN).fit(form(X), y), models)


@pytest.mark.parametrize(
    ("algorithm", "topology", "mixes_like"),
    [
        ("dpsgd-step-first", "ring", "ring"),
        ("dpsgd-step-first", "complete", "complete"),
        ("allreduce", "ring", "complete"),
        ("parameter-server", "ring", "complete"),
    ],
)
def test_stepping_first(algorithm, topology, mixes_like):
    y, models = classes(3), np.zeros((N_NODES, 8, 3))
    for k in range(EPOCHS * STEPS):
        models = mix(mixes_like, k, models - STEP * gradients("log_loss", y, models, k))
    assert_average_is(
        DPSGDClassifier(algorithm=algorithm, topology=topology, **PLAIN).fit(X, y), models
    )


def test_gradient_tracking():
    y, models, tracked, previous = (
        classes(3),
        np.zeros((N_NODES, 8, 3)),
        np.zeros((N_NODES, 8, 3)),
        0,
    )
    for k in range(EPOCHS * STEPS):
        new = gradients("log_loss", y, models, k)
        tracked, previous = mix("ring", k, tracked) + new - previous, new
        models = mix("ring", k, models - STEP * tracked)
    assert_average_is(DPSGDClassifier(algorithm="gradient-tracking", **PLAIN).fit(X, y), models)


def test_momentum_local_steps_and_the_linear_schedule():
    y, models, velocity = classes(2), np.zeros((N_NODES, 8, 1)), 0
    for k in range(3 * STEPS):
        velocity = 0.5 * velocity + gradients("log_loss", y, models, k)
        mixed = mix("ring", 0, models) if k % 2 else models
        models = mixed - STEP * (1 - k / (3 * STEPS)) * velocity
    settings = PLAIN | {"momentum": 0.5, "local_steps": 2, "schedule": "linear", "max_iter": 3}
    assert_average_is(DPSGDClassifier(**settings).fit(X, y), models)


@pytest.mark.parametrize(
    ("algorithm", "n_models"),
    [("dpsgd", 2), ("gradient-tracking", 4), ("allreduce", 10 / 6), ("parameter-server", 5)],
)
def test_history(algorithm, n_models):
    model = DPSGDClassifier(algorithm=algorithm, **PLAIN).fit(X, X[:, 0] > 0)
    for direction in ("bytes_sent", "bytes_received"):
        assert model.history_[direction].tolist() == [round(STEPS * n_models * 8 * 8)] * EPOCHS
    assert np.log(2) > model.history_["loss"][1] > model.history_["loss"][-1]
    assert model.spectral_gap_ == pytest.approx(1 / 3 if n_models in (2, 4) else 1)
