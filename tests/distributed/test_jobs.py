"""Real processes under real launchers."""

from itertools import product

import pytest

from ..launch import launch

LAUNCHERS = {"horovod": "horovodrun", "ring": "TF_CONFIG", "mpi": "mpiexec"}


@pytest.mark.parametrize("n_processes", [1, 2, 3, 4])
@pytest.mark.parametrize("backend", LAUNCHERS)
def test_checks_on_every_rank(backend, n_processes):
    launcher = "horovodrun" if (backend, n_processes) == ("ring", 3) else LAUNCHERS[backend]
    output = launch(launcher, n_processes, "-m", "tests.distributed.on_every_rank", backend)
    for rank in range(n_processes):
        assert f"passed on rank {rank} of {n_processes}" in output


@pytest.mark.parametrize(
    ("backend", "failure"),
    [
        *product(LAUNCHERS, ["stuck", "killed"]),
        # The other libraries see these as a dead process, like a killed one.
        *product(["mpi"], ["interrupted", "exited"]),
    ],
)
def test_a_lost_rank_ends_the_job_with_a_message(tmp_path, backend, failure):
    arguments = "-m", "tests.distributed.lose_a_rank", backend, failure, tmp_path
    output = launch(LAUNCHERS[backend], 2, *arguments, succeed=False, seconds=90)
    if (backend, failure) == ("mpi", "killed"):  # mpiexec kills the survivors, and speaks for them.
        assert "signal 9" in output
        return
    first, _, second = (tmp_path / "0").read_text().partition("The backend failed earlier")
    assert "timeout=4" in first if failure == "stuck" else "died" in first or "Rank 1" in first
    assert first.strip() in second


@pytest.mark.parametrize(
    ("launcher", "backend", "advice"),
    [
        ("mpiexec", "ring", "horovodrun"),
        ("TF_CONFIG", "horovod", "horovodrun"),
        ("TF_CONFIG", "mpi", "mpiexec -n"),
    ],
)
def test_the_wrong_launcher_is_refused(launcher, backend, advice):
    code = f"from sklearn_decentral.backends import get_backend; get_backend({backend!r}).barrier()"
    output = launch(launcher, 2, "-c", code, succeed=False)
    assert f"started by {launcher}" in output
    assert advice in output


def test_the_ring_says_if_tensorflow_was_used_first():
    code = "import tensorflow as tf; tf.ones(1); import sklearn_decentral.backends as b; "
    output = launch("TF_CONFIG", 2, "-c", code + "b.RingGossipBackend().rank", succeed=False)
    assert "TensorFlow was used before the ring backend could start" in output
