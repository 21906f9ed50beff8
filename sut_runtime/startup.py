"""From a model folder to an engine that is ready for requests."""

import contextlib
import logging
import math
import re
from pathlib import Path

import psutil
import torch

from sut_kernels.placement import Placement
from sut_kernels.spec import ModelSpec
from sut_kernels.tensors import tensor_shapes
from sut_runtime.checkpoints.folder import ModelFolder
from sut_runtime.checkpoints.weights import Weights, load_reference
from sut_runtime.engine.engine import Engine, place
from sut_runtime.engine.messages import Sequence
from sut_runtime.engine.options import EngineOptions
from sut_runtime.engine.self_check import check_against_reference
from sut_runtime.errors import ModelError, first_line

logger = logging.getLogger(__name__)

_OUT_OF_MEMORY = re.compile("allocate memory|out of memory|unable to mmap", re.IGNORECASE)


def open_engine(folder: ModelFolder, options: EngineOptions) -> Engine:
    """It is warmed up, and on a GPU it has been compared with the reference model."""
    spec, placement = folder.spec, place(folder.spec, options)
    if _weight_bytes(spec, placement.dtype) > (free := _free_bytes(placement.device)):
        raise _too_large(folder, placement, f"only {free / 1e9:.1f} GB are free")
    try:
        with folder.same_weights():
            engine = Engine(spec, Weights(folder), options, placement)
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, RuntimeError) and not _OUT_OF_MEMORY.search(str(error)):
            raise
        raise _too_large(folder, placement, f"it ran out ({first_line(error)})") from None
    if placement.device.type == "cuda":
        check_against_reference(engine.run, load_reference(folder), placement.dtype, engine.pages)
    else:
        source = [] if spec.encoder is None else [spec.special_tokens.end]
        engine.run([Sequence(id=0, source_ids=source, max_tokens=1, max_steps=1)])
    engine.take_assignments()
    where = (placement.backend, placement.device, placement.dtype)
    logger.info("%s: %s backend on %s, %s", folder.name, *where)
    return engine


def _weight_bytes(spec: ModelSpec, dtype: str) -> int:
    sizes = {name: math.prod(shape) for name, shape in tensor_shapes(spec).items()}
    if dtype != "int8":
        return sum(sizes.values()) * (4 if dtype == "float32" else 2)
    inputs = {spec.embedding_name(stack) for stack in spec.stacks}  # these stay in 16 bits
    return sum(sizes.values()) + sum(sizes[name] for name in inputs)


def _free_bytes(device: torch.device, cgroup: Path = Path("/sys/fs/cgroup")) -> int:
    if device.type == "cuda":
        return torch.cuda.mem_get_info(device)[0]
    free = psutil.virtual_memory().available + psutil.swap_memory().free
    for limit in ("memory.max", "memory/memory.limit_in_bytes"):  # a container's: v2, then v1
        with contextlib.suppress(OSError, ValueError):  # no such controller, or a limit of "max"
            free = min(free, int((cgroup / limit).read_text()) - psutil.Process().memory_info().rss)
    return max(free, 0)


def _too_large(folder: ModelFolder, placement: Placement, cause: str) -> ModelError:
    def gigabytes(dtype: str) -> str:
        return f"{_weight_bytes(folder.spec, dtype) / 1e9:.1f} GB"

    advice = "a smaller model or more memory"
    if placement.dtype != "int8":
        advice = f"--dtype int8 on the CPU ({gigabytes('int8')}), {advice}"
    return ModelError(
        f"model '{folder.name}' needs {gigabytes(placement.dtype)} of memory on "
        f"{placement.device} in {placement.dtype}, and {cause}; use {advice}"
    )
