"""Sentence embeddings, from an ONNX model on the CPU."""

import threading
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from weakref import WeakKeyDictionary

import numpy as np
import onnxruntime
from tokenizers import Tokenizer

from toolshift.tools.search.bm25 import Scores
from toolshift.tools.search.text import clauses_of, description_of, name_of
from toolshift.tools.tool import Tool
from toolshift_capabilities import ConfigError

MODEL = "Xenova/all-MiniLM-L6-v2"
REVISION = "751bff37182d3f1213fa05d7196b954e230abad9"

_MOST_TOKENS = 128
_BATCH = 16


class Encoder:
    def __init__(self, model: Path, tokenizer: Path) -> None:
        options = onnxruntime.SessionOptions()
        # Idle workers would otherwise spin, and take the CPU from the application.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        self._session = onnxruntime.InferenceSession(str(model), options, providers=["CPUExecutionProvider"])
        self._tokenizer = Tokenizer.from_file(str(tokenizer))
        self._tokenizer.enable_truncation(_MOST_TOKENS)
        self._tokenizer.enable_padding()
        # Vectors are kept for each tool, so that a changed list encodes only the tools that changed.
        self._vectors: WeakKeyDictionary[Tool, Scores] = WeakKeyDictionary()
        self._lock = threading.Lock()
        self._encoded(["A model of another kind fails here, and not at the first search."])

    def closeness(self, vectors: Scores, query: str) -> Scores:
        """Averages the match with the whole query and with its closest clause, since a long task blurs its parts."""
        cosines = vectors @ self._encoded([query, *clauses_of(query)]).T
        scores: Scores = (cosines[:, 0] + cosines.max(axis=1)) / 2
        return scores

    def of_tools(self, tools: Sequence[Tool]) -> Scores:
        with self._lock:
            texts = {tool: f"{name_of(tool)}: {description_of(tool)}" for tool in tools if tool not in self._vectors}
            # Texts are batched by length, so that they need little padding.
            new = sorted(texts, key=lambda tool: len(texts[tool]))
            for start in range(0, len(new), _BATCH):
                batch = new[start : start + _BATCH]
                self._vectors.update(zip(batch, self._encoded([texts[tool] for tool in batch]), strict=True))
            return np.stack([self._vectors[tool] for tool in tools])

    def _encoded(self, texts: list[str]) -> Scores:
        encodings = self._tokenizer.encode_batch(texts)
        ids = np.array([encoding.ids for encoding in encodings], dtype=np.int64)
        mask = np.array([encoding.attention_mask for encoding in encodings], dtype=np.int64)
        inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
        states = self._session.run(None, {wanted.name: inputs[wanted.name] for wanted in self._session.get_inputs()})[0]
        sums = (states * mask[:, :, None].astype(np.float32)).sum(axis=1)
        vectors: Scores = sums / np.linalg.norm(sums, axis=1, keepdims=True)
        return vectors


@lru_cache(maxsize=4)
def load_encoder(folder: str | None) -> Encoder:
    root = downloaded() if folder is None else Path(folder).expanduser()
    model = next((path for path in (root / "model.onnx", root / "onnx/model.onnx") if path.is_file()), None)
    if model is None or not (root / "tokenizer.json").is_file():
        raise ConfigError(f"Cannot load an embedding model from {root}. It needs tokenizer.json and model.onnx there.")
    try:
        return Encoder(model, root / "tokenizer.json")
    except Exception as error:
        # Everything is caught, because neither library has a base class for its errors.
        raise ConfigError(f"Cannot load the embedding model in {root}: {error!s:.300}. Fetch it again.") from error


def downloaded() -> Path:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    def fetched(name: str) -> Path:
        # The cache is asked first, because the hub's client opens a connection even for a file that it has.
        cached = try_to_load_from_cache(MODEL, name, revision=REVISION)
        return Path(cached if isinstance(cached, str) else hf_hub_download(MODEL, name, revision=REVISION))

    try:
        fetched("onnx/model.onnx")
        return fetched("tokenizer.json").parent
    except Exception as error:
        raise ConfigError(
            f"Cannot fetch {MODEL} from the Hugging Face hub ({type(error).__name__}). Check the connection, or "
            "copy the model to this machine and pass Hybrid(folder)."
        ) from error
