"""The config.json of a SUT's model folder, and the spec that it stands for."""

import json
from typing import Any, Literal

from sut_kernels import spec
from sut_runtime.families.base import Task
from sut_runtime.records import Items, Record, option
from sut_runtime.text.vocabulary import END_ID, PAD_ID

FORMAT_VERSION = 2  # format 1 lacks some fields, whose defaults give its behaviour


class Direction(Record):
    source: str
    target: str


class StackShape(Record):
    """An encoder or a decoder, in which a token takes up to `steps` steps."""

    vocab_size: int = option(ge=5)
    max_positions: int = option(ge=2, le=65536)
    width: int = option(ge=4)
    steps: int = option(ge=1, le=256)
    heads: int = option(ge=1)
    head_width: int = option(ge=1)
    attention_experts: int = option(ge=0)  # 0: dense, with no router
    attention_top_k: int = option(ge=1)
    ff_experts: int = option(ge=0)
    ff_top_k: int = option(ge=1)
    ff_width: int = option(ge=1)
    router_width: int = option(ge=0)  # 0: a linear router
    gate_width: int = option(ge=0)  # 0: no halting, every token runs every step
    pre_norm: bool = False
    final_norm: bool = False
    gate_norm: bool = False  # a layer norm on the gate's input
    # Whether all steps share one block. If not, each is a layer, and a gate is linear (width 1).
    shared: bool = True
    max_distance: int = option(spec.MAX_DISTANCE, ge=1, le=spec.MAX_DISTANCE)
    parallel: bool = False  # attention and feed-forward read the same input
    simplified: bool = False  # shaped attention, with no skip, value or output projection

    def model_post_init(self, _: Any) -> None:
        if self.attention_top_k > max(self.attention_experts, 1):
            raise ValueError("attention_top_k is larger than attention_experts")
        if self.ff_top_k > max(self.ff_experts, 1):
            raise ValueError("ff_top_k is larger than ff_experts")
        if not self.shared and self.gate_width > 1:
            raise ValueError(
                "layers that are not shared have linear gates, so gate_width is 0 or 1"
            )


class ModelShape(Record):
    """A translator, or with no encoder a language model."""

    encoder: StackShape | None
    decoder: StackShape
    activation: Literal["gelu", "relu"] = "gelu"
    scale_embeddings: bool = True
    add_positions: bool = True
    tie_source_embedding: bool = False  # the encoder reads the target embedding
    tie_output_embedding: bool = False  # the logits use the target embedding

    def model_post_init(self, _: Any) -> None:
        self.to_spec()  # the spec validates what involves several fields

    def to_spec(self) -> spec.ModelSpec:
        return spec.ModelSpec(
            encoder=None if self.encoder is None else self._stack(self.encoder, False),
            decoder=self._stack(self.decoder, attends_to_source=self.encoder is not None),
            special_tokens=spec.SpecialTokens(start=END_ID, end=END_ID, pad=PAD_ID),
            tie_source_embedding=self.tie_source_embedding,
            tie_output_embedding=self.tie_output_embedding,
        )

    def _stack(self, shape: StackShape, attends_to_source: bool) -> spec.Stack:
        def routing(experts: int, top_k: int) -> spec.TopK | None:
            width = shape.router_width
            return spec.TopK(experts=experts, top_k=top_k, router_width=width) if experts else None

        def attention(positions: spec.Relative | None) -> spec.Attention:
            return spec.Attention(
                heads=shape.heads,
                head_width=shape.head_width,
                scale=shape.head_width**-0.5,
                positions=positions,
                routing=routing(shape.attention_experts, shape.attention_top_k),
                projects_values=not shape.simplified,
                shaped=shape.simplified,
                skip=not shape.simplified,
            )

        block = spec.Block(
            norm=spec.Norm(
                kind="layer", epsilon=1e-5, placement="pre" if shape.pre_norm else "post"
            ),
            self_attention=attention(spec.Relative(shape.max_distance)),
            cross_attention=attention(None) if attends_to_source else None,
            feed_forward=spec.FeedForward(
                width=shape.ff_width,
                activation=self.activation,
                bias=True,
                routing=routing(shape.ff_experts, shape.ff_top_k),
                gain=shape.simplified,
            ),
            parallel=shape.parallel,
        )
        mixture = spec.Mixture(gate_width=shape.gate_width, gate_norm=shape.gate_norm)
        gate = mixture if shape.shared else spec.LayerExit()
        sinusoids = spec.Sinusoids(first_position=PAD_ID + 1, endpoint=True)  # as in fairseq
        return spec.Stack(
            vocab_size=shape.vocab_size,
            max_positions=shape.max_positions,
            width=shape.width,
            block=block,
            layers=1 if shape.shared else shape.steps,
            loops=shape.steps if shape.shared else 1,
            embedding_scale=shape.width**0.5 if self.scale_embeddings else 1.0,
            positions=sinusoids if self.add_positions else None,
            final_norm=shape.final_norm,
            halting=gate if shape.gate_width else None,
        )


class ModelConfig(Record):
    format_version: int = option(FORMAT_VERSION, ge=1)
    architecture: Literal["sut"] = "sut"
    task: Task
    tokenizer: Literal["sentencepiece", "moses-bpe", "symbols"]
    directions: Items[Direction] = ()  # with none, a translator is a task: it reads each text whole
    halting_threshold: float = option(0.999, ge=0, le=1)
    segment_tokens: int | None = option(None, ge=1)  # longer sentences are split into clauses
    shape: ModelShape

    def model_post_init(self, _: Any) -> None:
        translates = self.task == "translate"
        if translates != (self.shape.encoder is not None):
            raise ValueError("a translator, and only a translator, has an encoder")
        if len(self.directions) > int(translates):
            raise ValueError(
                "a translator has one direction at most, and a language model has none"
            )
        if self.tokenizer == "moses-bpe" and not self.directions:
            raise ValueError("the moses-bpe tokenizer is for translators between languages only")

    def to_json(self) -> bytes:
        data = self.model_dump() | {"format_version": FORMAT_VERSION}
        return (json.dumps(data, indent=2) + "\n").encode()
