"""The config and tensor names that `transformers` gives BART, which Marian and M2M100 share."""

import re
from typing import Literal

from sut_kernels import spec
from sut_runtime.families import huggingface as hf
from sut_runtime.families.base import Family, Stored
from sut_runtime.records import option

_NORMS = {
    "self_attention": "self_attn_layer_norm",
    "cross_attention": "encoder_attn_layer_norm",
    "feed_forward": "final_layer_norm",
}
_MODULES = {"self_attention": "self_attn.", "cross_attention": "encoder_attn.", "feed_forward": ""}
_MATRICES = {
    "query": ["q_proj"],
    "key_value": ["k_proj", "v_proj"],
    "output": ["out_proj"],
    "up": ["fc1"],
    "down": ["fc2"],
}
_SOURCE, _TARGET = (f"model.{stack}.embed_tokens.weight" for stack in ("encoder", "decoder"))
_SHARED, _OUTPUT = "model.shared.weight", "lm_head.weight"


class BartConfig(hf.HubConfig):
    vocab_size: int = option(ge=4)
    max_position_embeddings: int = option(1024, ge=32, le=65536)
    d_model: int = option(ge=4, multiple_of=2)
    encoder_layers: int = option(ge=1, le=hf.MAX_LAYERS)
    decoder_layers: int = option(ge=1, le=hf.MAX_LAYERS)
    encoder_attention_heads: int = option(ge=1)
    decoder_attention_heads: int = option(ge=1)
    encoder_ffn_dim: int = option(ge=1)
    decoder_ffn_dim: int = option(ge=1)
    activation_function: hf.ActivationName
    scale_embedding: bool
    tie_word_embeddings: bool = True
    decoder_start_token_id: int
    eos_token_id: int
    pad_token_id: int

    @property
    def special_tokens(self) -> spec.SpecialTokens:
        return spec.SpecialTokens(
            start=self.decoder_start_token_id, end=self.eos_token_id, pad=self.pad_token_id
        )

    def stack(
        self,
        name: spec.StackName,
        vocab_size: int,
        placement: Literal["pre", "post"],
        positions: spec.Sinusoids,
    ) -> spec.Stack:
        heads = getattr(self, f"{name}_attention_heads")
        head_width, left_over = divmod(self.d_model, heads)
        if left_over:
            raise ValueError(f"d_model is not a multiple of {name}_attention_heads")
        attention = spec.Attention(
            heads=heads, head_width=head_width, scale=head_width**-0.5, bias=True
        )
        block = spec.Block(
            norm=spec.Norm(kind="layer", epsilon=1e-5, placement=placement),
            self_attention=attention,
            cross_attention=attention if name == "decoder" else None,
            feed_forward=spec.FeedForward(
                width=getattr(self, f"{name}_ffn_dim"),
                activation=hf.ACTIVATIONS[self.activation_function],
                bias=True,
            ),
        )
        return spec.Stack(
            vocab_size=vocab_size,
            max_positions=self.max_position_embeddings,
            width=self.d_model,
            block=block,
            layers=getattr(self, f"{name}_layers"),
            embedding_scale=self.d_model**0.5 if self.scale_embedding else 1.0,
            positions=positions,
            final_norm=placement == "pre",
        )


class BartLayout(Family):
    ignored_tensors = re.compile(r"model\.(\w+\.embed_positions\.\w+|shared\.weight)")
    config: BartConfig

    def stored(self, name: str) -> Stored:
        match name.split("."):
            case ["embeddings", "source"]:
                return Stored([_SOURCE], [_SHARED])
            case ["embeddings", "target" | "output"] if self.config.tie_word_embeddings:
                # The output matrix comes last, since several published Opus-MT files hold a stale
                # one beside the embedding that it is tied to.
                if self.spec.tie_source_embedding:
                    return Stored([_SHARED], [_TARGET, _SOURCE, _OUTPUT])
                return Stored([_TARGET], [_OUTPUT])
            case ["embeddings", "target"]:
                return Stored([_TARGET], [_SHARED])
            case ["embeddings", "output"]:
                return Stored([_OUTPUT])
            case ["logit_bias"]:
                return Stored(["final_logits_bias"])
            case [stack, "final_norm", kind]:
                return Stored([f"model.{stack}.layer_norm.{kind}"])
        stack, _, layer, sublayer, part, kind = name.split(".")
        prefix = f"model.{stack}.layers.{layer}"
        if part == "norm":
            return Stored([f"{prefix}.{_NORMS[sublayer]}.{kind}"])
        return Stored([f"{prefix}.{_MODULES[sublayer]}{m}.{kind}" for m in _MATRICES[part]])
