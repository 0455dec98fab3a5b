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


def test_variants_that_are_saved_at_once_keep_their_own_files(tmp_path):
    code = """
import sys, numpy as np
from sklearn_decentral.compute.products._factor import _step_beyond
out = np.empty(1, sys.argv[-1])
_step_beyond(np.ones_like(out), np.full_like(out, 2), out.dtype.type(1), out)
print(out[0], len(_step_beyond.stats.cache_hits))
"""
    # Neither process sees what the other wrote, as when both save at the same moment.
    for dtype in ("f4", "f8"):
        run_python(code.replace("sys.argv[-1]", repr(dtype)), NUMBA_CACHE_DIR=str(tmp_path / dtype))
    shutil.copytree(tmp_path / "f8", tmp_path / "f4", dirs_exist_ok=True)
    code = code.replace("sys.argv[-1]", "'f4'")
    assert run_python(code, NUMBA_CACHE_DIR=str(tmp_path / "f4")) == "3.0 1\n"
