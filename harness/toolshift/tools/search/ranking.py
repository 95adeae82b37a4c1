"""What a ranker is, and the two that come with the library."""

from collections.abc import Callable, Iterable, Sequence
from os import PathLike

from toolshift.tools.tool import Tool
from toolshift_adapters.extras import need_extra
from toolshift_capabilities import ConfigError

Index = Callable[[str], Iterable[str]]
"""Takes a query, and gives the names of all matches, best first. Many threads may call it at once."""
Ranker = Callable[[Sequence[Tool]], Index]
"""Builds an index. It is called once for each list of tools."""

_KEYWORD_MODULES = ("bm25s", "Stemmer")
_MEANING_SHARE = 0.7


def keywords(tools: Sequence[Tool]) -> Index:
    """Stemmed BM25 over names, descriptions and parameters."""
    from toolshift.tools.search.bm25 import Keywords, best_first

    index, names = Keywords(tools), [tool.name for tool in tools]
    return lambda query: best_first(names, index.scores(query))


class Hybrid:
    """Keywords blended with sentence embeddings.

    The model is all-MiniLM-L6-v2, fetched once from the Hugging Face hub. Or name a `folder` that has the
    `tokenizer.json` and the `model.onnx` or `onnx/model.onnx` of a model with mean pooling.
    """

    def __init__(self, folder: str | PathLike[str] | None = None) -> None:
        modules = ("onnxruntime", "tokenizers", "huggingface_hub", *_KEYWORD_MODULES)
        need_extra("embeddings", "search with embeddings", *modules)
        from toolshift.tools.search.embeddings import load_encoder

        self._encoder = load_encoder(None if folder is None else str(folder))

    def __call__(self, tools: Sequence[Tool]) -> Index:
        from toolshift.tools.search.bm25 import Keywords, best_first, scaled

        index, vectors, names = Keywords(tools), self._encoder.of_tools(tools), [tool.name for tool in tools]

        def search(query: str) -> Iterable[str]:
            meaning = scaled(self._encoder.closeness(vectors, query))
            return best_first(names, _MEANING_SHARE * meaning + (1 - _MEANING_SHARE) * scaled(index.scores(query)))

        return search


def check_ranker(ranker: object) -> None:
    if ranker is None or ranker is keywords:
        need_extra("search", "make tools searchable", *_KEYWORD_MODULES)
    elif ranker is Hybrid or not callable(ranker):
        raise ConfigError(f"Cannot use {ranker!r:.80} as a ranker. Give Hybrid(), or a function that builds an index.")
