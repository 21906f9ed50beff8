import logging
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated

import typer

from sut_runtime.checkpoints.cascade_folder import AnyFolder, CascadeFolder, open_model
from sut_runtime.checkpoints.folder import model_files
from sut_runtime.checkpoints.layout import CALIBRATION_FILE, CONFIG_FILE, PLOT_FILE
from sut_runtime.errors import SutError
from sut_runtime.files import create_folder, require_new_folder, require_writable_folder, writing
from sut_runtime.registry.catalogue import serve
from sut_server.cli import options as o

logger = logging.getLogger(__name__)


def calibrate(
    context: typer.Context,
    model: Annotated[str, typer.Argument(help="A bundled model, a folder or a Hugging Face id.")],
    data: Annotated[Path, typer.Option(help="Text like yours: TSV pairs, or plain text.")],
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
        Path | None, typer.Option(help="Default: calibration.svg in the folder.")
    ] = None,
    beam_size: Annotated[int, typer.Option(help="As it will be served.")] = 1,
    device: o.Device = "auto",
    backend: o.Backend = "auto",
    dtype: o.Dtype = "auto",
    threads: o.Threads = None,
) -> None:
    """Measure quality and cost at each threshold, and fit the presets and the confidence."""
    options = o.engine_options(context)
    folder = open_model(model)
    served = serve(folder, options)
    from sut_runtime.calibration import report, sweep

    sweep.choose_leg(served, source, target, beam_size)
    sweep.choose_metric(served, metric)
    if confidence_data and not served.directions.sources:
        raise SutError("--confidence-data is for translators between languages")
    _check_destinations(model, folder, out, plot)
    from sut_runtime.text.corpus import read_corpus

    lines = read_corpus(
        served.task, [str(data)], [str(references)] if references else [], columns=columns
    )
    more = [
        sweep.Corpus(p.name, read_corpus("translate", [str(p)], columns=columns))
        for p in confidence_data or ()
    ]
    calibration = sweep.calibrate(
        served,
        lines,
        data.name,
        beam_size,
        source=source,
        target=target,
        confidence_corpora=more,
        metric=metric,
    )
    for table in report.tables(calibration):
        o.print_table(table)
    if out is None:
        calibration.save(folder)
    else:
        create_folder(out, {**_files(folder, out), CALIBRATION_FILE: calibration.to_json()})
    place = out or folder.path
    plot = plot or place / PLOT_FILE
    with writing(plot):
        title = out.resolve().name if out else folder.name
        plot.write_bytes(report.draw_curve(calibration, title, plot.suffix))
    logger.info("wrote %s and %s", place / CALIBRATION_FILE, plot)


def _files(folder: AnyFolder, out: Path) -> Mapping[str, bytes | Path]:
    if isinstance(folder, CascadeFolder):
        return {CONFIG_FILE: folder.moved_config(out).to_json()}
    return model_files(folder)


def _check_destinations(model: str, folder: AnyFolder, out: Path | None, plot: Path | None) -> None:
    """Check that the results can be written before the sweep, which takes minutes."""
    if out is not None:
        require_new_folder(out)
    elif Path(model).expanduser() != folder.path or not os.access(folder.path, os.W_OK):
        raise SutError(
            f"'{model}' is not a folder that can be written to; give --out DIR for a copy"
        )
    else:
        require_writable_folder(folder.path)
        plot = plot or folder.path / PLOT_FILE
    o.check_plot_path(plot)
