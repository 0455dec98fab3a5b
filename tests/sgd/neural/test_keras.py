import pickle
import random

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax
from sklearn.base import clone
from sklearn.datasets import load_digits, make_blobs
from sklearn.model_selection import GridSearchCV

from sklearn_decentral import DPSGDKerasClassifier, Shard
from sklearn_decentral.topology import ring

from ...callbacks import AtSweep
from ...distributed.checkpoints import interrupt, resume
from ...launch import require
from ...test_package import run_python
from .keras_on_every_rank import flat_weights, stateful_network

X, y = make_blobs(96, centers=2 * np.eye(3), cluster_std=0.4, random_state=0)
IN_ORDER = {"shuffle": False, "schedule": "constant", "local_steps": 1, "random_state": 0}
IN_ORDER |= {"optimizer": "sgd", "algorithm": "dpsgd", "topology": "ring"}


@pytest.fixture(autouse=True)
def keras():
    require("tensorflow")
    import keras

    return keras


def test_one_layer_follows_the_published_algorithm(keras):
    def build():
        penalty = keras.regularizers.L2(0.05)
        dense = keras.layers.Dense(
            3, None, False, "zeros", kernel_regularizer=penalty, dtype="float64"
        )
        return keras.Sequential([keras.Input([3], dtype="float64"), dense])

    weights = np.linspace(0, 2, len(y))
    model = DPSGDKerasClassifier(
        build, n_nodes=4, batch_size=8, step_size=0.1, momentum=0, max_iter=2, **IN_ORDER
    ).fit(X, y, weights)

    x = np.zeros((4, 3, 3))
    for step in range(6):
        gradients = 0.1 * x
        for node in range(4):
            rows = 24 * node + 8 * (step % 3) + np.arange(8)
            errors = softmax(X[rows] @ x[node], axis=1) - np.eye(3)[y[rows]]
            gradients[node] += X[rows].T @ (weights[rows, None] * errors) / 8
        x = np.tensordot(ring(4).mixing_matrix(), x, 1) - 0.1 * gradients
    assert_allclose(model.model_.get_weights()[0], x.mean(axis=0), atol=1e-10)


def test_one_node_equals_keras_own_training(keras):
    def build():
        frozen, last = (keras.initializers.GlorotUniform(seed) for seed in (1, 2))
        return keras.Sequential(
            [
                keras.layers.Dense(5, "tanh", kernel_initializer=frozen, trainable=False),
                keras.layers.BatchNormalization(),
                keras.layers.Dense(3, "softmax", kernel_initializer=last, kernel_regularizer="l2"),
            ]
        )

    model = DPSGDKerasClassifier(
        build, n_nodes=1, batch_size=32, step_size=0.05, max_iter=3, **IN_ORDER
    ).fit(X, y)
    reference = build()
    reference.compile(keras.optimizers.SGD(0.05, 0.9), "sparse_categorical_crossentropy")
    history = reference.fit(X, y, batch_size=32, epochs=3, shuffle=False, verbose=0).history
    for ours, theirs in zip(model.model_.get_weights(), reference.get_weights(), strict=True):
        assert_allclose(ours, theirs, atol=1e-5)
    assert_allclose(model.history_["loss"], history["loss"], rtol=1e-5)
    assert_allclose(model.predict_proba(X), reference(X), atol=1e-5)


def test_batch_statistics_are_those_of_all_nodes_rows(keras):
    def build():
        return keras.Sequential([keras.layers.BatchNormalization(), keras.layers.Dense(3)])

    order = np.argsort(y)
    model = DPSGDKerasClassifier(build, n_nodes=8, batch_size=12, max_iter=10, **IN_ORDER)
    layer = model.fit(X[order], y[order]).model_.layers[0]
    assert_allclose(layer.moving_mean, (1 - 0.99**80) * X.mean(axis=0), rtol=1e-4)
    assert layer.momentum == 0.99


@pytest.mark.parametrize(("width", "ending"), [(1, "sigmoid"), (2, "softmax"), (2, "by hand")])
def test_probabilities_train_like_logits(keras, width, ending):
    def by_hand(logits):
        return keras.ops.exp(logits) / keras.ops.sum(keras.ops.exp(logits), 1, keepdims=True)

    def fit(activation):
        return DPSGDKerasClassifier(
            lambda: keras.Sequential([keras.layers.Dense(width, activation)]),
            max_iter=5,
            random_state=0,
        ).fit(X, y == 0)

    plain, squashed = fit(None), fit(by_hand if ending == "by hand" else ending)
    assert plain.score(X, y == 0) > 0.9
    assert_allclose(squashed.decision_function(X), plain.decision_function(X), atol=1e-4)
    assert_allclose(squashed.predict_proba(X)[:, 1], squashed.model_(X)[:, -1], atol=1e-5)


def test_defaults_learn_named_images_and_survive_pickling():
    digits = load_digits()
    images, names = digits.images / 16, np.array(list("abcdefghij"))[digits.target]
    model = DPSGDKerasClassifier(max_iter=8, random_state=0).fit(images[::2], names[::2])
    assert model.score(images[1::2], names[1::2]) > 0.85
    copy = pickle.loads(pickle.dumps(model))
    assert_array_equal(copy.predict_proba(images), model.predict_proba(images))
    assert model.predict(Shard(images[:0])).shape == (0,)
    with pytest.raises(ValueError, match=r"shape \(8, 4\).*shape \(8, 8\)"):
        model.predict(images[:, :, :4])


