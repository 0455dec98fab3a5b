"""Time WordRank beside gensim, from raw text: python asv_bench/compare_wordrank.py text [row ...]

The text has one document a line. Scores are means, and times medians, over N_SEEDS=3 seeds.
"""

import os

os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"

import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
from benchmarks.gensim_peer import in_gensim

from sklearn_decentral import WordRankEmbedding


def word2vec(text, seed, kind="word2vec", **settings):
    return in_gensim("train", text, kind, settings | {"seed": seed})


def wordrank(text, seed, **settings):
    """Return the seconds, and the scores that gensim gives."""
    start = time.perf_counter()
    model = WordRankEmbedding(**{"n_threads": 1, "random_state": seed} | settings).fit(text)
    seconds = time.perf_counter() - start
    with tempfile.TemporaryDirectory() as folder:
        model.save_word2vec_format(path := Path(folder, "vectors"), binary=True)
        return [seconds, *in_gensim("score_file", path)]


ROWS = {
    "default": wordrank,
    "cbow": word2vec,
    "paper": partial(wordrank, weighting="count", whitening=0),
    "tuned-cbow": partial(word2vec, window=10, sample=1e-4, alpha=0.05),
    "short": partial(wordrank, max_iter=10),
    "two-threads": partial(wordrank, n_threads=2),
    "eight-nodes": partial(wordrank, n_nodes=8),
    "long": partial(wordrank, n_components=200, max_iter=30),
    "skip-gram": partial(word2vec, sg=1),
    "subwords": partial(wordrank, subwords=True),
    "fasttext": partial(word2vec, kind="fasttext"),
}


def compare(text, names):
    warm_up = [[f"w{n}" for n in range(3000)]]  # Loads every kernel.
    WordRankEmbedding(min_count=1, max_iter=1, subwords=True).fit(warm_up)
    results = {name: [] for name in names}
    for seed in range(int(os.environ.get("N_SEEDS", 3))):
        for name in names:
            results[name].append(ROWS[name](text, seed))
            print(f"seed {seed}, {name}:", np.round(results[name][-1], 1), flush=True)
    print(f"{'':12} seconds  WS-353  SimLex  Google")
    for name, rows in results.items():
        figures = np.median(rows, axis=0)[0], *np.mean(rows, axis=0)[1:]
        print(f"{name:12}", *(f"{figure:7.1f}" for figure in figures))


if __name__ == "__main__":
    compare(Path(sys.argv[1]), sys.argv[2:] or list(ROWS))
