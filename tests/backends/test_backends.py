import re

import numpy as np
import pytest
from sklearn.model_selection import GridSearchCV

from sklearn_decentral import CPDecomposition
from sklearn_decentral.backends import Backend, MPIBackend, Transport, get_backend
from sklearn_decentral.backends.testing import check_backend

from ..launch import ROOT, launch, require
from ..tensors import random_dense
from ..test_package import run_python

MODULES = {"horovod": "horovod", "ring": "tensorflow", "mpi": "mpi4py"}


@pytest.mark.parametrize("name", ["serial", *MODULES])
def test_without_a_launcher_a_backend_is_one_rank(name):
    require(MODULES.get(name, "numpy"))
    assert get_backend(name).size == 1
    check_backend(name)


def test_a_missing_extra_says_how_to_install_it():
    code = f"""
import sys
from sklearn_decentral.backends import get_backend
for name, module in {MODULES}.items():
    sys.modules[module] = None
    try:
        get_backend(name).rank
    except ImportError as error:
        print(error)
"""
    assert re.findall(r"--extra (\w+)", run_python(code)) == ["horovod", "tensorflow", "mpi"]


def test_a_backends_parameters_can_be_searched_and_are_checked():
    require("mpi4py")
    search = GridSearchCV(CPDecomposition(backend=MPIBackend()), {"backend__timeout": [5]}, cv=2)
    assert search.fit(random_dense((8, 5))).best_estimator_.backend.timeout == 5
    with pytest.raises(ValueError, match="timeout"):
        CPDecomposition(backend=MPIBackend(timeout=0)).fit(np.eye(3))


def test_the_documented_backend_conforms(tmp_path):
    page = (ROOT / "docs" / "writing-a-backend.md").read_text()
    (tmp_path / "job.py").write_text("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)))
    assert launch("mpiexec", 3, tmp_path / "job.py").count("conforms") == 3


def test_the_suite_catches_a_faulty_backend():
    class Lossy(Transport):
        rank, size = 0, 1

        def join(self):
            pass

        def allreduce(self, array):
            return array.astype(np.float32).astype(array.dtype)

        def exchange(self, outgoing, incoming):
            return {}

    class LossyBackend(Backend):
        def connect(self):
            return Lossy()

    with pytest.raises(AssertionError):
        check_backend(LossyBackend())
