"""Everything that defines a training run, read from TOML and `--set` flags."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from pydantic import model_validator

from sut_kernels.spec import MAX_DISTANCE
from sut_runtime.errors import InvalidValueError
from sut_runtime.families.base import Task
from sut_runtime.families.sut_config import ModelShape, StackShape
from sut_runtime.records import Items, Record, build, option


class ModelRecipe(Record):
    """The shape of a new model. A translator's encoder and decoder both get it."""

    # A SUT's steps share one block. In the others each is a layer, and "depth-adaptive" has exits.
    architecture: Literal["sut", "transformer", "depth-adaptive"] = "sut"
    block: Literal["standard", "parallel", "simplified"] = "standard"
    tokenizer: Literal["sentencepiece", "symbols"] = "sentencepiece"
    vocab_size: int = option(4000, ge=300)
    placeholders: int = option(0, ge=0)  # ids that no text produces, to stand for copied spans
    max_positions: int = option(256, ge=2)
    width: int = option(192, ge=4)
    heads: int = option(2, ge=1)
    head_width: int = option(32, ge=1)
    experts: int = option(6, ge=0)  # 0 is dense
    top_k: int = option(2, ge=1)
    ff_width: int = option(192, ge=1)
    router_width: int = option(0, ge=0)
    pre_norm: bool = False
    activation: Literal["gelu", "relu"] = "gelu"
    max_distance: int = option(MAX_DISTANCE, ge=1, le=MAX_DISTANCE)  # of relative positions
    add_positions: bool = True  # sinusoids, to the embeddings
    relative_spread: float = option(0.0, ge=0, le=100)  # of the relative positions' first values
    tie_output_embedding: bool = True

    @model_validator(mode="before")
    @classmethod
    def _fill_defaults(cls, data: Any) -> Any:
        if not isinstance(data, Mapping):
            return data
        defaults: dict[str, Any] = {}
        unusual_block = data.get("block", "standard") != "standard"
        if unusual_block or data.get("architecture", "sut") != "sut":
            defaults["experts"] = 0
        if data.get("experts", defaults.get("experts")) in (0, 1):
            defaults["top_k"] = 1
        if unusual_block:
            defaults["pre_norm"] = True
        return defaults | dict(data)

    def model_post_init(self, _: Any) -> None:
        if self.top_k > max(self.experts, 1):
            raise ValueError("top_k is larger than the number of experts")
        if self.router_width and not self.experts:
            raise ValueError("router_width needs experts")
        resized = self.vocab_size != ModelRecipe.model_fields["vocab_size"].default
        if self.tokenizer == "symbols" and (self.placeholders or resized):
            raise ValueError("vocab_size and placeholders are for SentencePiece, and not symbols")


class DepthRecipe(Record):
    """Depth and gate. Unlike the rest of the shape, a fine-tune may change these."""

    steps: int | None = option(None, ge=1, le=256)  # 6 in a new model
    decoder_steps: int | None = option(None, ge=1, le=256)  # if not as many as `steps`
    gate_width: int | None = option(None, ge=0)  # 32 in a new SUT; 0 turns halting off
    gate_norm: bool | None = None  # in a new SUT, as pre_norm

    def applied_to(self, shape: ModelShape) -> ModelShape:
        changes = self.model_dump(exclude_none=True, exclude={"decoder_steps"})
        if not shape.decoder.shared and changes.keys() - {"steps"}:
            raise InvalidValueError(
                "depth.gate_width and gate_norm are a SUT's; model.architecture sets others' gates"
            )
        if self.decoder_steps and shape.encoder is None:
            raise InvalidValueError("depth.decoder_steps is for translators; set depth.steps")
        data = shape.model_dump()
        for stack in shape.to_spec().stacks:
            data[stack] |= changes
        data["decoder"]["steps"] = self.decoder_steps or data["decoder"]["steps"]
        return build(ModelShape, data)


