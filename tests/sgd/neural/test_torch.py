from contextlib import suppress
from functools import partial
from unittest import SkipTest

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.utils.estimator_checks import estimator_checks_generator

from sklearn_decentral import DPSGDTorchClassifier

from ...launch import launch, require
from .frameworks import Torch, X, y


@pytest.fixture(autouse=True)
def torch():
    require("torch")
    import torch

    return torch


@pytest.mark.parametrize("name", ["SGD", "Adam", "AdamW"])
def test_one_node_equals_pytorchs_own_training(torch, name):
    def build():
        nn = torch.nn
        torch.manual_seed(0)
        first = nn.Conv2d(2, 3, 2, bias=False), nn.BatchNorm2d(3), nn.Tanh(), nn.Flatten()
        return nn.Sequential(*first, nn.Linear(12, 3)).double()

    images = np.random.default_rng(0).normal(size=(96, 2, 3, 3))
    model = DPSGDTorchClassifier(build, optimizer=name.lower(), step_size=0.05, weight_decay=0.1)
    model.set_params(n_nodes=1, batch_size=32, max_iter=2, shuffle=False, schedule="constant")
    reference, momentum = build(), {"momentum": 0.9} if name == "SGD" else {}
    optimizer = getattr(torch.optim, name)(
        reference.parameters(), 0.05, weight_decay=0.1, **momentum
    )
    for rows in np.tile(np.arange(96).reshape(3, 32), (2, 1)):
        optimizer.zero_grad()
        outputs = reference(torch.tensor(images[rows]))
        torch.nn.functional.cross_entropy(outputs, torch.tensor(y[rows])).backward()
        optimizer.step()
    assert_allclose(Torch.weights(model.fit(images, y).model_), Torch.weights(reference), atol=1e-8)


def test_the_seed_alone_decides_and_global_state_stays(torch):
    model = DPSGDTorchClassifier(Torch.stateful, max_iter=2, random_state=0, n_threads=1)
    first = Torch.weights(model.fit(X, y).model_)
    torch.rand(1)
    state, n_threads = torch.get_rng_state(), torch.get_num_threads()
    assert_array_equal(Torch.weights(model.set_params(n_threads=2).fit(X, y).model_), first)
    assert torch.equal(torch.get_rng_state(), state)
    assert torch.get_num_threads() == n_threads


