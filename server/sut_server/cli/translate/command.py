import contextlib
import io
import itertools
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated, Any

import typer

import sut_runtime
from sut_runtime.errors import InvalidValueError, SutError
from sut_runtime.formats.catalogue import FileFormat, format_of
from sut_runtime.formats.merging import MERGERS
from sut_runtime.formats.source_file import SourceFile
from sut_runtime.records import build
from sut_runtime.schema.requests import TranslateRequest
from sut_runtime.text.decoding import codec_name
from sut_runtime.text.language_id import SAMPLE_CHARACTERS
from sut_server.cli import options as o
from sut_server.cli.translate.catalogues import read_catalogue
from sut_server.cli.translate.input_file import input_name, progress_bar, read_batches, read_whole
from sut_server.cli.translate.model_choice import load_translator
from sut_server.cli.translate.output_file import OutputFile
from sut_server.cli.translate.plain_text import log_warnings, translate_lines


def translate(
    context: typer.Context,
    file: Annotated[Path | None, typer.Argument(help="Default: standard input.")] = None,
    model: Annotated[
        str | None,
        typer.Option(
            help="A bundled model, a folder or a Hugging Face id. Default: google-t5/t5-base from "
            "English into German, French and Romanian, and Opus-MT for other directions."
        ),
    ] = None,
    source: Annotated[
        str | None,
        typer.Option(help="The text's language, or auto. Default: English, or --model's first."),
    ] = None,
    target: o.Target = None,
    draft: o.Draft = None,
    halting_threshold: o.Threshold = None,
    preset: o.PresetName = None,
    target_macs_per_token: o.TargetMacs = None,
    max_steps: o.MaxSteps = None,
    max_tokens: o.MaxTokens = None,
    beam_size: Annotated[int, typer.Option(help="1 is greedy.")] = 1,
    length_penalty: Annotated[float, typer.Option(help="For beam search.")] = 1.0,
    min_confidence: Annotated[
        float | None, typer.Option(help="Warn of lines with less. Default: the model's.")
    ] = None,
    file_format: Annotated[
        FileFormat | None, typer.Option("--format", help="Default: by the file's suffix, or text.")
    ] = None,
    out: Annotated[
        Path | None, typer.Option(help="Written whole or not at all. Default: standard output.")
    ] = None,
    force: Annotated[
        bool,
        typer.Option(
            "--force", help="Replace a catalogue at --out, which otherwise keeps its translations."
        ),
    ] = False,
    glossary: Annotated[
        Path | None, typer.Option(help="A CSV or TSV file of terms and their translations.")
    ] = None,
    encoding: Annotated[
        str | None, typer.Option(help="Such as cp1252. Default: what the file says, or UTF-8.")
    ] = None,
    raw: Annotated[
        bool, typer.Option("--raw", help="Give each line to the model untouched.")
    ] = False,
    device: o.Device = "auto",
    backend: o.Backend = "auto",
    dtype: o.Dtype = "auto",
    threads: o.Threads = None,
) -> None:
    """Translate a file or standard input. Plain text goes line for line. The output is UTF-8."""
    from sut_runtime.segmentation.glossary_file import read_glossary

    file = None if file == Path("-") else file
    with _naming(file):
        file_format = file_format or (format_of(file.name) if file and not raw else "text")
    if raw and file_format != "text":
        raise SutError("--raw gives each line to the model as it is, in no --format")
    if file_format == "docx" and out is None and sys.stdout.isatty():
        raise SutError("a DOCX file cannot be shown in a terminal; give --out")
    fields = o.request_fields(context, TranslateRequest)
    fields |= o.given(glossary=read_glossary(glossary) if glossary else None)
    if encoding is not None:
        codec_name(encoding)
    request = build(TranslateRequest, fields | {"text": ""})
    if file is not None:
        file.stat()  # a mistyped name is an error before any download
    output = OutputFile(out, file, file_format, glossary=glossary, force=force)
    options = o.engine_options(context)

    def load(read_sample: Callable[[], str]) -> sut_runtime.Model:
        wanted = request.model_copy(update={"target": target})  # a catalogue may have named it
        loaded, fields["target"] = load_translator(model, draft, wanted, options, read_sample)
        loaded.translate([], **fields)  # a wrong option is an error even if there is no input
        return loaded

    show_progress = sys.stderr.isatty() and (out is not None or not sys.stdout.isatty())
    if file_format == "text":
        _translate_text(load, file, encoding, fields, output, show_progress)
        return
    content = read_whole(file)
    output.check_piped(content)
    catalogue = None
    if file_format in MERGERS:
        with _naming(file):
            catalogue = read_catalogue(content, file_format, encoding, request, output)
        content, encoding, target = catalogue.text.encode(), "UTF-8", catalogue.target

    def read_sample() -> str:
        with _naming(file):
            return SourceFile(content, "", file_format, encoding).readable()

    loaded = load(read_sample)
    with _naming(file), progress_bar(show_progress) as progress:
        reply = loaded.translate_file(
            content, "", progress=progress, format=file_format, encoding=encoding, **fields
        )
    log_warnings(reply["warnings"], reply["finish_reason"])
    translation = reply["content"]
    output.write(catalogue.finish(translation.decode()).encode() if catalogue else translation)


def _translate_text(
    load: Callable[[Callable[[], str]], sut_runtime.Model],
    file: Path | None,
    encoding: str | None,
    fields: dict[str, Any],
    output: OutputFile,
    show_progress: bool,
) -> None:
    """Standard output gets each line as soon as it is done. A file is written at the end."""
    source, translation = io.StringIO(), io.StringIO()

    def recorded(batch: list[str]) -> list[str]:
        source.writelines(f"{line}\n" for line in batch)
        return batch

    with contextlib.closing(read_batches(file, encoding, show_progress)) as unread:
        sampled: list[str] = []

        def read_sample() -> str:
            for batch in unread:
                sampled.extend(batch)
                if sum(map(len, sampled)) >= SAMPLE_CHARACTERS:
                    break
            return "\n".join(sampled)[:SAMPLE_CHARACTERS]

        model = load(read_sample)
        batches = itertools.chain([sampled], unread)
        with _naming(file):
            if output.path is None:
                translate_lines(model, batches, fields, o.write)
                return
            translate_lines(model, map(recorded, batches), fields, translation.write)
    output.check_piped(source.getvalue().encode())
    output.write(translation.getvalue().encode())


@contextlib.contextmanager
def _naming(file: Path | None) -> Iterator[None]:
    """Put the input's name in front of any complaint about its content."""
    try:
        yield
    except InvalidValueError as error:
        advice = ""
        if error.param == "source":
            advice = ". With --source and no --model, sut translate takes a model by itself"
        raise SutError(f"{input_name(file)}: {error}{advice}") from None
