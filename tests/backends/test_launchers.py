"""No launcher's ranks fit one model each."""

import json
import sys

import numpy as np
import pytest

from sklearn_decentral import CPDecomposition
from sklearn_decentral.backends import BackendError, detect_launch, get_backend
from sklearn_decentral.backends._tf_config import read_tf_config

from ..launch import launch, require, run_isolated


def tf_config(job="worker", index=0, **cluster):
    return json.dumps({"cluster": cluster, "task": {"type": job, "index": index}})


def set_variables(monkeypatch, variables):
    for assignment in variables.split():
        monkeypatch.setenv(*assignment.split("=", 1))


TWO_WORKERS = "TF_CONFIG=" + tf_config(worker=["a:1", "b:1"]).replace(" ", "")
STEP = "SLURM_STEP_NUM_TASKS=9 SLURM_STEP_NUM_NODES=3 SLURM_STEP_TASKS_PER_NODE=4(x2),1"
TORCHRUN = "TORCHELASTIC_RUN_ID=none RANK=0 WORLD_SIZE=4 LOCAL_WORLD_SIZE=2"
ALONE = (None, 1, 1, True)


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ("SLURM_NTASKS=8", ALONE),  # A batch script itself is one process.
        ("SLURM_STEP_NUM_TASKS=8", ("srun", 8, 8, True)),
        (f"{STEP} SLURM_NODEID=1 PMI_RANK=4 PMI_SIZE=9", ("srun", 9, 4, True)),
        (f"{STEP} SLURM_NODEID=2 PMIX_RANK=8 PMIX_NAMESPACE=slurm.pmix.7.0", ("srun", 9, 1, True)),
        ("SLURM_STEP_NUM_TASKS=1 PMIX_RANK=0 PMIX_NAMESPACE=slurm.pmix.7.0", ALONE),
        (f"{STEP} PMI_SIZE=6 MPI_LOCALNRANKS=2", ("mpiexec", 6, 2, True)),
        (f"{STEP} PMI_SIZE=1 MPI_LOCALNRANKS=1", ALONE),
        (f"{STEP} PMI_ID=0 PMI_PORT=a:1 MPI_LOCALNRANKS=2", ("mpiexec", 2, 2, False)),
        (f"{STEP} PMI_SIZE=9 {TORCHRUN}", ("torchrun", 4, 2, True)),
        ("PMIX_RANK=0 PMIX_NAMESPACE=prterun", ("mpiexec", 1, 1, False)),
        ("PMIX_RANK=0 OMPI_COMM_WORLD_SIZE=1", ALONE),
        ("PALS_RANKID=5 PALS_LOCAL_SIZE=4", ("mpiexec", 6, 4, False)),
        ("MV2_COMM_WORLD_SIZE=4 MV2_COMM_WORLD_LOCAL_SIZE=2", ("mpiexec", 4, 2, True)),
        ("RANK=1 WORLD_SIZE=2", ("torchrun", 2, 1, True)),
        ("RANK=1 WORLD_SIZE=2 PMI_SIZE=2", ("mpiexec", 2, 1, True)),
        (f"PMI_SIZE=1 {TWO_WORKERS}", ("TF_CONFIG", 2, 1, True)),
        (f"HOROVOD_SIZE=1 OMPI_COMM_WORLD_SIZE=1 {TWO_WORKERS}", ("TF_CONFIG", 2, 1, True)),
        ("PMI_SIZE= WORLD_SIZE=large TF_CONFIG={", ALONE),
    ],
)
def test_launchers_are_recognised(monkeypatch, variables, expected):
    set_variables(monkeypatch, variables)
    found = detect_launch()
    assert (found.launcher, found.size, found.ranks_on_host, found.size_is_known) == expected


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        (tf_config(chief=["a:1"], worker=["a:2", "b:1"]), (["a:1", "a:2", "b:1"], 1)),
        (tf_config(index="10", worker={"10": "b:1", "2": "a:1"}), (["a:1", "b:1"], 1)),
        (tf_config("chief", chief={"0": "[::1]:1"}, worker=["b:1"]), (["[::1]:1", "b:1"], 0)),
        (tf_config("master", master=["a:1"], worker=["b:1"], ps=["c:1"]), (["a:1", "b:1"], 0)),
        (tf_config("trainer", 1, trainer=["a:1", "b:1"]), (["a:1", "b:1"], 1)),
        (tf_config("evaluator", worker=["a:1", "b:1"]), None),
        ('{"cluster": {"worker": ["a:1"]}}', None),
        ('{"task": {"type": "worker", "index": 0}, "environment": "cloud"}', None),
    ],
)
def test_forms_of_tf_config(monkeypatch, config, expected):
    monkeypatch.setenv("TF_CONFIG", config)
    assert read_tf_config() == expected


@pytest.mark.parametrize("config", ["{", "[]", tf_config(index=-1, worker=["a:1", "b:1"])])
def test_only_a_distributed_backend_minds_a_malformed_tf_config(monkeypatch, config):
    monkeypatch.setenv("TF_CONFIG", config)
    assert CPDecomposition(1).fit(np.ones((3, 3))).relative_error_ < 1e-6
    with pytest.raises(ValueError, match="TF_CONFIG is malformed"):
        get_backend("ring").connect()


@pytest.mark.parametrize(
    ("variables", "backend"),
    [
        *((TORCHRUN, backend) for backend in ("horovod", "ring", "mpi")),
        ("PMIX_RANK=0", "ring"),
        ("PALS_RANKID=0", "ring"),
        (f"PMI_SIZE=1 {TWO_WORKERS}", "mpi"),
    ],
)
def test_ranks_that_cannot_be_joined_are_refused(monkeypatch, variables, backend):
    set_variables(monkeypatch, variables)
    with pytest.raises(BackendError, match="were started by"):
        get_backend(backend).connect()


COUNT = """
from sklearn_decentral.backends import detect_launch, get_backend
total = get_backend("mpi").allreduce(1)
print(f"{total} {detect_launch().size} {detect_launch().ranks_on_host};")
"""


@pytest.mark.parametrize("n", [1, 2])
def test_mpi_is_asked_for_a_size_that_its_launcher_does_not_give(n):
    hidden = ["-pmi-port", "env", "-u", "MPI_LOCALNRANKS"]
    assert launch("mpiexec", n, "-c", COUNT, options=hidden).count(f"{n} {n} {n};") == n


def test_mpi_that_does_not_understand_its_launcher_is_refused():
    require("mpi4py")
    output = run_isolated("env", "PALS_RANKID=0", sys.executable, "-c", COUNT, succeed=False)
    assert "MPI sees 1 and no launcher" in output
