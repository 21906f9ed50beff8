"""IBM's Granite mixtures of experts: Mixtral's design, with four constant multipliers."""

import dataclasses

from sut_kernels import spec
from sut_runtime.families.base import Stored
from sut_runtime.families.mixtral import Mixtral, MixtureConfig
from sut_runtime.records import option
from sut_runtime.text.call_format import CallFormat


class _Config(MixtureConfig):
    embedding_multiplier: float = option(1.0, gt=0)
    attention_multiplier: float = option(1.0, gt=0)  # the whole scale of a query times a key
    residual_multiplier: float = option(1.0, gt=0)  # on each sublayer's output
    logits_scaling: float = option(1.0, gt=0)  # a divisor


class GraniteMoe(Mixtral):
    name = "granitemoe"
    config_type = _Config
    config: _Config
    # The template asks for the special token, but the 1B model writes the plain text.
    call_format = CallFormat(
        openers=("<tool_call>", "<|tool_call|>"),
        before="[",
        between=", ",
        after="]",
        template_writes_calls=False,
    )

    def attention(self) -> spec.Attention:
        return dataclasses.replace(super().attention(), scale=self.config.attention_multiplier)

    def stack(self) -> spec.Stack:
        scale = self.config.embedding_multiplier
        return dataclasses.replace(super().stack(), embedding_scale=scale)

    def stored(self, name: str) -> Stored:
        stored = super().stored(name)
        match name.split("."):
            case ["decoder", "final_norm", _]:  # The output matrix may be the embedding too.
                return stored._replace(scale=1 / self.config.logits_scaling)
            case ["decoder", "layers", _, _, "output" | "down", _]:
                return stored._replace(scale=self.config.residual_multiplier)
        return stored

    def stored_mixture(self, layer: str, part: str) -> Stored:
        module = f"{layer}.block_sparse_moe"
        if part == "router":
            return Stored([f"{module}.router.layer.weight"])
        if part == "down":
            return Stored([f"{module}.output_linear.weight"], layout="stacked")
        half = ("gate_proj", "up_proj").index(part)
        return Stored([f"{module}.input_linear.weight"], layout="stacked", half=half)
