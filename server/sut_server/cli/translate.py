"""sut translate"""

import contextlib
import itertools
import logging
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

import sut_runtime
from sut_runtime.errors import SutError, TooLargeError
from sut_runtime.jobs.replies import Result
from sut_runtime.text.lines import check_encoding
from sut_server.cli import options as o
from sut_server.cli.input_lines import MAX_BATCH_LINES, read_batches

logger = logging.getLogger(__name__)

_HTML_SUFFIXES = (".html", ".htm", ".xhtml")
_CHARSET = re.compile(r"""(<meta\s[^<>]*charset\s*=\s*["']?)(?!utf-8)[\w-]+""", re.IGNORECASE)
_FENCE = re.compile(r"\s*+(`{3,}+|~{3}(?!~))[^`~]*")


def translate(
    file: Annotated[Path | None, typer.Argument(help="Default: standard input.")] = None,
    model: o.ModelName = "en-de",
    source: o.Source = None,
    target: o.Target = None,
    halting_threshold: o.Threshold = None,
    preset: o.PresetName = None,
    target_macs_per_token: o.TargetMacs = None,
    max_steps: o.MaxSteps = None,
    max_tokens: o.MaxTokens = None,
    beam_size: Annotated[int, typer.Option(help="1 is greedy.")] = 1,
    length_penalty: Annotated[float, typer.Option(help="For beam search.")] = 1.0,
    text_format: Annotated[
        Literal["text", "html"] | None,
        typer.Option("--format", help="html reads one page. Default: by the file's suffix."),
    ] = None,
    encoding: Annotated[
        str | None, typer.Option(help="Such as cp1252. Default: UTF-8, or UTF-16 with its mark.")
    ] = None,
    raw: Annotated[
        bool, typer.Option("--raw", help="Give each line to the model untouched.")
    ] = False,
    device: o.Device = "auto",
    backend: o.Backend = "auto",
    dtype: o.Dtype = "auto",
    threads: o.Threads = None,
) -> None:
    """Translate a file or standard input, line for line. The output is UTF-8."""
    if text_format is None and not raw and file and file.suffix.lower() in _HTML_SUFFIXES:
        text_format = "html"
    fields = o.given(
        source=source,
        target=target,
        halting_threshold=halting_threshold,
        preset=preset,
        target_macs_per_token=target_macs_per_token,
        max_steps=max_steps,
        max_tokens=max_tokens,
        beam_size=beam_size,
        length_penalty=length_penalty,
        format=text_format,
        raw=raw,
    )
    if encoding is not None:
        check_encoding(encoding)
    loaded = sut_runtime.load(model, device=device, backend=backend, dtype=dtype, threads=threads)
    loaded.translate([], **fields)  # a wrong option is an error even if there is no input
    with contextlib.closing(read_batches(file, encoding)) as batches:
        if text_format == "html":
            page = _CHARSET.sub(r"\1utf-8", "\n".join(itertools.chain.from_iterable(batches)))
            _write_results(loaded.translate(page, **fields)["results"], None)
        else:
            _translate_text(loaded, batches, fields)


def _translate_text(
    model: sut_runtime.Model, batches: Iterable[list[str]], fields: dict[str, Any]
) -> None:
    first, fence = 1, None

    def is_code(line: str) -> bool:
        nonlocal fence
        was_open = fence is not None
        if not fields["raw"] and (found := _FENCE.fullmatch(line)):
            fence = found[1] if fence is None else None if found[1].startswith(fence) else fence
        return was_open or fence is not None

    for batch in batches:
        for code, group in itertools.groupby(batch, is_code):
            while lines := list(itertools.islice(group, MAX_BATCH_LINES)):
                if code:
                    o.write("".join(f"{line}\n" for line in lines))
                else:
                    _translate_lines(model, lines, first, fields)
                first += len(lines)
    if fence:
        logger.warning("a %s fence never closes, so the lines after it are untranslated", fence)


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
    for result in results:  # only a raw translation can have a line end of its own
        result["text"] = result["text"].replace("\r", " ").replace("\n", " ")
    _write_results(results, first)


def _write_results(results: list[Result], first_line: int | None) -> None:
    for index, result in enumerate(results):
        complaints = {warning["code"]: warning["message"] for warning in result["warnings"]}
        if result["finish_reason"] == "length":
            complaints.setdefault("length", "the translation was cut at its token limit")
        for complaint in complaints.values():
            logger.warning("%s%s", f"line {first_line + index}: " if first_line else "", complaint)
    o.write("".join(result["text"] + "\n" for result in results))
