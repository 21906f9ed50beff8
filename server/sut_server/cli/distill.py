import dataclasses
import functools
import logging
from pathlib import Path
from typing import Annotated

import typer

from sut_runtime.errors import SutError
from sut_server.cli import options as o

logger = logging.getLogger(__name__)

_BATCHES_PER_CHUNK = 8  # a chunk's sentences are sorted by length, and saved when all are done


def distill(
    inputs: Annotated[list[Path], typer.Argument(help="Plain text, one paragraph a line.")],
    teacher: Annotated[str, typer.Option(help="A Hugging Face translation model, or its folder.")],
    source: Annotated[str, typer.Option(help="The text's language code.")],
    target: Annotated[str, typer.Option(help="The language code to translate into.")],
    out: Annotated[Path, typer.Option(help="The TSV file to write.")],
    prefix: Annotated[str | None, typer.Option(help="Put before each sentence.")] = None,
    source_code: Annotated[
        str | None, typer.Option(help="For a multilingual teacher: eng_Latn.")
    ] = None,
    target_token: Annotated[str | None, typer.Option(help="For the same: deu_Latn.")] = None,
    beam_size: Annotated[int, typer.Option(help="The teacher's.", min=1)] = 1,
    batch_size: Annotated[int, typer.Option(help="Sentences at once.", min=1)] = 32,
    device: o.Device = "auto",
    threads: o.Threads = None,
) -> None:
    """Turn plain text into training pairs. Run the same command again to resume."""
    from sut_runtime.training import distill as pairs
    from sut_runtime.training.devices import prepare_device

    try:
        from sut_runtime.training.teacher import Teacher, TeacherOptions
    except ImportError as error:
        raise SutError(f"this needs {error.name}; install sut-serve's 'distill' extra") from None

    options = TeacherOptions(
        name=teacher,
        source=source,
        target=target,
        prefix=prefix,
        source_code=source_code,
        target_token=target_token,
        beam_size=beam_size,
    )
    chosen = prepare_device(device, threads)
    done = pairs.distill(
        inputs,
        out,
        language=source,
        settings=dataclasses.asdict(options),
        open_teacher=lambda: functools.partial(
            Teacher(options, chosen).translate, batch_size=batch_size
        ),
        chunk_size=_BATCHES_PER_CHUNK * batch_size,
    )
    logger.info(
        "%s holds %d pairs; %d sentences were left out as too long, cut off, looping "
        "or unspellable",
        *(out, done.pairs, done.sentences - done.pairs),
    )
