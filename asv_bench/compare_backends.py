"""Time a backend beside its library's own call, on 1M floats.

mpiexec -n 2 python asv_bench/compare_backends.py mpi
horovodrun -np 2 python asv_bench/compare_backends.py horovod    (or ring)
"""

import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from sklearn_decentral.backends import get_backend

name = sys.argv[1]
backend = get_backend(name)
rank, peer, data = backend.rank, 1 - backend.rank, np.ones(1_000_000)


def mpi_calls():
    from mpi4py.MPI import COMM_WORLD as world

    return (
        lambda: world.Allreduce(data, np.empty_like(data)),
        lambda: world.Sendrecv(data, peer, recvbuf=np.empty_like(data), source=peer),
    )


def horovod_calls():
    import horovod.tensorflow as hvd

    splits = np.array([len(data) * (target == peer) for target in (0, 1)], np.int32)
    return (
        lambda: hvd.allreduce(data, op=hvd.Sum).numpy(),
        lambda: hvd.alltoall(data, splits=splits)[0].numpy(),
    )


def ring_calls():
    import tensorflow as tf

    pool, ops = ThreadPoolExecutor(1), tf.raw_ops

    def allreduce():
        keys = {"group_size": 2, "group_key": 100, "instance_key": 1, "ordering_token": []}
        return ops.CollectiveReduceV2(input=data, merge_op="Add", final_op="Id", **keys).numpy()

    def exchange():
        keys = {"group_size": 2, "instance_key": 1}
        sent = pool.submit(ops.CollectiveBcastSendV2, input=data, group_key=101 + rank, **keys)
        ops.CollectiveBcastRecvV2(
            shape=data.shape, T=tf.float64, group_key=101 + peer, **keys
        ).numpy()
        sent.result()

    return allreduce, exchange


ours = (lambda: backend.allreduce(data), lambda: backend.exchange({peer: data}).result())
theirs = {"mpi": mpi_calls, "horovod": horovod_calls, "ring": ring_calls}[name]()
for operation, *calls in zip(("allreduce", "exchange"), ours, theirs, strict=True):
    times = np.empty((20, 2))
    for row in times:
        for column, call in enumerate(calls):
            start = time.perf_counter()
            for _ in range(10):
                call()
            row[column] = (time.perf_counter() - start) / 10
    wrapped, bare = np.median(times, axis=0) * 1e3
    if rank == 0:
        print(f"{operation}: {wrapped:.2f} ms, library {bare:.2f} ms, {wrapped / bare - 1:+.0%}")
