"""Generated text, and the paper's definitions written out literally."""

from collections import Counter

import numpy as np

LOSSES = {"hinge": lambda x: np.maximum(0, 1 - x), "logistic": lambda x: np.log2(1 + 2.0**-x)}
RHOS = {
    "identity": lambda x: x,
    "log": lambda x: np.log2(1 + x),
    "log_dcg": lambda x: 1 - 1 / np.log2(2 + x),
    "log_t": lambda x: (x ** (1 - 1.5) - 1) / (1 - 1.5),
}


def topical(n_documents=300, n_topics=4, words_a_topic=15, length=20, seed=0):
    """Documents of common words and the words of one topic, such as t2w7; and their topics."""
    generator = np.random.default_rng(seed)
    topics = generator.integers(n_topics, size=n_documents)
    shares = 1 / np.arange(3, words_a_topic + 3)
    words = generator.choice(words_a_topic, (n_documents, length), p=shares / shares.sum())
    common = generator.random((n_documents, length)) < 0.3
    documents = [
        " ".join(f"the{w % 3}" if c else f"t{topic}w{w}" for w, c in zip(*row, strict=True))
        for topic, *row in zip(topics, words, common, strict=True)
    ]
    return documents, topics


MANY_WORDS = topical(1500, n_topics=25, words_a_topic=130, length=30)[0]


def cooccurrences(documents, window, min_count=1):
    counts = Counter(word for document in documents for word in document)
    words = sorted((w for w in counts if counts[w] >= min_count), key=lambda w: (-counts[w], w))
    X = np.zeros((len(words), len(words)))
    for document in documents:
        rows = [words.index(word) for word in document if word in words]
        for i, w in enumerate(rows):
            for j in range(max(0, i - window), min(len(rows), i + window + 1)):
                if j != i:
                    X[w, rows[j]] += 1 / abs(i - j)
    return words, X


def weights(X):
    return np.minimum(1, X / 100) ** 0.75


def rank_bounds(scores, loss):
    differences = scores[:, :, None] - scores[:, None, :]
    return (LOSSES[loss](differences) * (1 - np.eye(scores.shape[1]))).sum(axis=2)


def objective(r, scores, loss, rho, alpha=100, beta=99):
    return np.sum(r * RHOS[rho]((rank_bounds(scores, loss) + beta) / alpha))
