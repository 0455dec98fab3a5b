"""Install this clone with Horovod, by pip, into the environment of the running Python."""

import os
import subprocess
import sys
import tomllib
from pathlib import Path

clone = Path(__file__).resolve().parents[1]
project = tomllib.loads((clone / "pyproject.toml").read_text())
variables = os.environ | project["tool"]["uv"]["extra-build-variables"]["horovod"]
# The build looks for cmake on the path, where an environment that is not active lacks it.
variables["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
variables["NO_GCE_CHECK"] = "true"

install = [sys.executable, "-m", "pip", "install"]
tools = ["cmake", "packaging", "setuptools", "wheel"]
subprocess.run([*install, f"{clone}[tensorflow]", *tools], check=True)
horovod = project["project"]["optional-dependencies"]["horovod"][0]
# A cached wheel may have been built for another TensorFlow.
options = ["--no-build-isolation", "--no-cache-dir"]
subprocess.run([*install, *options, horovod], env=variables, check=True)
