"""Text to word vectors to a classifier, in one pipeline.

python classify_texts.py                  # generated messages
python classify_texts.py messages.csv     # a table whose first two columns are text and class
horovodrun -np 2 python classify_texts.py --backend horovod
"""

import argparse

import numpy as np
from csv_files import read_rows
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline

from sklearn_decentral import DPSGDClassifier, WordRankEmbedding

SUBJECTS = {
    "billing": "invoice refund charge receipt card price payment",
    "delivery": "parcel courier address late tracking doorstep card",
    "account": "password login email profile locked address username",
}
COMMON = "please help my the is a with about why thanks"


def generate_messages(n=600):
    generator = np.random.default_rng(0)
    subjects = generator.choice(list(SUBJECTS), n)
    pools = [f"{SUBJECTS[subject]} {COMMON}".split() for subject in subjects]
    return [" ".join(generator.choice(pool, 12)) for pool in pools], subjects


def read_messages(path):
    try:
        rows = list(read_rows(path))
    except (EOFError, OSError, ValueError) as error:
        parser.error(f"cannot use {path}: {error}")
    return [text for text, _ in rows], [label for _, label in rows]


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("table", nargs="?")
parser.add_argument("--backend", default="serial")
arguments = parser.parse_args()

texts, classes = read_messages(arguments.table) if arguments.table else generate_messages()
train_texts, test_texts, train_classes, test_classes = train_test_split(
    texts, classes, random_state=0
)
shared = {"backend": arguments.backend, "random_state": 0}
words = WordRankEmbedding(min_count=2, n_nodes=2, **shared)
model = make_pipeline(words, DPSGDClassifier(**shared)).fit(train_texts, train_classes)

print(f"Test accuracy {model.score(test_texts, test_classes):.1%}")
if "refund" in words.vocabulary_:
    print("Nearest to 'refund':", *(word for word, _ in words.most_similar("refund", n=3)))
