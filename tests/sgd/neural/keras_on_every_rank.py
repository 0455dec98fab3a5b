"""What every rank of a job checks about the Keras classifier."""

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.datasets import make_blobs

from sklearn_decentral import DPSGDKerasClassifier, Shard
from sklearn_decentral.backends import get_backend


def stateful_network():
    from keras import Sequential, layers

    hidden = [layers.Dense(8), layers.BatchNormalization(momentum=0.9), layers.Dropout(0.2)]
    return Sequential([*hidden, layers.Dense(3, "softmax")])


def flat_weights(model):
    return np.concatenate([weights.ravel() for weights in model.model_.get_weights()])


def keras_gives_the_serial_model(backend):
    X, codes = make_blobs(240, centers=2 * np.eye(3), cluster_std=0.4, random_state=0)
    y = np.array(["ant", "bee", "cat"])[codes]
    serial = DPSGDKerasClassifier(
        stateful_network, n_nodes=4, batch_size=20, max_iter=3, random_state=0
    )
    # This fit comes first: the ring backend must start before TensorFlow is used.
    whole = clone(serial).set_params(backend=backend).fit(X, y)
    serial.fit(X, y)
    assert_allclose(flat_weights(whole), flat_weights(serial), atol=1e-5)
    assert_allclose(whole.history_["loss"], serial.history_["loss"], rtol=1e-5)

    # Rank 0 lacks a class and has fewer rows; ranks from 2 on have none.
    ranks = get_backend(backend)
    owner = np.where((np.arange(len(y)) < 120) & (y != "cat"), 0, min(1, ranks.size - 1))
    mine = owner == ranks.rank
    sharded = clone(whole).set_params(max_iter=6).fit(Shard(X[mine]), y[mine])
    assert sharded.classes_.tolist() == ["ant", "bee", "cat"]
    assert sharded.score(X, y) > 0.95
    assert_array_equal(ranks.broadcast(flat_weights(sharded)), flat_weights(sharded))
