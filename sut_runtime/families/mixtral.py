"""Mixtral: a Llama whose feed-forward is a mixture of experts. The other mixtures build on it."""

import dataclasses
from typing import Any, ClassVar

from sut_kernels import spec
from sut_runtime.families.base import Stored
from sut_runtime.families.llama import Config, Llama
from sut_runtime.records import option

MAX_EXPERTS = 512
_MATRICES = {"gate_proj": "w1", "up_proj": "w3", "down": "w2"}


class MixtureConfig(Config):
    num_local_experts: int = option(8, ge=1, le=MAX_EXPERTS)
    num_experts_per_tok: int = option(2, ge=1)


class _MixtralConfig(MixtureConfig):
    rms_norm_eps: float = option(1e-5, ge=0)
    rope_theta: float = option(1e6, gt=0)
    sliding_window: int | None = None

    def model_post_init(self, context: Any) -> None:
        super().model_post_init(context)
        if self.sliding_window and self.sliding_window < self.max_position_embeddings:
            raise ValueError("a sliding_window shorter than the context is not supported")


class Mixtral(Llama):
    name = "mixtral"
    config_type: ClassVar[type[Config]] = _MixtralConfig
    config: MixtureConfig

    def routing(self) -> spec.TopK:
        c = self.config
        return spec.TopK(experts=c.num_local_experts, top_k=c.num_experts_per_tok, router_width=0)

    def feed_forward(self) -> spec.FeedForward:
        routing = self.routing()
        if routing.top_k > routing.experts:
            raise ValueError("num_experts_per_tok is larger than the number of experts")
        return dataclasses.replace(super().feed_forward(), bias=False, routing=routing)

    def stored(self, name: str) -> Stored:
        match name.split("."):
            case [_, _, layer, "feed_forward", part, *_] if part != "norm":
                return self.stored_mixture(f"model.layers.{layer}", part)
        return super().stored(name)

    def stored_mixture(self, layer: str, part: str) -> Stored:
        """Says where a layer keeps its router, or one of the three matrices of its experts."""
        if part == "router":
            return Stored([f"{layer}.block_sparse_moe.gate.weight"])
        return self.for_each_expert(f"{layer}.block_sparse_moe", _MATRICES[part])

    def for_each_expert(self, module: str, matrix: str) -> Stored:
        experts = range(self.routing().experts)
        return Stored([f"{module}.experts.{n}.{matrix}.weight" for n in experts], layout="experts")
