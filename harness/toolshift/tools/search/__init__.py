"""Tool search. No search library is imported until an index is built."""

from toolshift.tools.search.ranking import Hybrid, Index, Ranker, keywords
from toolshift.tools.search.tool import SEARCH_TOOLS, Found

__all__ = ["SEARCH_TOOLS", "Found", "Hybrid", "Index", "Ranker", "keywords"]
