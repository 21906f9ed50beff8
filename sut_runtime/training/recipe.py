"""Everything that defines a training run, read from TOML and `--set` flags."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from sut_runtime.errors import InvalidValueError
from sut_runtime.families.base import Task
from sut_runtime.families.sut_config import ModelShape, StackShape
from sut_runtime.records import Items, Record, build, option


class ModelRecipe(Record):
    """A new model. Both stacks of a translator get this shape, and all embeddings are tied."""

    vocab_size: int = option(4000, ge=300)
    placeholders: int = option(0, ge=0)  # ids that no text produces, to stand for copied spans
    max_positions: int = option(256, ge=2)
    width: int = option(192, ge=4)
    heads: int = option(2, ge=1)
    head_width: int = option(32, ge=1)
    experts: int = option(6, ge=1)
    top_k: int = option(2, ge=1)
    ff_width: int = option(192, ge=1)
    router_width: int = option(0, ge=0)
    pre_norm: bool = False
    activation: Literal["gelu", "relu"] = "gelu"

    def model_post_init(self, _: Any) -> None:
        if self.top_k > self.experts:
            raise ValueError("top_k is larger than the number of experts")


class DepthRecipe(Record):
    """Depth and gate. Unlike the rest of the shape, a fine-tune may change these."""

    steps: int | None = option(None, ge=1, le=256)  # 6 in a new model
    gate_width: int | None = option(None, ge=0)  # 32 in a new model; 0 turns halting off
    gate_norm: bool | None = None  # in a new model, as pre_norm

    def changes(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if value is not None}


class DataRecipe(Record):
    train: Items[str] = ()
    train_target: Items[str] = ()  # if given, `train` holds the line-aligned sources
    dev: Items[str] = ()
    dev_target: Items[str] = ()
    held_out: int = option(200, ge=1)  # training lines set aside when there is no dev file
    copy_share: float = option(0.0, ge=0, le=1)  # see augment.py
    lookalike_share: float = option(0.0, ge=0, le=1)
    bare_share: float = option(0.0, ge=0, le=1)
    quote_share: float = option(0.0, ge=0, le=1)
    join_share: float = option(0.0, ge=0, le=1)


class ScheduleRecipe(Record):
    updates: int = option(3000, ge=1)
    batch_tokens: int = option(1000, ge=1)  # padded tokens on a batch's longer side
    batches_per_update: int = option(1, ge=1)  # shared among the processes under torchrun
    matrix_rate: float = option(3e-3, gt=0)  # Muon
    other_rate: float = option(4e-3, gt=0)  # AdamW
    weight_decay: float = option(0.0, ge=0)
    warmup_updates: int = option(150, ge=0)
    decay_share: float = option(0.5, ge=0, le=1)  # the last part of the run decays linearly to 0
    clip_norm: float = option(1.0, gt=0)
    validate_every: int = option(250, ge=1)
    save_every: int = option(50, ge=1)


class LossRecipe(Record):
    """See losses.py."""

    dropout: float = option(0.0, ge=0, lt=1)
    label_smoothing: float = option(0.1, ge=0, lt=1)
    routing_weight: float = option(0.01, ge=0)
    drawn_share: float = option(0.75, ge=0, le=1)
    zero_share: float = option(0.1, ge=0, lt=1)
    depth_target: float = option(3.5, ge=1)
    depth_weight: float = option(0.0, ge=0)
    prior_halt: float = option(0.3, gt=0, lt=1)
    prior_weight: float = option(0.1, ge=0)
    exit_weight: float = option(0.0, ge=0)
    oracle_weight: float = option(0.3, ge=0)
    oracle_price: float = option(0.05, ge=0)
    step_price: float = option(0.0, ge=0)

    def model_post_init(self, _: Any) -> None:
        if self.step_price and not self.drawn_share:
            raise ValueError("step_price is paid at drawn thresholds; set drawn_share above 0")


class Recipe(Record):
    task: Task | None = None  # these three come from `init`, if it is given
    source: str | None = None
    target: str | None = None
    init: str | None = None  # a model to fine-tune
    train_only: Literal["all", "gate", "embeddings"] = "all"
    seed: int = option(1, ge=0, le=2**32 - 1)
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    stored_dtype: Literal["float32", "float16"] = "float32"
    halting_threshold: float | None = option(None, ge=0, le=1)  # the model's default
    segment_tokens: int | None = option(None, ge=1)  # the longest sentence that it is served
    validation_thresholds: Items[float] = (0.1, 0.5, 0.999)
    model: ModelRecipe | None = None
    depth: DepthRecipe = DepthRecipe()
    data: DataRecipe = DataRecipe()
    schedule: ScheduleRecipe = ScheduleRecipe()
    loss: LossRecipe = LossRecipe()

    def model_post_init(self, _: Any) -> None:
        if not self.data.train:
            raise ValueError("there is nothing to train on; give --train FILE")
        if self.init is not None and self.model is not None:
            raise ValueError("[model] cannot be set together with init, whose shape is kept")
        if self.init is None and self.task is None:
            raise ValueError("give --task translate or --task generate, or --init MODEL")
        if self.init is None and self.task == "translate" and not (self.source and self.target):
            raise ValueError("a translator needs its languages; give --source and --target")
        if not self.validation_thresholds or not all(
            0 <= threshold <= 1 for threshold in self.validation_thresholds
        ):
            raise ValueError("validation_thresholds needs one or more numbers from 0 to 1")

    def new_shape(self) -> ModelShape:
        model = self.model or ModelRecipe()
        depth: dict[str, Any] = {
            "steps": 6,
            "gate_width": 32,
            "gate_norm": model.pre_norm,
        } | self.depth.changes()
        stack = StackShape(
            vocab_size=model.vocab_size,
            max_positions=model.max_positions,
            width=model.width,
            heads=model.heads,
            head_width=model.head_width,
            attention_experts=model.experts,
            attention_top_k=model.top_k,
            ff_experts=model.experts,
            ff_top_k=model.top_k,
            ff_width=model.ff_width,
            router_width=model.router_width,
            pre_norm=model.pre_norm,
            final_norm=model.pre_norm,
            **depth,
        )
        translates = self.task == "translate"
        return ModelShape(
            encoder=stack if translates else None,
            decoder=stack,
            activation=model.activation,
            tie_source_embedding=translates,
            tie_output_embedding=True,
        )


def read_recipe(path: Path | None, overrides: Mapping[str, Any]) -> Recipe:
    """`overrides` has dotted keys, such as `schedule.updates`."""
    try:
        data = {} if path is None else tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise InvalidValueError(f"{path} is not valid TOML: {error}") from None
    for key, value in overrides.items():
        section, _, name = key.rpartition(".")
        table = data.setdefault(section, {}) if section else data
        if not isinstance(table, dict):
            raise InvalidValueError(f"{section} is not a section of a recipe", key)
        table[name] = value
    return build(Recipe, data)


def parse_setting(setting: str) -> tuple[str, Any]:
    """`KEY=VALUE`, where a value that is not TOML is a string."""
    key, equals, value = setting.partition("=")
    if not equals:
        raise InvalidValueError(f"--set takes KEY=VALUE, not '{setting}'")
    try:
        return key.strip(), tomllib.loads(f"value = {value}")["value"]
    except tomllib.TOMLDecodeError:
        return key.strip(), value
