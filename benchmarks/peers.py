"""CTranslate2 in int8, in this process, on the same threads."""

import random
from pathlib import Path
from typing import Any

import ctranslate2
import numpy as np
import transformers

from benchmarks.timing import THREADS
from sut_runtime.text.language_tags import language_name

_WIDTH, _FF_WIDTH, _LAYERS, _HEADS, _VOCAB_SIZE = 512, 2048, 6, 8, 37000


def _open(path: Path) -> ctranslate2.Translator:
    return ctranslate2.Translator(
        str(path), device="cpu", compute_type="int8", intra_threads=THREADS
    )


class TransformerBase:
    """Random weights, in the shape of Vaswani et al.'s base model."""

    def __init__(self, path: Path) -> None:
        rng = np.random.default_rng(0)

        def weights(outputs: int, inputs: int) -> object:
            return rng.standard_normal((outputs, inputs), dtype=np.float32) * inputs**-0.5

        spec = ctranslate2.specs.TransformerSpec.from_config(_LAYERS, _HEADS, pre_norm=False)
        embedding = weights(_VOCAB_SIZE, _WIDTH)
        spec.encoder.embeddings[0].weight = spec.decoder.embeddings.weight = embedding
        spec.decoder.projection.weight = weights(_VOCAB_SIZE, _WIDTH)
        for layer in (*spec.encoder.layer, *spec.decoder.layer):
            parts = [layer.ffn, layer.self_attention]
            linears = [
                (layer.ffn.linear_0, _FF_WIDTH, _WIDTH),
                (layer.ffn.linear_1, _WIDTH, _FF_WIDTH),
            ]
            fused = list(zip(layer.self_attention.linear, (3, 1), strict=True))
            if hasattr(layer, "attention"):
                parts.append(layer.attention)
                fused += zip(layer.attention.linear, (1, 2, 1), strict=True)
            for linear, outputs, inputs in linears + [(x, n * _WIDTH, _WIDTH) for x, n in fused]:
                linear.weight, linear.bias = weights(outputs, inputs), np.zeros(outputs, np.float32)
            for part in parts:
                part.layer_norm.gamma = np.ones(_WIDTH, np.float32)
                part.layer_norm.beta = np.zeros(_WIDTH, np.float32)
        self._words = [f"w{i}" for i in range(_VOCAB_SIZE - 3)]
        spec.register_source_vocabulary(["<unk>", "<s>", "</s>", *self._words])
        spec.register_target_vocabulary(["<unk>", "<s>", "</s>", *self._words])
        spec.validate()
        spec.optimize(quantization="int8")
        path.mkdir()
        spec.save(str(path))
        self._translator, self._rng = _open(path), random.Random(0)

    def translate(self, sentences: int, tokens: int) -> None:
        sources = [self._rng.choices(self._words, k=tokens) for _ in range(sentences)]
        lengths = {"min_decoding_length": tokens, "max_decoding_length": tokens}
        results = self._translator.translate_batch(sources, beam_size=1, **lengths)
        assert all(len(result.hypotheses[0]) == tokens for result in results)


class T5:
    def __init__(self, model: str, path: Path) -> None:
        ctranslate2.converters.TransformersConverter(model).convert(str(path), quantization="int8")
        self._translator = _open(path)
        self._tokenizer: Any = transformers.AutoTokenizer.from_pretrained(model)

    def translate(self, texts: list[str], target: str = "de", **options: int) -> list[str]:
        """With `max_batch_size`, it sorts the texts by length and runs that many at a time."""
        tokenizer, prefix = self._tokenizer, f"translate English to {language_name(target)}: "
        encoded = tokenizer([prefix + text for text in texts]).input_ids
        results = self._translator.translate_batch(
            list(map(tokenizer.convert_ids_to_tokens, encoded)), **{"beam_size": 1} | options
        )
        ids = [tokenizer.convert_tokens_to_ids(result.hypotheses[0]) for result in results]
        return list(tokenizer.batch_decode(ids, skip_special_tokens=True))
