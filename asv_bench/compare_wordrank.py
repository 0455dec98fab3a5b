"""Time WordRank beside gensim, from raw text: python asv_bench/compare_wordrank.py text [row ...]

The text has one document a line. Scores are means, and times medians, over three seeds.
"""

import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
from gensim.models import Word2Vec
from gensim.test.utils import datapath

from sklearn_decentral import WordRankEmbedding


def word2vec(text, seed, **settings):
    """With a file and, for CBOW, word2vec's own step, gensim is at its fastest and best."""
    return Word2Vec(corpus_file=str(text), window=10, sample=1e-4, workers=1, seed=seed, **settings)


def wordrank(text, seed, **settings):
    return WordRankEmbedding(**{"n_threads": 1, "random_state": seed} | settings).fit(text)


ROWS = {
    "cbow": partial(word2vec, alpha=0.05),
    "short": partial(wordrank, max_iter=10),
    "default": wordrank,
    "two-threads": partial(wordrank, n_threads=2),
    "eight-nodes": partial(wordrank, n_nodes=8),
    "long": partial(wordrank, n_components=200, max_iter=30),
    "skip-gram": partial(word2vec, sg=1),
}


def score(model):
    """All contenders are scored by gensim."""
    vectors = model.wv if isinstance(model, Word2Vec) else model.to_gensim()
    files = map(datapath, ["wordsim353.tsv", "simlex999.txt"])
    similarities = [vectors.evaluate_word_pairs(path)[1].statistic for path in files]
    analogies = vectors.evaluate_word_analogies(datapath("questions-words.txt"), 30_000)[0]
    return 100 * np.array([*similarities, analogies])


def compare(text, names):
    WordRankEmbedding(min_count=1).fit(["loads the kernels"])
    results = {name: [] for name in names}
    for seed in range(3):
        for name in names:
            start = time.perf_counter()
            model = ROWS[name](text, seed)
            results[name].append([time.perf_counter() - start, *score(model)])
            print(f"seed {seed}, {name}:", np.round(results[name][-1], 1), flush=True)
    print(f"{'':12} seconds  WS-353  SimLex  Google")
    for name, rows in results.items():
        figures = np.median(rows, axis=0)[0], *np.mean(rows, axis=0)[1:]
        print(f"{name:12}", *(f"{figure:7.1f}" for figure in figures))


if __name__ == "__main__":
    compare(Path(sys.argv[1]), sys.argv[2:] or list(ROWS))
