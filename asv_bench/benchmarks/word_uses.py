"""What word vectors are good for. Run it in asv_bench/.

python -m benchmarks.word_uses classes        # Banking77, from SKLEARN_DECENTRAL_DATA
python -m benchmarks.word_uses typos text     # One document a line.
"""

import os
import string
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sklearn_decentral import WordRankEmbedding

from .gensim_peer import in_gensim


def wordrank(text, seed, **settings):
    return WordRankEmbedding(n_threads=1, random_state=seed, **settings).fit(text)


def skip_gram(text, seed, **settings):
    in_gensim("export", text, {"sg": 1, "seed": seed} | settings, path := text.with_name("vectors"))
    return WordRankEmbedding.load_word2vec_format(path)


def classes():
    """Classify messages by their mean vectors, which are learned from the training messages."""
    folder = Path(os.environ["SKLEARN_DECENTRAL_DATA"], "classification")
    train, test = (pd.read_csv(folder / f"banking77_{part}.csv.gz") for part in ("train", "test"))
    tokens = train["text"].str.lower().str.findall(r"\w+")  # As our tokenizer does.
    for name, learn, settings in [
        ("ours", wordrank, {}),
        ("ours, subwords", wordrank, {"subwords": True}),
        ("skip-gram", skip_gram, {}),
        ("skip-gram, 30 epochs", skip_gram, {"epochs": 30}),
    ]:
        scores = []
        for seed in range(3):
            with tempfile.TemporaryDirectory() as scratch:
                (text := Path(scratch, "text")).write_text("\n".join(tokens.str.join(" ")), "utf-8")
                words = learn(text, seed, **settings)
            model = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000))
            model.fit(words.transform(train["text"]), train["category"])
            scores.append(model.score(words.transform(test["text"]), test["category"]))
        print(f"{name:22} {np.mean(scores):.1%}", flush=True)


def misspell(word, generator):
    """Drop, add, change or swap a letter, anywhere but at the start."""
    i, letter = generator.integers(1, len(word) - 1), generator.choice(list(string.ascii_lowercase))
    middles = word[i + 1], letter + word[i : i + 2], letter + word[i + 1], word[i + 1] + word[i]
    return word[:i] + generator.choice(middles) + word[i + 2 :]


def place_typos(model):
    """Misspell frequent words of 6 letters or more, and look for each among its typo's nearest."""
    generator, vocabulary = np.random.default_rng(0), model.vocabulary_
    words = generator.choice([word for word in list(vocabulary)[:20_000] if len(word) >= 6], 1000)
    places = [
        [found for found, _ in model.most_similar(typo)].count(word)
        for word in words.tolist()
        if (typo := misspell(word, generator)) not in vocabulary
    ]
    print(f"Among the ten nearest words: {np.mean(places):.0%} of {len(places)}")


if __name__ == "__main__":
    if sys.argv[1] == "typos":
        place_typos(wordrank(Path(sys.argv[2]), 0, subwords=True))
    else:
        classes()