class DataRecipe(Record):
    train: Items[str] = ()
    train_target: Items[str] = ()  # if given, `train` holds the line-aligned sources
    dev: Items[str] = ()
    dev_target: Items[str] = ()
    columns: str | None = None  # of TSV files; see `corpus.parse_columns`
    held_out: int = option(200, ge=1)  # training lines set aside when there is no dev file
    copy_share: float = option(0.0, ge=0, le=1)  # see augment.py
    lookalike_share: float = option(0.0, ge=0, le=1)
    bare_share: float = option(0.0, ge=0, le=1)
    quote_share: float = option(0.0, ge=0, le=1)
    join_share: float = option(0.0, ge=0, le=1)


class ScheduleRecipe(Record):
    updates: int = option(3000, ge=1)
    batch_tokens: int = option(1000, ge=1)  # padded tokens on a batch's longer side
    mix_lengths: bool = False  # in one batch; `batch_tokens` then leaves out the padding
    batches_per_update: int = option(1, ge=1)  # shared among the processes under torchrun
    matrix_rate: float = option(3e-3, gt=0)  # Muon
    other_rate: float = option(4e-3, gt=0)  # AdamW
    adam_beta2: float = option(0.98, ge=0, lt=1)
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
    metric: Literal["loss", "exact"] = "loss"  # on the dev set, which chooses the best weights
    seed: int = option(1, ge=0, le=2**32 - 1)
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    stored_dtype: Literal["float32", "float16"] = "float32"
    halting_threshold: float | None = option(None, ge=0, le=1)  # the model's default
    segment_tokens: int | None = option(None, ge=1)  # a longer sentence is split when served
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
        one_language = bool(self.source) != bool(self.target)
        if self.init is None and self.task == "translate" and one_language:
            raise ValueError(
                "give both --source and --target, or for a task with no languages neither"
            )
        if not self.validation_thresholds or not all(
            0 <= threshold <= 1 for threshold in self.validation_thresholds
        ):
            raise ValueError("validation_thresholds needs one or more numbers from 0 to 1")

    def new_shape(self) -> ModelShape:
        model, translates = self.model or ModelRecipe(), self.task == "translate"
        is_sut = model.architecture == "sut"
        if translates and model.block != "standard":
            raise InvalidValueError(f"the {model.block} block is for language models", "model")
        stack = {
            **model.model_dump(include=set(StackShape.model_fields)),
            **dict.fromkeys(("attention_experts", "ff_experts"), model.experts),
            **dict.fromkeys(("attention_top_k", "ff_top_k"), model.top_k),
            "steps": 6,
            "shared": is_sut,
            "gate_width": 32 if is_sut else 0,
            "gate_norm": is_sut and model.pre_norm,
            "final_norm": model.pre_norm,
            "parallel": model.block != "standard",
            "simplified": model.block == "simplified",
        }
        exits = {"gate_width": 1} if model.architecture == "depth-adaptive" else {}
        shape = {
            **model.model_dump(include=set(ModelShape.model_fields)),
            "encoder": stack if translates else None,
            "decoder": stack | exits,
            "tie_source_embedding": translates,
        }
        return self.depth.applied_to(build(ModelShape, shape))


def read_recipe(path: Path | None, overrides: Mapping[str, Any]) -> Recipe:
    """Reads a recipe's file, if any. `overrides` has dotted keys, such as `schedule.updates`."""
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
    recipe = build(Recipe, data)
    if recipe.model and recipe.model.architecture == "depth-adaptive":
        # As in its paper, every sentence runs all layers, and every exit is trained.
        loss = {"exit_weight": 1.0, "drawn_share": 0.0} | data.get("loss", {})
        return build(Recipe, data | {"loss": loss})
    return recipe


def parse_setting(setting: str) -> tuple[str, Any]:
    """Parses `KEY=VALUE`. A value that is not valid TOML is taken as a string."""
    key, equals, value = setting.partition("=")
    if not equals:
        raise InvalidValueError(f"--set takes KEY=VALUE, not '{setting}'")
    try:
        return key.strip(), tomllib.loads(f"value = {value}")["value"]
    except tomllib.TOMLDecodeError:
        return key.strip(), value
