"""CTranslate2 in int8, in this process, on the same threads."""

import functools
import random
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

import ctranslate2
import numpy as np
import transformers

from benchmarks.timing import THREADS, in_turns
from sut_runtime.text.language_tags import language_name

_WIDTH, _FF_WIDTH, _LAYERS, _HEADS = 512, 2048, 6, 8


class Setting(NamedTuple):
    """It sorts a request by length, and cuts it into batches that its workers take in turn."""

    workers: int  # which share the threads equally
    batch: int

    def __str__(self) -> str:
        return f"{self.workers} × {self.batch}"


def at_its_best(
    run: Callable[[Setting], object], batches: Iterable[int], rounds: int = 1
) -> Setting:
    settings = [Setting(workers, batch) for workers in (1, THREADS) for batch in batches]
    times = in_turns({s: functools.partial(run, s) for s in settings}, rounds, warm_up=False)
    return min(times, key=times.__getitem__)


class _Translators:
    def __init__(self, path: Path) -> None:
        self._by_workers = {
            workers: ctranslate2.Translator(
                str(path),
                "cpu",
                compute_type="int8",
                inter_threads=workers,
                intra_threads=THREADS // workers,
            )
            for workers in (1, THREADS)
        }

    def translate(
        self, sources: list[list[str]], setting: Setting, **options: int
    ) -> list[list[str]]:
        translator = self._by_workers[setting.workers]
        results = translator.translate_batch(sources, max_batch_size=setting.batch, **options)
        return [result.hypotheses[0] for result in results]


class TransformerBase:
    """Random weights, in the shape of Vaswani et al.'s base model."""

    def __init__(self, path: Path, vocab_size: int = 37000, activation: str = "RELU") -> None:
        rng = np.random.default_rng(0)

        def weights(outputs: int, inputs: int) -> object:
            return rng.standard_normal((outputs, inputs), dtype=np.float32) * inputs**-0.5

        spec = ctranslate2.specs.TransformerSpec.from_config(
            _LAYERS,
            _HEADS,
            pre_norm=False,
            activation=getattr(ctranslate2.specs.Activation, activation),
        )
        embedding = weights(vocab_size, _WIDTH)
        spec.encoder.embeddings[0].weight = spec.decoder.embeddings.weight = embedding
        spec.decoder.projection.weight = weights(vocab_size, _WIDTH)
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
        self._words = [f"w{i}" for i in range(vocab_size - 3)]
        spec.register_source_vocabulary(["<unk>", "<s>", "</s>", *self._words])
        spec.register_target_vocabulary(["<unk>", "<s>", "</s>", *self._words])
        spec.validate()
        spec.optimize(quantization="int8")
        path.mkdir()
        spec.save(str(path))
        self._translators, self._rng = _Translators(path), random.Random(0)

    def translate(self, sentences: int, tokens: int, setting: Setting) -> None:
        sources = [self._rng.choices(self._words, k=tokens) for _ in range(sentences)]
        lengths = {"min_decoding_length": tokens, "max_decoding_length": tokens}
        outputs = self._translators.translate(sources, setting, beam_size=1, **lengths)
        assert all(len(output) == tokens for output in outputs)


class T5:
    def __init__(self, model: str, path: Path) -> None:
        ctranslate2.converters.TransformersConverter(model).convert(str(path), quantization="int8")
        self._translators = _Translators(path)
        self._tokenizer: Any = transformers.AutoTokenizer.from_pretrained(model)

    def translate(
        self, texts: list[str], setting: Setting, target: str = "de", beam_size: int = 1
    ) -> list[str]:
        tokenizer, prefix = self._tokenizer, f"translate English to {language_name(target)}: "
        encoded = tokenizer([prefix + text for text in texts]).input_ids
        sources = list(map(tokenizer.convert_ids_to_tokens, encoded))
        outputs = self._translators.translate(sources, setting, beam_size=beam_size)
        ids = list(map(tokenizer.convert_tokens_to_ids, outputs))
        return list(tokenizer.batch_decode(ids, skip_special_tokens=True))
