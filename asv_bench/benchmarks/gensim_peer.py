"""Calls gensim in an interpreter of its own, since it has no build for this Python.

GENSIM_PYTHON may name an interpreter that has it. Otherwise uv provides one.
"""

import json
import os
import subprocess
from functools import cache
from pathlib import Path

CLONE = Path(__file__).parents[2]
BY_UV = [CLONE / ".ci/uv", "run", "-q", "--no-project", "-p", "3.11", "--with", "gensim", "python"]


class Seconds(float):
    """A time that a peer took by its own clock, so without starting its interpreter."""


def in_gensim(job, *arguments):
    """Return the result of a function in gensim_jobs.py."""
    python = [os.environ["GENSIM_PYTHON"]] if "GENSIM_PYTHON" in os.environ else BY_UV
    request = json.dumps([job, *arguments], default=os.fspath)
    return json.loads(
        subprocess.check_output([*python, CLONE / "asv_bench/gensim_jobs.py", request])
    )


def timed_in_gensim(call, text, vectors):
    return cache(lambda: Seconds(in_gensim("median_seconds", call, text, vectors)))
