"""The same small models in both frameworks."""

import numpy as np
import pytest
from sklearn.datasets import make_blobs

import sklearn_decentral as sd

from ...launch import require

X, y = make_blobs(96, centers=2 * np.eye(3), cluster_std=0.4, random_state=0)
START = np.arange(9.0).reshape(3, 3) / 20 - 0.17


class Torch:
    Classifier, Regressor = sd.DPSGDTorchClassifier, sd.DPSGDTorchRegressor

    @staticmethod
    def linear():
        import torch

        layer = torch.nn.Linear(3, 3, bias=False, dtype=torch.float64)
        layer.weight.data = torch.tensor(START.T.copy())
        return layer

    @staticmethod
    def stateful():
        from torch import nn

        return nn.Sequential(nn.Linear(3, 8), nn.BatchNorm1d(8), nn.Dropout(0.2), nn.Linear(8, 3))

    @staticmethod
    def wrap(part):
        from torch import nn

        return nn.Sequential(part)

    @staticmethod
    def weights(model):
        tensors = [t for t in model.state_dict().values() if t.is_floating_point()]
        return np.concatenate([t.cpu().numpy().T.ravel() for t in tensors])

    @staticmethod
    def upper_decile(outputs, targets):
        return 0.4 * (targets - outputs) + 0.5 * abs(targets - outputs)

    @staticmethod
    def off_host(monkeypatch):
        """Keep the rows in the framework's tensors: on a GPU if there is one, else on the CPU."""
        import torch

        from sklearn_decentral.sgd.neural.torch._device import TorchDevice
        from sklearn_decentral.sgd.neural.torch._network import TorchNetwork

        if not torch.cuda.is_available():
            device = TorchDevice(torch.device("cpu"))
            monkeypatch.setattr(TorchNetwork, "find_device", lambda *_: device)


class Keras:
    Classifier, Regressor = sd.DPSGDKerasClassifier, sd.DPSGDKerasRegressor

    @staticmethod
    def linear():
        import keras

        layer = keras.layers.Dense(3, use_bias=False, dtype="float64")
        model = keras.Sequential([keras.Input([3], dtype="float64"), layer])
        model.set_weights([START])
        return model

    @staticmethod
    def stateful():
        from .keras_on_every_rank import stateful_network

        return stateful_network()

    @staticmethod
    def wrap(part):
        import keras

        return keras.Sequential([keras.Input([3], dtype="float64"), part])

    @staticmethod
    def weights(model):
        return np.concatenate([weights.ravel() for weights in model.get_weights()])

    @staticmethod
    def upper_decile(targets, outputs):
        return Torch.upper_decile(outputs, targets)

    @staticmethod
    def off_host(monkeypatch):
        from sklearn_decentral.sgd.neural.keras._device import TensorFlowDevice
        from sklearn_decentral.sgd.neural.keras._network import KerasNetwork

        monkeypatch.setattr(KerasNetwork, "find_device", lambda *_: TensorFlowDevice("CPU:0"))


@pytest.fixture(params=["torch", "tensorflow"])
def framework(request):
    require(request.param)
    return Torch if request.param == "torch" else Keras
