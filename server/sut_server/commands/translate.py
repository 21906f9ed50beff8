"""sut translate and sut generate: a model with no server."""

import io
import logging
import sys
from pathlib import Path
from typing import Annotated, Any, cast

import typer

import sut_runtime
from sut_runtime.errors import SutError, TooLargeError
from sut_runtime.text.lines import decode_batches, read_batches
from sut_server.commands import options as o

logger = logging.getLogger(__name__)


def translate(
    file: Annotated[Path | None, typer.Argument(help="Default: standard input.")] = None,
    model: o.ModelName = "en-de",
    halting_threshold: o.Threshold = None,
    preset: o.PresetName = None,
    target_macs_per_token: o.TargetMacs = None,
    max_steps: o.MaxSteps = None,
    max_tokens: o.MaxTokens = None,
    beam_size: Annotated[int, typer.Option(help="1 is greedy.")] = 1,
    length_penalty: Annotated[float, typer.Option(help="For beam search.")] = 1.0,
    raw: Annotated[
        bool, typer.Option("--raw", help="Give each line to the model untouched.")
    ] = False,
    device: o.Device = "auto",
    backend: o.Backend = "auto",
    dtype: o.Dtype = "auto",
    threads: o.Threads = None,
) -> None:
    """Translate a file or standard input, line for line."""
    fields = o.given(
        halting_threshold=halting_threshold,
        preset=preset,
        target_macs_per_token=target_macs_per_token,
        max_steps=max_steps,
        max_tokens=max_tokens,
        beam_size=beam_size,
        length_penalty=length_penalty,
        raw=raw,
    )
    loaded = sut_runtime.load(model, device=device, backend=backend, dtype=dtype, threads=threads)
    loaded.translate([], **fields)  # a wrong option is an error even if there is no input
    piped = file is None or file == Path("-")
    stdin = cast(io.BufferedIOBase, sys.stdin.buffer)
    first = 1
    for batch in decode_batches(stdin, "standard input") if piped else read_batches(str(file)):
        _translate_lines(loaded, batch, first, fields)
        first += len(batch)


def generate(
    prompt: Annotated[str, typer.Argument(help="The text to continue.")],
    model: o.ModelName = "stories",
    halting_threshold: o.Threshold = None,
    preset: o.PresetName = None,
    target_macs_per_token: o.TargetMacs = None,
    max_steps: o.MaxSteps = None,
    max_tokens: o.MaxTokens = None,
    temperature: Annotated[float, typer.Option(help="0 is greedy.")] = 1.0,
    top_k: Annotated[int | None, typer.Option(help="Sample among this many tokens.")] = None,
    top_p: Annotated[float, typer.Option(help="Sample among this much probability.")] = 1.0,
    repetition_penalty: Annotated[float, typer.Option(help="Above 1, fewer repeats.")] = 1.0,
    seed: Annotated[int | None, typer.Option(help="Makes sampling repeatable.")] = None,
    stop: Annotated[list[str] | None, typer.Option(help="End here. May be repeated.")] = None,
    device: o.Device = "auto",
    backend: o.Backend = "auto",
    dtype: o.Dtype = "auto",
    threads: o.Threads = None,
) -> None:
    """Print a prompt and its continuation."""
    fields = o.given(
        halting_threshold=halting_threshold,
        preset=preset,
        target_macs_per_token=target_macs_per_token,
        max_steps=max_steps,
        max_tokens=max_tokens,
        temperature=temperature,
        top_k=top_k,
        top_p=top_p,
        repetition_penalty=repetition_penalty,
        seed=seed,
        stop=stop,
    )
    loaded = sut_runtime.load(model, device=device, backend=backend, dtype=dtype, threads=threads)
    events = loaded.generate(prompt, stream=True, **fields)
    _write(prompt)
    for event in events:
        _write(str(event.get("delta", "\n")))


def _translate_lines(
    model: sut_runtime.Model, lines: list[str], first: int, fields: dict[str, Any]
) -> None:
    try:
        results = model.translate(lines[0] if len(lines) == 1 else lines, **fields)["results"]
    except TooLargeError as error:
        if len(lines) == 1:
            raise SutError(f"line {first}: {error}") from None
        # Halve, so that the lines before the one at fault are still written.
        half = len(lines) // 2
        _translate_lines(model, lines[:half], first, fields)
        _translate_lines(model, lines[half:], first + half, fields)
        return
    for number, result in enumerate(results, start=first):
        if result["finish_reason"] == "length":
            logger.warning("line %d: the translation was cut at its token limit", number)
        for warning in result["warnings"]:
            logger.warning("line %d: %s", number, warning["message"])
    _write("".join(" ".join(result["text"].splitlines()) + "\n" for result in results))


def _write(text: str) -> None:
    sys.stdout.buffer.write(text.encode())
    sys.stdout.buffer.flush()
