"""Fashion-MNIST, and the same two networks in both frameworks."""

import gzip
import os
from pathlib import Path

import numpy as np


def images(part):
    """Read "train" or "t10k" from Debian's dataset-fashion-mnist, or the folder FASHION_MNIST."""
    folder = os.environ.get("FASHION_MNIST", "/usr/share/datasets/fashion-mnist")

    def read(name, offset):
        data = gzip.decompress(Path(folder, f"{part}-{name}-ubyte.gz").read_bytes())
        return np.frombuffer(data, np.uint8, offset=offset)

    pixels = read("images-idx3", 16).reshape(-1, 28, 28) / np.float32(255)
    return pixels, read("labels-idx1", 8).astype(np.int64)


def keras_mlp(width=256):
    from keras import Input, Sequential, layers

    hidden = layers.Dense(width, "relu"), layers.Dense(128, "relu")
    return Sequential([Input((28, 28)), layers.Flatten(), *hidden, layers.Dense(10)])


def keras_convnet():
    from keras import Input, Sequential, layers

    first = layers.Reshape((28, 28, 1)), layers.Conv2D(8, 3, activation="relu"), layers.MaxPool2D()
    second = layers.Conv2D(16, 3, activation="relu"), layers.MaxPool2D(), layers.Flatten()
    return Sequential([Input((28, 28)), *first, *second, layers.Dense(10)])


def torch_mlp():
    from torch import nn

    hidden = nn.Linear(784, 256), nn.ReLU(), nn.Linear(256, 128), nn.ReLU()
    return nn.Sequential(nn.Flatten(), *hidden, nn.Linear(128, 10))


def torch_convnet():
    from torch import nn

    first = nn.Unflatten(1, (1, 28)), nn.Conv2d(1, 8, 3), nn.ReLU(), nn.MaxPool2d(2)
    second = nn.Conv2d(8, 16, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten()
    return nn.Sequential(*first, *second, nn.Linear(400, 10))