def test_the_seed_alone_decides_and_global_state_stays():
    model = DPSGDKerasClassifier(stateful_network, max_iter=2, random_state=0, n_threads=1)
    first = flat_weights(model.fit(X, y))
    random.random()
    state = random.getstate()
    assert_array_equal(flat_weights(model.set_params(n_threads=2).fit(X, y)), first)
    assert random.getstate() == state
    assert not np.allclose(flat_weights(model.set_params(random_state=1).fit(X, y)), first)


@pytest.mark.parametrize("rate", [0.0, 0.5])
def test_nodes_with_the_same_rows_differ_only_by_their_dropout(keras, rate):
    class Subclassed(keras.Model):
        def __init__(self, n_classes):
            super().__init__()
            self.drop, self.dense = keras.layers.Dropout(rate), keras.layers.Dense(n_classes)

        def call(self, rows):
            return self.dense(self.drop(rows))

    model = DPSGDKerasClassifier(Subclassed, n_nodes=2, max_iter=1, **IN_ORDER)
    model.fit(np.tile(X, (2, 1)), np.tile(y, 2))
    assert (model.history_["consensus_distance"][0] > 0) == (rate > 0)


def test_tokens_with_more_nodes_than_rows(keras):
    def build(input_shape, n_classes):
        embedding = keras.layers.Embedding(4, n_classes)
        return keras.Sequential(
            [keras.Input(input_shape, dtype="int32"), embedding, keras.layers.Flatten()]
        )

    tokens, labels = [[0], [1], [2], [3]], ["x", "y", "y", "x"]
    model = DPSGDKerasClassifier(build, n_nodes=6, random_state=0).fit(tokens, labels)
    assert model.predict(tokens).tolist() == labels


def test_callback_stops_and_warm_start_continues():
    model = DPSGDKerasClassifier(max_iter=4, momentum=0, n_nodes=1, **IN_ORDER)
    halves = clone(model).set_callbacks(AtSweep(2, lambda: True)).fit(X, y)
    assert halves.n_iter_ == 2
    halves.set_params(warm_start=True).fit(X, y)
    assert_allclose(flat_weights(halves), flat_weights(model.fit(X, y)), atol=1e-6)


def test_search_prefers_weights_that_keep_every_class():
    grid = {"class_weight": [{0: 0}, "balanced"]}
    model = DPSGDKerasClassifier(max_iter=5, random_state=0)
    search = GridSearchCV(model, grid, cv=2, refit=False).fit(X, y)
    assert_allclose(search.cv_results_["mean_test_score"], [2 / 3, 1], atol=0.05)


@pytest.mark.parametrize("step_size", [300, 1e30])
def test_divergence_names_the_step_size(step_size):
    with pytest.raises(ValueError, match="Lower step_size"):
        DPSGDKerasClassifier(step_size=step_size, max_iter=3, random_state=0).fit(X, y)


def test_unusable_models_are_refused(keras):
    def dense(width):
        return keras.Sequential([keras.layers.Dense(width)])

    built = dense(3)
    for build_model, message in [
        (built, "must be a function"),
        (lambda: None, "must return a Keras model"),
        (lambda: built, "a new model each time"),
        (lambda: dense(5), r"3 classes.*got \(5,\)"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            DPSGDKerasClassifier(build_model).fit(X, y)


def test_missing_extras_say_what_to_install():
    output = run_python("""
import sys
sys.modules.update(tensorflow=None, keras=None, matplotlib=None)
from sklearn_decentral import DPSGDKerasClassifier
from sklearn_decentral.plot import TopologyDisplay
for call in (
    lambda: DPSGDKerasClassifier().fit([[0], [1]], [0, 1]),
    lambda: TopologyDisplay.from_topology("ring", 4),
):
    try:
        call()
    except ImportError as error:
        print(error)
""")
    assert "sklearn-decentral[tensorflow]" in output
    assert "sklearn-decentral[plot]" in output


def test_a_checkpoint_resumes_the_same_network_only(keras, tmp_path):
    def with_dropout(rate, skips=False):
        def build():
            first = keras.layers.Dropout(rate)(inputs := keras.Input([3]))
            last = keras.layers.Dense(3)(first)
            return keras.Model(inputs, last + (inputs if skips else first))

        return build

    data = np.random.default_rng(0).normal(size=(64, 3)), np.arange(64) % 3
    template = DPSGDKerasClassifier(
        with_dropout(0.2), max_iter=4, compression="int8", random_state=0
    )
    interrupt(template, data, 3, checkpoint=tmp_path)
    for other in with_dropout(0.3), with_dropout(0.2, skips=True):
        assert resume(template, data, checkpoint=tmp_path, build_model=other)[1] == 4
    model, n_left = resume(template, data, checkpoint=tmp_path)
    assert n_left == 2
    np.testing.assert_array_equal(flat_weights(model), flat_weights(resume(template, data)[0]))
