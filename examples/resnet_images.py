"""Train a small ResNet on images of digits with D-PSGD. Needs the tensorflow extra.

python examples/resnet_images.py
horovodrun -np 2 python examples/resnet_images.py --backend horovod
"""

import argparse

import keras
from keras import layers
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

from sklearn_decentral import DPSGDKerasClassifier
from sklearn_decentral.backends import get_backend


def convolve(x, n_filters, size=3, strides=1):
    x = layers.Conv2D(n_filters, size, strides, "same", use_bias=False, kernel_regularizer=DECAY)(x)
    return layers.BatchNormalization(momentum=0.9)(x)


def residual_block(x, n_filters, strides):
    shortcut = x if strides == 1 else convolve(x, n_filters, 1, strides)
    x = layers.ReLU()(convolve(x, n_filters, strides=strides))
    return layers.ReLU()(convolve(x, n_filters) + shortcut)


def build_resnet(input_shape, n_classes):
    images = keras.Input(input_shape)
    x = layers.ReLU()(convolve(images, 16))
    x = residual_block(x, 16, strides=1)
    x = residual_block(x, 32, strides=2)
    return keras.Model(images, layers.Dense(n_classes)(layers.GlobalAveragePooling2D()(x)))


DECAY = keras.regularizers.L2(1e-4)

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("--epochs", type=int, default=15)
parser.add_argument("--nodes", type=int, default=8)
parser.add_argument("--topology", default="ring")
parser.add_argument("--backend", default="serial")
arguments = parser.parse_args()

digits = load_digits()
images = digits.images[..., None] / 16
X, X_test, y, y_test = train_test_split(images, digits.target, random_state=0)

model = DPSGDKerasClassifier(
    build_resnet,
    max_iter=arguments.epochs,
    n_nodes=arguments.nodes,
    topology=arguments.topology,
    backend=arguments.backend,
    random_state=0,
    verbose=1,
).fit(X, y)

if get_backend(arguments.backend).rank == 0:
    print(f"{model.model_.count_params():,} weights on each of {model.n_nodes_} nodes")
    print(f"The busiest node sent {model.history_['bytes_sent'].sum() / 1e6:.1f} MB")
    print(f"Test accuracy {model.score(X_test, y_test):.1%}")
