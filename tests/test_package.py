import os
import shutil
import subprocess
import sys

from .launch import ROOT

FIT = """
from sklearn_decentral import CPDecomposition, SparseTensor
CPDecomposition(1).fit(SparseTensor([[0, 1], [0, 1], [1, 1]], [1, 2]))
"""


def run_python(code, folder=ROOT, **variables):
    command = [sys.executable, "-c", code]
    done = subprocess.run(
        command, cwd=folder, env=os.environ | variables, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_serial_fit_loads_no_extra_and_opens_no_socket():
    watch = "import sys; sys.addaudithook(lambda e, _: e == 'socket.__new__' and print(e))"
    extras = "{'horovod', 'tensorflow', 'mpi4py', 'matplotlib', 'tensorly'}"
    assert run_python(f"{watch}{FIT}print({extras} & set(sys.modules))") == "set()\n"


def test_later_processes_load_kernels_from_the_cache():
    run_python(FIT)
    log = run_python(FIT, NUMBA_DEBUG_CACHE="1")
    assert "data loaded" in log
    assert "data saved" not in log


def test_fit_from_an_install_with_nowhere_to_cache(tmp_path):
    package = tmp_path / "sklearn_decentral"
    shutil.copytree(ROOT / package.name, package, ignore=shutil.ignore_patterns("__pycache__"))
    for module in package.rglob("__init__.py"):
        (module.parent / "__pycache__").touch()  # A file in the way stops even root.
    nowhere = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], os.devnull)
    where = run_python(
        f"{FIT}import sklearn_decentral as s; print(s.__file__)", tmp_path, **nowhere
    )
    assert where.startswith(str(package))
