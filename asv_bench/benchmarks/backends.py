"""A CP sweep on two real processes of each backend."""

import subprocess
import sys
from pathlib import Path

SCRIPT = Path(__file__).parents[1] / "compare_processes.py"


class TwoProcesses:
    params = (["mpi", "horovod", "ring"],)
    param_names = ("backend",)
    unit = "ms"
    timeout = 300

    def track_cp_sweep(self, backend):
        return float(
            subprocess.check_output([sys.executable, SCRIPT, "--measure", backend, "2", "cp"])
        )
