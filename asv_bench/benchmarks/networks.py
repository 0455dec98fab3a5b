"""Fashion-MNIST, and the same two networks in both frameworks."""

import gzip
import os
from itertools import pairwise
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


def torch_resnet():
    """A ResNet-20, for a GPU."""
    from torch import nn

    def convolve(n_in, n_out, size=3, stride=1):
        layer = nn.Conv2d(n_in, n_out, size, stride, size // 2, bias=False)
        return nn.Sequential(layer, nn.BatchNorm2d(n_out))

    class Block(nn.Module):
        def __init__(self, n_in, n_out):
            super().__init__()
            first = convolve(n_in, n_out, stride=n_out // n_in)
            self.path = nn.Sequential(first, nn.ReLU(), convolve(n_out, n_out))
            self.shortcut = nn.Identity() if n_in == n_out else convolve(n_in, n_out, 1, 2)

        def forward(self, rows):
            return (self.path(rows) + self.shortcut(rows)).relu()

    blocks = [Block(*widths) for widths in pairwise([16] * 4 + [32] * 3 + [64] * 3)]
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, 10)
    return nn.Sequential(nn.Unflatten(1, (1, 28)), convolve(1, 16), nn.ReLU(), *blocks, *head)
