"""T5: versions 1.0 and 1.1, Flan-T5 and MADLAD-400."""

import logging
import re
from pathlib import Path
from typing import Any, Literal

from sut_kernels import spec
from sut_runtime.families import huggingface as hf
from sut_runtime.families.base import Family, Stored
from sut_runtime.records import build, option
from sut_runtime.text.directions import Directions, Prompt
from sut_runtime.text.language_tags import language_name, standard_code
from sut_runtime.text.pieces import PieceTokenizer

logger = logging.getLogger(__name__)

_TASK = re.compile(r"translation_(\w+?)_to_(\w+)")
_LANGUAGE_TOKEN = re.compile(r"<2([a-z]{2,3}(?:_[A-Z][a-z]{3})?(?:_[A-Z]{2})?)>")  # MADLAD's
_ORIGINAL_TARGETS = ("de", "fr", "ro")
_ORIGINAL_VOCABULARY = 32128
_EMBEDDINGS = ("shared.weight", "decoder.embed_tokens.weight", "encoder.embed_tokens.weight")
_MODULES = {
    "self_attention": "SelfAttention",
    "cross_attention": "EncDecAttention",
    "feed_forward": "DenseReluDense",
}
_MATRICES = {"query": "q", "key_value": "k v", "output": "o"}
_MATRICES |= {"up": "wi", "gate_proj": "wi_0", "up_proj": "wi_1", "down": "wo"}


class _Task(hf.HubRecord):
    prefix: str = ""


class _Config(hf.HubConfig):
    vocab_size: int = option(_ORIGINAL_VOCABULARY, ge=4)
    n_positions: int = option(512, ge=32, le=65536)
    d_model: int = option(512, ge=4)
    d_kv: int = option(64, ge=1)
    d_ff: int = option(2048, ge=1)
    num_heads: int = option(8, ge=1)
    num_layers: int = option(6, ge=1, le=hf.MAX_LAYERS)
    num_decoder_layers: int | None = option(None, ge=1, le=hf.MAX_LAYERS)
    relative_attention_num_buckets: int = option(32, ge=4)
    relative_attention_max_distance: int = option(128, ge=1)
    layer_norm_epsilon: float = option(1e-6, ge=0)
    feed_forward_proj: Literal[hf.ActivationName, "gated-relu", "gated-gelu", "gated-silu"] = "relu"
    dense_act_fn: hf.ActivationName | None = None
    tie_word_embeddings: bool = True
    scale_decoder_outputs: bool | None = None  # before transformers 5, tied implied scaled
    pad_token_id: int = 0
    eos_token_id: int = 1
    decoder_start_token_id: int | None = None
    task_specific_params: dict[str, _Task] = option({})


