"""Runs an embedding model from the Hugging Face hub or a folder, on ONNX Runtime.

As a program it answers each line, a JSON list of texts, with a line of their vectors. In a process of its
own, loading a model never holds the gateway's interpreter, and a crash costs no call.
"""

import json
import os
import sys
from base64 import b64encode
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from huggingface_hub import snapshot_download
from huggingface_hub.errors import LocalEntryNotFoundError
from tokenizers import Tokenizer, Truncation

from . import bert
from .encoder import Array

_MAX_TOKENS = 128
_QUICK_LAYERS = 6  # a deeper model is too slow for a query unless its weights are small integers
_SETTINGS = ["config.json", "tokenizer.json", "1_Pooling/config.json"]
_SAFETENSORS = "model.safetensors"
_GRAPHS = ["onnx/model.onnx", "model.onnx"]


class Model:
    def __init__(self, name: str, *, exact: bool = False) -> None:
        folder = Path(name) if os.path.isabs(name) else _download(name)
        if (weights := _weights(folder)) is None:
            raise ValueError(
                f"it needs tokenizer.json, with {_GRAPHS[0]} or with a BERT's config.json and {_SAFETENSORS}"
            )
        stat = weights.stat()
        self.identity = f"{weights.resolve()} {stat.st_size} {stat.st_mtime_ns}"
        self._tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json")).compile()
        self._first_token_only = _settings(folder, "1_Pooling/config.json").get("pooling_mode_cls_token")
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        if weights.name == _SAFETENSORS:
            config = _settings(folder, "config.json")
            quantised = not exact and config["num_hidden_layers"] > _QUICK_LAYERS
            self.identity += " quantised" * quantised
            built = bert.Bert(weights, config)
            self._session = onnxruntime.InferenceSession(built.graph(quantised=quantised), options)
            self._inputs = built.inputs
        else:
            self._session, self._inputs = onnxruntime.InferenceSession(weights, options), self._usual_inputs

    def _usual_inputs(self, ids: list[int]) -> dict[str, Any]:
        row = np.array([ids], np.int64)
        known = {"input_ids": row, "attention_mask": np.ones_like(row), "token_type_ids": np.zeros_like(row)}
        return {wanted.name: known[wanted.name] for wanted in self._session.get_inputs()}

    def encode(self, text: str) -> Array:
        """One text at a time: on a CPU, a batch only adds padding."""
        ids = list(self._tokenizer.encode(text, padding=None, truncation=Truncation(_MAX_TOKENS)).ids)
        vector: Array = self._session.run(None, self._inputs(ids))[0][0].astype(np.float32)
        if vector.ndim == 2:
            vector = vector[0] if self._first_token_only else vector.mean(0)
        return vector


def _settings(folder: Path, name: str) -> dict[str, Any]:
    return json.loads((folder / name).read_bytes()) if (folder / name).is_file() else {}


def _usable(folder: Path) -> list[str]:
    """The files that could hold the model, the best first."""
    return [_SAFETENSORS] * bert.can_build(_settings(folder, "config.json")) + _GRAPHS


def _weights(folder: Path) -> Path | None:
    present = [folder / name for name in _usable(folder) if (folder / name).is_file()]
    return present[0] if present and (folder / "tokenizer.json").is_file() else None


def _download(name: str) -> Path:
    """Only what is needed, and nothing once it is in the hub's cache."""
    with suppress(LocalEntryNotFoundError):
        if _weights(folder := Path(snapshot_download(name, allow_patterns=_SETTINGS, local_files_only=True))):
            return folder
    folder = Path(snapshot_download(name, allow_patterns=_SETTINGS))
    for file in _usable(folder):
        if not _weights(folder):
            folder = Path(snapshot_download(name, allow_patterns=[*_SETTINGS, file, f"{file}_data"]))
    return folder


def main(name: str) -> None:
    with open(os.dup(1), "w", buffering=1) as answers:
        os.dup2(2, 1)  # a library's print must not look like an answer
        try:
            model = Model(name)
            print(json.dumps({"answer": model.identity}), file=answers)
            for line in sys.stdin.buffer:
                vectors = np.array([model.encode(text) for text in json.loads(line)])
                print(json.dumps({"answer": b64encode(vectors.tobytes()).decode()}), file=answers)
        except Exception as error:
            print(json.dumps({"error": " ".join(str(error).split())[:500] or repr(error)}), file=answers)


if __name__ == "__main__":
    with suppress(BrokenPipeError):  # the gateway has gone
        main(sys.argv[1])
