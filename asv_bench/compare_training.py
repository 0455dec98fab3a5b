"""The default fit beside keras.fit or skorch, with Adam, on Fashion-MNIST.

python asv_bench/compare_training.py keras|torch mlp|convnet|resnet [device] [repeats]
"""

import sys
import time

import numpy as np
from benchmarks import networks

from sklearn_decentral import DPSGDKerasClassifier, DPSGDTorchClassifier

EPOCHS = 4


def ours(X, y, seed):
    kind = DPSGDKerasClassifier if framework == "keras" else DPSGDTorchClassifier
    return kind(build, max_iter=EPOCHS, device=device, random_state=seed).fit(X, y).predict


def keras_fit(X, y, seed):
    import keras

    keras.utils.set_random_seed(seed)
    model = build()
    model.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    model.fit(X, y, epochs=EPOCHS, verbose=0)
    return lambda rows: model.predict(rows, 1000, verbose=0).argmax(axis=1)


def skorch(X, y, seed):
    import torch
    from skorch import NeuralNetClassifier

    torch.manual_seed(seed)
    settings = {"optimizer": torch.optim.Adam, "lr": 1e-3, "train_split": None, "verbose": 0}
    settings |= {"max_epochs": EPOCHS, "iterator_train__shuffle": True, "device": device}
    model = NeuralNetClassifier(build(), criterion=torch.nn.CrossEntropyLoss, **settings)
    return model.fit(X, y).predict


if __name__ == "__main__":
    framework, name, device, repeats = [*sys.argv[1:], *["cpu", 3][len(sys.argv) - 3 :]]
    build = getattr(networks, f"{framework}_{name}")
    (X, y), (X_test, y_test) = networks.images("train"), networks.images("t10k")
    results = {ours: [], keras_fit if framework == "keras" else skorch: []}
    for contender in results:
        contender(X[:512], y[:512], 0)  # Loads the libraries and the kernels.
    for seed in range(int(repeats)):
        for contender, runs in results.items():
            start = time.perf_counter()
            predict = contender(X, y, seed)
            runs.append([time.perf_counter() - start, np.mean(predict(X_test) == y_test)])
    medians = [np.median(runs, axis=0) for runs in results.values()]
    for contender, (seconds, accuracy) in zip(results, medians, strict=True):
        print(f"{framework} {name} {device} {contender.__name__}: {seconds:.2f} s, {accuracy:.2%}")
    print(f"{medians[1][0] / medians[0][0]:.2f} times as fast")