class T5(Family):
    name = "t5"
    text_files = ((hf.TOKENIZER_FILE, "spiece.model"),)
    ignored_tensors = re.compile(r".*EncDecAttention\.relative_attention_bias\.weight")
    # On one news sentence in twenty, t5-base writes fluent German about something else. The mean
    # log-probability of a real translation is about -0.3, and of such a sentence about -1.5.
    wandering_logprob = -0.85

    def __init__(self, config: dict[str, Any]) -> None:
        self._config = c = build(_Config, config)
        if c.relative_attention_max_distance <= c.relative_attention_num_buckets // 2:
            raise ValueError("relative_attention_max_distance must be over half of the buckets")
        start = c.pad_token_id if c.decoder_start_token_id is None else c.decoder_start_token_id
        self.spec = spec.ModelSpec(
            encoder=self._stack(c.num_layers, attends_to_source=False),
            decoder=self._stack(c.num_decoder_layers or c.num_layers, attends_to_source=True),
            special_tokens=spec.SpecialTokens(start=start, end=c.eos_token_id, pad=c.pad_token_id),
            tie_source_embedding=True,
            overflows_float16=True,
        )
        if c.vocab_size == _ORIGINAL_VOCABULARY:
            # Its pretraining had targets of 114 tokens, and it still stops there. French takes up
            # to twice as many tokens as the English.
            self.forced_end, self.segment_tokens = 114, 56

    def _stack(self, layers: int, *, attends_to_source: bool) -> spec.Stack:
        c = self._config
        gated, _, activation = c.feed_forward_proj.rpartition("-")
        activation = "gelu_new" if c.feed_forward_proj == "gated-gelu" else activation
        bias = spec.BucketBias(
            buckets=c.relative_attention_num_buckets, max_distance=c.relative_attention_max_distance
        )
        heads: dict[str, Any] = {"heads": c.num_heads, "head_width": c.d_kv, "scale": 1.0}
        block = spec.Block(
            norm=spec.Norm(kind="rms", epsilon=c.layer_norm_epsilon, placement="pre"),
            self_attention=spec.Attention(**heads, positions=bias),
            cross_attention=spec.Attention(**heads) if attends_to_source else None,
            feed_forward=spec.FeedForward(
                width=c.d_ff,
                activation=hf.ACTIVATIONS[c.dense_act_fn or activation],
                gated=bool(gated),
            ),
        )
        return spec.Stack(
            vocab_size=c.vocab_size,
            max_positions=c.n_positions,
            width=c.d_model,
            block=block,
            layers=layers,
            final_norm=True,
        )

    def stored(self, name: str) -> Stored:
        c = self._config
        scaled = (
            c.tie_word_embeddings if c.scale_decoder_outputs is None else c.scale_decoder_outputs
        )
        match name.split("."):
            case ["embeddings", "target" | "output"] if c.tie_word_embeddings and scaled:
                return Stored(_EMBEDDINGS[:1], [*_EMBEDDINGS[1:], "lm_head.weight"])
            case ["embeddings", "target"]:
                return Stored(_EMBEDDINGS[:1], _EMBEDDINGS[1:])
            case ["embeddings", "output"]:
                # transformers 5 calls every T5 tied, even one with an output matrix of its own.
                # Such a model is the one whose outputs are not scaled.
                return Stored(["lm_head.weight"], _EMBEDDINGS if c.tie_word_embeddings else ())
            case [stack, "position_bias"]:
                return Stored(
                    [f"{stack}.block.0.layer.0.SelfAttention.relative_attention_bias.weight"]
                )
            case [stack, "final_norm", _]:  # the logits' scale is folded into the decoder's norm
                scale = c.d_model**-0.5 if scaled and stack == "decoder" else 1.0
                return Stored([f"{stack}.final_layer_norm.weight"], scale=scale)
        stack, _, layer, sublayer, part, _ = name.split(".")
        block = (self.spec.decoder if stack == "decoder" else self.spec.stacks["encoder"]).block
        prefix = f"{stack}.block.{layer}.layer.{list(block.sublayers).index(sublayer)}"
        if part == "norm":
            return Stored([f"{prefix}.layer_norm.weight"])
        matrices = _MATRICES[part].split()
        return Stored([f"{prefix}.{_MODULES[sublayer]}.{m}.weight" for m in matrices])

    def read_text(self, folder: Path) -> tuple[PieceTokenizer, Directions]:
        sizes = (self._config.vocab_size, self.spec.special_tokens)
        tokenizer = hf.read_tokenizer(
            folder / "spiece.model", lambda s: hf.make_vocabulary(s, *sizes, _LANGUAGE_TOKEN)
        )
        if languages := hf.language_ids(tokenizer.vocabularies["source"], _LANGUAGE_TOKEN):
            return tokenizer, _by_language_token(tokenizer, languages)
        return tokenizer, self._by_task_prefix(tokenizer, folder)

    def _by_task_prefix(self, tokenizer: PieceTokenizer, folder: Path) -> Directions:
        prefixes: dict[str, dict[str, str]] = {}
        for task, settings in self._config.task_specific_params.items():
            if found := _TASK.fullmatch(task):
                source, target = map(standard_code, found.groups())
                prefixes.setdefault(source, {})[target] = settings.prefix
        if not prefixes:
            logger.warning(
                "%s names no translation in task_specific_params; assuming T5's own, en to %s",
                *(folder / "config.json", ", ".join(_ORIGINAL_TARGETS)),
            )
            prefixes["en"] = {
                t: f"translate English to {language_name(t)}: " for t in _ORIGINAL_TARGETS
            }
        prompts = {
            (source, target): Prompt(tokenizer.encode(prefix, "source").ids)
            for source, by_target in prefixes.items()
            for target, prefix in by_target.items()
        }
        return Directions(
            {s: list(into) for s, into in prefixes.items()}, lambda *pair: prompts[pair]
        )


def _by_language_token(tokenizer: PieceTokenizer, languages: dict[str, int]) -> Directions:
    """Builds MADLAD's prompts: the target's token as the first word, and no source language."""
    vocabulary = tokenizer.vocabularies["source"]

    def prompt(source: str, target: str) -> Prompt:
        symbol = vocabulary.symbols[languages[target]]
        *word_start, last = tokenizer.split(symbol, "source")[0]
        return Prompt([*vocabulary.ids(word_start if last == symbol else []), languages[target]])

    return Directions.among(languages, prompt)
