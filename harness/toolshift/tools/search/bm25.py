"""Keyword scores, from the bm25s library."""

import logging
import re
from collections.abc import Iterator, Sequence
from itertools import chain, pairwise

import bm25s
import numpy as np
import Stemmer
from bm25s.stopwords import STOPWORDS_EN_PLUS
from numpy.typing import NDArray

from toolshift.tools.search.text import description_of, parameters_of, spaced
from toolshift.tools.tool import Tool

Scores = NDArray[np.floating]

# The library sets its own logger to DEBUG, which would show in every application that has a handler.
logging.getLogger("bm25s").setLevel(logging.NOTSET)

# Chinese and Japanese have no spaces, so each character is a word.
_WORD = re.compile(r"[\u3040-\u9fff]|[^\W_\u3040-\u9fff]+")
_STOP_WORDS = frozenset(STOPWORDS_EN_PLUS)
_NAME_WEIGHT = 2


class _Terms(dict[str, list[str]]):
    """Caches the stems of each whitespace-separated piece of text. It is not safe to share between threads."""

    def __init__(self) -> None:
        self._stemmer = Stemmer.Stemmer("english")

    def __missing__(self, run: str) -> list[str]:
        words: list[str] = []
        for word in _WORD.findall(run):
            pieces = spaced(word).split()
            # "GitHub" must match both "github" and "hub".
            words += [*pieces, word] if len(pieces) > 1 else pieces
        self[run] = self._stemmer.stemWords([word for word in map(str.casefold, words) if word not in _STOP_WORDS])
        return self[run]

    def of(self, text: str) -> list[str]:
        return list(chain.from_iterable(map(self.__getitem__, text.split())))


class Keywords:
    def __init__(self, tools: Sequence[Tool]) -> None:
        terms = _Terms()
        documents = [
            _with_pairs(terms.of(tool.name)) * _NAME_WEIGHT + terms.of(f"{description_of(tool)} {parameters_of(tool)}")
            or [" "]
            for tool in tools
        ]
        self._size = len(tools)
        self._index = bm25s.BM25(k1=1.2, b=0.75)
        self._index.index(documents, show_progress=False)

    def scores(self, query: str) -> Scores:
        terms = list(dict.fromkeys(_with_pairs(_Terms().of(query))))
        scores: Scores = self._index.get_scores(terms) if terms else np.zeros(self._size)
        return scores


def _with_pairs(terms: list[str]) -> list[str]:
    """Neighbours are also joined, so that "list issues" prefers `list_issues`, and "file system" finds `filesystem`."""
    return terms + [first + second for first, second in pairwise(terms)]


def scaled(scores: Scores) -> Scores:
    """Rescales from 0 for the worst to 1 for the best. Scores that are all equal stay as they are."""
    spread = scores.max() - scores.min()
    result: Scores = (scores - scores.min()) / spread if spread else scores
    return result


def best_first(names: Sequence[str], scores: Scores) -> Iterator[str]:
    """The names that score above 0. Ties keep the catalogue's order."""
    matches = np.flatnonzero(scores > 0)
    return (names[position] for position in matches[np.argsort(-scores[matches], kind="stable")])
