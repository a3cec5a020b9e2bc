"""Builds the ONNX graph of a BERT from safetensors weights, for embedding models that publish no graph."""

from pathlib import Path
from typing import Any, cast

import numpy as np
from onnx import NodeProto, TensorProto, helper, numpy_helper
from safetensors import safe_open

_WORDS = "embeddings.word_embeddings.weight"
_FUSED = "com.microsoft"  # the domain of ONNX Runtime's own operators


def can_build(config: dict[str, Any]) -> bool:
    positions = config.get("position_embedding_type", "absolute")
    return (config.get("model_type"), config.get("hidden_act"), positions) == ("bert", "gelu", "absolute")


class Bert:
    def __init__(self, path: Path, config: dict[str, Any]) -> None:
        self._config = config
        self._file = cast(Any, safe_open(path, "np"))
        self._prefix = "" if _WORDS in set(self._file.keys()) else "bert."
        # Most of a multilingual model is this table. It stays on disk, since a text needs only a few rows.
        self._words = self._file.get_slice(self._prefix + _WORDS)
        self._places = self._weight("embeddings.position_embeddings.weight")
        self._places += self._weight("embeddings.token_type_embeddings.weight")[0]

    def inputs(self, ids: list[int]) -> dict[str, Any]:
        words = np.array([[self._words[id] for id in ids]], np.float32)
        return {"words": words, "places": self._places[None, : len(ids)]}

    def graph(self, *, quantised: bool) -> bytes:
        nodes: list[NodeProto] = []
        constants: list[TensorProto] = []

        def node(operator: str, *inputs: Any, domain: str = _FUSED, **attributes: Any) -> str:
            names = []
            for given in inputs:
                if not isinstance(given, str):
                    constants.append(numpy_helper.from_array(given, f"constant{len(constants)}"))
                names.append(given if isinstance(given, str) else constants[-1].name)
            nodes.append(helper.make_node(operator, names, [f"x{len(nodes)}"], domain=domain, **attributes))
            return str(nodes[-1].output[0])

        def linear(name: str, x: str) -> str:
            weight, bias = self._weight(f"{name}.weight").T, self._weight(f"{name}.bias")
            if not quantised:
                return node("Add", node("MatMul", x, weight, domain=""), bias, domain="")
            # Seven bits, since the sums of eight overflow on processors without VNNI.
            scales = np.maximum(np.abs(weight).max(0), 1e-12) / 63
            steps = np.round(weight / scales).astype(np.int8)
            return node("DynamicQuantizeMatMul", x, steps, scales, np.zeros(len(scales), np.int8), bias)

        def added(name: str, x: str, skip: str) -> str:
            scale, shift = (self._weight(f"{name}.LayerNorm.{part}") for part in ("weight", "bias"))
            epsilon = self._config["layer_norm_eps"]
            return node("SkipLayerNormalization", x, skip, scale, shift, epsilon=epsilon)

        x = added("embeddings", "words", "places")
        for layer in (f"encoder.layer.{n}" for n in range(self._config["num_hidden_layers"])):
            parts = [linear(f"{layer}.attention.self.{part}", x) for part in ("query", "key", "value")]
            attended = node("MultiHeadAttention", *parts, num_heads=self._config["num_attention_heads"])
            x = added(f"{layer}.attention.output", linear(f"{layer}.attention.output.dense", attended), x)
            inner = node("Gelu", linear(f"{layer}.intermediate.dense", x))
            x = added(f"{layer}.output", linear(f"{layer}.output.dense", inner), x)

        shape: list[int | str] = [1, "tokens", self._config["hidden_size"]]
        *ins, out = (
            helper.make_tensor_value_info(n, TensorProto.FLOAT, shape) for n in ("words", "places", x)
        )
        graph = helper.make_graph(nodes, "bert", ins, [out], constants)
        versions = [helper.make_opsetid("", 17), helper.make_opsetid(_FUSED, 1)]
        return bytes(helper.make_model(graph, opset_imports=versions, ir_version=8).SerializeToString())

    def _weight(self, name: str) -> Any:
        return self._file.get_tensor(self._prefix + name).astype(np.float32)
