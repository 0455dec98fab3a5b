"""Word vectors."""

from ..utils._public import publish
from .vectors._evaluation import AnalogyScore, SimilarityScore
from .wordrank._estimator import WordRankEmbedding

__all__ = ["AnalogyScore", "SimilarityScore", "WordRankEmbedding"]
publish(globals())
