"""scikit-learn's encoders and vectorizers, fitted to all shards."""

from collections import Counter
from numbers import Integral
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from numpy import ndarray
from sklearn.feature_extraction.text import TfidfTransformer, TfidfVectorizer
from sklearn.preprocessing import OrdinalEncoder

from ..distributed import Communicator, decode_labels, encode_labels
from ._numbers import read_numbers

_READS_NOTHING = dict.fromkeys(["preprocessor", "tokenizer", "stop_words"]) | {
    "input": "content",
    "analyzer": "word",
    "token_pattern": r"\w+",
    "lowercase": False,
}


def fit_encoder(comm: Communicator, encoder: Any, X: Any) -> None:
    """Fit it to a few rows that have every category of every shard."""
    with comm.together() as found:
        if X is not None:
            categories = OrdinalEncoder().fit(X).categories_
            is_frame = nw.dependencies.is_into_dataframe(X)
            library = nw.from_native(X).implementation.value if is_frame else None
            found.own = library, [encode_labels(own, "The categories") for own in categories]
    libraries, by_rank = zip(*filter(None, found.all), strict=True)
    columns = [
        np.concatenate([np.asarray(decode_labels(part)) for part in parts])
        for parts in zip(*by_rank, strict=True)
    ]
    height = max(map(len, columns))
    table = {str(n): np.resize(column, height) for n, column in enumerate(columns)}
    if libraries[0] == "pandas":  # Each column keeps its type, and None stays apart from NaN.
        import pandas as pd

        encoder.fit(pd.DataFrame({n: pd.Series(own, dtype=own.dtype) for n, own in table.items()}))
    elif libraries[0]:
        lists = {name: column.tolist() for name, column in table.items()}
        encoder.fit(nw.from_dict(lists, backend=libraries[0]).to_native())
    else:
        encoder.fit(np.column_stack(list(table.values())))


def fit_vectorizer(comm: Communicator, vectorizer: Any, documents: Any) -> None:
    """Count the terms on every rank, and prune their union by the vectorizer's own rules."""
    in_documents, in_all, n_documents = Counter[str](), Counter[str](), 0
    with comm.together() as found:
        if isinstance(documents, str):
            raise ValueError("Iterable over raw text documents expected, string object received.")
        for terms in map(vectorizer.build_analyzer(), () if documents is None else documents):
            in_documents.update(set(terms := list(terms)))
            in_all.update(terms)
            n_documents += 1
        distinct = encode_labels(np.fromiter(in_documents, object), "The terms")
        frequent = in_documents if vectorizer.binary else in_all
        counts = [[kind[term] for term in in_documents] for kind in (in_documents, frequent)]
        found.own = n_documents, distinct, *counts
    lengths, terms_by_rank, *by_kind = zip(*found.all, strict=True)
    terms_by_rank = tuple(map(decode_labels, terms_by_rank))
    in_documents, in_all = (_add_up(terms_by_rank, counts) for counts in by_kind)
    n_documents, settings = sum(lengths), vectorizer.get_params()
    if vectorizer.vocabulary is None:
        vectorizer.vocabulary = _prune(comm, vectorizer, in_documents, in_all, n_documents)
    # With a given vocabulary, any document serves to fit it.
    vectorizer.set_params(**_READS_NOTHING).fit([""]).set_params(**settings)
    vectorizer.fixed_vocabulary_ = settings["vocabulary"] is not None
    if isinstance(vectorizer, TfidfVectorizer):
        columns = sorted(vectorizer.vocabulary_, key=vectorizer.vocabulary_.get)
        _set_idf(vectorizer, np.array([in_documents[term] for term in columns]), n_documents)


def fit_tfidf(comm: Communicator, transformer: TfidfTransformer, X: Any) -> None:
    X = read_numbers(comm, transformer, X)
    in_documents = comm.sum(np.ravel((X != 0).sum(axis=0)).astype(np.int64))
    n_documents = sum(comm.share(X.shape[0]))
    transformer.fit(np.ones((1, X.shape[1]), X.dtype))
    _set_idf(transformer, in_documents, n_documents)


def _add_up(terms_by_rank: Any, counts_by_rank: Any) -> Counter[str]:
    total = Counter[str]()
    for terms, counts in zip(terms_by_rank, counts_by_rank, strict=True):
        total.update(dict(zip(terms, counts, strict=True)))
    return total


def _prune(
    comm: Communicator, vectorizer: Any, in_documents: Any, in_all: Any, n_documents: int
) -> list[str]:
    low, high = (
        bound if isinstance(bound, Integral) else bound * n_documents
        for bound in (vectorizer.min_df, vectorizer.max_df)
    )
    terms = sorted(term for term, count in in_documents.items() if low <= count <= high)
    if not terms:
        comm.refuse(ValueError("No terms remain. Try a lower min_df or a higher max_df."))
    if vectorizer.max_features is None:
        return terms
    counts = np.array([in_all[term] for term in terms], vectorizer.dtype)
    return [terms[place] for place in np.sort((-counts).argsort()[: vectorizer.max_features])]


def _set_idf(transformer: Any, in_documents: ndarray, n_documents: int) -> None:
    if transformer.use_idf:
        smooth = int(transformer.smooth_idf)
        idf = np.log((n_documents + smooth) / (in_documents + smooth)) + 1
        transformer.idf_ = idf.astype(transformer.idf_.dtype)
