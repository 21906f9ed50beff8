"""sut translate"""

import contextlib
import gzip
import io
import itertools
import sys
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import typer

import sut_runtime
from sut_runtime.errors import InvalidValueError, SutError, first_line
from sut_runtime.files import replace_file, require_writable_file, require_writable_folder
from sut_runtime.formats.catalogue import SUFFIXES, FileFormat, format_of
from sut_runtime.formats.encodings import UndecodableError
from sut_runtime.text.lines import check_encoding
from sut_server.cli import options as o
from sut_server.cli.input_lines import progress_bar, read_batches
from sut_server.cli.translate_lines import log_warnings, translate_lines

_MAX_FILE_BYTES = 256 << 20  # of a file that is read whole
_BILINGUAL = (".po", ".xlf", ".xliff")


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
    min_confidence: Annotated[
        float | None, typer.Option(help="Warn of lines with less. Default: the model's.")
    ] = None,
    file_format: Annotated[
        FileFormat | None, typer.Option("--format", help="Default: by the file's suffix, or text.")
    ] = None,
    out: Annotated[
        Path | None, typer.Option(help="Written whole or not at all. Default: standard output.")
    ] = None,
    glossary: Annotated[
        Path | None, typer.Option(help="A TSV file of terms and their translations.")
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
    """Translate a file or standard input. Plain text goes line for line. The output is UTF-8."""
    from sut_runtime.documents.glossary_file import read_glossary

    file = None if file == Path("-") else file
    with _naming(file):
        file_format = file_format or (format_of(file.name) if file and not raw else "text")
    if raw and file_format != "text":
        raise SutError("--raw gives each line to the model as it is, in no --format")
    if file_format == "docx" and out is None and sys.stdout.isatty():
        raise SutError("a DOCX file cannot be shown in a terminal; give --out")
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
        min_confidence=min_confidence,
        glossary=read_glossary(glossary) if glossary else None,
        raw=raw,
    )
    if encoding is not None:
        check_encoding(encoding)
    if out is not None:
        _check_out(out, file, file_format, glossary)
    loaded = sut_runtime.load(model, device=device, backend=backend, dtype=dtype, threads=threads)
    loaded.translate([], **fields)  # a wrong option is an error even if there is no input
    shown = sys.stderr.isatty() and (out is not None or not sys.stdout.isatty())
    if file_format != "text":
        content = _translate_whole(loaded, file, file_format, encoding, fields, shown)
    else:
        lines = io.StringIO()
        with contextlib.closing(read_batches(file, encoding, shown)) as batches:
            translate_lines(loaded, batches, fields, lines.write if out else o.write)
        content = lines.getvalue().encode()
    if out is None:
        sys.stdout.buffer.write(content)
        sys.stdout.buffer.flush()
    elif out.exists() and not out.is_file():  # such as /dev/stdout, which must not be replaced
        out.write_bytes(content)
    else:
        replace_file(out.resolve(), content)


def _check_out(out: Path, file: Path | None, file_format: str, glossary: Path | None) -> None:
    require_writable_file(out)
    named = SUFFIXES.get(out.suffix.lower(), "text")
    if named not in ("text", file_format) and file_format != "text":
        raise SutError(f"--out names a {named} file, but {file_format} is not converted into that")
    if out.is_file():
        if glossary and out.samefile(glossary):
            raise SutError(f"--out is the glossary, {glossary}, whose terms would be lost")
        require_writable_folder(out.resolve().parent)
        # A catalogue keeps its sources beside their translations. Any other file would lose them.
        if file and file.exists() and out.samefile(file) and out.suffix not in _BILINGUAL:
            raise SutError(f"--out is {file} itself, whose text would be lost")


def _translate_whole(
    model: sut_runtime.Model,
    file: Path | None,
    file_format: FileFormat,
    encoding: str | None,
    fields: dict[str, Any],
    show_progress: bool,
) -> bytes:
    if file_format == "html":  # like plain text, a page comes back with \n at each line's end
        lines = itertools.chain.from_iterable(read_batches(file, encoding, False))
        content, encoding = "".join(f"{line}\n" for line in lines).encode(), "UTF-8"
    else:
        content = _read(file)
    with _naming(file), progress_bar(show_progress) as progress:
        reply = model.translate_file(
            content, "", progress=progress, format=file_format, encoding=encoding, **fields
        )
    log_warnings(reply["warnings"], reply["finish_reason"])
    return reply["content"]


def _read(file: Path | None) -> bytes:
    opener = gzip.open if file and file.suffix == ".gz" else open
    try:
        with opener(file, "rb") if file else contextlib.nullcontext(sys.stdin.buffer) as opened:
            content: bytes = opened.read(_MAX_FILE_BYTES + 1)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise SutError(f"{file}: {first_line(error)}") from None
    if len(content) > _MAX_FILE_BYTES:
        raise SutError(f"{file or 'standard input'} has over {_MAX_FILE_BYTES} bytes, the limit")
    return content


@contextlib.contextmanager
def _naming(file: Path | None) -> Iterator[None]:
    try:
        yield
    except InvalidValueError as error:
        advice = ". Name its encoding, as in --encoding cp1252"
        advice = advice if isinstance(error, UndecodableError) else ""
        raise SutError(f"{file or 'standard input'}: {error}{advice}") from None
