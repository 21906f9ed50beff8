import contextlib
import functools
import io
import itertools
import logging.handlers
import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer

from sut_runtime.errors import InvalidValueError, SutError
from sut_runtime.formats.catalogue import FORMATS, FileFormat, format_of
from sut_runtime.formats.source_file import SourceFile
from sut_runtime.projects.layout import TARGET, Layout, Pairing, lay_out, names_a_file, real
from sut_runtime.projects.lock import Locks
from sut_runtime.projects.matching import digest
from sut_runtime.projects.task import Options
from sut_runtime.projects.update import Rules
from sut_runtime.records import build
from sut_runtime.schema.requests import TranslateRequest
from sut_runtime.segmentation.glossary import Glossary
from sut_runtime.segmentation.glossary_file import read_glossary
from sut_runtime.text.decoding import codec_name
from sut_runtime.text.language_id import SAMPLE_CHARACTERS
from sut_server.cli import options as o
from sut_server.cli.translate.input_file import input_name, progress_bar, read_batches, read_whole
from sut_server.cli.translate.output_file import OutputFile
from sut_server.cli.translate.plain_text import log_warnings, translate_lines
from sut_server.cli.translate.project import run_project
from sut_server.cli.translate.translators import Translator, Translators

_FLAGS_OF_A_LOCK = ("check", "accept", "refresh", "exclude")
# Pairs of flags that do not go together.
_AT_ODDS = (
    *(("check", other) for other in ("force", "accept", "refresh")),
    *(("force", other) for other in ("accept", "refresh")),
    *(("raw", other) for other in _FLAGS_OF_A_LOCK),
    *(("server", other) for other in ("draft", "device", "backend", "dtype", "threads")),
)


def _flag(name: str, text: str) -> Any:
    return typer.Option(f"--{name}", help=text)


def translate(
    context: typer.Context,
    sources: Annotated[
        list[Path] | None,
        typer.Argument(metavar="[SOURCE]...", help="Files or folders. Default: standard input."),
    ] = None,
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
    target: Annotated[
        list[str] | None, typer.Option(help="The language to translate into, or several: de,fr.")
    ] = None,
    server: Annotated[
        str | None, typer.Option(help="The URL of a server to do the work. Its key: $SUT_API_KEY.")
    ] = None,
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
        str | None,
        typer.Option(
            help="A file or a folder, in which {target} stands for the language. "
            "Default: standard output."
        ),
    ] = None,
    check: Annotated[
        bool, _flag("check", "Write nothing. List what is missing or out of date, and then fail.")
    ] = False,
    strict: Annotated[bool, _flag("strict", "Fail if there was any warning.")] = False,
    force: Annotated[
        bool, _flag("force", "Translate everything again, and replace what people have edited.")
    ] = False,
    refresh: Annotated[
        bool, _flag("refresh", "Translate again all that no person has edited.")
    ] = False,
    accept: Annotated[
        bool, _flag("accept", "Take the edits that are listed for review as still right.")
    ] = False,
    exclude: Annotated[
        list[str] | None, _flag("exclude", "A pattern of keys to copy untranslated, as '*.icon'.")
    ] = None,
    skip: Annotated[
        list[str] | None, _flag("skip", "A pattern of files or folders to leave out, as 'drafts'.")
    ] = None,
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
    """Translate files, folders or standard input. A later run translates only what has changed,
    and keeps what people have edited. Plain text goes line for line. The output is UTF-8."""
    paths = [] if sources == [Path("-")] else sources or []
    targets = list(dict.fromkeys(code.strip() for each in target or () for code in each.split(",")))
    is_lone = len(targets) < 2 and TARGET not in (out or "") and names_a_file(paths, out or "-")
    _check_flags(context, paths, targets, is_lone=is_lone)
    fields = o.request_fields(context, TranslateRequest)
    fields = {name: value for name, value in fields.items() if name not in ("source", "target")}
    settings = digest(model, draft, dtype, *sorted(fields.items()))
    terms = read_glossary(glossary) if glossary else None
    fields |= o.given(glossary=terms)
    if encoding is not None:
        codec_name(encoding)
    request = build(TranslateRequest, fields | {"text": "", "source": source})
    translators = Translators(model, draft, server, o.engine_options(context), request, fields)
    rules = Rules(accept, refresh, exclude or (), Glossary(terms) if terms else None)
    options = Options(
        rules, settings, request.stated_source, request.detects_source, encoding, force, check
    )
    with _counting_warnings() as warnings:
        if is_lone:
            file = paths[0] if paths else None
            request = request.model_copy(update={"target": targets[0] if targets else None})
            passed = _translate_one(context, file, request, options, translators)
        else:
            assert out is not None
            layout = lay_out(paths, out, targets, file_format, skip or (), locks := Locks())
            if glossary and any(real(p.output) == real(glossary) for p in layout.pairings):
                raise SutError(f"an output is the glossary, {glossary}, whose terms would be lost")
            passed = run_project(layout, locks, options, read_whole, translators)
    if strict and warnings:
        raise SutError(f"--strict allows no warning, and there were {len(warnings)}")
    if not passed:
        raise typer.Exit(1)


