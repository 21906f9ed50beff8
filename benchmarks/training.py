"""The time of a batch's loss and gradients on the C++ kernels, and on torch's own operations."""

import functools
import random
from collections.abc import Callable

import torch

from benchmarks.pages import ROOT
from benchmarks.timing import THREADS, in_turns, machine, markdown
from sut_kernels import training
from sut_runtime.model.reference import ReferenceModel
from sut_runtime.training.batches import Batch
from sut_runtime.training.devices import prepare_device
from sut_runtime.training.examples import Example
from sut_runtime.training.losses import batch_loss
from sut_runtime.training.recipe import Recipe, read_recipe

_TOKENS, _SOURCE_LENGTH = 1000, 25
_TASK = {"width": 64, "heads": 4, "head_width": 16, "experts": 8, "ff_width": 64, "vocab_size": 300}
# Each shape's recipe, the changes to it, and the length of its targets.
_SHAPES: dict[str, tuple[str, dict[str, int], int]] = {
    "A task, width 64": (
        "en-de.1-fixed-depth",
        {f"model.{key}": value for key, value in _TASK.items()}
        | {"depth.steps": 6, "depth.decoder_steps": 1},
        2,
    ),
    "`en-de`, width 256": ("en-de.1-fixed-depth", {}, 25),
    "The paper's base": ("papers/wmt14-base", {"model.vocab_size": 4000, "depth.steps": 1}, 25),
}


def run() -> dict[str, str]:
    if not training.available():
        raise SystemExit("the training kernels are not installed, or do not run on this CPU")
    rows = []
    for name, (file, settings, target_length) in _SHAPES.items():
        recipe = read_recipe(ROOT / "recipes" / f"{file}.toml", {"data.train": [""], **settings})
        ids = functools.partial(random.Random(0).choices, range(4, 300))
        count = _TOKENS // _SOURCE_LENGTH
        examples = [Example(ids(k=_SOURCE_LENGTH), ids(k=target_length)) for _ in range(count)]
        batch = Batch.of(examples, torch.device("cpu"))
        rivals = {
            "float32": _step(recipe, batch),
            "bfloat16": _step(recipe, batch, mixed=True),
            "kernels": _step(recipe, batch, fused=True),
        }
        for threads in (1, THREADS):
            prepare_device("cpu", threads)
            times = in_turns(rivals, rounds=3)
            ratios = (times[rival] / times["kernels"] for rival in ("float32", "bfloat16"))
            cells = f"{1000 * times['kernels']:.0f}", *(f"{ratio:.1f}" for ratio in ratios)
            rows.append([name, str(threads), *cells])
    headings = ["Shape", "Threads", "Kernels, ms", "Over torch's float32", "Over its bfloat16"]
    return {"training": f"{markdown(headings, rows)}\n\n{machine()}"}


def _step(
    recipe: Recipe, batch: Batch, *, fused: bool = False, mixed: bool = False
) -> Callable[[], None]:
    torch.manual_seed(0)
    model = ReferenceModel(recipe.new_shape().to_spec(), recipe.loss.dropout, fused=fused)

    def step() -> None:
        with torch.autocast("cpu", torch.bfloat16, enabled=mixed):
            loss, _ = batch_loss(model, batch, recipe.loss)
        loss.backward()

    return step
