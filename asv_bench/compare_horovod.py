"""Seconds to 87% test accuracy on the rig, for a perceptron of 275,000 weights on Fashion-MNIST.

    python asv_bench/rig.py --mbit 50 python asv_bench/compare_horovod.py folder contender ...

Horovod's time counts its steps alone, and ends at the first test that passes. Ours is a whole call
of ``fit``, with the fewest epochs that pass. Run ours and Horovod's in separate calls of the rig.
"""

import json
import os
import socket
import sys
import time
from functools import partial
from itertools import count, pairwise
from pathlib import Path

import numpy as np

TARGET, WIDTHS, BATCH = 0.87, (784, 300, 128, 10), 128
OURS = {
    "default": {},
    "thrifty": {"local_steps": 4, "compression": "int8"},
    "delayed": {"algorithm": "dpsgd-delayed", "local_steps": 2, "compression": "int8"},
}
# Whether it sends float16, and how many batches it accumulates.
HOROVOD = {"guide": (False, 1)} | {f"tuned-{n}": (True, n) for n in (1, 2, 4, 8)}

config = json.loads(os.environ["TF_CONFIG"])
hosts, rank = [a.split(":")[0] for a in config["cluster"]["worker"]], config["task"]["index"]


def load():
    from benchmarks.networks import images

    return images("train"), images("t10k")


def time_ours(settings, train, test):
    from benchmarks.networks import keras_mlp

    from sklearn_decentral import DPSGDKerasClassifier
    from sklearn_decentral.backends import get_backend

    backend = get_backend("ring")
    model = DPSGDKerasClassifier(partial(keras_mlp, WIDTHS[1]), backend=backend, **settings)
    model.set_params(max_iter=1, random_state=0).fit(*(part[:1024] for part in train))
    for epochs in count(3):
        backend.barrier()
        start = time.perf_counter()
        model.set_params(max_iter=epochs).fit(*train)
        seconds = time.perf_counter() - start
        if (accuracy := model.score(*test)) >= TARGET:
            return seconds, accuracy, epochs
        if rank == 0:
            print(f"  {epochs} epochs: {seconds:.1f} s to {accuracy:.2%}", flush=True)


def start_horovod(folder):
    """Do what horovodrun would, which cannot reach the rig's hosts."""
    os.unshare(os.CLONE_NEWUTS)
    socket.sethostname(hosts[rank])
    from horovod.runner.common.util.hosts import HostInfo, get_host_assignments
    from horovod.runner.gloo_run import create_slot_env_vars
    from horovod.runner.http.http_server import RendezvousServer

    slots, note = get_host_assignments([HostInfo(h, 1) for h in hosts], len(hosts)), folder / "port"
    if rank == 0:
        port = (server := RendezvousServer()).start()
        server.init(slots)
        (folder / "new").write_text(str(port))
        (folder / "new").rename(note)
    while not note.exists():
        time.sleep(0.1)
    os.environ |= create_slot_env_vars(slots[rank]) | {"HOROVOD_GLOO_IFACE": "eth0"}
    os.environ |= {"HOROVOD_CONTROLLER": "gloo", "HOROVOD_CPU_OPERATIONS": "gloo"}
    os.environ["HOROVOD_GLOO_RENDEZVOUS_ADDR"] = hosts[0]
    os.environ["HOROVOD_GLOO_RENDEZVOUS_PORT"] = note.read_text()
    import horovod.tensorflow as hvd

    hvd.init()
    if rank == 0:
        note.unlink()
    return hvd


def horovod_graph(hvd, tf, halves, n_passes):
    """Horovod's last release wraps TensorFlow's own optimizers, and not those of Keras 3."""
    rows, classes = tf.placeholder("float32", (None, 28, 28)), tf.placeholder("int64", [None])
    values, step = tf.reshape(rows, (-1, 784)), tf.placeholder("float32", [])
    for n_in, n_out in pairwise(WIDTHS):
        kernel = tf.Variable(tf.glorot_uniform_initializer(seed=n_in)((n_in, n_out)))
        logits = values @ kernel + tf.Variable(tf.zeros(n_out))
        values = tf.nn.relu(logits)
    optimizer = hvd.DistributedOptimizer(
        tf.train.AdamOptimizer(step),
        compression=hvd.Compression.fp16 if halves else hvd.Compression.none,
        backward_passes_per_step=n_passes,
        average_aggregated_gradients=True,
    )
    loss = tf.losses.sparse_softmax_cross_entropy(classes, logits)
    update = optimizer.minimize(loss, tf.train.get_or_create_global_step())
    n_right = tf.reduce_sum(tf.cast(tf.equal(tf.argmax(logits, 1), classes), "float32"))
    return rows, classes, step, update, hvd.allreduce(n_right, op=hvd.Sum)


def time_horovod(hvd, settings, train, test):
    """As its guide's example: batches of 128, and a step that warms up to 0.001 for each host."""
    import tensorflow.compat.v1 as tf

    n_hosts, seconds = len(hosts), 0.0
    n_steps = len(train[0]) // (n_hosts * BATCH)
    with tf.Graph().as_default(), tf.Session() as session:
        rows, classes, step, update, n_right = horovod_graph(hvd, tf, *settings)
        session.run([tf.global_variables_initializer(), tf.local_variables_initializer()])
        for number in count():
            epoch, place = divmod(number, n_steps)
            order = np.random.default_rng(epoch).permutation(len(train[0])) if not place else order  # noqa: F821
            start, own = time.perf_counter(), order[rank::n_hosts][BATCH * place :][:BATCH]
            size = 1e-3 * (1 + (n_hosts - 1) * min(number / (3 * n_steps), 1))
            session.run(update, {rows: train[0][own], classes: train[1][own], step: size})
            seconds += (time.perf_counter() - start) * (number > 0)  # The first compiles.
            if number % 16 == 15:
                feed = {rows: test[0][rank::n_hosts], classes: test[1][rank::n_hosts]}
                if (accuracy := session.run(n_right, feed) / len(test[0])) >= TARGET:
                    return seconds, accuracy, number / n_steps
                if rank == 0:
                    print(f"  {number + 1} steps: {seconds:.1f} s to {accuracy:.2%}", flush=True)


if __name__ == "__main__":
    folder, names = Path(sys.argv[1]), sys.argv[2:]
    hvd, data = start_horovod(folder) if names[0] in HOROVOD else None, load()
    for name in names:
        result = time_horovod(hvd, HOROVOD[name], *data) if hvd else time_ours(OURS[name], *data)
        if rank == 0:
            print("{}: {:.1f} s to {:.2%}, {:.1f} epochs".format(name, *result), flush=True)
