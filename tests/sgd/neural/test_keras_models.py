"""What a Keras model may bring along: constraints, odd outputs, losses and state of its own."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

from sklearn_decentral import DPSGDKerasClassifier

from ...distributed.checkpoints import resume
from .test_keras import IN_ORDER, X, keras, y  # noqa: F401

# ruff: noqa: F811


def assert_equals_keras(keras, build, labels=y, loss="sparse_categorical_crossentropy"):
    settings = {"n_nodes": 1, "batch_size": 32, "step_size": 0.05, "momentum": 0, "max_iter": 3}
    model = DPSGDKerasClassifier(build, **settings, **IN_ORDER).fit(X, labels)
    reference = build()
    reference.compile(keras.optimizers.SGD(0.05), loss)
    history = reference.fit(X, labels, batch_size=32, epochs=3, shuffle=False, verbose=0).history
    for ours, theirs in zip(model.model_.get_weights(), reference.get_weights(), strict=True):
        assert_allclose(ours, theirs, atol=2e-5)
    assert_allclose(model.history_["loss"], history["loss"], rtol=1e-4)


def dense(keras, width, activation=None, seed=0, **options):
    start = keras.initializers.GlorotUniform(seed)
    return keras.layers.Dense(width, activation, kernel_initializer=start, **options)


def test_constraints_losses_and_state_act_as_in_keras(keras):
    class Counting(keras.layers.Layer):
        def build(self, shape):
            self.calls = self.add_weight((), "zeros", dtype="int32", trainable=False)

        def call(self, rows, training=False):
            if training:
                self.calls.assign_add(1)
            self.add_loss(0.1 * keras.ops.mean(rows**2))
            return rows

    def build():
        limits = keras.constraints
        gradual = limits.MinMaxNorm(0.1, 0.2, rate=0.5)
        layers = [
            dense(keras, 5, "tanh", trainable=False, kernel_constraint=limits.NonNeg()),
            dense(keras, 4, kernel_constraint=gradual, activity_regularizer="l2"),
            Counting(),
            keras.Sequential([dense(keras, 3, "softmax", bias_constraint=limits.NonNeg())]),
        ]
        return keras.Sequential([keras.Input([3]), *layers])

    assert_equals_keras(keras, build)


@pytest.mark.parametrize("n_nodes", [1, 8])
def test_a_layer_may_rewrite_its_trainable_weights(keras, n_nodes):
    def build():
        layer = keras.layers.SpectralNormalization(dense(keras, 3))
        return keras.Sequential([keras.Input([3]), layer])

    model = DPSGDKerasClassifier(build, n_nodes=n_nodes, batch_size=4, random_state=0).fit(X, y)
    assert np.linalg.norm(model.model_.layers[0].kernel, 2) == pytest.approx(1, abs=0.05)
    assert model.history_["consensus_distance"][-1] < 1
    assert model.score(X, y) > 0.9


@pytest.mark.parametrize(
    "settings", [{}, {"algorithm": "gradient-tracking", "compression": "int8"}]
)
def test_every_gradient_is_taken_within_the_constraints(keras, settings):
    class Watching(keras.layers.Dense):
        def call(self, rows):
            gap = keras.ops.max(abs(keras.ops.norm(self.kernel, axis=0) - 1))
            return super().call(rows) * keras.ops.where(gap < 1e-5, 1.0, np.nan)

    def build():
        limit = keras.constraints.UnitNorm()
        return keras.Sequential([Watching(3, None, True, "identity", kernel_constraint=limit)])

    model = DPSGDKerasClassifier(build, n_nodes=4, max_iter=2, schedule="constant", **settings)
    kernel = model.set_params(random_state=0).fit(X, 2 - y).model_.get_weights()[0]
    assert_allclose(np.linalg.norm(kernel, axis=0), 1, atol=1e-6)
    assert not np.allclose(kernel, np.eye(3), atol=0.05)


def averaged(keras, width, activation):
    rows = keras.Input([3])
    heads = [dense(keras, width, activation, seed)(rows) for seed in (1, 2)]
    return keras.Model(rows, keras.layers.Average()(heads))


@pytest.mark.parametrize(("width", "activation"), [(1, "sigmoid"), (3, "sigmoid"), (3, "softmax")])
def test_averaged_heads_train_as_in_keras(keras, width, activation):
    task = (y == 0, "binary_crossentropy") if width == 1 else ()
    assert_equals_keras(keras, lambda: averaged(keras, width, activation), *task)


def endings(keras):
    layers, ops = keras.layers, keras.ops

    class Subclassed(keras.Model):
        def call(self, logits):
            return 1 / (1 + ops.exp(-logits))

    nested = keras.Sequential([layers.Activation("sigmoid"), layers.Reshape(())])
    return {
        "nested": (1, [nested]),
        "dropout": (1, [layers.Activation("sigmoid"), layers.Dropout(0.5)]),
        "lambda": (1, [layers.Lambda(lambda z: 1 - ops.sigmoid(-z))]),
        "tanh": (1, [layers.Lambda(lambda z: (1 + ops.tanh(z / 2)) / 2), layers.Dropout(0.5)]),
        "subclassed": (1, [Subclassed()]),
        "log-sigmoid": (1, [layers.Activation("log_sigmoid")]),
        "softmax dropout": (3, [layers.Softmax(), layers.Dropout(0.5)]),
        "column": (3, [layers.Reshape((3, 1)), layers.Softmax(axis=1), layers.Flatten()]),
        "log-softmax": (3, [layers.Activation("log_softmax")]),
    }


def test_any_ending_trains_and_predicts_like_its_logits(keras):
    def fit(width, name=None):
        def build():
            return keras.Sequential(
                [dense(keras, width), *(endings(keras)[name][1] if name else [])]
            )

        model = DPSGDKerasClassifier(build, n_nodes=2, max_iter=2, random_state=0)
        return model.fit(X, y == 0 if width == 1 else y).predict_proba(X)

    expected = {width: fit(width) for width in (1, 3)}
    for name, (width, _) in endings(keras).items():
        assert_allclose(fit(width, name), expected[width], atol=1e-4, err_msg=name)


@pytest.mark.parametrize("activation", ["relu", "tanh", "softplus"])
def test_other_outputs_stay_logits(keras, activation):
    def build():
        last = keras.layers.Dense(1, activation, kernel_initializer="zeros")
        return keras.Sequential([keras.layers.Dense(4, "sigmoid"), last])

    model = DPSGDKerasClassifier(build, max_iter=1, random_state=0).fit(X, y > 0)
    assert_allclose(model.decision_function(X), model.model_(X)[:, 0], atol=1e-6)


def test_a_probability_survives_pickling(keras):
    model = DPSGDKerasClassifier(lambda: averaged(keras, 1, "sigmoid"), max_iter=1, random_state=0)
    copy = pickle.loads(pickle.dumps(model.fit(X, y == 0).set_params(build_model=None)))
    assert_allclose(copy.predict_proba(X)[:, 1], model.model_(X)[:, 0], atol=1e-6)


def test_another_constraint_has_another_checkpoint(keras, tmp_path):
    model = DPSGDKerasClassifier(max_iter=2, checkpoint=tmp_path, random_state=0)

    def limited(norm):
        limit = keras.constraints.MaxNorm(norm)
        return lambda: keras.Sequential([dense(keras, 3, kernel_constraint=limit)])

    assert [resume(model, (X, y), build_model=limited(n))[1] for n in (1, 2, 1)] == [2, 2, 0]
