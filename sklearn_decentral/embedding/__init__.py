"""Word vectors."""

from ._evaluation import AnalogyScore, SimilarityScore
from ._wordrank import WordRankEmbedding

__all__ = ["AnalogyScore", "SimilarityScore", "WordRankEmbedding"]
