"""The headline figures: python asv_bench/compare_defaults.py [pattern]

Each default fit stands beside the fastest peer's default fit. A linear model has one optimum, so
there a peer must end within 1% of the best loss. Times and losses are medians over three seeds.
"""

import os

os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"

import re
import signal
import sys
import time
from functools import partial

import numpy as np
from benchmarks.default_calls import JOBS

N_SEEDS, MOST_SECONDS = 3, 45


def give_up(*_):
    raise TimeoutError


def trial(fit, loss, seed, limit):
    """Return the seconds and the loss, which is infinite for a fit that was cut off."""
    signal.setitimer(signal.ITIMER_REAL, limit)
    start = time.perf_counter()
    try:
        result = fit(seed)
        seconds = time.perf_counter() - start
    except TimeoutError:
        return limit, np.inf
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
    return seconds, loss(result)


def best_peer(trials, slack):
    """Return the name, seconds and loss of the peer to beat, from the trials so far."""
    medians = {name: np.median(rows, axis=0) for name, rows in trials.items() if rows}
    goal = slack * min(loss for _, loss in medians.values())
    peers = [(name, *median) for name, median in medians.items() if name != "ours"]
    nobody = "none", MOST_SECONDS, np.inf
    return min([*peers, nobody], key=lambda peer: (max(peer[2], goal), peer[1]))


def race(contenders, loss, slack):
    """Run the contenders in turn. One that takes thrice as long as a good peer drops out."""
    trials = {name: [] for name in contenders}
    contenders["ours"](0)  # Loads the kernels.
    for seed in range(N_SEEDS):
        for name, fit in contenders.items():
            limit = MOST_SECONDS
            if name != "ours":
                _, seconds, reached = best_peer(trials, slack)
                if reached <= slack * np.median(trials["ours"], axis=0)[1]:
                    limit = min(limit, 3 * seconds + 1)
            if not any(np.isinf(lost) for _, lost in trials[name]):
                trials[name].append(trial(fit, loss, seed, limit))
    return trials


if __name__ == "__main__":
    # GenTen prints from C++ whatever it is told, so the table takes the output over.
    say = partial(print, file=os.fdopen(os.dup(1), "w"), flush=True)
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    signal.signal(signal.SIGALRM, give_up)
    for job in filter(re.compile(sys.argv[1] if sys.argv[1:] else "").search, JOBS):
        slack = 1.01 if job.startswith("linear") else 1e9
        trials = race(*JOBS[job](), slack)
        own, (peer, seconds, _) = np.median(trials["ours"], axis=0)[0], best_peer(trials, slack)
        say(f"{job}: {seconds / own:.2f} times as fast as {peer}")
        for name, rows in trials.items():
            say("  {:16}{:9.3f} s, loss {:.5g}".format(name, *np.median(rows, axis=0)))
