import logging
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated

import typer

from sut_runtime.checkpoints.cascade_folder import AnyFolder, CascadeFolder, open_model, with_draft
from sut_runtime.checkpoints.folder import model_files
from sut_runtime.checkpoints.layout import (
    CALIBRATION_FILE,
    CONFIG_FILE,
    DRAFT_CALIBRATION_FILE,
    DRAFT_PLOT_FILE,
    PLOT_FILE,
)
from sut_runtime.errors import SutError
from sut_runtime.files import create_folder, require_new_folder, require_writable_folder, writing
from sut_runtime.registry.catalogue import serve
from sut_runtime.registry.served_drafted import ServedDrafted
from sut_server.cli import options as o

logger = logging.getLogger(__name__)


def calibrate(
    context: typer.Context,
    model: Annotated[str, typer.Argument(help="A bundled model, a folder or a Hugging Face id.")],
    data: Annotated[Path, typer.Option(help="Text like yours: TSV pairs, plain text or prompts.")],
    draft: o.Draft = None,
    references: Annotated[Path | None, typer.Option(help="Line-aligned with --data.")] = None,
    columns: o.Columns = None,
    metric: Annotated[
        str | None, typer.Option(help="bleu or exact. Default: exact if there are no languages.")
    ] = None,
    confidence_data: Annotated[
        list[Path] | None,
        typer.Option(help="More TSV pairs, for the confidence alone. May be repeated."),
    ] = None,
    source: o.Source = None,
    target: o.Target = None,
    out: Annotated[Path | None, typer.Option(help="Calibrate a copy, in this new folder.")] = None,
    plot: Annotated[
        Path | None, typer.Option(help="Of quality against time. Default: in the folder.")
    ] = None,
    beam_size: Annotated[int, typer.Option(help="As it will be served.")] = 1,
    max_prompts: Annotated[
        int | None, typer.Option(min=1, help="For a language model with a draft. Default: 16.")
    ] = None,
    max_tokens: Annotated[
        int | None, typer.Option(min=1, help="Of the reply to each of those. Default: 32.")
    ] = None,
    device: o.Device = "auto",
    backend: o.Backend = "auto",
    dtype: o.Dtype = "auto",
    threads: o.Threads = None,
) -> None:
    """Measure quality, cost and time at each threshold, and fit the presets and the confidence."""
    options = o.engine_options(context)
    folder = with_draft(open_model(model), draft)
    served = serve(folder, options)
    from sut_runtime.calibration import drafted, report, sweep

    sweep.choose_leg(served, source, target, beam_size)
    sweep.choose_metric(served, metric)
    if confidence_data and not served.directions.sources:
        raise SutError("--confidence-data is for translators between languages")
    if draft is not None and (confidence_data or beam_size != 1):
        raise SutError(
            "--confidence-data and --beam-size are for the model's own calibration; "
            "make that with no --draft"
        )
    if (max_prompts or max_tokens) and (draft is None or served.task != "generate"):
        raise SutError("--max-prompts and --max-tokens are for a language model with a --draft")
    plot_file = PLOT_FILE if draft is None else DRAFT_PLOT_FILE
    _check_destinations(model, folder, out, plot, plot_file)
    from sut_runtime.text.corpus import read_corpus

    lines = read_corpus(
        served.task, [str(data)], [str(references)] if references else [], columns=columns
    )
    more = [
        sweep.Corpus(p.name, read_corpus("translate", [str(p)], columns=columns))
        for p in confidence_data or ()
    ]
    choices = o.given(source=source, target=target, metric=metric)
    if isinstance(served, ServedDrafted):
        calibration = drafted.calibrate(
            served, lines, data.name, max_prompts=max_prompts, max_tokens=max_tokens, **choices
        )
    else:
        calibration = sweep.calibrate(
            served, lines, data.name, beam_size, confidence_corpora=more, **choices
        )
    for table in report.tables(calibration):
        o.print_table(table)
    if out is None:
        calibration.save(folder)
    else:
        create_folder(out, {**_files(folder, out), calibration.file_name: calibration.to_json()})
    place = out or folder.path
    plot = plot or place / plot_file
    with writing(plot):
        title = out.resolve().name if out else folder.name
        plot.write_bytes(report.draw_curve(calibration, title, plot.suffix))
    logger.info("wrote %s and %s", place / calibration.file_name, plot)


def _files(folder: AnyFolder, out: Path) -> Mapping[str, bytes | Path]:
    if isinstance(folder, CascadeFolder):
        return {CONFIG_FILE: folder.moved_config(out).to_json()}
    # The copy keeps whichever of the two calibrations is not being replaced.
    calibrations = (folder.path / name for name in (CALIBRATION_FILE, DRAFT_CALIBRATION_FILE))
    return model_files(folder) | {path.name: path for path in calibrations if path.exists()}


def _check_destinations(
    model: str, folder: AnyFolder, out: Path | None, plot: Path | None, plot_file: str
) -> None:
    """Check that the results can be written before the sweep, which takes minutes."""
    if out is not None:
        require_new_folder(out)
    elif Path(model).expanduser() != folder.path or not os.access(folder.path, os.W_OK):
        raise SutError(
            f"'{model}' is not a folder that can be written to; give --out DIR for a copy"
        )
    else:
        require_writable_folder(folder.path)
        plot = plot or folder.path / plot_file
    o.check_plot_path(plot)
