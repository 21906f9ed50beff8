"""Opens a model folder as an engine that is ready for requests."""

import contextlib
import dataclasses
import gc
import logging
import math
import re
import threading
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path

import psutil
import torch

from sut_kernels.interface import ReadTensor
from sut_kernels.matrix_formats import BITS, matrix_format
from sut_kernels.placement import INTEGER_DTYPES, Placement
from sut_kernels.preview import has_preview
from sut_kernels.spec import ModelSpec
from sut_kernels.tensors import tensor_shapes
from sut_runtime.checkpoints.folder import ModelFolder
from sut_runtime.checkpoints.weights import Weights
from sut_runtime.engine.engine import Engine, place
from sut_runtime.engine.fallback import Fallbacks
from sut_runtime.engine.group import EngineGroup
from sut_runtime.engine.messages import Sequence
from sut_runtime.engine.options import EngineOptions, page_bytes
from sut_runtime.engine.self_check import check_kernels, check_replays
from sut_runtime.errors import KernelError, ModelError, SutError, first_line
from sut_runtime.text.matchers import GrammarCompiler, Matcher

logger = logging.getLogger(__name__)

_GPU_CACHE_SHARE = 0.8  # of the free memory; the rest is for scratch, logits and graphs
_OUT_OF_MEMORY = re.compile("allocate memory|out of memory|unable to mmap", re.IGNORECASE)


def open_engines(folders: Mapping[str, ModelFolder], options: EngineOptions) -> EngineGroup:
    """Open an engine for each folder, and fall back on a GPU, all within this process.

    Faulty kernels may have written anywhere, so after a failure every engine is opened again.
    """
    fallbacks, begun = Fallbacks(options), list[str]()
    while True:
        try:
            return open_group(folders, fallbacks, begun.append)
        except KernelError as error:
            cause = str(error)  # The error is let go, since its traceback holds the engines.
        if fallbacks.taken.get(begun[-1]) == "torch_backend":
            raise KernelError(
                f"{cause}; an earlier fault may have broken CUDA in this process, so start again "
                "with --backend torch, or else --dtype float32 or --device cpu"
            )
        fallbacks.step_down(begun[-1], place(options).backend, cause)


def open_group(
    folders: Mapping[str, ModelFolder], fallbacks: Fallbacks, announce: Callable[[str], object]
) -> EngineGroup:
    """Open an engine for each folder under the folder's key, which is announced first."""
    order, engines = list(folders.values()), {}
    for number, (name, folder) in enumerate(folders.items()):
        announce(name)
        engines[name] = open_engine(folder, fallbacks.options(name), order[number + 1 :])
    return EngineGroup(engines)


def open_engine(
    folder: ModelFolder, options: EngineOptions, later: Iterable[ModelFolder]
) -> Engine:
    """Load a model and warm it up. On a GPU, also check it, and raise KernelError if it fails.

    The engine leaves room for the `later` models, which will be loaded beside it.
    """
    spec, placement = folder.spec, place(options, folder.spec)
    if placement.dtype == "int4" and spec.encoder is not None:
        raise ModelError(
            f"int4 is for language models, and '{folder.name}' is a translator; use --dtype int8"
        )
    with _explained(folder, placement):
        weights = sum(_weight_bytes(one, placement.dtype) for one in _specs(folder))
        if weights > (free := _free_bytes(placement.device)):
            raise _too_large(folder, placement, f"only {free / 1e9:.1f} GB are free")
        with folder.same_weights(), (folder.draft or folder).same_weights():
            draft = (folder.draft.spec, _reader(folder.draft, options)) if folder.draft else None
            read = _reader(folder, options)
            if placement.on_gpu:
                check_kernels(spec, read, options, placement)
                free = _free_bytes(placement.device)
                options = _with_gpu_cache(options, [folder, *later], placement, free)
            grammars = _LateCompiler(folder)
            engine = Engine(spec, read, options, placement, draft=draft, compile_grammar=grammars)
        if placement.on_gpu:
            check_replays(engine)
        else:
            source = [] if spec.encoder is None else [spec.special_tokens.end]
            engine.run([Sequence(id=0, source_ids=source, max_tokens=1, max_steps=1)])
    engine.take_assignments()
    where = (placement.backend, placement.device, placement.dtype)
    logger.info("%s: %s backend on %s, %s", folder.name, *where)
    return engine


def _reader(folder: ModelFolder, options: EngineOptions) -> ReadTensor:
    weights = Weights(folder)
    return weights.for_packing if place(options, folder.spec).backend == "native" else weights