def _check_flags(
    context: typer.Context, paths: list[Path], targets: list[str], *, is_lone: bool
) -> None:
    origins = {name: context.get_parameter_source(name) for name in context.params}
    given = {name for name, origin in origins.items() if origin and origin.name == "COMMANDLINE"}
    for one, other in _AT_ODDS:
        if {one, other} <= given:
            raise SutError(f"--{one} does not go with --{other}")
    if "" in targets:
        raise SutError("--target has an empty language; write several as de,fr")
    if "out" not in given:
        for name in given.intersection(("force", *_FLAGS_OF_A_LOCK)):
            raise SutError(f"--{name} is about the files at --out; give --out")
        if not is_lone:
            raise SutError("a folder, several files or several targets need --out")
    if is_lone and "skip" in given:
        raise SutError("--skip leaves out some of a folder's files, and there is only one file")
    if not is_lone and "raw" in given:
        raise SutError("--raw takes one file, and one target")
    if not is_lone and not (
        paths and all(p.is_file() or p.is_dir() or not p.exists() for p in paths)
    ):
        raise SutError("a pipe has one translation; give one --target, and a file for --out")


def _translate_one(
    context: typer.Context,
    file: Path | None,
    request: TranslateRequest,
    options: Options,
    translators: Translators,
) -> bool:
    """Translate one file or pipe into one. Return False if a check has found a fault."""
    flags, encoding = context.params, options.encoding
    out = Path(flags["out"]) if flags["out"] is not None else None
    with _naming(file):
        file_format = flags["file_format"] or (
            format_of(file.name) if file and not request.raw else "text"
        )
    if request.raw and file_format != "text":
        raise SutError("--raw gives each line to the model as it is, in no --format")
    if file_format == "docx" and out is None and sys.stdout.isatty():
        raise SutError("a DOCX file cannot be shown in a terminal; give --out")
    if file is not None:
        file.stat()  # a mistyped name is an error before any download
    glossary = flags["glossary"] and Path(flags["glossary"])
    output = OutputFile(out, file, file_format, glossary=glossary, options=options)
    read = functools.cache(functools.partial(_read_lone, file, output))
    if output.path and (output.path.is_file() or not output.path.exists()):
        locks, place, is_file = Locks(), real(output.path), bool(file and file.is_file())
        is_listed = locks.listing(place) is not None
        if is_listed and request.raw and not options.force:
            raise output.refusal("a lock file keeps track of it, which --raw cannot")
        is_asked = any(flags[name] for name in _FLAGS_OF_A_LOCK) or (is_listed and not request.raw)
        if is_asked or FORMATS[file_format].is_catalogue or (is_file and file_format != "text"):
            source = file if is_file else None
            pairing = Pairing(source, output.path, file_format, request.target, place.parent)
            layout = Layout([pairing], lock_folders={place.parent})
            options = replace(options, is_lone=True)
            return run_project(layout, locks, options, lambda _: read(), translators)
    elif name := next((name for name in _FLAGS_OF_A_LOCK if flags[name]), None):
        raise SutError(f"--{name} needs --out to be an ordinary file")
    show_progress = sys.stderr.isatty() and (out is not None or not sys.stdout.isatty())
    if file_format == "text":
        choose = functools.partial(translators.choose, request.source, request.target)
        _translate_text(choose, file, encoding, output, show_progress)
        return True
    with _naming(file):
        parsed = SourceFile(read(), "", file_format, encoding)

    def read_sample() -> str:
        with _naming(file):
            return parsed.readable()

    target = request.target or parsed.own_target(request.stated_source or "en")
    translator, fields = translators.choose(request.source, target, read_sample)
    with _naming(file), progress_bar(show_progress) as progress:
        reply = translator.translate_file(
            read(), "", progress=progress, format=file_format, encoding=encoding, **fields
        )
    log_warnings(reply["warnings"], reply["finish_reason"])
    output.write(reply["content"])
    return True


def _read_lone(file: Path | None, output: OutputFile) -> bytes:
    output.check_piped(content := read_whole(file))
    return content


def _translate_text(
    choose: Callable[[Callable[[], str]], tuple[Translator, dict[str, Any]]],
    file: Path | None,
    encoding: str | None,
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

        model, fields = choose(read_sample)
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


@contextlib.contextmanager
def _counting_warnings() -> Iterator[list[logging.LogRecord]]:
    """Collect the warnings that are logged, wherever they come from."""
    handler = logging.handlers.BufferingHandler(sys.maxsize)
    handler.setLevel(logging.WARNING)
    logging.root.addHandler(handler)
    try:
        yield handler.buffer
    finally:
        logging.root.removeHandler(handler)
