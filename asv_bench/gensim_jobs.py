"""gensim's side of the benchmarks. benchmarks/gensim_peer.py starts it."""

import json
import statistics
import sys
import time
import timeit
from pathlib import Path

from gensim.models import FastText, KeyedVectors, Word2Vec
from gensim.test.utils import datapath


def train(text, kind, settings):
    """Return the seconds and the scores. gensim is at its fastest with a file."""
    start = time.perf_counter()
    model = {"word2vec": Word2Vec, "fasttext": FastText}[kind](
        corpus_file=text, workers=1, **settings
    )
    return [time.perf_counter() - start, *scores(model.wv)]


def export(text, settings, path):
    Word2Vec(corpus_file=text, workers=1, **settings).wv.save_word2vec_format(path, binary=True)


def score_file(path):
    return scores(KeyedVectors.load_word2vec_format(path, binary=True))


def scores(vectors):
    files = map(datapath, ["wordsim353.tsv", "simlex999.txt"])
    similarities = [vectors.evaluate_word_pairs(path)[1].statistic for path in files]
    analogies = vectors.evaluate_word_analogies(datapath("questions-words.txt"), 30_000)[0]
    return [100 * float(score) for score in [*similarities, analogies]]


def median_seconds(call, text, path):
    """Time the counterpart of one of our calls."""
    documents = [line.split() for line in Path(text).read_text().splitlines()]
    vectors = None if call == "fit" else KeyedVectors.load_word2vec_format(path)
    run = {
        "fit": lambda: Word2Vec(documents, workers=1),
        "transform": lambda: [vectors.get_mean_vector(d, pre_normalize=False) for d in documents],
        "most_similar": lambda: vectors.most_similar("w1"),
        "save_word2vec_format": lambda: vectors.save_word2vec_format(path),
    }[call]
    repeats = max(3, min(200, int(0.3 / timeit.timeit(run, number=1))))
    return statistics.median(timeit.repeat(run, number=1, repeat=repeats))


if __name__ == "__main__":
    job, *arguments = json.loads(sys.argv[1])
    print(json.dumps(globals()[job](*arguments)))
