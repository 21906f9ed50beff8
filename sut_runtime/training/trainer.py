"""The training loop. Its output folder is a model folder that always holds the best weights."""

import datetime
import logging
import os
import random
import shutil
import statistics
import time
from pathlib import Path

import torch
from torch import distributed

from sut_runtime.checkpoints.folder import ModelFolder, open_folder
from sut_runtime.checkpoints.layout import WEIGHTS_FILE
from sut_runtime.checkpoints.weights import load_reference, serialise
from sut_runtime.errors import InvalidValueError, SutError
from sut_runtime.families.base import Task
from sut_runtime.families.sut import stored_name
from sut_runtime.files import replace_file, require_new_folder, require_writable_folder, writing
from sut_runtime.model.reference import ReferenceModel
from sut_runtime.text.corpus import Line
from sut_runtime.training.augment import Augmenter
from sut_runtime.training.batches import Batch, BatchStream, group_by_length
from sut_runtime.training.devices import prepare_device
from sut_runtime.training.examples import encode_corpus, read_train_and_dev
from sut_runtime.training.losses import batch_loss, dev_loss
from sut_runtime.training.optimiser import Optimiser
from sut_runtime.training.recipe import DataRecipe, Recipe
from sut_runtime.training.start import create_run
from sut_runtime.training.state import STATE_FILE, TrainingState, digest_of
from sut_runtime.training.validation import validate

logger = logging.getLogger(__name__)

_REPORT_INTERVAL_S = 30
_TIE_BREAK = 1e-9  # of two runs with as many lines right, the one with the lower loss is better
# The other processes wait while the first trains the tokenizer, validates or saves.
_MAX_WAIT = datetime.timedelta(hours=12)


def train(recipe: Recipe, out: Path, device_name: str = "auto", threads: int | None = None) -> None:
    """Starts the run in `out`, or resumes it. Under torchrun, every process calls this."""
    device = prepare_device(device_name, threads)
    if "WORLD_SIZE" not in os.environ:
        open_run(recipe, out, device).run()
        return
    if device.type == "cuda":
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        torch.cuda.set_device(device)
    distributed.init_process_group("nccl" if device.type == "cuda" else "gloo", timeout=_MAX_WAIT)
    try:
        open_run(recipe, out, device).run()
    finally:
        distributed.destroy_process_group()


def open_run(recipe: Recipe, out: Path, device: torch.device) -> "Trainer":
    rank, processes = _rank_and_size()
    if recipe.schedule.batches_per_update % processes:
        raise InvalidValueError(
            f"schedule.batches_per_update must be a multiple of the {processes} processes"
        )
    if rank > 0:
        logging.getLogger(__package__).setLevel(logging.ERROR)
        distributed.barrier()  # until the first process has made the folder
    with writing(out):
        resuming = (out / STATE_FILE).exists()
    if not resuming:
        require_new_folder(out)
    base = out if resuming else recipe.init
    start = None if base is None else open_folder(base, to_train=True)
    task = recipe.task if start is None else start.config.task
    assert task is not None
    state = TrainingState.load(out) if resuming else None
    train_lines, dev_lines = _read_data(task, recipe.data, state)
    digest = digest_of(train_lines + dev_lines)
    if not resuming:
        create_run(out, recipe, start, train_lines, TrainingState(recipe.model_dump(), digest))
    if rank == 0 and processes > 1:
        distributed.barrier()
    state = state or TrainingState.load(out)
    state.check_resumable(recipe, digest, out)
    try:
        return Trainer(recipe, open_folder(out), state, train_lines, dev_lines, device)
    except SutError:
        if not resuming:  # nothing is trained yet, and the folder would block a corrected command
            shutil.rmtree(out.resolve())
        raise


def _read_data(
    task: Task, data: DataRecipe, resumed: TrainingState | None
) -> tuple[list[Line], list[Line]]:
    """Returns the training and dev lines, read in the way that the run began with."""
    try:
        train, dev = read_train_and_dev(task, data)
    except SutError:
        if resumed is not None and (migrated := resumed.migrate_quoting(task, data)):
            return migrated
        raise
    if resumed is None or digest_of(train + dev) == resumed.data_digest:
        return train, dev
    return resumed.migrate_quoting(task, data) or (train, dev)


