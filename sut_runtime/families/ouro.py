"""Ouro: a Llama whose layers run in loops, with a gate after each loop."""

import dataclasses
from typing import Any

from sut_kernels import spec
from sut_runtime.families.base import Stored
from sut_runtime.families.llama import Config, Llama
from sut_runtime.records import option


class _Config(Config):
    total_ut_steps: int = option(4, ge=2, le=64)
    early_exit_threshold: float = option(1.0, ge=0, le=1)


class Ouro(Llama):
    name = "ouro"
    config_type = _Config
    config: _Config

    def __init__(self, config: dict[str, Any]) -> None:
        # Ouro's config names custom code in `auto_map`. This class replaces that code.
        super().__init__(config | {"auto_map": None})
        self.halting_threshold = self.config.early_exit_threshold

    def stack(self) -> spec.Stack:
        plain = super().stack()
        norm = dataclasses.replace(plain.block.norm, placement="sandwich")
        return dataclasses.replace(
            plain,
            block=dataclasses.replace(plain.block, norm=norm),
            loops=self.config.total_ut_steps,
            halting=spec.Exit(),
        )

    def stored(self, name: str) -> Stored:
        match name.split("."):
            case ["decoder", "gate", "scores", kind]:
                return Stored([f"model.early_exit_gate.{kind}"])
            case ["decoder", "gate_norm", _]:
                return Stored(["model.norm.weight"])
        return super().stored(name)
