"""Options and helpers that several commands share."""

import logging
import shutil
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from sut_runtime.engine.options import EngineOptions
from sut_runtime.errors import SutError
from sut_runtime.files import require_writable_file
from sut_runtime.records import Record, build_dataclass
from sut_runtime.schema.replies import Notice

logger = logging.getLogger(__name__)

_PLOT_SUFFIXES = (".svg", ".png", ".pdf")
_TABLE_WIDTH = 100

# The help for each field of `EngineOptions`. The runtime, which declares them, knows of no flags.
ENGINE_HELP = {
    "device": "auto, cpu, cuda or cuda:N.",
    "backend": "auto, triton, native or torch.",
    "dtype": "auto, float32, float16, bfloat16, int8, or int4 for language models.",
    "threads": "CPU threads. Default: all that are allowed.",
    "max_batch": "Sequences at once, per model. Default: 128; on a GPU, 256.",
    "cache_tokens": "Cache size per model. Default: 32768 within 2 GiB; on a GPU, by free memory.",
    "cache_bytes": "The same in bytes. With both, the smaller.",
    "input_budget": "Source and prompt tokens that enter at once. Default: 512; on a GPU, 4096.",
    "cuda_graphs": "Replay the tick as a CUDA graph.",
}


def env_option(name: str, text: str | None = None, **more: Any) -> Any:
    """Make an option that the environment variable SUT_NAME can set too."""
    return typer.Option(envvar=f"SUT_{name.upper()}", help=text or ENGINE_HELP[name], **more)


Device = Annotated[str, env_option("device")]
Backend = Annotated[str, env_option("backend")]
Dtype = Annotated[str, env_option("dtype")]
Threads = Annotated[int | None, env_option("threads", min=1)]

Threshold = Annotated[float | None, typer.Option(help="0 to 1; lower is cheaper.")]
PresetName = Annotated[str | None, typer.Option(help="fastest, fast, balanced or best.")]
TargetMacs = Annotated[float | None, typer.Option(help="A budget of MACs per output token.")]
MaxSteps = Annotated[int | None, typer.Option(help="A cap on each token's steps.")]
MaxTokens = Annotated[int | None, typer.Option(help="Most output tokens.")]
Source = Annotated[
    str | None, typer.Option(help="The text's language. Default: the model's first.")
]
Target = Annotated[str | None, typer.Option(help="The language to translate into.")]
ModelName = Annotated[str, typer.Option(help="A bundled model, a folder or a Hugging Face id.")]
Draft = Annotated[
    str | None, typer.Option(help="A smaller model that proposes tokens, and gives a threshold.")
]
Columns = Annotated[
    str | None,
    typer.Option(help="The source's and the target's in a TSV file. 2+3,1 joins two with ' ; '."),
]


def given(**fields: Any) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


def request_fields(context: typer.Context, request: type[Record]) -> dict[str, Any]:
    """Return the values of the command's flags that are named after a field of `request`."""
    names = request.model_fields.keys() - {"model", "draft", "prompt", "glossary"}  # not passed on
    return {
        n: value for n, value in context.params.items() if n in names and value not in (None, ())
    }


def engine_flags(context: typer.Context) -> dict[str, Any]:
    """Return the values of the command's --device, --backend, --dtype and --threads."""
    return given(**{name: context.params.get(name) for name in ENGINE_HELP})


def engine_options(context: typer.Context) -> EngineOptions:
    return build_dataclass(EngineOptions, engine_flags(context))


def log_new_warnings(warnings: list[Notice], seen: set[str]) -> None:
    """Log each warning whose code is not among those `seen`, and add it to them."""
    for warning in warnings:
        if warning["code"] not in seen:
            seen.add(warning["code"])
            logger.warning("%s", warning["message"])


def check_plot_path(plot: Path | None) -> None:
    if plot is None:
        return
    if plot.suffix.lower() not in _PLOT_SUFFIXES:
        raise SutError(f"--plot {plot} must end in one of {', '.join(_PLOT_SUFFIXES)}")
    require_writable_file(plot)


def write(text: str) -> None:
    """Write to standard output at once, in UTF-8 whatever the locale."""
    sys.stdout.buffer.write(text.encode())
    sys.stdout.buffer.flush()


def print_table(table: object) -> None:
    from rich.console import Console

    Console(width=max(_TABLE_WIDTH, shutil.get_terminal_size().columns)).print(table)
