"""Choosing the number of components, checking that they are real, and searching over shards."""

from ..utils._public import publish
from ._rank import RankSelection, select_n_components, split_half
from ._search import ShardedSearchCV

__all__ = ["RankSelection", "ShardedSearchCV", "select_n_components", "split_half"]
publish(globals())
