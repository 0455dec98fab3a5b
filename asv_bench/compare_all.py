"""Print each case beside its fastest peer: python asv_bench/compare_all.py [pattern]"""

import os

os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"

import re
import subprocess
import sys
import time
from functools import partial

import numpy as np
from benchmarks.cases import CASES, Race
from benchmarks.gensim_peer import Seconds

FIRST_FIT = """
from sklearn_decentral import CPDecomposition, SparseTensor
CPDecomposition(random_state=0).fit(SparseTensor([[0, 1, 2], [0, 1, 1], [2, 1, 0]], [1, 2, 3]))
"""


def fresh_process():
    """The peer is importing sklearn.decomposition in two processes, one after the other."""
    ours, peer = (
        partial(subprocess.run, [sys.executable, "-c", code], check=True)
        for code in (FIRST_FIT, "import sklearn.decomposition")
    )
    return Race(ours, {"2 imports": lambda: (peer(), peer())})


def median_seconds(calls):
    """Time the calls in turn, for about half a second each, and drop a hopeless peer early."""
    times = [[] for _ in calls]
    while len(times[0]) < 200 and (
        sum(times[0]) < 0.3 or (len(times[0]) < 3 and sum(times[0]) < 3)
    ):
        for call, own in zip(calls, times, strict=True):
            if own is times[0] or sum(own) < 1 or min(own) < 2 * min(times[0]):
                start = time.perf_counter()
                result = call()
                own.append(result if isinstance(result, Seconds) else time.perf_counter() - start)
    return list(map(np.median, times))


def compare(name, race):
    quality = race.quality(race.ours())  # Also loads the kernels.
    own, *theirs = median_seconds([race.ours, *race.peers.values()])
    line = f"{name:50}{own * 1e3:10.2f} ms"
    if theirs:
        seconds, peer = min(zip(theirs, race.peers, strict=True))
        line += f"{peer:>17}{seconds * 1e3:10.2f} ms{seconds / own:7.2f}x"
    say(f"{line:102}{'' if np.isnan(quality) else f'  quality {quality:.4g}'}")
    return min(theirs, default=np.inf) / own, name


if __name__ == "__main__":
    # GenTen prints from C++ whatever it is told, so the table takes the output over.
    say = partial(print, file=os.fdopen(os.dup(1), "w"), flush=True)
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    cases = CASES | {"fresh process": fresh_process}
    pattern = sys.argv[1] if sys.argv[1:] else ""
    ratios = sorted(
        compare(name, build()) for name, build in cases.items() if re.search(pattern, name)
    )
    say("Slower than a peer:", *(f"{name} ({r:.2f})" for r, name in ratios if r < 1), sep="\n  ")
