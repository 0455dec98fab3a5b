"""The conformance suite. Call ``check_backend`` on every rank of a job, or once with Dask.

For a built-in backend: ``mpiexec -n 3 python -m sklearn_decentral.backends.testing mpi``
"""

import pickle
import sys
import time
from collections.abc import Callable

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal, assert_array_less, assert_equal
from sklearn.base import clone

from . import Backend, get_backend

_SHAPES = [(), (0,), (1,), (3,), (4, 5), (2, 0), (3,), (70_001,)]
_DTYPES = [np.uint8, np.float16, np.float32, np.float64, np.int64]


def _array_of(seed: int, shape: tuple[int, ...], dtype: type = np.float64) -> np.ndarray:
    """Make a read-only array that every rank can reproduce."""
    array: np.ndarray = np.array(np.random.default_rng(seed).random(shape) * 200, dtype)
    array.flags.writeable = False
    return array


def _assert_identical(received: np.ndarray, sent: np.ndarray) -> None:
    assert_equal((received.dtype, received.shape), (sent.dtype, sent.shape))
    assert_array_equal(received.ravel().view(np.uint8), sent.ravel().view(np.uint8))


def check_ranks(backend: Backend) -> None:
    """Each number below ``size`` is the rank of one process."""
    present = np.zeros(backend.size, np.int64)
    present[backend.rank] = 1
    assert_array_equal(backend.allreduce(present), 1)


def check_allreduce(backend: Backend) -> None:
    """Sums keep shape and dtype, leave the input alone, and have the same bits on every rank."""
    for dtype in (np.float32, np.float64, np.int64):
        for shape in _SHAPES:
            arrays = [_array_of(rank, shape, dtype).T for rank in range(backend.size)]
            own = arrays[backend.rank].copy("K")
            total = backend.allreduce(own)
            assert_equal((total.dtype, total.shape), (own.dtype, own.shape))
            assert_allclose(
                total, np.sum(arrays, axis=0), rtol=1e-5 if dtype is np.float32 else 1e-13
            )
            _assert_identical(backend.broadcast(total), total)
            total[...] = 0
            _assert_identical(own, arrays[backend.rank])
    large = np.array([2**55 + 1], np.int64)
    _assert_identical(backend.allreduce(large), large * backend.size)


def check_gather_and_broadcast(backend: Backend) -> None:
    """Every bit arrives, from parts of any length."""
    for dtype in _DTYPES:
        parts = [_array_of(rank, ((rank + 1) % 3, 3), dtype) for rank in range(backend.size)]
        for received, sent in zip(backend.allgather(parts[backend.rank]), parts, strict=True):
            _assert_identical(received, sent)
    special = np.array([-0.0, np.nan, np.inf, 5e-324])
    for root in range(backend.size):
        own = special if backend.rank == root else np.ones(4)
        _assert_identical(backend.broadcast(own, root), special)


def check_alltoall(backend: Backend) -> None:
    """Each pair of ranks may have its own length, 0 included."""

    def message(source: int, target: int) -> np.ndarray:
        return _array_of(source * backend.size + target, ((2 * source + target) % 4, 3), np.uint8)

    received = backend.alltoall([message(backend.rank, peer) for peer in range(backend.size)])
    for peer in range(backend.size):
        _assert_identical(received[peer], message(peer, backend.rank))


def check_ring_exchange(backend: Backend) -> None:
    """Both neighbours' arrays arrive, and no other rank is sent a byte."""
    rank, size = backend.rank, backend.size
    neighbours = {(rank - 1) % size, (rank + 1) % size}
    for dtype in _DTYPES:
        for shape in _SHAPES:
            own, before = _array_of(rank, shape, dtype), backend.traffic
            received = backend.exchange(dict.fromkeys(neighbours, own)).result()
            assert_equal(set(received), neighbours)
            for peer in neighbours:
                _assert_identical(received[peer], _array_of(peer, shape, dtype))
            n_messages = len(neighbours - {rank}) if own.size else 0
            after = backend.traffic
            assert_equal(after.messages_sent - before.messages_sent, n_messages)
            assert_equal(after.bytes_sent - before.bytes_sent, n_messages * own.nbytes)
            assert_equal(after.bytes_received - before.bytes_received, n_messages * own.nbytes)


def check_one_way_exchange(backend: Backend) -> None:
    """One rank sends, one receives, and the others take part with nothing."""
    data, last = _array_of(0, (5,)), backend.size - 1
    send = {last: data} if backend.rank == 0 else {}
    received = backend.exchange(send, {0: np.empty(5)} if backend.rank == last else {}).result()
    assert_equal(received, {0: data} if backend.rank == last else {})


def check_exchanges_run_in_the_background(backend: Backend) -> None:
    """Starting does not wait for a late rank, and several exchanges keep their order."""
    rank, size, delay = backend.rank, backend.size, 1.0
    following, preceding = (rank + 1) % size, (rank - 1) % size
    backend.barrier()
    if rank == 1:
        time.sleep(delay)
    start = time.monotonic()
    pending = [
        backend.exchange({following: np.array([rank, number])}, {preceding: np.empty(2, int)})
        for number in range(20)
    ]
    assert_array_less(time.monotonic() - start, delay / 2)
    for number, exchange in enumerate(pending):
        assert_array_equal(exchange.result()[preceding], [preceding, number])


def check_holds_only_parameters(backend: Backend) -> None:
    """Clones and pickles share the open connection."""
    for copy in (clone(backend), pickle.loads(pickle.dumps(backend))):
        assert_equal(copy.get_params(), backend.get_params())
        copy.barrier()
        assert_equal(copy.traffic, backend.traffic)


CHECKS: list[Callable[[Backend], None]] = [
    check_ranks,
    check_allreduce,
    check_gather_and_broadcast,
    check_alltoall,
    check_ring_exchange,
    check_one_way_exchange,
    check_exchanges_run_in_the_background,
    check_holds_only_parameters,
]


def check_backend(backend: str | Backend) -> None:
    """Run all of ``CHECKS``, and raise AssertionError at the first that fails on this rank."""
    if (resolved := get_backend(backend)).starts_ranks:
        resolved.run(check_backend, resolved)  # type: ignore[attr-defined]
        return
    for check in CHECKS:
        check(get_backend(backend))


if __name__ == "__main__":
    check_backend(sys.argv[1])
    print(f"Rank {get_backend(sys.argv[1]).rank} passed {len(CHECKS)} checks.")
