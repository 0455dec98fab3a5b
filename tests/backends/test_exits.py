"""How the ranks of a job end."""

import pytest

from ..launch import launch

START = """
import os, signal, sys, threading, time
import numpy as np
from sklearn_decentral import CPDecomposition
from sklearn_decentral.backends import BackendError, get_backend
backend = get_backend(sys.argv[1])
rank = backend.rank
"""


def run(launcher, backend, script, **settings):
    return launch(launcher, 2, "-c", START + script, backend, seconds=120, **settings)


@pytest.mark.parametrize("ranks", [(0,), (0, 1)])
def test_a_script_may_finalize_mpi(ranks):
    script = f"""
from mpi4py import MPI
if rank in {ranks}:
    MPI.Finalize()
    try:
        backend.barrier()
    except BackendError as error:
        print(error)
"""
    assert run("mpiexec", "mpi", script).count("shut the communication library") == len(ranks)


def test_a_handled_error_is_no_crash():
    script = """
import code
code.InteractiveInterpreter().runsource("1 / 0")
assert isinstance(sys.last_value, ZeroDivisionError)
"""
    assert "Abort" not in run("mpiexec", "mpi", script)


def test_an_error_at_a_prompt_is_no_crash(tmp_path):
    (tmp_path / "typed").write_text(f"{START}1 / 0\nprint(f'sum {{backend.allreduce(1)}}')\n")
    typing = ["sh", "-c", f'exec "$@" < {tmp_path / "typed"}', "-"]
    assert launch("mpiexec", 2, "-i", "-", "mpi", options=typing).count("sum 2") == 2


def test_ctrl_c_in_a_wait_is_a_keyboard_interrupt():
    script = """
from tests.callbacks import AtSweep
def interrupt_the_waiting_rank():
    if rank == 1:
        time.sleep(0.5)
        os.kill(pids[0], signal.SIGINT)
        time.sleep(100)
signal.signal(signal.SIGINT, signal.default_int_handler)
pids = np.concatenate(backend.allgather(np.array([os.getpid()])))
model = CPDecomposition(backend=backend, tol=0)
model.set_callbacks(AtSweep(2, interrupt_the_waiting_rank)).fit(np.eye(5))
"""
    output = run("mpiexec", "mpi", script, succeed=False)
    assert "KeyboardInterrupt" in output
    assert "BackendError" not in output
    assert "BufferError" not in output


@pytest.mark.parametrize(
    ("launcher", "backend", "ending"),
    [
        ("horovodrun", "horovod", "backend.set_params(timeout=1).barrier()"),
        ("horovodrun", "horovod", "pass"),
        ("mpiexec", "mpi", "del signal.SIGALRM; backend.set_params(timeout=1).barrier()"),
    ],
)
def test_a_rank_that_outlives_a_stuck_peer_exits(launcher, backend, ending):
    script = f"""
import psutil
pids = np.concatenate(backend.allgather(np.array([os.getpid()])))
if rank == 1:
    time.sleep(1000)
time.sleep(0.5)
psutil.Process(int(pids[1])).suspend()
print("rank 0 is done", flush=True)
{ending}
"""
    output = run(launcher, backend, script, succeed=False)
    assert "rank 0 is done" in output
    assert "BufferError" not in output


def test_a_ring_whose_peer_never_comes_ends_at_the_timeout():
    code = """
import json, os
from sklearn_decentral.backends import RingGossipBackend
if json.loads(os.environ["TF_CONFIG"])["task"]["index"] == 0:
    RingGossipBackend(timeout=2).barrier()
"""
    assert "Timeout" in launch("TF_CONFIG", 2, "-c", code, seconds=90, succeed=False)


def test_mpi_waits_without_sched_yield():
    code = f"import os; del os.sched_yield\n{START}time.sleep(rank / 10)\n"
    code += "print(f'sum {backend.allreduce(1)}')"
    assert launch("mpiexec", 2, "-c", code, "mpi").count("sum 2") == 2