class Trainer:
    def __init__(
        self,
        recipe: Recipe,
        folder: ModelFolder,
        state: TrainingState,
        train_lines: list[Line],
        dev_lines: list[Line],
        device: torch.device,
    ) -> None:
        self._recipe, self._folder, self._state, self._device = recipe, folder, state, device
        shape, tokenizer = folder.config.shape, folder.load_tokenizer()
        has_bfloat16 = device.type == "cuda" and torch.cuda.is_bf16_supported(False)
        self._mixed = recipe.precision == "bfloat16" or (
            recipe.precision == "auto" and has_bfloat16
        )
        fused = device.type == "cpu" and not self._mixed
        self.model = ReferenceModel(folder.spec, recipe.loss.dropout, fused=fused)
        names = self.model.state_dict()
        saved = state.model and {name: state.model[stored_name(name)] for name in names}
        self.model.load_state_dict(saved or load_reference(folder).state_dict())
        self.model.to(device)
        for name, parameter in self.model.named_parameters():
            parameter.requires_grad_(recipe.train_only == "all" or recipe.train_only in name)
        self.optimiser = Optimiser(self.model, recipe.schedule)
        if state.optimiser is not None:
            self.optimiser.load_state_dict(state.optimiser)

        tokens = recipe.schedule.batch_tokens
        examples = encode_corpus(train_lines, tokenizer, shape)
        make_epoch = Augmenter(examples, recipe.data, tokenizer, shape)
        self._batches = BatchStream(
            make_epoch, tokens, recipe.seed, state.data_position, recipe.schedule.mix_lengths
        )
        dev_groups = group_by_length(encode_corpus(dev_lines, tokenizer, shape), tokens)
        self._dev_batches = [Batch.of(group, device) for group in dev_groups]

    def run(self) -> None:
        schedule, state = self._recipe.schedule, self._state
        size = sum(parameter.numel() for parameter in self.model.parameters())
        place = f"{self._device}{' with the C++ kernels' if self.model.decoder.fused else ''}"
        logger.info("%s parameters on %s, from update %d", f"{size:,}", place, state.update)
        is_first = _rank_and_size()[0] == 0
        if is_first and state.update < schedule.updates:
            require_writable_folder(self._folder.path)
        if is_first and state.update == 0 and self._recipe.init is not None:
            state.start_loss = self._validate()
        progress = _Progress(schedule.updates)
        while state.update < schedule.updates:
            loss, tokens = self.accumulate_gradients()
            norm = torch.nn.utils.clip_grad_norm_(self.optimiser.parameters, schedule.clip_norm)
            if not norm.isfinite():
                raise SutError(f"training diverged at update {state.update}; lower the rates")
            self.optimiser.step(state.update)
            state.update += 1
            progress.add(state.update, self._batches.passes, loss, tokens)
            last = state.update == schedule.updates
            validating = last or state.update % schedule.validate_every == 0
            if is_first and (validating or state.update % schedule.save_every == 0):
                if validating:
                    self._keep_if_best()
                self._save_state()
        logger.info("done: %s holds the run's best weights", self._folder.path)
        if state.best_loss > state.start_loss:
            logger.warning(
                "their dev %s, %.4f, is worse than the %.4f of the weights that the run began "
                "with; try lower rates, more data, or a lower schedule.validate_every",
                "loss" if self._recipe.metric == "loss" else "share of wrong lines",
                *(state.best_loss, state.start_loss),
            )

    def accumulate_gradients(self) -> tuple[float, int]:
        """Sums one update's gradients over all processes. Returns its loss and count of tokens."""
        rank, processes = _rank_and_size()
        groups = [next(self._batches) for _ in range(self._recipe.schedule.batches_per_update)]
        tokens = sum(len(example.target) for group in groups for example in group)
        reported = torch.zeros((), device=self._device)
        self.model.train()
        for index in range(rank, len(groups), processes):
            seed = f"{self._recipe.seed}/{self._state.update}/{index}"
            torch.manual_seed(random.Random(seed).getrandbits(63))
            batch = Batch.of(groups[index], self._device)
            with torch.autocast(self._device.type, torch.bfloat16, enabled=self._mixed):
                loss, cross_entropy = batch_loss(self.model, batch, self._recipe.loss)
            share = len(batch.target_ids) / tokens
            if loss.requires_grad:  # not if only the gate trains, and no token reached it
                torch.autograd.backward(loss * share)
            reported += cross_entropy * share
        if processes > 1:
            for tensor in (reported, *self.optimiser.gradients):
                distributed.all_reduce(tensor)
        return reported.item(), tokens

    def _validate(self) -> float:
        """Scores the model on the dev set by the recipe's metric. Lower is better."""
        self.model.eval()
        thresholds = self._recipe.validation_thresholds if self.model.spec.halts else (1.0,)
        results = [validate(self.model, self._dev_batches, t) for t in thresholds]
        for result in results:
            logger.info("update %d  dev  %s", self._state.update, result)
        loss = statistics.fmean(dev_loss(result, self._recipe.loss) for result in results)
        if self._recipe.metric == "loss":
            return loss
        # A line whose every token ranks first, given those before it, is what greedy search writes.
        return statistics.fmean(1 - r.line_accuracy for r in results) + _TIE_BREAK * loss

    def _keep_if_best(self) -> None:
        loss = self._validate()
        if loss < self._state.best_loss:
            self._state.best_loss = loss
            dtype = getattr(torch, self._recipe.stored_dtype)
            replace_file(
                self._folder.path / WEIGHTS_FILE, serialise(self.model.state_dict(), dtype)
            )
            logger.info("update %d  is the best so far, and is kept", self._state.update)

    def _save_state(self) -> None:
        state = self._state
        state.recipe = self._recipe.model_dump()
        state.data_position = (self._batches.epoch, self._batches.index)
        state.model = {stored_name(name): t for name, t in self.model.state_dict().items()}
        state.optimiser = self.optimiser.state_dict()
        state.save(self._folder.path)


class _Progress:
    def __init__(self, updates: int) -> None:
        self._updates = updates
        self._since = time.monotonic()
        self._losses: list[float] = []
        self._tokens = 0

    def add(self, update: int, passes: float, loss: float, tokens: int) -> None:
        self._losses.append(loss)
        self._tokens += tokens
        elapsed_s = time.monotonic() - self._since
        if elapsed_s < _REPORT_INTERVAL_S and update < self._updates:
            return
        left_s = (self._updates - update) * elapsed_s / len(self._losses)
        logger.info(
            "update %d/%d  pass %.2f  loss %.3f  %.0f tokens/s  %.0f min left",
            *(update, self._updates, passes, statistics.fmean(self._losses)),
            *(self._tokens / elapsed_s, left_s / 60),
        )
        self._since, self._losses, self._tokens = time.monotonic(), [], 0


def _rank_and_size() -> tuple[int, int]:
    if distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    return 0, 1