def test_tokens_beside_images_of_bytes(torch):
    class Both(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.words, self.look = torch.nn.Embedding(3, 3), torch.nn.Conv2d(1, 3, 2)
            self.last = torch.nn.LazyLinear(3)

        def forward(self, token, image):
            return self.words(token) + self.last(self.look(image).view(len(image), -1))

    inputs = {"token": y, "image": np.ones((96, 1, 3, 3), np.uint8)}
    assert (
        DPSGDTorchClassifier(Both, max_iter=60, random_state=0).fit(inputs, y).score(inputs, y) == 1
    )


def test_padded_sequences_with_their_mask(torch):
    class Reader(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.words, self.read = torch.nn.Embedding(4, 4), torch.nn.GRU(4, 3)

        def forward(self, tokens, is_word):
            words = torch.where(is_word[..., None], self.words(tokens), 0)
            packed = torch.nn.utils.rnn.pack_padded_sequence(words, is_word.sum(1), True, False)
            return self.read(packed)[1][0]

    tokens = np.column_stack([y + 1, 0 * y])
    inputs = {"tokens": tokens, "is_word": tokens > 0}
    model = DPSGDTorchClassifier(Reader, max_iter=2, n_nodes=1, random_state=0)
    assert model.fit(inputs, y).score(inputs, y) == 1


def test_batch_normalization_with_one_row_a_node():
    model = DPSGDTorchClassifier(Torch.stateful, n_nodes=9, max_iter=10, random_state=0)
    rows = np.argsort(y)[::11]
    assert model.fit(X[rows], y[rows]).score(X, y) > 0.9


def test_deep_networks_take_shorter_steps(torch):
    def step(n_layers):
        layers = [torch.nn.Linear(3, 3) for _ in range(n_layers)]
        for layer in layers:
            torch.nn.init.eye_(layer.weight).data *= 0.5
        model = DPSGDTorchClassifier(lambda: torch.nn.Sequential(*layers), max_iter=1)
        return model.fit(X, y).step_size_

    assert step(2) == step(6) == pytest.approx(2 * step(24))


def test_warm_starts_keep_the_first_step_size():
    model = DPSGDTorchClassifier(max_iter=1, warm_start=True, random_state=0)
    assert model.fit(X, y).step_size_ == model.fit(X, y).step_size_


def test_losses_that_differ_for_large_errors_have_their_own_checkpoints(torch, tmp_path):
    for delta in 10.0, 50.0:
        loss = partial(torch.nn.functional.huber_loss, delta=delta, reduction="none")
        model = Torch.Regressor(loss=lambda a, b, loss=loss: loss(a, b), random_state=0)
        expected = model.set_params(max_iter=1).fit(X, 100 * y).predict(X)
        assert_array_equal(
            model.set_params(checkpoint=tmp_path).fit(X, 100 * y).predict(X), expected
        )


def test_a_loader_is_refused(torch):
    with pytest.raises(TypeError, match=r"DataLoader.*__getitem__"):
        DPSGDTorchClassifier().fit(torch.utils.data.DataLoader(X), y)


@pytest.mark.parametrize("width", [1, 2])
def test_probabilities_train_like_logits(torch, width):
    def fit(ending):
        model = DPSGDTorchClassifier(lambda: torch.nn.Sequential(torch.nn.Linear(3, width), ending))
        return model.set_params(max_iter=3, random_state=0).fit(X, y == 0).predict_proba(X)

    squash = torch.nn.Sigmoid() if width == 1 else torch.nn.Softmax(1)
    assert_allclose(fit(squash), fit(torch.nn.Identity()), atol=1e-4)


def test_ranks_give_the_serial_model():
    launch("mpiexec", 3, "-m", "tests.sgd.neural.torch_on_every_rank")


def test_steps_move_nothing_to_or_from_the_device(torch, monkeypatch):
    from sklearn_decentral.sgd.neural.torch._device import TorchDevice

    def counted(method):
        return lambda device, array: moves.append(method) or method(device, array)

    Torch.off_host(monkeypatch)
    monkeypatch.setattr(TorchDevice, "free_bytes", lambda _: 1e9)
    for name in "get", "put":
        monkeypatch.setattr(TorchDevice, name, counted(getattr(TorchDevice, name)))
    counts = []
    for batch_size in 8, 2:
        moves = []
        model = DPSGDTorchClassifier(Torch.stateful, n_nodes=4, max_iter=1, compression="int8")
        model.set_params(batch_size=batch_size, random_state=0).fit(X, y)
        counts.append(len(moves))
    assert counts[0] == counts[1] > 0


@pytest.mark.parametrize("kind", [Torch.Classifier, Torch.Regressor])
def test_scikit_learns_checks(kind):
    # The second check takes 1,000 epochs, in which a network also learns the rows of tiny weight.
    # test_class_weights_move_the_boundary stands in for it.
    reasons = {
        "check_sample_weight_equivalence_on_dense_data": "Repeated rows make other batches.",
        "check_class_weight_classifiers": "It needs a model that cannot fit every row.",
    }
    model = kind(n_nodes=2, max_iter=5)
    for estimator, check in estimator_checks_generator(model):
        if check.func.__name__ not in reasons:
            with suppress(SkipTest):
                check(estimator)


def test_class_weights_move_the_boundary():
    rows, classes = np.ones((200, 1)), np.arange(200) % 2
    model = DPSGDTorchClassifier(class_weight={0: 3, 1: 1}, n_nodes=1, random_state=0)
    assert_allclose(model.fit(rows, classes).predict_proba(rows[:1]), [[0.75, 0.25]], atol=0.03)
