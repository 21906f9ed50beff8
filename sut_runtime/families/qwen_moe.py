"""Qwen3's mixtures of experts: Qwen3's attention, with a feed-forward like Mixtral's."""

import dataclasses
from typing import Any, Literal

from sut_kernels import spec
from sut_runtime.families.base import Stored
from sut_runtime.families.mixtral import MAX_EXPERTS, Mixtral, MixtureConfig
from sut_runtime.families.qwen import Qwen3
from sut_runtime.records import Items, option


class _Config(MixtureConfig):
    # The published configs have `num_experts`, and transformers 5 writes `num_local_experts`.
    num_experts: int | None = option(None, ge=1, le=MAX_EXPERTS)
    num_local_experts: int = option(128, ge=1, le=MAX_EXPERTS)
    num_experts_per_tok: int = option(8, ge=1)
    moe_intermediate_size: int = option(768, ge=1)
    norm_topk_prob: bool = False
    decoder_sparse_step: Literal[1] = 1
    mlp_only_layers: Items[int] = ()

    def model_post_init(self, context: Any) -> None:
        super().model_post_init(context)
        if self.mlp_only_layers:
            raise ValueError("mlp_only_layers is not supported; every layer must have experts")


class Qwen3Moe(Qwen3, Mixtral):
    name = "qwen3_moe"
    config_type = _Config  # type: ignore[assignment]
    config: _Config

    def routing(self) -> spec.TopK:
        c = self.config
        experts = c.num_experts or c.num_local_experts
        return dataclasses.replace(super().routing(), experts=experts, normalised=c.norm_topk_prob)

    def feed_forward(self) -> spec.FeedForward:
        return dataclasses.replace(super().feed_forward(), width=self.config.moe_intermediate_size)

    def stored_mixture(self, layer: str, part: str) -> Stored:
        if part == "router":
            return Stored([f"{layer}.mlp.gate.weight"])
        return self.for_each_expert(f"{layer}.mlp", "down_proj" if part == "down" else part)
