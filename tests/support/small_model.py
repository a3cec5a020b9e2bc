"""SmolLM2-135M-Instruct (Hugging Face, Apache-2.0), decoded greedily with NumPy: PyTorch is gigabytes."""

import json
from pathlib import Path

import numpy as np
import pytest

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
FILES = ("config.json", "tokenizer.json", "model.safetensors")


def _download(file):
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    try:
        cached = try_to_load_from_cache(NAME, file)
        return Path(cached if isinstance(cached, str) else hf_hub_download(NAME, file))
    except Exception as error:
        pytest.skip(f"{NAME} can't be downloaded: {error}")


class SmallModel:
    def __init__(self):
        from safetensors import deserialize
        from tokenizers import Tokenizer

        config, tokenizer, weights = map(_download, FILES)
        self.config, self.tokenizer = (
            json.loads(config.read_text()),
            Tokenizer.from_file(str(tokenizer)).compile(),
        )
        self.weights = {  # bfloat16 is the upper half of a float32
            name: (np.frombuffer(t["data"], np.uint16).astype(np.uint32) << 16)
            .view(np.float32)
            .reshape(t["shape"])
            for name, t in deserialize(weights.read_bytes())
        }

    def answer(self, messages, max_tokens):
        """The text, and whether it was cut off."""
        prompt = "".join(f"<|im_start|>{m['role']}\n{m['content']}<|im_end|>\n" for m in messages)
        tokens, written, cache = list(self.tokenizer.encode(f"{prompt}<|im_start|>assistant\n").ids), [], {}
        while (
            len(written) < max_tokens and (token := self._next(tokens, cache)) != self.config["eos_token_id"]
        ):
            written.append(token)
            tokens = [token]
        return self.tokenizer.decode(written), len(written) == max_tokens

    def _next(self, tokens, cache):
        config, embedding = self.config, self.weights["model.embed_tokens.weight"]
        size, groups = config["hidden_size"] // config["num_attention_heads"], config["num_key_value_heads"]
        count, seen = len(tokens), cache[0][0].shape[2] if cache else 0
        places = np.arange(seen, seen + count)
        angles = np.outer(places, config["rope_theta"] ** (-np.arange(0, size, 2) / size)).astype(np.float32)
        cos, sin = np.cos(angles), np.sin(angles)
        future = np.where(np.arange(seen + count) > places[:, None], -np.inf, 0).astype(np.float32)

        def rotated(heads):
            low, high = np.split(heads, 2, -1)
            return np.concatenate([low * cos - high * sin, high * cos + low * sin], -1)

        def normed(x, name):
            scale = self.weights[f"model.{name}.weight"]
            return x / np.sqrt((x * x).mean(-1, keepdims=True) + config["rms_norm_eps"]) * scale

        def through(x, layer, name):
            return x @ self.weights[f"model.layers.{layer}.{name}_proj.weight"].T

        x = embedding[tokens]
        for layer in range(config["num_hidden_layers"]):
            h = normed(x, f"layers.{layer}.input_layernorm")
            q, k, v = (
                through(h, layer, f"self_attn.{part}").reshape(count, groups, -1, size).transpose(1, 2, 0, 3)
                for part in "qkv"
            )
            new = (rotated(k), v)
            k, v = cache[layer] = (
                [np.concatenate(p, 2) for p in zip(cache[layer], new, strict=True)] if seen else new
            )
            scores = rotated(q) @ k.swapaxes(2, 3) / size**0.5 + future
            scores = np.exp(scores - scores.max(-1, keepdims=True))
            attended = (scores / scores.sum(-1, keepdims=True) @ v).transpose(2, 0, 1, 3).reshape(count, -1)
            x = x + through(attended, layer, "self_attn.o")
            h = normed(x, f"layers.{layer}.post_attention_layernorm")
            gate = through(h, layer, "mlp.gate")
            x = x + through(
                gate * (1 + np.tanh(gate / 2)) / 2 * through(h, layer, "mlp.up"), layer, "mlp.down"
            )
        return int((embedding @ normed(x[-1], "norm")).argmax())