class _LateCompiler:
    """It reads the tokenizer at the first grammar, so an engine that gets none pays nothing."""

    def __init__(self, folder: ModelFolder) -> None:
        self._folder, self._lock = folder, threading.Lock()
        self._compiler: GrammarCompiler | None = None

    def __call__(self, grammar: str) -> Matcher:
        with self._lock:
            if self._compiler is None:
                with self._folder.same_weights():  # or the tokenizer may be another model's
                    tokenizer = self._folder.load_tokenizer()
                self._compiler = GrammarCompiler(tokenizer, self._folder.spec.special_tokens)
        return self._compiler.compile(grammar)


@contextlib.contextmanager
def _explained(folder: ModelFolder, placement: Placement) -> Iterator[None]:
    """Name the model if memory runs out. On a GPU, blame the kernels for any other surprise."""
    failed = f"model '{folder.name}' failed its start-up check on the {placement.backend} backend"
    try:
        yield
    except KernelError as error:
        raise KernelError(f"{failed}: {error}") from None
    except SutError:
        raise
    except Exception as error:
        ran_out = isinstance(error, RuntimeError) and _OUT_OF_MEMORY.search(str(error))
        if ran_out or isinstance(error, MemoryError):
            cause = first_line(error).partition(". ")[0]
            lower = "lower --cache-bytes, --max-batch or --input-budget, or "
            raise _too_large(folder, placement, f"it ran out ({cause})", lower) from None
        if not placement.on_gpu:
            raise
        # As text, since a log record that held the error would keep the engine's memory too.
        logger.warning("%s", traceback.format_exc().rstrip())
        raise KernelError(f"{failed}: {type(error).__name__}: {first_line(error)}") from None


def _with_gpu_cache(
    options: EngineOptions, folders: list[ModelFolder], placement: Placement, free_bytes: int
) -> EngineOptions:
    """Give the first model's cache an equal share of the memory that all the weights leave.

    It gets no more than a full batch of the longest sequences could use. A given size is kept.
    """
    if options.cache_tokens is not None or options.cache_bytes is not None:
        return options
    weights = sum(_weight_bytes(spec, placement.dtype) for f in folders for spec in _specs(f))
    share = int(_GPU_CACHE_SHARE * (free_bytes - weights) / len(folders))
    page = sum(page_bytes(spec, placement.dtype) for spec in _specs(folders[0]))
    return dataclasses.replace(
        options,
        cache_tokens=options.most_cache_tokens(folders[0].spec),
        cache_bytes=max(share, page),
    )


def _specs(folder: ModelFolder) -> list[ModelSpec]:
    return [folder.spec, *([folder.draft.spec] if folder.draft else [])]


def _weight_bytes(spec: ModelSpec, dtype: str) -> int:
    sizes = {name: math.prod(shape) for name, shape in tensor_shapes(spec).items()}
    if dtype not in INTEGER_DTYPES:
        return sum(sizes.values()) * (4 if dtype == "float32" else 2)
    formats = {name: matrix_format(spec, dtype, name.removesuffix(".weight")) for name in sizes}
    inputs = {spec.embedding_name(stack) for stack in spec.stacks}  # These stay in 16 bits,
    if has_preview(spec):
        inputs.discard(spec.embedding_name("output"))  # unless they are read from the output's.
    packed = sum(size * BITS[formats[name]] for name, size in sizes.items())
    return int(packed / 8) + sum(sizes[name] for name in inputs)


def _free_bytes(device: torch.device, cgroup: Path = Path("/sys/fs/cgroup")) -> int:
    if device.type == "cuda":
        gc.collect()  # An engine that was only checked, or that failed, still holds its memory.
        torch.cuda.empty_cache()
        return torch.cuda.mem_get_info(device)[0]
    free = psutil.virtual_memory().available + psutil.swap_memory().free
    for limit in ("memory.max", "memory/memory.limit_in_bytes"):  # a container's: v2, then v1
        with contextlib.suppress(OSError, ValueError):  # no such controller, or a limit of "max"
            free = min(free, int((cgroup / limit).read_text()) - psutil.Process().memory_info().rss)
    return max(free, 0)


def _too_large(
    folder: ModelFolder, placement: Placement, cause: str, lower: str = ""
) -> ModelError:
    def gigabytes(dtype: str) -> str:
        return f"{sum(_weight_bytes(spec, dtype) for spec in _specs(folder)) / 1e9:.1f} GB"

    advice = "a smaller model or more memory"
    if not placement.is_quantised:
        advice = f"--dtype int8 on the CPU ({gigabytes('int8')}), {advice}"
    elif placement.dtype == "int8" and folder.spec.encoder is None:
        advice = f"--dtype int4 ({gigabytes('int4')}), {advice}"
    return ModelError(
        f"model '{folder.name}' needs {gigabytes(placement.dtype)} of memory on "
        f"{placement.device} in {placement.dtype}, and {cause}; {lower}use {advice}"
    )
