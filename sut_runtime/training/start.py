"""Creates a run's folder: a new model and tokenizer, or a copy of one to fine-tune."""

import logging
from pathlib import Path
from typing import Any

import torch

from sut_kernels.spec import RELATIVE_CENTRE
from sut_kernels.tensors import tensor_shapes
from sut_runtime.checkpoints.folder import ModelFolder, write_folder
from sut_runtime.checkpoints.weights import Weights, serialise
from sut_runtime.errors import InvalidValueError
from sut_runtime.families.sut import stored_name
from sut_runtime.families.sut_config import Direction, ModelConfig, ModelShape
from sut_runtime.model.reference import ReferenceModel
from sut_runtime.text.corpus import Line
from sut_runtime.text.seen import SEEN_FILE, SeenText
from sut_runtime.text.symbols import SymbolTokenizer
from sut_runtime.text.tokenizer import Tokenizer
from sut_runtime.training.examples import train_tokenizer
from sut_runtime.training.recipe import ModelRecipe, Recipe
from sut_runtime.training.state import STATE_FILE, TrainingState

logger = logging.getLogger(__name__)

_OWN_SHARE = 0.7  # the weight of what each distance has alone, by which a head finds a neighbour


def create_run(
    out: Path, recipe: Recipe, init: ModelFolder | None, lines: list[Line], state: TrainingState
) -> None:
    if init is None:
        config, tokenizer = _new_model(recipe, lines)
    else:
        shape = recipe.depth.applied_to(init.config.shape)
        config, tokenizer = init.config.model_copy(update={"shape": shape}), init.load_tokenizer()
    config = _with_labels(config, recipe)
    spec = config.shape.to_spec()
    if not any(stack.halting and stack.stops > 1 for stack in spec.stacks.values()):
        advice = "but there is none; set depth.gate_width, and depth.steps above 1"
        if recipe.train_only == "gate":
            raise InvalidValueError(f"train_only is 'gate', {advice}")
        if recipe.loss.step_price:
            raise InvalidValueError(f"loss.step_price trains a gate, {advice}")
    if recipe.loss.step_price and spec.decoder.exits_layers:
        raise InvalidValueError("loss.step_price is for a SUT; exits are priced by oracle_price")
    if recipe.metric == "exact" and config.task != "translate":
        raise InvalidValueError("the metric 'exact' needs pairs; give --task translate", "metric")

    torch.manual_seed(recipe.seed)
    tensors = ReferenceModel(spec).state_dict()
    if init is None and recipe.model is not None and recipe.model.relative_spread:
        for name in filter(lambda name: name.endswith(".relative"), tensors):
            table = _random_positions(tensors[name], recipe.model.max_distance)
            tensors[name] = recipe.model.relative_spread * table
    if init is not None:
        read, stored = Weights(init), tensor_shapes(init.spec)
        kept = {name: read(name) for name, t in tensors.items() if stored.get(name) == t.shape}
        if len(kept) < len(tensors):
            new = sorted(map(stored_name, tensors.keys() - kept.keys()))
            logger.info("newly initialised: %s", ", ".join(new))
        tensors |= kept
    weights = serialise(tensors, getattr(torch, recipe.stored_dtype))
    extra = {STATE_FILE: state.to_bytes()}
    if config.directions:
        seen = SeenText() if init is None else SeenText.read(init.path)
        # Training the gate alone teaches the model no words.
        extra[SEEN_FILE] = seen.extended([] if recipe.train_only == "gate" else lines).to_bytes()
    write_folder(out, config, tokenizer, weights, extra=extra)


def _new_model(recipe: Recipe, lines: list[Line]) -> tuple[ModelConfig, Tokenizer]:
    assert recipe.task is not None
    model, shape = recipe.model or ModelRecipe(), recipe.new_shape()
    tokenizer: Tokenizer
    if model.tokenizer == "symbols":
        tokenizer = SymbolTokenizer.of_texts(text for line in lines for text in line)
    else:
        logger.info("training the tokenizer")
        tokenizer = train_tokenizer(lines, model)
    shape = _with_stacks(shape, {"vocab_size": len(tokenizer.vocabularies["target"])})
    directions: tuple[Direction, ...] = ()
    if recipe.task == "translate" and recipe.source and recipe.target:
        directions = (Direction(source=recipe.source, target=recipe.target),)
    elif recipe.task == "translate":
        logger.info("with no --source and --target, this is a task: each text is read in one piece")
    config = ModelConfig(
        task=recipe.task, tokenizer=model.tokenizer, directions=directions, shape=shape
    )
    return config, tokenizer


def _random_positions(table: torch.Tensor, max_distance: int) -> torch.Tensor:
    """Draws relative positions with which heads at once tell left from right, and near from far."""
    distance = (torch.arange(table.shape[2]) - RELATIVE_CENTRE).clamp(-max_distance, max_distance)
    side, nearness = torch.randn(2, *table.shape[:2], 1)
    smooth: torch.Tensor = side * distance.sign() + nearness * (
        1 - 2 * distance.abs() / max_distance
    )
    return smooth + _OWN_SHARE * torch.randn_like(table)


def _with_stacks(shape: ModelShape, changes: dict[str, Any]) -> ModelShape:
    encoder = shape.encoder and shape.encoder.model_copy(update=changes)
    decoder = shape.decoder.model_copy(update=changes)
    return shape.model_copy(update={"encoder": encoder, "decoder": decoder})


def _with_labels(config: ModelConfig, recipe: Recipe) -> ModelConfig:
    if recipe.task not in (None, config.task):
        raise InvalidValueError(f"task is '{recipe.task}', but init is for '{config.task}'", "task")
    if not config.directions and (recipe.source or recipe.target or recipe.segment_tokens):
        raise InvalidValueError(
            "source, target and segment_tokens are for translators between languages only", "source"
        )
    directions = tuple(
        Direction(source=recipe.source or old.source, target=recipe.target or old.target)
        for old in config.directions
    )
    threshold = recipe.halting_threshold
    threshold = config.halting_threshold if threshold is None else threshold
    labels = {
        "directions": directions,
        "halting_threshold": threshold,
        "segment_tokens": recipe.segment_tokens or config.segment_tokens,
    }
    return config.model_copy(update=labels)
