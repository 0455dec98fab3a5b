"""Starts real multi-process jobs, in a loopback-only network namespace where that is allowed."""

import os
import subprocess
import sys
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
_BIN = Path(sys.executable).parent
_ISOLATE = ["unshare", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "-"]
_MODULES = {"horovodrun": "horovod", "mpiexec": "mpi4py", "TF_CONFIG": "tensorflow"}


@cache
def can_isolate():
    return subprocess.run(["env", *_ISOLATE, "true"], capture_output=True).returncode == 0


def require(module):
    if find_spec(module) is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{module} is not installed")


def launch_line(launcher, n):
    if launcher == "horovodrun":
        local = ["-H", f"localhost:{n}", "--network-interface", "lo", "--gloo"]
        return [_BIN / "horovodrun", "-np", str(n), *local]
    if launcher == "mpiexec":
        return [_BIN / "mpiexec", "-n", str(n)]
    return [sys.executable, "-m", "tests.start_with_tf_config", str(n)]


def launch(launcher, n_processes, *arguments, options=(), **settings):
    """Run ``python *arguments`` on each rank, and return the job's output."""
    require(_MODULES[launcher])
    line = launch_line(launcher, n_processes)
    return run_isolated(*line, *options, sys.executable, *arguments, **settings)


def run_isolated(*command, seconds=240, succeed=True):
    job = subprocess.Popen(
        [*(_ISOLATE if can_isolate() else []), *map(str, command)],
        cwd=ROOT,
        env=os.environ | {"NO_GCE_CHECK": "true", "TF_CPP_MIN_LOG_LEVEL": "2"},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    try:
        output = job.communicate(timeout=seconds)[0]
    except subprocess.TimeoutExpired:
        job.terminate()  # Launchers pass this on to their ranks.
        pytest.fail(f"The job hung:\n{job.communicate(timeout=30)[0]}")
    assert (job.returncode == 0) == succeed, output
    return output
